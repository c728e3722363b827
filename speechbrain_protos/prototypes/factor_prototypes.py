"""Prototypes whose leading dimensions hold named factors."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from speechbrain_protos.errors import InputError
from speechbrain_protos.prototypes.classes import ClassPrototypes
from speechbrain_protos.prototypes.shapes import as_rows


class FactorPrototypes(nn.Module):
    """The coded factors in the first `factor_dim` dimensions and zeros in the rest of `dim`.

    NaN marks a factor that is missing for a clip, and the loss leaves those dimensions out.

    >>> FactorPrototypes(factor_dim=3, dim=5)(factors=torch.tensor([[0.0, 1.0, 0.0]]))
    tensor([[0., 1., 0., 0., 0.]])
    """

    def __init__(self, factor_dim: int, dim: int):
        super().__init__()
        if not 0 <= factor_dim <= dim:
            raise InputError(
                f"The factors take {factor_dim} dimensions, which is more than the "
                f"embedding size, {dim}. Raise the embedding size or use fewer factors."
            )
        self.factor_dim, self.dim = factor_dim, dim

    def forward(self, targets: Tensor | None = None, *, factors: Tensor | None = None) -> Tensor:
        return pad(_checked(factors, self.factor_dim), (0, self.dim - self.factor_dim))


class JointPrototypes(nn.Module):
    """The coded factors in the first `factor_dim` dimensions and class prototypes in the rest.

    >>> joint = JointPrototypes(factor_dim=3, classes=ClassPrototypes(num_classes=4, dim=7))
    >>> joint(torch.tensor([2]), factors=torch.tensor([[0.0, 1.0, 0.0]])).shape
    torch.Size([1, 10])
    """

    def __init__(self, factor_dim: int, classes: ClassPrototypes):
        super().__init__()
        self.factor_dim = factor_dim
        self.dim = factor_dim + classes.dim
        self.classes = classes
        self.length = classes.length

    def forward(self, targets: Tensor, *, factors: Tensor | None = None) -> Tensor:
        return torch.cat([_checked(factors, self.factor_dim), self.classes(targets)], dim=1)


def _checked(factors: Tensor | None, factor_dim: int) -> Tensor:
    if factors is None:
        raise InputError(f"These prototypes need coded factors: pass factors=[B, {factor_dim}].")
    factors = as_rows(factors, "factors")
    if factors.shape[1] != factor_dim:
        raise InputError(
            f"factors has {factors.shape[1]} columns, but factor_dim is {factor_dim}. "
            "Pass the factors coded: a one-hot factor takes one column a level."
        )
    return factors
