"""Cross-entropy, and a pull towards predefined prototypes."""

import inspect
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, normalize

from speechbrain_protos.distributed import to_device
from speechbrain_protos.errors import InputError
from speechbrain_protos.losses.base import PAPER_WEIGHT, Loss, Step
from speechbrain_protos.needs import CLASSES
from speechbrain_protos.prototypes.factor_prototypes import FactorPrototypes
from speechbrain_protos.prototypes.shapes import as_rows
from speechbrain_protos.tasks import task_for

Weight = float | Sequence[float] | Tensor | str | None

# The default pull. `benchmarks/optimisers.py` tries it with several optimisers and activations.
COSINE_WEIGHT = 5.0
FACTOR_WEIGHT = 1.0  # at 1/k, a few dimensions among hundreds would learn nothing
FREE_WEIGHT = 0.005  # a stronger pull towards zero costs accuracy


class PrototypeTerm(nn.Module):
    """The pull alone, averaged over the batch, to add to a loss of your own.

    The arguments are those of `PrototypeLoss`.

    >>> from speechbrain_protos import ClassPrototypes
    >>> term = PrototypeTerm(ClassPrototypes(num_classes=3, dim=4, scale=1.0), weight="1/k")
    >>> term(torch.zeros(2, 4), torch.tensor([0, 1]))
    tensor(0.2500)
    """

    def __init__(
        self,
        prototypes: nn.Module,
        weight: Weight = None,
        *,
        factor_weight: Weight = None,
        free_weight: float | None = None,
        strength: float = 1.0,
    ):
        super().__init__()
        self.prototypes = prototypes
        self.is_default = weight is None
        self.strength = strength
        self.weight, self.factor_weight, self.free_weight = weight, factor_weight, free_weight
        self._weights = torch.empty(0)  # one a dimension, once the size is known
        _as_tensor(weight, getattr(prototypes, "dim", None))  # refuse a bad one now

    def forward(
        self,
        embeddings: Tensor,
        targets: Tensor,
        *,
        factors: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """`weights` has a weight for each clip's pull."""
        pulls = self._pull_on_each_clip(embeddings, targets, factors)
        return (pulls if weights is None else weights * pulls).mean()

    def _pull_on_each_clip(
        self, embeddings: Tensor, targets: Tensor, factors: Tensor | None
    ) -> Tensor:
        embeddings = as_rows(embeddings, "embeddings")
        with torch.autocast(embeddings.device.type, enabled=False):
            prototypes = as_rows(self.prototypes(targets, factors=factors), "prototypes")
        if prototypes.shape != embeddings.shape:
            raise InputError(
                f"The embeddings have shape {list(embeddings.shape)} but their prototypes "
                f"{list(prototypes.shape)}. Set the prototypes' dim to the embedding size, "
                f"{embeddings.shape[1]}, and give one target an embedding."
            )
        is_free = prototypes.isnan()
        embeddings = embeddings.masked_fill(is_free, 0.0)
        prototypes = prototypes.nan_to_num()
        errors = self.weights_like(embeddings) * (embeddings - prototypes).square()
        if not self.is_default or isinstance(self.prototypes, FactorPrototypes):
            return errors.sum(dim=1)

        first = getattr(self.prototypes, "factor_dim", 0)
        embeddings, prototypes = embeddings[:, first:], prototypes[:, first:]
        # A ReLU's output can't reach a negative value, and a pull on its length kills its units. So
        # it is only turned, towards the positive part of its prototype.
        is_rectified = look_rectified(embeddings) & (prototypes < 0).any(dim=1)
        prototypes = torch.where(is_rectified[:, None], prototypes.clamp(min=0), prototypes)
        distances = ~is_rectified * errors[:, first:].sum(dim=1)
        has_direction = prototypes.any(dim=1)
        angles = has_direction * (1 - cosine_similarity(embeddings, prototypes, eps=1e-4))
        on_factors = errors[:, :first].sum(dim=1)
        return on_factors + self.strength * distances + self.strength * COSINE_WEIGHT * angles

    def weights_like(self, embeddings: Tensor) -> Tensor:
        """λ for each of the embeddings' dimensions, on their device."""
        dim = embeddings.shape[-1]
        if len(self._weights) != dim:
            self._weights = self._weight_of_each_dimension(dim)
        self._weights = to_device(self._weights, embeddings.device)
        return self._weights.to(embeddings.dtype)

    def _weight_of_each_dimension(self, dim: int) -> Tensor:
        factor_dim = getattr(self.prototypes, "factor_dim", 0)
        weight, factor_weight, free_weight = self.weight, self.factor_weight, self.free_weight
        if weight is None:
            factor_weight = FACTOR_WEIGHT if factor_weight is None else factor_weight
            free_weight = FREE_WEIGHT if free_weight is None else free_weight
        if self.is_default:
            weight = 1 / getattr(self.prototypes, "length", dim**0.5) ** 2
        weights = _as_tensor(weight, dim).expand(dim).clone()
        if isinstance(self.weight, Sequence | Tensor) and not isinstance(self.weight, str):
            return weights
        if factor_dim and factor_weight is not None:
            weights[:factor_dim] = _as_tensor(factor_weight, factor_dim)
        if isinstance(self.prototypes, FactorPrototypes) and free_weight is not None:
            weights[factor_dim:] = free_weight
        return weights


class PrototypeLoss(Loss):
    """Cross-entropy, plus a pull of each embedding z towards its prototype p.

    By default the pull is ‖z − p‖² / ‖p‖² + 5·(1 − cos(z, p)), which needs no tuning. Give
    `weight`, and it is the paper's λ·‖z − p‖².

    Arguments
    ---------
    prototypes : torch.nn.Module
        The extractor, called as `prototypes(targets, factors=factors)`. Dimensions where it
        gives NaN are left out of that clip's loss.
    weight : float, sequence or "1/k", optional
        λ: a number, one a dimension, or the paper's 1/k.
    label_smoothing : float
        For the cross-entropy only.
    factor_weight : float, optional
        λ on the dimensions of named factors. By default `weight`, or 1 if that is not given.
    free_weight : float, optional
        λ on the other dimensions of `FactorPrototypes`. By default `weight`, or else 0.005.
    strength : float, optional
        Multiplies the default pull towards the classes. It is 1, or 0.1 for several labels.
    multi_label : bool
        The targets are [B, C], with a 1 for each class that is present. The cross-entropy is then
        binary, and p is the sum of those classes' prototypes. Without it, a row of targets that
        does not sum to 1 is an error.

    Example
    -------
    >>> from speechbrain_protos import ClassPrototypes
    >>> prototypes = ClassPrototypes(num_classes=2, dim=4)
    >>> logits, targets = torch.zeros(1, 2), torch.tensor([1])
    >>> PrototypeLoss(prototypes)(prototypes(targets), logits, targets)
    tensor(0.6931)
    >>> papers = PrototypeLoss(ClassPrototypes(num_classes=2, dim=4, scale=1.0), weight="1/k")
    >>> papers.terms(torch.zeros(1, 4), logits, targets)
    {'ce': tensor(0.6931), 'prototype': tensor(0.2500)}
    """

    name = "prototypes"
    needs = (CLASSES,)
    rules_out: Mapping[str, str] = {}

    def __init__(
        self,
        prototypes: nn.Module,
        weight: Weight = None,
        label_smoothing: float = 0.0,
        *,
        factor_weight: Weight = None,
        free_weight: float | None = None,
        strength: float | None = None,
        multi_label: bool = False,
    ):
        super().__init__(label_smoothing, multi_label)
        if strength is None:
            strength = task_for(multi_label, getattr(prototypes, "num_classes", 0)).pull_strength
        self.term = PrototypeTerm(
            prototypes,
            weight,
            factor_weight=factor_weight,
            free_weight=free_weight,
            strength=strength,
        )

    @property
    def prototypes(self) -> nn.Module:
        return self.term.prototypes

    def compute(self, step: Step) -> dict[str, Tensor]:
        pull = self.term(step.embeddings, step.targets, factors=step.factors, weights=step.weights)
        return {"ce": self.cross_entropy(step), "prototype": pull}


@torch.no_grad()
def fixed_prototypes(
    loss: nn.Module, num_classes: int, factor_dim: int, device: torch.device | str
) -> Tensor | None:
    """Where a loss pulls each class, [C, k], with NaN where it is free or a factor decides."""
    extractor = getattr(loss, "prototypes", None)
    if not isinstance(extractor, nn.Module):
        return None
    if "factors" not in inspect.signature(extractor.forward).parameters:
        return None  # something else of that name, in a user's own loss
    parts = []
    for classes in torch.arange(num_classes, device=device).split(256):
        unknown = torch.full((len(classes), factor_dim), torch.nan, device=device)
        parts.append(extractor(classes, factors=unknown if factor_dim else None))
    rows = torch.cat(parts).reshape(num_classes, -1)
    are_alike = num_classes > 1 and (rows.nan_to_num() == rows[0].nan_to_num()).all()
    return None if are_alike else rows


@torch.no_grad()
def point_at_prototypes(classifier: nn.Module, prototypes: Tensor) -> None:
    """Start a classifier of one layer with each class's weights along its prototype, [C, k].

    Under the default pull the embeddings don't come to meet random weights, and a short run would
    end before the weights had turned to meet them.
    """
    layers = [weight for weight in classifier.parameters() if weight.ndim > 1]
    if [weight.shape for weight in layers] == [prototypes.shape] and layers[0].requires_grad:
        layers[0].copy_(normalize(prototypes.nan_to_num()) * layers[0].norm(dim=1).mean())


def look_rectified(embeddings: Tensor) -> Tensor:
    """Whether each of [B, k] comes out of a ReLU, a leaky ReLU or the like."""
    is_mostly_positive = embeddings.clamp(max=0).norm(dim=1) < 0.1 * embeddings.norm(dim=1)
    # A few dimensions may all be positive by chance, but then none is exactly 0.
    return is_mostly_positive & ((embeddings == 0).any(dim=1) | (embeddings.shape[1] >= 16))


def _as_tensor(weight: Weight, dim: int | None) -> Tensor:
    """One weight, or one for each of `dim` dimensions, once it is checked."""
    if weight is None or (isinstance(weight, str) and weight == PAPER_WEIGHT):
        return torch.tensor(1 / (dim or 1), dtype=torch.float32)
    weights = torch.as_tensor(torch.nan if isinstance(weight, str) else weight).detach().float()
    if weights.ndim > 1 or not (weights.isfinite() & (weights >= 0)).all():
        raise InputError(f"weight must be a number >= 0, one a dimension, or 1/k, not {weight}.")
    if weights.ndim == 1 and dim and len(weights) != dim:
        raise InputError(f"weight has {len(weights)} values. Give one, or one a dimension ({dim}).")
    return weights
