"""Encoder, projection and head: the network that every objective trains."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from speechbrain_protos.encoders.base import Encoder, Features
from speechbrain_protos.encoders.prosody import ProsodyCoder, ProsodyEncoder
from speechbrain_protos.inference.description import Architecture
from speechbrain_protos.losses.aam import COSINE_SCALE
from speechbrain_protos.lvq.head import METRICS, LVQHead


class Output(NamedTuple):
    embeddings: Tensor
    logits: Tensor
    log_variance: Tensor | None = None


class QuickDropout(nn.Dropout):
    """Dropout that cuts eight decisions out of each random number, so `p` moves in 256ths.

    On a CPU, torch's own takes a third of a training step on cached features.
    """

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.p or values.device.type != "cpu":
            return super().forward(values)
        words = torch.randint(-(2**63), 2**63 - 1, ((values.numel() + 7) // 8,))
        draws = words.view(torch.uint8)[: values.numel()].view(values.shape)
        dropped = min(255, round(256 * self.p))
        return values * draws.ge_(dropped).to(values.dtype).mul_(256 / (256 - dropped))


class Projection(nn.Module):
    """[B, D] to [B, k] through an optional hidden layer. A variational one also gives log σ²."""

    mean: Tensor
    std: Tensor

    def __init__(self, input_dim: int, dim: int, architecture: Architecture):
        super().__init__()
        self.register_buffer("mean", torch.zeros(input_dim))
        self.register_buffer("std", torch.ones(input_dim))
        self.hidden = nn.Sequential(QuickDropout(architecture.dropout))
        if architecture.hidden_dim:
            self.hidden.extend([nn.Linear(input_dim, architecture.hidden_dim), nn.GELU()])
        width = architecture.hidden_dim or input_dim
        self.embedding = nn.Linear(width, dim) if architecture.projected else nn.Identity()
        self.log_variance = nn.Linear(width, dim) if architecture.variational else None

    def standardise(self, vectors: Tensor) -> None:
        """Take the mean and spread of training clips' vectors out of every input from now on."""
        self.mean.copy_(vectors.mean(dim=0))
        self.std.copy_(vectors.std(dim=0, correction=0) + 1e-5)

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor | None]:
        hidden = self.hidden((vectors - self.mean) / self.std)
        log_variance = None if self.log_variance is None else self.log_variance(hidden)
        return self.embedding(hidden), log_variance


class CosineHead(nn.Linear):
    """Scaled cosines between the embedding and a direction for each class."""

    def forward(self, embeddings: Tensor) -> Tensor:
        return COSINE_SCALE * linear(normalize(embeddings), normalize(self.weight))


class Network(nn.Module):
    """Waveforms to embeddings and logits. A prosody branch, if any, fills the first dimensions."""

    prototypes: Tensor  # [C, k]; set after training

    def __init__(self, encoder: Encoder, architecture: Architecture):
        super().__init__()
        self.architecture, self.encoder = architecture, encoder
        prosody = architecture.prosody
        self.projection = Projection(
            encoder.dim, architecture.dim - sum(prosody.values()), architecture
        )
        self.head = _head(architecture)
        self.prosody = ProsodyEncoder() if prosody else None
        self.prosody_coder = ProsodyCoder(prosody) if prosody else None
        self.register_buffer("prototypes", torch.zeros(architecture.num_classes, architecture.dim))

    @property
    def encoders(self) -> list[Encoder]:
        return [self.encoder] if self.prosody is None else [self.encoder, self.prosody]

    def forward(self, wavs: Tensor, lengths: Tensor | None = None) -> Output:
        return self.classify(self.features(wavs, lengths))

    def features(self, wavs: Tensor, lengths: Tensor | None = None) -> list[Features]:
        return [encoder.features(wavs, lengths) for encoder in self.encoders]

    def classify(
        self, features: Sequence[Features], mix: Callable[[Tensor], Tensor] | None = None
    ) -> Output:
        """Classify each encoder's features.

        Under mixup the main features come mixed, and `mix` does the same to the prosody branch's
        codes: a blend of two pitch tracks is not a pitch track.
        """
        embeddings, log_variance = self.projection(self.encoder.embed(*features[0]))
        if self.prosody is not None and self.prosody_coder is not None:
            codes = self.prosody_coder(self.prosody.embed(*features[1]))
            embeddings = torch.cat([codes if mix is None else mix(codes), embeddings], dim=1)
        sample = embeddings
        if self.training and log_variance is not None:
            sample = embeddings + torch.randn_like(embeddings) * (log_variance / 2).exp()
        return Output(embeddings, self.head(sample), log_variance)

    def class_part(self, vectors: Tensor) -> Tensor:
        """The dimensions that no named factor takes."""
        return vectors[:, self.architecture.factor_dim :]

    def distances(self, embeddings: Tensor) -> Tensor:
        """The distance to each class's prototype, [B, C], in the learnt metric if there is one."""
        if isinstance(self.head, LVQHead):
            return self.head.class_distances(embeddings).sqrt()
        points, prototypes = self.class_part(embeddings), self.class_part(self.prototypes)
        return torch.cdist(points, prototypes, compute_mode="donot_use_mm_for_euclid_dist")


def _head(architecture: Architecture) -> nn.Module:
    classes, dim = architecture.num_classes, architecture.dim
    if architecture.head == "linear":
        return nn.Linear(dim, classes, bias=architecture.bias)
    if architecture.head == "cosine":
        return CosineHead(dim, classes, bias=False)
    metric, per_class = METRICS[architecture.head], architecture.prototypes_per_class
    rank = architecture.relevance_rank if metric in ("full", "local") else None
    return LVQHead(classes, dim, metric, per_class, rank)
