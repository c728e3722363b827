"""How strange a clip is to a model, and when it is too strange to be any class."""

import math

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from speechbrain_protos.errors import InputError

_SURE_ENOUGH = 0.8
_MOST_COMPONENTS = 200


class Novelty(nn.Module):
    """The sum of two standard scores, which are zero for a typical clip of a known class.

    One is the embedding's distance from the nearest class. But training teaches the embedding to
    drop whatever does not tell the classes apart, so the other is the *residual*: how much of the
    encoder's vector lies outside the training clips' principal components.
    """

    mean: Tensor
    std: Tensor
    components: Tensor
    centres: Tensor
    typical: Tensor  # the two measures' means, then their standard deviations

    def __init__(self, width: int, rank: int, num_classes: int, dim: int):
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))
        self.register_buffer("components", torch.zeros(rank, width))
        self.register_buffer("centres", torch.zeros(num_classes, dim))
        self.register_buffer("typical", torch.zeros(2, 2))

    @classmethod
    def fit(cls, vectors: Tensor, centres: Tensor) -> "Novelty":
        """From training clips' vectors and each class's mean embedding. Then call `standardise`."""
        novelty = cls(vectors.shape[1], 0, *centres.shape)
        novelty.mean, novelty.centres = vectors.mean(dim=0), centres
        novelty.std = vectors.std(dim=0, correction=0) + 1e-5
        novelty.admit(vectors, min(_MOST_COMPONENTS, len(vectors) // 2, vectors.shape[1] // 4))
        return novelty

    def admit(self, vectors: Tensor, count: int) -> None:
        """Add the `count` components that explain most of what is strange in these vectors."""
        if count:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                directions = torch.svd_lowrank(self._residuals(vectors), count)[2]
            self.components = torch.cat([self.components, directions.T])

    def standardise(self, vectors: Tensor, embeddings: Tensor) -> None:
        """Take the scale of each measure from held-out clips."""
        measures = self._measures(vectors, embeddings)
        self.typical = torch.stack([measures.mean(dim=0), measures.std(dim=0, correction=0) + 1e-3])

    def forward(self, vectors: Tensor, embeddings: Tensor) -> Tensor:
        mean, std = self.typical
        return ((self._measures(vectors, embeddings) - mean) / std).sum(dim=1)

    def _measures(self, vectors: Tensor, embeddings: Tensor) -> Tensor:
        distance = torch.cdist(embeddings, self.centres).amin(dim=1)
        return torch.stack([distance, (self._residuals(vectors).norm(dim=1) + 1e-6).log()], dim=1)

    def _residuals(self, vectors: Tensor) -> Tensor:
        points = (vectors - self.mean) / self.std
        return points - points @ self.components.T @ self.components


class Rejection(BaseModel):
    """The strangeness of held-out clips, or why the model has no measure of it."""

    distances: list[float] = []  # ascending; in format 1, strangeness was the distance alone
    probabilities: list[float] = []  # ascending, of the same clips' likeliest classes
    problem: str | None = None

    @classmethod
    def fit(cls, strangeness: Tensor, probabilities: Tensor) -> "Rejection":
        return cls(
            distances=sorted(strangeness.tolist()), probabilities=sorted(probabilities.tolist())
        )

    @property
    def far(self) -> float:
        """As far beyond the strangest held-out clip as that is beyond a typical one."""
        return 2 * self.distances[-1] - self.distances[len(self.distances) // 2]

    def clips_above(self, false_rejection_rate: float) -> int:
        """How many held-out clips reach that rate's threshold. With none, it can't be set."""
        return math.floor(false_rejection_rate * (len(self.distances) + 1) + 1e-9)

    def least_probability(self, false_rejection_rate: float) -> float:
        """For `detect`, where each unknown sound gets many windows in which to look familiar."""
        share = min(1, 2 * false_rejection_rate)
        return min(_SURE_ENOUGH, float(np.quantile(self.probabilities or [0], share)))

    def threshold(self, false_rejection_rate: float) -> float:
        """The strangeness that a new known clip exceeds at most this often, on average.

        >>> Rejection(distances=list(range(1, 20))).threshold(0.1)
        18.0
        """
        if self.problem:
            raise InputError(f"This model cannot answer 'unknown': {self.problem}.")
        if not 0 < false_rejection_rate < 1:
            raise InputError(
                "The false-rejection rate is a fraction between 0 and 1, such as 0.05."
            )
        count, above = len(self.distances), self.clips_above(false_rejection_rate)
        if not above:
            raise InputError(
                f"With {count} validation clips, the lowest false-rejection rate that can be set "
                f"is {math.ceil(1000 / (count + 1)) / 1000}. Ask for that, or train on more data."
            )
        return self.distances[-min(above, count)]
