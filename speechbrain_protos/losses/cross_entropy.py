"""The baseline."""

from typing import Any

from torch import Tensor

from speechbrain_protos.losses.base import Loss, Step
from speechbrain_protos.needs import CLASSES


class CrossEntropyLoss(Loss):
    """Cross-entropy alone, called like the other losses.

    `scale` multiplies the logits: give it for a classifier whose outputs are cosines.
    `options` are those of every `Loss`.

    >>> import torch
    >>> CrossEntropyLoss()(torch.zeros(1, 8), torch.zeros(1, 2), torch.tensor([0]))
    tensor(0.6931)
    """

    name = "ce"
    needs = (CLASSES,)
    reads_embeddings = False

    def __init__(self, label_smoothing: float = 0.0, scale: float = 1.0, **options: Any):
        super().__init__(label_smoothing, **options)
        self.scale = scale

    def compute(self, step: Step) -> dict[str, Tensor]:
        return {"ce": self.cross_entropy(step._replace(logits=self.scale * step.logits))}
