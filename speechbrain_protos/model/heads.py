"""Heads: `embeddings -> logits`, whose softmax (if multi-label, sigmoid) is the probability."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    linear,
    normalize,
    pad,
)

from speechbrain_protos.lvq.functional import fit_temperature
from speechbrain_protos.lvq.head import METRICS, LVQHead
from speechbrain_protos.model.description import Architecture

HEADS: dict[str, type["Head"]] = {}
_SHRINKAGE, _SPARSITY = 0.2, 1.0  # the penalties on a named head's weights


def euclidean(points: Tensor, centres: Tensor) -> Tensor:
    """[B, C] distances."""
    if torch.compiler.is_exporting():  # ONNX has no cdist, which needs less memory
        return (points[:, None] - centres).norm(dim=2)
    return torch.cdist(points, centres, compute_mode="donot_use_mm_for_euclid_dist")


def fit_sigmoid_temperature(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    """The T for which sigmoid(logits / T) fits a label matrix best, and the cross-entropy there.

    As in Platt scaling the labels are softened, or a set with no mistakes would drive T to 0.
    """
    softened = (labels * len(labels) + 0.5) / (len(labels) + 1)
    candidates = logits.abs().mean().clamp(min=1e-30) * torch.logspace(-2, 1, 61)
    losses = [float(binary_cross_entropy_with_logits(logits / t, softened)) for t in candidates]
    return float(candidates[losses.index(min(losses))]), min(losses)


class Head(nn.Module):
    """Base class of the heads. A subclass lists in `names` the values of `head` that select it."""

    temperature: Tensor  # divides the logits; a subclass registers it as a buffer
    has_prototypes = False  # whether the head learns its own prototypes
    reads: ClassVar[tuple[str, ...]] = ()  # the settings that affect this head

    def __init_subclass__(cls, names: Sequence[str] = (), **options: Any):
        super().__init_subclass__(**options)
        HEADS.update(dict.fromkeys(names, cls))

    def initialise(self, embeddings: Tensor, labels: Tensor) -> None:
        """Initialise from a sample of the training split. Called only if `has_prototypes`."""

    def calibrate(self, embeddings: Tensor, labels: Tensor) -> None:
        """Fit the temperature on held-out clips. `labels` may be a label matrix."""
        with torch.no_grad():
            logits = self(embeddings.to(self.temperature.device)).cpu() * self.temperature.cpu()
        if labels.ndim == 2:
            self.temperature.fill_(fit_sigmoid_temperature(logits, labels)[0])
        else:
            self.temperature.fill_(fit_temperature(-logits, labels, torch.ones(len(labels))))

    @property
    def calibrated_weight(self) -> Tensor:
        """[C, k], such that a linear head with no bias has the logits `embeddings @ weight.T`."""
        raise NotImplementedError

    def prototype_distances(self, points: Tensor, centres: Tensor) -> Tensor:
        """[B, C, prototypes a class]. A head with no prototypes measures to the given `centres`."""
        return euclidean(points, centres)[:, :, None]


class LinearHead(nn.Linear, Head, names=["linear"]):
    reads = ("classifier_bias", "classifier_norm")

    def __init__(self, shape: Architecture):
        super().__init__(shape.dim, shape.num_classes, bias=shape.bias)
        # Leftovers of a random initialisation would show up in explanations as relevance.
        self.weight.data[:, : shape.factor_dim] = 0
        self.register_buffer("temperature", torch.tensor(1.0))

    @property
    def calibrated_weight(self) -> Tensor:
        return self.weight / self.temperature

    def forward(self, embeddings: Tensor) -> Tensor:
        return super().forward(embeddings) / self.temperature


class NamedHead(Head, names=["named"]):
    """The sum of two classifiers: one on the measured factors, and one on the free dimensions.

    Each is fitted alone. Trained together, the free part would leave the named one nothing to do.
    """

    named: Tensor
    free_temperature: Tensor

    def __init__(self, shape: Architecture):
        super().__init__()
        free = torch.empty(shape.num_classes, shape.dim - shape.factor_dim)
        self.free = nn.Parameter(free.uniform_(-1, 1) / shape.dim**0.5)
        self.layout_dim, self.factor_dim = shape.layout_dim, shape.factor_dim
        measured = shape.factor_dim - shape.layout_dim
        self.register_buffer("named", torch.zeros(shape.num_classes, measured))
        self.register_buffer("free_temperature", torch.tensor(1.0))
        self.register_buffer("temperature", torch.tensor(1.0))

    @property
    def calibrated_weight(self) -> Tensor:
        weight = torch.cat([self.named, self.free / self.free_temperature], dim=1)
        return pad(weight, (self.layout_dim, 0)) / self.temperature

    def forward(self, embeddings: Tensor) -> Tensor:
        if self.training:
            return self._free_logits(embeddings)
        return linear(embeddings, self.calibrated_weight)

    @torch.enable_grad()
    def solve(self, codes: Tensor, labels: Tensor) -> None:
        """Fit the named part: a logistic regression, in which all classes weigh the same.

        A group lasso over each factor's two codes prefers one factor to several correlated ones.
        """
        weight = torch.zeros(self.named.shape, dtype=torch.float64, requires_grad=True)
        codes, shares = codes.double(), 1 / labels.bincount(minlength=len(weight)).clamp(min=1)
        optimiser = torch.optim.LBFGS([weight], max_iter=200, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            squares = weight.square().unflatten(1, (-1, 2)).sum(dim=2)
            penalty = _SHRINKAGE * squares.sum() + _SPARSITY * (squares + 1e-4).sqrt().sum()
            total = cross_entropy(codes @ weight.T, labels, shares.double()) + penalty / len(labels)
            total.backward()
            return total

        optimiser.step(loss)
        self.named.copy_(weight.detach())

    def calibrate(self, embeddings: Tensor, labels: Tensor) -> None:
        """Calibrate the free part first, so that its logits don't swamp the named part's."""
        if self.free.numel():
            logits = self._free_logits(embeddings.to(self.free.device)).detach().cpu()
            self.free_temperature.fill_(fit_temperature(-logits, labels, torch.ones(len(labels))))
        super().calibrate(embeddings, labels)

    def _free_logits(self, embeddings: Tensor) -> Tensor:
        return linear(embeddings[:, self.factor_dim :], self.free)


class NormedHead(Head, names=["normed"]):
    """A LayerNorm followed by a linear layer, as in AST."""

    def __init__(self, shape: Architecture):
        super().__init__()
        self.norm = nn.LayerNorm(shape.dim)
        self.linear = nn.Linear(shape.dim, shape.num_classes, bias=shape.bias)
        self.register_buffer("temperature", torch.tensor(1.0))

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.linear(self.norm(embeddings)) / self.temperature


class CosineHead(nn.Linear, Head, names=["cosine"]):
    """Scaled cosines between the embedding and a direction for each class."""

    def __init__(self, shape: Architecture):
        super().__init__(shape.dim, shape.num_classes, bias=False)
        self.scale = shape.cosine_scale
        self.register_buffer("temperature", torch.tensor(1.0))

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.scale * linear(normalize(embeddings), normalize(self.weight)) / self.temperature


class LobeHead(Head, names=["lobe"]):
    """A recipe's `classifier` module, which is built from the YAML and passed to the network."""

    classifier: nn.Module

    def __init__(self, shape: Architecture):
        super().__init__()
        self.register_buffer("temperature", torch.tensor(1.0))

    def forward(self, embeddings: Tensor) -> Tensor:
        # SpeechBrain's classifiers take [B, 1, k].
        return self.classifier(embeddings[:, None])[:, 0] / self.temperature


class MetricHead(LVQHead, Head, names=list(METRICS)):
    """A head of the GLVQ family, which classifies by distance to learnt prototypes."""

    has_prototypes = True
    reads = ("prototypes_per_class", "relevance_rank", "learn_prototypes")

    def __init__(self, shape: Architecture):
        metric = METRICS[shape.head]
        rank = shape.relevance_rank if metric in ("full", "local") else None
        super().__init__(shape.num_classes, shape.dim, metric, shape.prototypes_per_class, rank)

    def prototype_distances(self, points: Tensor, centres: Tensor) -> Tensor:
        return self.distances(points).sqrt().unflatten(1, (self.num_classes, -1))
