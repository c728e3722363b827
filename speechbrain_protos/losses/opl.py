"""Orthogonal projection loss (Ranasinghe et al., 2021), extended to soft labels."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from speechbrain_protos.losses.base import Loss, Step, one_weight
from speechbrain_protos.needs import CLASSES


class OrthogonalProjectionLoss(Loss):
    """CE + w·[(1 − s) + γ·d], for the mean cosines s within classes and d between them.

    Two clips count as one class with weight yᵢ·yⱼ, up to 1. A kind of pair that the batch lacks
    adds nothing. `options` are those of every `Loss`.

    >>> embeddings = torch.tensor([[1.0, 0.0], [0.0, 1.0]])
    >>> OrthogonalProjectionLoss().terms(embeddings, torch.zeros(2, 2), torch.tensor([0, 0]))
    {'ce': tensor(0.6931), 'opl': tensor(1.)}
    """

    name = "opl"
    needs = (CLASSES,)

    def __init__(
        self,
        weight: float | str | None = 1.0,
        gamma: float = 0.5,
        label_smoothing: float = 0.0,
        **options: Any,
    ):
        super().__init__(label_smoothing, **options)
        self.weight = 1.0 if weight is None else weight
        self.gamma = gamma

    def compute(self, step: Step) -> dict[str, Tensor]:
        directions = normalize(step.embeddings)
        cosines = directions @ directions.T
        others = 1 - torch.eye(len(cosines), device=cosines.device)
        same = (step.shares @ step.shares.T).clamp(max=1)
        within = _weighted_mean(1 - cosines, same * others)
        between = _weighted_mean(cosines, (1 - same) * others)
        weight = one_weight(self.weight, step.embeddings.shape[1])
        return {
            "ce": self.cross_entropy(step),
            "opl": weight * (within + self.gamma * between),
        }


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)
