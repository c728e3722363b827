"""Focal loss (Lin et al., 2017)."""

from typing import Any

from torch import Tensor

from speechbrain_protos.losses.base import Loss, Step
from speechbrain_protos.needs import CLASSES


class FocalLoss(Loss):
    """−Σ y (1 − p)^γ log p, which turns down the clips that are already easy.

    `scale` multiplies the logits: give it for a classifier whose outputs are cosines.
    `options` are those of every `Loss`.

    >>> import torch
    >>> FocalLoss()(torch.zeros(1, 8), torch.zeros(1, 2), torch.tensor([0]))
    tensor(0.1733)
    """

    name = "focal"
    needs = (CLASSES,)
    reads_embeddings = False

    def __init__(
        self, gamma: float = 2.0, label_smoothing: float = 0.0, scale: float = 1.0, **options: Any
    ):
        super().__init__(label_smoothing, **options)
        self.gamma, self.scale = gamma, scale

    def compute(self, step: Step) -> dict[str, Tensor]:
        logits = self.scale * step.logits
        log_p, shares = self.task.outcomes(logits, step.shares, self.label_smoothing)
        # The floor keeps the gradient finite at p = 1 when γ < 1.
        focus = (1 - log_p.exp()).clamp(min=1e-12) ** self.gamma
        return {"focal": -(shares * focus * log_p).sum(dim=1).mean()}
