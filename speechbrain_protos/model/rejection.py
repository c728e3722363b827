"""When a clip is too far from every prototype to be any class."""

import math

import torch
from pydantic import BaseModel
from torch import Tensor

from speechbrain_protos.errors import InputError

_KEPT_DISTANCES = 2_000


class Rejection(BaseModel):
    """The validation clips' distances to their nearest prototypes, or why those mean nothing."""

    distances: list[float] = []  # ascending
    problem: str | None = None

    @classmethod
    def fit(cls, distances: Tensor, prototypes: Tensor) -> "Rejection":
        """From the validation clips' distances [N, C] to fixed prototypes [C, k]."""
        if not len(distances):
            return cls(problem="it was trained without a validation split; set --valid_fraction")
        nearest = distances.amin(dim=1).sort().values
        typical, gap = nearest.median().item(), torch.pdist(prototypes).min().item()
        # Past half the gap, known clips lie further out than the space between the prototypes,
        # which is where unknown ones land.
        if typical > gap / 2:
            return cls(
                problem=f"its embeddings do not lie near their prototypes (typically {typical:.3g} "
                f"away, with prototypes {gap:.3g} apart), so distance says nothing about being "
                "unknown; train with --scale sqrt_k, a larger --weight or more epochs"
            )
        kept = torch.linspace(0, len(nearest) - 1, min(len(nearest), _KEPT_DISTANCES)).round()
        return cls(distances=nearest[kept.long()].tolist())

    def threshold(self, false_rejection_rate: float) -> float:
        """The distance that a new known clip exceeds at most this often, on average.

        >>> Rejection(distances=list(range(1, 20))).threshold(0.1)
        18.0
        """
        if self.problem:
            raise InputError(f"This model cannot answer 'unknown': {self.problem}.")
        if not 0 < false_rejection_rate < 1:
            raise InputError(
                "The false-rejection rate is a fraction between 0 and 1, such as 0.05."
            )
        count = len(self.distances)
        above = math.floor(false_rejection_rate * (count + 1) + 1e-9)
        if not above:
            raise InputError(
                f"With {count} validation clips, the lowest false-rejection rate that can be set "
                f"is {math.ceil(1000 / (count + 1)) / 1000}. Ask for that, or train on more data."
            )
        return self.distances[-min(above, count)]
