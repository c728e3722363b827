"""The baseline."""

from torch import Tensor

from speechbrain_protos.losses.base import Loss, Step


class CrossEntropyLoss(Loss):
    """Cross-entropy alone, called like the other losses.

    `scale` multiplies the logits: give it for a classifier whose outputs are cosines.
    `multi_label` is as in `PrototypeLoss`.

    >>> import torch
    >>> CrossEntropyLoss()(torch.zeros(1, 8), torch.zeros(1, 2), torch.tensor([0]))
    tensor(0.6931)
    """

    reads_embeddings = False
    takes_multi_label = True

    def __init__(
        self, label_smoothing: float = 0.0, scale: float = 1.0, *, multi_label: bool = False
    ):
        super().__init__(label_smoothing, multi_label)
        self.scale = scale

    def compute(self, step: Step) -> dict[str, Tensor]:
        return {"ce": self.cross_entropy(step._replace(logits=self.scale * step.logits))}
