"""Cross-entropy, and a pull towards predefined prototypes."""

import inspect
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from speechbrain_protos.errors import InputError
from speechbrain_protos.losses.base import Loss, Step
from speechbrain_protos.prototypes.shapes import as_rows

Weight = float | Sequence[float] | Tensor | None


class PrototypeTerm(nn.Module):
    """The pull alone, λ·‖z − P(y, α)‖² averaged over the batch, to add to a loss of your own.

    The arguments are those of `PrototypeLoss`.

    >>> from speechbrain_protos import ClassPrototypes
    >>> term = PrototypeTerm(ClassPrototypes(num_classes=3, dim=4))
    >>> term(torch.zeros(2, 4), torch.tensor([0, 1]))
    tensor(0.2500)
    """

    weight: Tensor | None

    def __init__(self, prototypes: nn.Module, weight: Weight = None):
        super().__init__()
        self.prototypes = prototypes
        weights = None if weight is None else torch.as_tensor(weight, dtype=torch.float64).detach()
        if weights is not None:
            if weights.ndim > 1 or not (weights.isfinite() & (weights >= 0)).all():
                raise InputError(f"weight must be a number >= 0, or one a dimension, not {weight}.")
            _check_weight_count(weights, getattr(prototypes, "dim", weights.numel()))
            weights = weights.float()
        self.register_buffer("weight", weights, persistent=False)

    def forward(
        self, embeddings: Tensor, targets: Tensor, *, factors: Tensor | None = None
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
        errors = (embeddings - prototypes).masked_fill(prototypes.isnan(), 0.0).square()
        if self.weight is None:
            return errors.mean()
        _check_weight_count(self.weight, errors.shape[1])
        return (errors * self.weight.to(errors)).sum(dim=1).mean()


class PrototypeLoss(Loss):
    """CE(logits, y) + λ·‖z − P(y, α)‖², averaged over the batch.

    Arguments
    ---------
    prototypes : torch.nn.Module
        The extractor P, called as `prototypes(targets, factors=factors)`. Dimensions where it
        gives NaN are left out of that clip's loss.
    weight : float or sequence, optional
        λ: a number, or one a dimension. None means 1/k.
    label_smoothing : float
        For the cross-entropy only.

    Example
    -------
    >>> from speechbrain_protos import ClassPrototypes
    >>> loss = PrototypeLoss(ClassPrototypes(num_classes=2, dim=4))
    >>> embeddings, logits, targets = torch.zeros(1, 4), torch.zeros(1, 2), torch.tensor([1])
    >>> loss(embeddings, logits, targets)
    tensor(0.9431)
    >>> loss.terms(embeddings, logits, targets)
    {'ce': tensor(0.6931), 'prototype': tensor(0.2500)}
    """

    def __init__(self, prototypes: nn.Module, weight: Weight = None, label_smoothing: float = 0.0):
        super().__init__(label_smoothing)
        self.term = PrototypeTerm(prototypes, weight)

    @property
    def prototypes(self) -> nn.Module:
        return self.term.prototypes

    def compute(self, step: Step) -> dict[str, Tensor]:
        pull = self.term(step.embeddings, step.targets, factors=step.factors)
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
    return None if (rows.nan_to_num() == rows[0].nan_to_num()).all() else rows


def _check_weight_count(weights: Tensor, dim: int) -> None:
    if weights.ndim == 1 and len(weights) != dim:
        raise InputError(f"weight has {len(weights)} values. Give one, or one a dimension ({dim}).")
