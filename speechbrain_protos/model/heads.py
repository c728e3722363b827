"""Heads: `embeddings -> logits`, which a task turns into probabilities."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import (
    linear,
    normalize,
    pad,
)

from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.space import Space
from speechbrain_protos.losses.aam import COSINE_SCALE
from speechbrain_protos.lvq.head import METRICS, LVQHead
from speechbrain_protos.prototypes.shapes import as_shares
from speechbrain_protos.tasks.base import Task

_SHRINKAGE, _SPARSITY = 0.2, 1.0  # the penalties on a named head's weights


def euclidean(points: Tensor, centres: Tensor) -> Tensor:
    """[B, C] distances."""
    if torch.compiler.is_exporting():  # ONNX has no cdist, which needs less memory
        return (points[:, None] - centres).norm(dim=2)
    return torch.cdist(points, centres, compute_mode="donot_use_mm_for_euclid_dist")


class Head(nn.Module):
    """Base class of our classifiers. They take embeddings [B, k], or SpeechBrain's [B, 1, k]."""

    temperature: Tensor  # divides the logits; a subclass registers it as a buffer
    has_prototypes = False  # whether the head learns its own prototypes

    @property
    def architecture(self) -> dict[str, Any]:
        """The fields of an `Architecture` from which `stored_head` builds this head again."""
        raise NotImplementedError

    def initialise(self, embeddings: Tensor, labels: Tensor) -> None:
        """Initialise from a sample of the training split. Called only if `has_prototypes`."""

    @torch.no_grad()
    def fit_temperature(self, task: Task, embeddings: Tensor, labels: Tensor) -> None:
        """Calibrate the probabilities on held-out clips."""
        logits = (self(embeddings.to(self.temperature.device)) * self.temperature).cpu()
        self.temperature.fill_(task.calibrate(logits, as_shares(labels, logits.shape[1])))

    @property
    def calibrated_weight(self) -> Tensor:
        """[C, k], such that a linear head with no bias has the logits `embeddings @ weight.T`."""
        raise NotImplementedError

    def prototype_distances(self, points: Tensor, centres: Tensor) -> Tensor:
        """[B, C, prototypes a class]. A head with no prototypes measures to the given `centres`."""
        return euclidean(points, centres)[:, :, None]


class LinearHead(nn.Linear, Head):
    """A linear classifier that can be calibrated, and knows of named dimensions.

    Arguments
    ---------
    dim, num_classes : int
        The embedding size k and the number of classes C.
    bias : bool
        Without one, each logit is the sum of the dimensions' relevances.
    space : Space, optional
        It learns nothing from the first `layout_dim` of its dimensions.
    variational : bool
        It then takes the means and log σ² side by side, and in training classifies a sample.

    Example
    -------
    >>> LinearHead(dim=8, num_classes=3)(torch.zeros(2, 8)).shape
    torch.Size([2, 3])
    """

    def __init__(
        self,
        dim: int,
        num_classes: int,
        bias: bool = True,
        space: Space | None = None,
        variational: bool = False,
    ):
        super().__init__(dim, num_classes, bias=bias)
        space = space or Space()
        self.ignored_dim = space.layout_dim
        self.variational = variational
        # Leftovers of a random initialisation would show up in explanations as relevance.
        self.weight.data[:, : space.factor_dim] = 0
        self.register_buffer("temperature", torch.tensor(1.0))

    @property
    def architecture(self) -> dict[str, Any]:
        return {"head": "linear", "bias": self.bias is not None}

    @property
    def calibrated_weight(self) -> Tensor:
        return self.weight / self.temperature

    def forward(self, embeddings: Tensor) -> Tensor:
        if self.variational:
            embeddings = _sample(embeddings, self.in_features, self.training)
        if self.ignored_dim:
            embeddings = pad(embeddings[..., self.ignored_dim :], (self.ignored_dim, 0))
        return super().forward(embeddings) / self.temperature


class TargetHead(LinearHead):
    """Reads numbers from the embedding's first dimensions, after any nuisance's. It learns nothing.

    >>> TargetHead(dim=3, num_targets=2)(torch.tensor([[0.5, -1.0, 7.0]])).tolist()
    [[0.5, -1.0]]
    """

    def __init__(self, dim: int, num_targets: int, space: Space | None = None):
        super().__init__(dim, num_targets, bias=False, space=space)
        if dim < self.ignored_dim + num_targets:
            raise InputError(f"Each target needs a dimension: raise embedding_dim from {dim}.")
        self.weight.requires_grad_(False)
        self.weight.copy_(torch.eye(dim)[self.ignored_dim :][:num_targets])


