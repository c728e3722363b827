"""A network's detector: a second linear map, which sends "none of the classes" to the origin."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

MOST_CLASSES = 500  # each needs its own windows, and its own column of targets
_CONSTANT = 10.0  # the input that carries the bias; it is large so that the penalty spares it
_MOST_AXES = 1_024  # the penalty leaves little weight on any further ones


class Detector(nn.Module):
    """Encoder's vectors [B, D] to [B, C]. Class c's prototype is the c-th unit vector.

    It stands beside the classifier and shares no weights with it, so negatives cost no accuracy.
    """

    mean: Tensor
    std: Tensor
    weight: Tensor
    typical: Tensor  # held-out clips' best score, and the out-of-distribution score per unit less

    def __init__(self, width: int, num_classes: int):
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))
        self.register_buffer("weight", torch.zeros(width + 1, num_classes))
        self.register_buffer("typical", torch.zeros(2))

    def rows(self, vectors: Tensor) -> Tensor:
        return pad((vectors - self.mean) / self.std, (0, 1), value=_CONSTANT)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.rows(vectors) @ self.weight

    def absence(self, presence: Tensor) -> Tensor:
        """Its share of the out-of-distribution score."""
        return (self.typical[0] - presence.amax(dim=1)) * self.typical[1]


class Equations(NamedTuple):
    """`rows @ weight ≈ targets`, to be solved by ridge regression.

    >>> Equations(torch.tensor([[1.0], [-1.0]]), torch.tensor([[1.0], [0.0]])).solve(penalty=2.0)
    tensor([[0.2500]])
    """

    rows: Tensor
    targets: Tensor

    def joined(self, other: "Equations") -> "Equations":
        new = other.targets.shape[1] - self.targets.shape[1]  # classes
        targets = torch.cat([pad(self.targets, (0, new)), other.targets])
        return Equations(torch.cat([self.rows, other.rows]), targets)

    def weighted(self, weights: Tensor) -> "Equations":
        return Equations(*((part * weights.sqrt()[:, None])[weights > 0] for part in self))

    def axes(self) -> Tensor:
        """[width, few]: the directions in which the rows vary most."""
        # Any compact rows come first, and each stands for many.
        rest = self.rows[_MOST_AXES :: 1 + len(self.rows) // (5 * _MOST_AXES)]
        sample = torch.cat([self.rows[:_MOST_AXES], rest])
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return torch.svd_lowrank(sample, min(_MOST_AXES, *sample.shape), niter=1)[2]

    def compact(self) -> "Equations":
        """With at most one row a column, however many there were. None is a window's own vector."""
        width = self.rows.shape[1]
        triangle = torch.linalg.qr(torch.cat(self, dim=1), "r").R[:width]
        return Equations(triangle[:, :width], triangle[:, width:])

    def solve(self, penalty: float) -> Tensor:
        rows, is_wide = self.rows, len(self.rows) < self.rows.shape[1]
        gram = rows @ rows.T if is_wide else rows.T @ rows
        gram.diagonal().add_(penalty)
        if is_wide:
            return rows.T @ torch.linalg.solve(gram, self.targets)
        return torch.linalg.solve(gram, rows.T @ self.targets)
