"""Focal loss (Lin et al., 2017)."""

from torch import Tensor

from speechbrain_protos.losses.base import Loss, Step


class FocalLoss(Loss):
    """−Σ y (1 − p)^γ log p, which turns down the clips that are already easy.

    `scale` multiplies the logits: give it for a classifier whose outputs are cosines.

    >>> import torch
    >>> FocalLoss()(torch.zeros(1, 8), torch.zeros(1, 2), torch.tensor([0]))
    tensor(0.1733)
    """

    reads_embeddings = False

    def __init__(self, gamma: float = 2.0, label_smoothing: float = 0.0, scale: float = 1.0):
        super().__init__(label_smoothing)
        self.gamma, self.scale = gamma, scale

    def compute(self, step: Step) -> dict[str, Tensor]:
        smoothing = self.label_smoothing
        shares = step.shares * (1 - smoothing) + smoothing / step.shares.shape[1]
        log_p = (self.scale * step.logits).log_softmax(dim=1)
        # The floor keeps the gradient finite at p = 1 when γ < 1.
        focus = (1 - log_p.exp()).clamp(min=1e-12) ** self.gamma
        return {"focal": -(shares * focus * log_p).sum(dim=1).mean()}
