"""Center loss (Wen et al., 2016)."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from speechbrain_protos.errors import InputError
from speechbrain_protos.losses.base import Loss, Step, one_weight
from speechbrain_protos.needs import CLASSES

CENTER_RATE = 0.5  # Wen et al.'s α


class CenterLoss(Loss):
    """CE + (w/2)·‖z − c_y‖², with learnt centres. A `weight` of None means 1/k.

    Each training batch moves the centres by Wen's rule, alike on every rank, so no optimiser has
    to hold them. A `rate` of None leaves them to the optimiser. In a recipe, list the loss in
    `modules` and in the checkpointer's `recoverables`. `options` are those of every `Loss`.

    >>> loss = CenterLoss(num_classes=2, dim=4)
    >>> loss.terms(torch.ones(1, 4), torch.zeros(1, 2), torch.tensor([0]))["center"].item()
    0.5
    >>> loss.centers[0].tolist()
    [0.25, 0.25, 0.25, 0.25]
    """

    name = "center"
    needs = (CLASSES,)

    def __init__(
        self,
        num_classes: int,
        dim: int,
        weight: float | str | None = None,
        label_smoothing: float = 0.0,
        rate: float | None = CENTER_RATE,
        **options: Any,
    ):
        super().__init__(label_smoothing, **options)
        if rate is not None and not 0 < rate <= 1:
            raise InputError(f"rate must be above 0 and at most 1, not {rate}.")
        self.weight = 1 / dim if weight is None else one_weight(weight, dim)
        self.rate = rate
        self.centers = nn.Parameter(torch.zeros(num_classes, dim), requires_grad=rate is None)

    def compute(self, step: Step) -> dict[str, Tensor]:
        needed = (step.logits.shape[1], step.embeddings.shape[1])
        if self.centers.shape != needed:
            raise InputError(f"Set num_classes to {needed[0]} and dim to {needed[1]}.")
        offsets = step.embeddings - step.shares @ self.centers.to(step.shares)
        if self.rate and self.training and torch.is_grad_enabled():
            self._move(step.shares, offsets, self.rate)
        return {
            "ce": self.cross_entropy(step),
            "center": self.weight / 2 * offsets.square().sum(dim=1).mean(),
        }

    @torch.no_grad()
    def _move(self, shares: Tensor, offsets: Tensor, rate: float) -> None:
        # A clip's offset is shared by all its classes, or their centres together would overshoot.
        # A recipe survives a batch that overflows, so the centres must too.
        sums = shares.T @ offsets.nan_to_num(0.0, 0.0, 0.0)
        counts = shares.T @ shares.sum(dim=1)
        if dist.is_available() and dist.is_initialized():
            dist.all_reduce(sums)
            dist.all_reduce(counts)
        self.centers.add_(sums / (1 + counts[:, None]), alpha=rate)
