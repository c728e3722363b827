"""Center loss (Wen et al., 2016)."""

import torch
from torch import Tensor, nn

from speechbrain_protos.errors import InputError
from speechbrain_protos.losses.base import Loss, Step


class CenterLoss(Loss):
    """CE + (w/2)·‖z − c_y‖², with trainable centres. A `weight` of None means 1/k.

    In a Brain of your own, list it in `modules`, so that the centres are optimised.

    >>> loss = CenterLoss(num_classes=2, dim=4)
    >>> loss.terms(torch.ones(1, 4), torch.zeros(1, 2), torch.tensor([0]))["center"].item()
    0.5
    """

    def __init__(
        self, num_classes: int, dim: int, weight: float | None = None, label_smoothing: float = 0.0
    ):
        super().__init__(label_smoothing)
        self.weight = 1 / dim if weight is None else weight
        self.centers = nn.Parameter(torch.zeros(num_classes, dim))

    def compute(self, step: Step) -> dict[str, Tensor]:
        needed = (step.logits.shape[1], step.embeddings.shape[1])
        if self.centers.shape != needed:
            raise InputError(f"Set num_classes to {needed[0]} and dim to {needed[1]}.")
        offsets = step.embeddings - step.shares @ self.centers.to(step.shares)
        return {
            "ce": self.cross_entropy(step),
            "center": self.weight / 2 * offsets.square().sum(dim=1).mean(),
        }
