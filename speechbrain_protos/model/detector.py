"""The event detector: a linear map beside the classifier, which maps other sounds to zero."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from speechbrain_protos.factors.space import Space
from speechbrain_protos.model.ridge import with_bias_input
from speechbrain_protos.tasks.base import Task

MAX_CLASSES = 500  # each needs its own windows, and its own column of targets
_OVERLAP_BONUS = 0.45  # added to the second class's score where two sounds surely overlap
_MAX_OVERLAP_GAIN = 3.0  # so that a class that is barely there gets no full bonus


def can_detect(space: Space, task: Task) -> bool:
    return not space.measured and len(task.names) <= MAX_CLASSES


class Detector(nn.Module):
    """Maps encoder vectors [B, D] to presence scores [B, C], near 1 for a class that is there.

    It shares no weights with the classifier, so negatives cost no accuracy. Of two sounds that
    overlap, the weaker scores no higher than a class that one sound merely resembles. So one more
    output says whether sounds overlap, and raises the second score if they do.
    """

    mean: Tensor
    std: Tensor
    length_power: Tensor  # 1 scales all inputs to one length, and 0 leaves them as they are
    weight: Tensor
    overlap_weight: Tensor
    typical: Tensor  # the mean top score on held-out clips, and the weight in the OOD score

    def __init__(self, width: int, num_classes: int):
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))
        self.register_buffer("length_power", torch.ones(()))
        self.register_buffer("weight", torch.zeros(width + 1, num_classes))
        self.register_buffer("overlap_weight", torch.zeros(width + 1, 1))
        self.register_buffer("typical", torch.zeros(2))

    def rows(self, vectors: Tensor) -> Tensor:
        """Standardise and length-normalise the vectors, since unfamiliar sounds have long ones."""
        points = (vectors - self.mean) / self.std
        lengths = (points.square().mean(dim=1, keepdim=True) + 1e-8).sqrt()
        return with_bias_input(points / lengths**self.length_power)

    def forward(self, vectors: Tensor) -> Tensor:
        rows = self.rows(vectors)
        scores = rows @ self.weight
        overlap = (rows @ self.overlap_weight).clamp(0, 1)
        best, second = pad(scores, (0, 1)).topk(2, dim=1).values.split(1, dim=1)
        raised = (second + _OVERLAP_BONUS * overlap).minimum(_MAX_OVERLAP_GAIN * second)
        return torch.where(scores >= second, scores.maximum(raised.minimum(best)), scores)

    def absence(self, presence: Tensor) -> Tensor:
        """The detector's term of the out-of-distribution score: high if no class is present."""
        return (self.typical[0] - presence.amax(dim=1)) * self.typical[1]
