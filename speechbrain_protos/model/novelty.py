"""A network's out-of-distribution score: how unlike every class a clip is."""

import torch
from torch import Tensor, nn

from speechbrain_protos.model.heads import euclidean
from speechbrain_protos.model.ridge import mean_and_std

_MAX_COMPONENTS = 200
_CLIPS_A_COMPONENT = 4  # with as many components as clips, every residual would be zero


class Novelty(nn.Module):
    """The sum of two standard scores, which are zero for a typical clip of a known class.

    One is the embedding's distance from the nearest class. But training teaches the embedding to
    drop whatever does not tell the classes apart, so the other is the *residual*: how much of the
    encoder's vector lies outside the training clips' principal components.

    A network knows its training clips better than any new clip, so the lowest scores would show
    which those were. Rejection needs only the high ones, and the network reports none below
    `floors`.
    """

    mean: Tensor
    std: Tensor
    components: Tensor
    centres: Tensor
    typical: Tensor  # the means of the distance and the residual, then their standard deviations
    floors: Tensor  # lower limits of the whole score, and of the distance to the nearest prototype

    def __init__(self, width: int, rank: int, num_classes: int, dim: int):
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))
        self.register_buffer("components", torch.zeros(rank, width))
        self.register_buffer("centres", torch.zeros(num_classes, dim))
        self.register_buffer("typical", torch.zeros(2, 2))
        self.register_buffer("floors", torch.full((2,), -torch.inf))

    @classmethod
    def fit(cls, vectors: Tensor, num_clips: int, centres: Tensor) -> "Novelty":
        """Fit on the vectors of training clips and their views, and each class's mean embedding.

        Call `standardise` next.
        """
        novelty = cls(vectors.shape[1], 0, *centres.shape)
        novelty.mean, novelty.std = mean_and_std(vectors)
        novelty.centres = centres
        rank = min(_MAX_COMPONENTS, num_clips // _CLIPS_A_COMPONENT, vectors.shape[1] // 4)
        novelty.admit(vectors, rank)
        return novelty

    def admit(self, vectors: Tensor, count: int) -> None:
        """Add the first `count` principal components of these vectors' residuals."""
        if count:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                directions = torch.svd_lowrank(self._residuals(vectors), count)[2]
            self.components = torch.cat([self.components, directions.T])

    def standardise(self, vectors: Tensor, embeddings: Tensor) -> None:
        """Fit the standardisation of the distance and the residual on held-out clips."""
        measures = self._measures(vectors, embeddings)
        self.typical = torch.stack([measures.mean(dim=0), measures.std(dim=0, correction=0) + 1e-3])

    def forward(self, vectors: Tensor, embeddings: Tensor) -> Tensor:
        mean, std = self.typical
        return ((self._measures(vectors, embeddings) - mean) / std).sum(dim=1)

    def _measures(self, vectors: Tensor, embeddings: Tensor) -> Tensor:
        # Skip the layout's dimensions: an unusual value there does not mean an unknown sound.
        distance = euclidean(embeddings[:, -self.centres.shape[1] :], self.centres).amin(dim=1)
        return torch.stack([distance, (self._residuals(vectors).norm(dim=1) + 1e-6).log()], dim=1)

    def _residuals(self, vectors: Tensor) -> Tensor:
        points = (vectors - self.mean) / self.std
        return points - points @ self.components.T @ self.components
