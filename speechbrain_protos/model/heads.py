"""Heads: `embeddings -> logits`, whose softmax is the probability."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from speechbrain_protos.lvq.functional import fit_temperature
from speechbrain_protos.lvq.head import METRICS, LVQHead
from speechbrain_protos.model.architecture import Architecture

HEADS: dict[str, type["Head"]] = {}


class Head(nn.Module):
    """A subclass is built from an `Architecture`, and gives the `names` that stand for it there."""

    temperature: Tensor  # divides the logits; a subclass registers it as a buffer
    has_prototypes = False  # of its own, which it learns
    reads: ClassVar[tuple[str, ...]] = ()  # the settings that shape it

    def __init_subclass__(cls, names: Sequence[str] = (), **options: Any):
        super().__init_subclass__(**options)
        HEADS.update(dict.fromkeys(names, cls))

    def initialise(self, embeddings: Tensor, labels: Tensor) -> None:
        """Start from a sample of the training split. Only a head with prototypes is asked to."""

    def calibrate(self, embeddings: Tensor, labels: Tensor) -> None:
        """Make the softmax a probability, on held-out clips."""
        with torch.no_grad():
            logits = self(embeddings.to(self.temperature.device)).cpu() * self.temperature.cpu()
        self.temperature.fill_(fit_temperature(-logits, labels, torch.ones(len(labels))))

    def prototype_distances(self, points: Tensor, centres: Tensor) -> Tensor:
        """[B, C, prototypes a class]. A head with no prototypes measures to the given `centres`."""
        return torch.cdist(points, centres, compute_mode="donot_use_mm_for_euclid_dist")[:, :, None]


class LinearHead(nn.Linear, Head, names=["linear"]):
    reads = ("classifier_bias",)

    def __init__(self, shape: Architecture):
        super().__init__(shape.dim, shape.num_classes, bias=shape.bias)
        # What is left of a random start would show up in explanations as relevance.
        self.weight.data[:, : shape.factor_dim] = 0
        self.register_buffer("temperature", torch.tensor(1.0))

    @property
    def calibrated_weight(self) -> Tensor:
        """[C, k], such that a model with no bias has the logits `embeddings @ weight.T`."""
        return self.weight / self.temperature

    def forward(self, embeddings: Tensor) -> Tensor:
        return super().forward(embeddings) / self.temperature


class CosineHead(nn.Linear, Head, names=["cosine"]):
    """Scaled cosines between the embedding and a direction for each class."""

    def __init__(self, shape: Architecture):
        super().__init__(shape.dim, shape.num_classes, bias=False)
        self.scale = shape.cosine_scale
        self.register_buffer("temperature", torch.tensor(1.0))

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.scale * linear(normalize(embeddings), normalize(self.weight)) / self.temperature


class MetricHead(LVQHead, Head, names=list(METRICS)):
    """The GLVQ family."""

    has_prototypes = True
    reads = ("prototypes_per_class", "relevance_rank", "learn_prototypes")

    def __init__(self, shape: Architecture):
        metric = METRICS[shape.head]
        rank = shape.relevance_rank if metric in ("full", "local") else None
        super().__init__(shape.num_classes, shape.dim, metric, shape.prototypes_per_class, rank)

    def prototype_distances(self, points: Tensor, centres: Tensor) -> Tensor:
        return self.distances(points).sqrt().unflatten(1, (self.num_classes, -1))
