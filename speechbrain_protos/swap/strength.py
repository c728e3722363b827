"""How hard to pull, chosen for the recipe at hand from its first batch of embeddings.

The paper's pull, to a length of 1 at a weight of 1/k, is too weak for a network to feel. The rule
here has no units: the term is a constant times the squared distance, in prototype lengths. The
constants were tuned on validation clips, as docs/swapping.md describes.
"""

import math

from pydantic import BaseModel
from torch import Tensor

_PULL = 20.0  # the middle of a plateau from 5 to 80
_RECTIFIED_PULL = 5.0  # as good with Adam, and under a fast SGD it kills fewer of a ReLU's units
_CENTER = 0.6  # more only shrinks the embeddings, since nothing holds learnt centres apart
FAR = 0.7  # in prototype lengths; an embedding that ignores its class gets no nearer than this


class Reach(BaseModel):
    """Where a recipe's embeddings can go."""

    length: float  # that suits their prototypes
    normalised: bool
    nonnegative: bool

    @classmethod
    def of(cls, embeddings: Tensor) -> "Reach":
        """From the first batch, [B, k].

        >>> import torch
        >>> Reach.of(3 * torch.eye(4))
        Reach(length=3.0, normalised=True, nonnegative=True)
        >>> Reach.of(torch.tensor([[1.0, 0, 0, 0], [0, -0.5, 0, 0]])).length
        1.0
        """
        values, dim = embeddings.detach().nan_to_num(0.0, 0.0, 0.0), embeddings.shape[1]
        lengths = values.norm(dim=1)
        natural = float(lengths.mean()) or math.sqrt(dim) / 2
        normalised = len(values.unique(dim=0)) > 1 and float(lengths.std()) < 2e-3 * natural
        # A few dimensions may all start positive by chance, but then none is exactly 0.
        is_rectified = dim >= 16 or (dim >= 3 and bool((values == 0).any()))
        below_zero = float(values.clamp(max=0).norm(dim=1).mean()) / natural
        return cls(
            length=float(f"{natural:.3g}") if normalised else _length_near(natural, dim),
            normalised=normalised,
            nonnegative=is_rectified and below_zero < 0.1,  # as a leaky ReLU's is
        )

    def weight_for(self, prototypes: Tensor | None) -> float:
        """Of the pull to these prototypes, or else to learnt centres."""
        if prototypes is None:
            return float(f"{_CENTER / self.length**2:.3g}")
        strength = _RECTIFIED_PULL if self.nonnegative else _PULL
        return float(f"{strength / (mean_length(prototypes) or self.length) ** 2:.3g}")

    def beside(self, places: Tensor, prototypes: Tensor) -> Tensor:
        """Shortened, so that with a layout's `places` they have a normalised embedding's length."""
        taken = places.nan_to_num().square().sum(dim=1, keepdim=True) / self.length**2
        return prototypes * (1 - taken).clamp(min=0.25).sqrt()

    def describe(self, weight: float, prototypes: Tensor) -> str:
        kinds = ["normalised"] * self.normalised + ["nonnegative"] * self.nonnegative
        length = (
            f" and prototypes of length {mean_length(prototypes):.3g}" if len(prototypes) else ""
        )
        return f"weight {weight:g}{length}" + f", for {' '.join(kinds)} embeddings" * bool(kinds)

    def remedy(self, prototypes: Tensor, is_tuned: bool) -> str:
        """What to change when the embeddings have stayed far from these prototypes."""
        length, weight = mean_length(prototypes), self.weight_for(prototypes)
        if self.nonnegative and prototypes.min() < 0:
            return "They come out of a ReLU and can't go below 0: use --codebook nonnegative."
        if not 0.4 < length / self.length < 2.5 or (self.normalised and length > 1.2 * self.length):
            return (
                f"The prototypes have length {length:.3g}, where {self.length:.3g} would suit. "
                "Change --scale, or leave out --scale, --weight and --codebook."
            )
        if is_tuned and self.nonnegative:
            return (
                "Their ReLU's units may have died. Lower the recipe's learning rate, or set "
                "--classifier to a module whose input comes before the ReLU."
            )
        if is_tuned:
            return (
                f"Train for longer, or pull harder than --weight {weight:g}, with a --scale that "
                f"keeps the length at {length:.3g}."
            )
        return f"Raise --weight to {weight:g} or more, or train for longer."


def mean_length(prototypes: Tensor) -> float:
    return float(prototypes.nan_to_num().norm(dim=1).mean())


def _length_near(natural: float, dim: int) -> float:
    """√k / 2, halved or doubled until it is near the embeddings' own length.

    Most recipes need neither, so runs with other seeds and encoders get the very same prototypes.
    """
    length = math.sqrt(dim) / 2
    while length < 2 / 3 * natural:
        length *= 2
    while length > 8 / 3 * natural:
        length /= 2
    return length
