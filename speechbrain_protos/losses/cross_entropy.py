"""The baseline."""

from torch import Tensor

from speechbrain_protos.losses.base import Loss, Step


class CrossEntropyLoss(Loss):
    """Cross-entropy alone, called like the other losses.

    >>> import torch
    >>> CrossEntropyLoss()(torch.zeros(1, 8), torch.zeros(1, 2), torch.tensor([0]))
    tensor(0.6931)
    """

    def compute(self, step: Step) -> dict[str, Tensor]:
        return {"ce": self.cross_entropy(step)}
