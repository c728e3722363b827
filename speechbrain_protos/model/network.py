"""Encoder, projection and head: the network that every objective trains."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.encoders.batching import Features
from speechbrain_protos.encoders.prosody import ProsodyCoder, ProsodyEncoder
from speechbrain_protos.model.description import Architecture
from speechbrain_protos.model.detector import Detector
from speechbrain_protos.model.heads import HEADS
from speechbrain_protos.model.measured import MeasuredFactors
from speechbrain_protos.model.novelty import Novelty


class Output(NamedTuple):
    embeddings: Tensor
    logits: Tensor
    vectors: Tensor  # the output of the main encoder


class Projection(nn.Module):
    """[B, D] to [B, k] through an optional hidden layer. A variational one also gives log σ²."""

    mean: Tensor
    std: Tensor

    def __init__(self, input_dim: int, dim: int, architecture: Architecture):
        super().__init__()
        self.register_buffer("mean", torch.zeros(input_dim))
        self.register_buffer("std", torch.ones(input_dim))
        self.hidden = nn.Sequential(nn.Dropout(architecture.dropout))
        if architecture.hidden_dim:
            self.hidden.extend([nn.Linear(input_dim, architecture.hidden_dim), nn.GELU()])
        width = architecture.hidden_dim or input_dim
        self.embedding = nn.Linear(width, dim) if architecture.projected else nn.Identity()
        self.log_variance = nn.Linear(width, dim) if architecture.variational else None

    def standardise(self, vectors: Tensor) -> None:
        """Fit the mean and standard deviation with which every later input is standardised."""
        self.mean.copy_(vectors.mean(dim=0))
        self.std.copy_(vectors.std(dim=0, correction=0) + 1e-5)

    def scale_by_relevance(self, vectors: Tensor, labels: Tensor) -> None:
        """Scale each input by its best correlation with a column of the label matrix.

        In a mixture, most of a vector is about the other sounds.
        """
        classes = (labels - labels.mean(dim=0)) / (labels.std(dim=0, correction=0) + 1e-5)
        relevance = (classes.T @ self.scaled(vectors) / len(labels)).abs().amax(dim=0) + 1e-3
        self.std *= relevance.square().mean().sqrt() / relevance

    def scaled(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean) / self.std

    def inputs(self, vectors: Tensor) -> Tensor:
        """Standardise and apply dropout. The layout reuses the result, since dropout is slow."""
        return self.hidden[0](self.scaled(vectors))

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.project(self.inputs(vectors))

    def project(self, hidden: Tensor) -> tuple[Tensor, Tensor | None]:
        for layer in list(self.hidden)[1:]:
            hidden = layer(hidden)
        log_variance = None if self.log_variance is None else self.log_variance(hidden)
        return self.embedding(hidden), log_variance


class Network(nn.Module):
    """Waveforms to embeddings and logits. The named dimensions come first.

    Their order is: a nuisance's, a layout's, and a branch's.

    The layout is linear in the encoder's vector. Behind the hidden layer, which gathers each class
    into a point, an axis would only repeat the class's coordinate.
    """

    prototypes: Tensor  # [C, k]; set after training

    def __init__(
        self, encoder: Encoder, architecture: Architecture, classifier: nn.Module | None = None
    ):
        super().__init__()
        self.architecture, self.encoder = architecture, encoder
        prosody, measures = architecture.prosody, architecture.measures
        self.measures = MeasuredFactors(**measures) if measures else None
        rest = architecture.dim - architecture.layout_dim - self.branch_dim
        self.projection = Projection(encoder.dim, rest, architecture)
        self.head = HEADS[architecture.head](architecture)
        if classifier is not None:
            self.head.classifier = classifier
        self.prosody = ProsodyEncoder() if prosody else None
        self.prosody_coder = ProsodyCoder(prosody) if prosody else None
        self.layout = None
        if architecture.layout_dim > architecture.nuisance_dim:
            width = architecture.layout_dim - architecture.nuisance_dim
            self.layout = nn.Linear(encoder.dim, width)
            for parameter in self.layout.parameters():  # small data sets can't undo a random start
                nn.init.zeros_(parameter)
        self.nuisance = None
        if architecture.nuisance_dim:  # `solve_nuisance` sets its weights after training
            self.nuisance = nn.Linear(encoder.dim, architecture.nuisance_dim).requires_grad_(False)
            for parameter in self.nuisance.parameters():
                nn.init.zeros_(parameter)
        self.novelty: Novelty | None = None  # fitted after training
        rank = architecture.novelty_rank
        if rank is not None:
            dim = architecture.dim - architecture.layout_dim
            self.novelty = Novelty(encoder.dim, rank, architecture.num_classes, dim)
        self.detector = (
            Detector(encoder.dim, architecture.num_classes) if architecture.detector else None
        )
        self.register_buffer("prototypes", torch.zeros(architecture.num_classes, architecture.dim))

    @property
    def device(self) -> torch.device:
        return self.prototypes.device

    @property
    def encoders(self) -> list[Encoder]:
        return [part for part in (self.encoder, self.prosody, self.measures) if part is not None]

    @property
    def branch_dim(self) -> int:
        """How many of the named dimensions come from a branch, and not from the main encoder."""
        return self.measures.dim if self.measures else sum(self.architecture.prosody.values())

    def encode_waveform(self, wavs: Tensor, lengths: Tensor | None = None) -> Output:
        return self(self.features(wavs, lengths))

    def features(self, wavs: Tensor, lengths: Tensor | None = None) -> list[Features]:
        """Compute the main encoder's features, followed by those of any factor branch."""
        return [encoder.features(wavs, lengths) for encoder in self.encoders]

    def forward(self, features: Sequence[Features]) -> Output:
        """Classify each encoder's features."""
        vectors = self.encoder.embed(*features[0])
        readings = self.read_factors(*features[1]) if len(features) > 1 else None
        embeddings, log_variance = self.embed(vectors, readings)
        return Output(embeddings, self.classify(embeddings, log_variance), vectors)

    def read_factors(self, features: Tensor, lengths: Tensor | None) -> Tensor:
        """The named dimensions that a branch fills, from that branch's features."""
        if self.prosody is not None and self.prosody_coder is not None:
            return self.prosody_coder(self.prosody.embed(features, lengths))
        assert self.measures is not None
        return self.measures.embed(features, lengths)

    def embed(self, vectors: Tensor, readings: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The embeddings, from the main encoder's vectors. A variational model adds log σ²."""
        inputs = self.projection.inputs(vectors)
        embeddings, log_variance = self.projection.project(inputs)
        named = [] if self.layout is None else [self.layout(inputs)]
        if readings is not None:
            named.append(readings)
        if self.nuisance is not None:
            named.insert(0, self.nuisance(vectors))
        return torch.cat([*named, embeddings], dim=1) if named else embeddings, log_variance

    def classify(self, embeddings: Tensor, log_variance: Tensor | None = None) -> Tensor:
        """Compute the logits. Layout and nuisance dimensions are zeroed, so they have no effect."""
        if self.head.training and log_variance is not None:
            embeddings = embeddings + torch.randn_like(embeddings) * (log_variance / 2).exp()
        width = self.architecture.layout_dim
        if width:
            embeddings = pad(embeddings[:, width:], (width, 0))
        return self.head(embeddings)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.architecture.multi_label else logits.softmax(dim=1)

    def encoder_output(self, wavs: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, ...]:
        """The fields of the runtime's `EncoderOutput`."""
        embeddings, logits, vectors = self.encode_waveform(wavs, lengths)
        presence = vectors[:, :0]
        if self.detector is not None:
            presence = self.detector(vectors)
        elif self.architecture.multi_label:
            presence = logits.sigmoid()
        return embeddings, self.ood(vectors, embeddings, presence), presence

    def ood(self, vectors: Tensor, embeddings: Tensor, presence: Tensor) -> Tensor:
        if self.novelty is None:
            return self.distances(embeddings).amin(dim=1)
        absence = 0 if self.detector is None else self.detector.absence(presence)
        return (self.novelty(vectors, embeddings) + absence).maximum(self.novelty.floors[0])

    def decision_output(self, embeddings: Tensor) -> tuple[Tensor, ...]:
        """The fields of the runtime's `DecisionOutput`."""
        nearest = self.distances(embeddings).amin(dim=1)
        if self.novelty is not None:
            nearest = nearest.maximum(self.novelty.floors[1])
        return self.head(embeddings), nearest

    def class_part(self, vectors: Tensor) -> Tensor:
        """Select the dimensions without a named factor, or all if the model has only factors."""
        if isinstance(self.encoder, MeasuredFactors):
            return vectors
        return vectors[:, self.architecture.factor_dim :]

    def distances(self, embeddings: Tensor) -> Tensor:
        """The distance to each class's nearest prototype, [B, C], in any learnt metric."""
        return self.prototype_distances(embeddings).amin(dim=2)

    def prototype_distances(self, embeddings: Tensor) -> Tensor:
        return self.head.prototype_distances(*map(self.class_part, (embeddings, self.prototypes)))
