"""Encoder, projection and head: the network that a model folder holds."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.encoders.batching import Features
from speechbrain_protos.encoders.prosody import ProsodyCoder, ProsodyEncoder
from speechbrain_protos.model.description import Architecture
from speechbrain_protos.model.detector import Detector
from speechbrain_protos.model.embedding import Embedder, read_factors
from speechbrain_protos.model.head_builders import stored_head
from speechbrain_protos.model.heads import LobeHead
from speechbrain_protos.model.measured import MeasuredFactors
from speechbrain_protos.model.novelty import Novelty
from speechbrain_protos.tasks.base import Task


class Output(NamedTuple):
    embeddings: Tensor
    logits: Tensor
    vectors: Tensor  # the output of the main encoder


class Network(Embedder):
    """Waveforms to embeddings and logits: all of a saved model's tensors."""

    prototypes: Tensor  # [C, k]; set after training

    def __init__(
        self,
        encoder: Encoder,
        architecture: Architecture,
        task: Task,
        classifier: nn.Module | None = None,
    ):
        prosody = architecture.prosody
        measures = MeasuredFactors(**architecture.measures) if architecture.measures else None
        super().__init__(encoder, architecture, measures.dim if measures else sum(prosody.values()))
        self.architecture, self.task, self.measures = architecture, task, measures
        self.head = stored_head(architecture) if classifier is None else LobeHead(classifier)
        self.prosody = ProsodyEncoder() if prosody else None
        self.prosody_coder = ProsodyCoder(prosody) if prosody else None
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

    def encode_waveform(self, wavs: Tensor, lengths: Tensor | None = None) -> Output:
        main, *branch = (encoder.features(wavs, lengths) for encoder in self.encoders)
        return self(self.encoder.embed(*main), *branch)

    def forward(self, vectors: Tensor, branch_features: Features | None = None) -> Output:
        """Classify the main encoder's vectors, with the features of any branch for factors."""
        readings = None if branch_features is None else read_factors(self, *branch_features)
        embeddings, _ = self.embed(vectors, readings)
        return Output(embeddings, self.classify(embeddings), vectors)

    def head_inputs(self, embeddings: Tensor) -> Tensor:
        """The first `layout_dim` dimensions have no say in the class."""
        width = self.architecture.layout_dim
        return pad(embeddings[:, width:], (width, 0)) if width else embeddings

    def classify(self, embeddings: Tensor) -> Tensor:
        return self.head(self.head_inputs(embeddings))

    def encoder_output(self, wavs: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, ...]:
        """The fields of the runtime's `EncoderOutput`."""
        embeddings, logits, vectors = self.encode_waveform(wavs, lengths)
        presence = self.task.presence(logits) if self.detector is None else self.detector(vectors)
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
        return self.classify(embeddings), nearest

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
