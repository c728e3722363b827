"""Heads: `embeddings -> logits`, whose softmax is the probability."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from speechbrain_protos.lvq.head import METRICS, LVQHead
from speechbrain_protos.model.architecture import Architecture

HEADS: dict[str, Callable[[Architecture], "Head"]] = {}


class Head(nn.Module):
    """A subclass is built from an `Architecture`, and gives the `names` that stand for it there."""

    has_prototypes = False  # of its own, which it learns
    reads: ClassVar[tuple[str, ...]] = ()  # the settings that shape it

    def __init_subclass__(cls, names: Sequence[str] = (), **options: Any):
        super().__init_subclass__(**options)
        HEADS.update(dict.fromkeys(names, cls))

    def initialise(self, embeddings: Tensor, labels: Tensor) -> None:
        """Start from a sample of the training split. Only a head with prototypes is asked to."""

    def calibrate(self, embeddings: Tensor, labels: Tensor) -> None:
        """Make the softmax a probability, on held-out clips."""

    def prototype_distances(self, points: Tensor, centres: Tensor) -> Tensor:
        """[B, C, prototypes a class]. A head with no prototypes measures to the given `centres`."""
        return torch.cdist(points, centres, compute_mode="donot_use_mm_for_euclid_dist")[:, :, None]


class LinearHead(nn.Linear, Head, names=["linear"]):
    reads = ("classifier_bias",)

    def __init__(self, shape: Architecture):
        super().__init__(shape.dim, shape.num_classes, bias=shape.bias)
        # What is left of a random start would show up in explanations as relevance.
        self.weight.data[:, : shape.factor_dim] = 0


class CosineHead(nn.Linear, Head, names=["cosine"]):
    """Scaled cosines between the embedding and a direction for each class."""

    def __init__(self, shape: Architecture):
        super().__init__(shape.dim, shape.num_classes, bias=False)
        self.scale = shape.cosine_scale

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.scale * linear(normalize(embeddings), normalize(self.weight))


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