class NamedHead(Head):
    """The sum of two classifiers: one on the measured factors, and one on the free dimensions.

    Each is fitted alone. Trained together, the free part would leave the named one nothing to do.

    >>> NamedHead(dim=8, num_classes=3, space=Space(factor_dim=2))(torch.zeros(2, 8)).shape
    torch.Size([2, 3])
    """

    named: Tensor
    free_temperature: Tensor

    def __init__(self, dim: int, num_classes: int, space: Space):
        super().__init__()
        free = torch.empty(num_classes, dim - space.factor_dim)
        self.free = nn.Parameter(free.uniform_(-1, 1) / dim**0.5)
        self.layout_dim, self.factor_dim = space.layout_dim, space.factor_dim
        self.register_buffer("named", torch.zeros(num_classes, space.factor_dim - space.layout_dim))
        self.register_buffer("free_temperature", torch.tensor(1.0))
        self.register_buffer("temperature", torch.tensor(1.0))

    @property
    def architecture(self) -> dict[str, Any]:
        return {"head": "named", "bias": False}

    @property
    def calibrated_weight(self) -> Tensor:
        weight = torch.cat([self.named, self.free / self.free_temperature], dim=1)
        return pad(weight, (self.layout_dim, 0)) / self.temperature

    def forward(self, embeddings: Tensor) -> Tensor:
        if self.training:
            return self._free_logits(embeddings)
        return linear(embeddings, self.calibrated_weight)

    @torch.enable_grad()
    def solve(self, task: Task, codes: Tensor, labels: Tensor, offsets: Tensor | float) -> None:
        """Fit the named part: a logistic regression, in which all classes weigh the same.

        A group lasso over each factor's two codes prefers one factor to several correlated ones.
        `offsets` are added to the logits, so that it learns only what they don't explain.
        """
        weight = torch.zeros(self.named.shape, dtype=torch.float64, requires_grad=True)
        codes = codes.double()
        shares = as_shares(labels, len(weight)).double()
        clip_weights = normalize(1 / torch.from_numpy(task.rarest_sizes(labels)).double(), 1, dim=0)
        optimiser = torch.optim.LBFGS([weight], max_iter=200, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            squares = weight.square().unflatten(1, (-1, 2)).sum(dim=2)
            penalty = _SHRINKAGE * squares.sum() + _SPARSITY * (squares + 1e-4).sqrt().sum()
            losses = task.for_classes().cross_entropy(codes @ weight.T + offsets, shares)
            total = clip_weights @ losses + penalty / len(labels)
            total.backward()
            return total

        optimiser.step(loss)
        self.named.copy_(weight.detach())

    def fit_temperature(self, task: Task, embeddings: Tensor, labels: Tensor) -> None:
        """Calibrate the free part first, so that its logits don't swamp the named part's."""
        if self.free.numel():
            logits = self._free_logits(embeddings.to(self.free.device)).detach().cpu()
            self.free_temperature.fill_(task.calibrate(logits, as_shares(labels, len(self.free))))
        super().fit_temperature(task, embeddings, labels)

    def _free_logits(self, embeddings: Tensor) -> Tensor:
        return linear(embeddings[..., self.factor_dim :], self.free)


class NormedHead(Head):
    """A LayerNorm followed by a linear layer, as in AST. The arguments are `LinearHead`'s.

    >>> NormedHead(dim=8, num_classes=3)(torch.zeros(2, 8)).shape
    torch.Size([2, 3])
    """

    def __init__(self, dim: int, num_classes: int, bias: bool = True, variational: bool = False):
        super().__init__()
        self.variational = variational
        self.norm = nn.LayerNorm(dim)
        self.linear = nn.Linear(dim, num_classes, bias=bias)
        self.register_buffer("temperature", torch.tensor(1.0))

    @property
    def architecture(self) -> dict[str, Any]:
        return {"head": "normed", "bias": self.linear.bias is not None}

    def forward(self, embeddings: Tensor) -> Tensor:
        if self.variational:
            embeddings = _sample(embeddings, self.linear.in_features, self.training)
        return self.linear(self.norm(embeddings)) / self.temperature


class CosineHead(nn.Linear, Head):
    """`scale` times the cosine between the embedding and a direction for each class.

    >>> CosineHead(dim=8, num_classes=3)(torch.ones(2, 8)).shape
    torch.Size([2, 3])
    """

    def __init__(self, dim: int, num_classes: int, scale: float = COSINE_SCALE):
        super().__init__(dim, num_classes, bias=False)
        self.scale = scale
        self.register_buffer("temperature", torch.tensor(1.0))

    @property
    def architecture(self) -> dict[str, Any]:
        return {"head": "cosine", "cosine_scale": self.scale}

    def forward(self, embeddings: Tensor) -> Tensor:
        cosines = linear(normalize(embeddings, dim=-1), normalize(self.weight))
        return self.scale * cosines / self.temperature


class LobeHead(Head):
    """Any other `classifier`, which a saved model builds from its YAML."""

    def __init__(self, classifier: nn.Module):
        super().__init__()
        self.classifier = classifier
        self.register_buffer("temperature", torch.tensor(1.0))

    @property
    def architecture(self) -> dict[str, Any]:
        return {"head": "lobe"}

    def forward(self, embeddings: Tensor) -> Tensor:
        # SpeechBrain's classifiers take [B, 1, k].
        return self.classifier(embeddings[:, None]).flatten(1) / self.temperature


class MetricHead(LVQHead, Head):
    """An `LVQHead` in a saved model."""

    has_prototypes = True

    @property
    def architecture(self) -> dict[str, Any]:
        name = next(name for name, metric in METRICS.items() if metric == self.metric)
        return {"head": name, "prototypes_per_class": self.per_class, "relevance_rank": self.rank}

    def prototype_distances(self, points: Tensor, centres: Tensor) -> Tensor:
        points = pad(points, (self.prototypes.shape[1] - points.shape[1], 0))  # named dimensions
        return self.distances(points).sqrt().unflatten(1, (self.num_classes, -1))


def _sample(embeddings: Tensor, dim: int, training: bool) -> Tensor:
    """From means and log σ² side by side: a sample in training, and otherwise the means."""
    means = embeddings[..., :dim]
    log_variance = embeddings[..., dim:]
    return means + torch.randn_like(means) * (log_variance / 2).exp() if training else means
