"""One fixed prototype for each class."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from speechbrain_protos.errors import InputError, first_line, unknown_name
from speechbrain_protos.files import digest
from speechbrain_protos.needs import ONE_LABEL, Part
from speechbrain_protos.prototypes.by_name import NamedCodebook, is_named, is_run, read_codebook
from speechbrain_protos.prototypes.codebooks import CODEBOOKS
from speechbrain_protos.prototypes.shapes import as_shares

Codebook = Any  # a name, a path, rows, or a mapping from class to row


class ClassPrototypes(nn.Module):
    """Maps a label to its class's prototype, and a mixed label to the same mix of prototypes.

    So a row with a 1 for two classes gets the sum of their prototypes, and a row of 0s the origin.

    Arguments
    ---------
    num_classes, dim : int
        The number of classes C and the embedding size k.
    codebook : str or array
        "auto", "orthogonal", "jlt", "simplex", "spread" or "nonnegative"; or your own [C, k] array
        or `.npy` file. With `labels`, also a mapping from class to row, or a run's folder.
    scale : float or "sqrt_k", optional
        The prototypes' length, or what your own rows are multiplied by. By default the length is
        √k, and your own rows stay as they are.
    seed : int
        Fixes the codebook. The global random state is left alone.
    labels : list of str, optional
        The classes' names, in the order of their numbers. A class then gets the same prototype
        however it is numbered.

    Example
    -------
    >>> prototypes = ClassPrototypes(num_classes=3, dim=16)
    >>> prototypes(torch.tensor([0, 2])).norm(dim=1).round(decimals=3)
    tensor([4., 4.])
    """

    codes: Tensor

    def __init__(
        self,
        num_classes: int,
        dim: int,
        codebook: Codebook = "auto",
        scale: float | str | None = None,
        seed: int = 0,
        labels: Sequence[str] = (),
    ):
        super().__init__()
        if scale not in (None, "sqrt_k") and (isinstance(scale, str) or not 0 < scale < math.inf):
            raise InputError(f"scale must be a positive number or sqrt_k, not {scale}.")
        self.codebook, self.scale, self.seed = codebook, scale, seed
        if num_classes < 1 or dim < 1:
            raise InputError(f"Need num_classes >= 1 and dim >= 1, not {num_classes} and {dim}.")
        if is_built_in(self.codebook):
            generator = torch.Generator().manual_seed(self.seed)
            codes = CODEBOOKS[str(self.codebook)](num_classes, dim, generator)
            if labels:
                codes = NamedCodebook(sorted(labels), codes).rows_for(labels, dim)
        elif is_named(self.codebook) and labels:
            codes = read_codebook(self.codebook).rows_for(labels, dim)
        else:
            codes = user_rows(self.codebook)
        if codes.shape != (num_classes, dim):
            raise InputError(
                f"The codebook must have shape [num_classes, dim] = [{num_classes}, {dim}], "
                f"not {list(codes.shape)}."
            )
        codes = multiplier(self.codebook, self.scale, dim) * codes
        self.num_classes, self.dim = num_classes, dim
        self.length = float(codes.square().sum(dim=1).mean().sqrt()) or 1.0
        self.register_buffer("codes", codes.float().contiguous())

    def forward(self, targets: Tensor, *, factors: Tensor | None = None) -> Tensor:
        shares = as_shares(targets, self.num_classes)
        with torch.autocast(shares.device.type, enabled=False):
            return shares @ self.codes.to(shares)

    def extra_repr(self) -> str:
        return f"num_classes={self.num_classes}, dim={self.dim}"


def multiplier(codebook: Any, scale: float | str | None, dim: int) -> float:
    """What the codebook's rows are multiplied by."""
    if is_run(codebook):  # rescaling would stop the two runs from sharing a space
        return 1.0
    if scale is None:
        return math.sqrt(dim) if is_built_in(codebook) else 1.0
    return math.sqrt(dim) if isinstance(scale, str) else scale


def is_built_in(codebook: Any) -> bool:
    """Whether it names a built-in codebook. Raises for a name that matches nothing."""
    is_name = isinstance(codebook, str) and not (codebook.endswith(".npy") or is_named(codebook))
    if is_name and codebook not in CODEBOOKS:
        misspelt = unknown_name("codebook", codebook, CODEBOOKS)
        raise InputError(f"{misspelt} There is no folder of that name either.")
    return is_name


def codebook_part(codebook: Any) -> Part:
    """Prototypes that cancel in a sum can't stand for a clip that has more than one class."""
    is_opposed = isinstance(codebook, str) and codebook in ("simplex", "spread")
    return Part(f"The codebook {codebook}", [ONE_LABEL]) if is_opposed else Part("The codebook")


def user_rows(codebook: Any) -> Tensor:
    """The rows of any codebook but a built-in one, in its own order."""
    if is_named(codebook):
        return read_codebook(codebook).rows
    try:
        values = np.load(codebook) if isinstance(codebook, str) else codebook
        rows = torch.as_tensor(values, dtype=torch.float64).detach()
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"The codebook is not a table of numbers: {first_line(error)}") from None
    if rows.ndim != 2:
        raise InputError(f"The codebook must have shape [C, k], not {list(rows.shape)}.")
    if not rows.isfinite().all():
        raise InputError("The codebook holds NaN or infinite values.")
    return rows


def codebook_identity(codebook: Any) -> str:
    """Identify a codebook for resuming: its built-in name, or a digest of the user's values."""
    if is_built_in(codebook):
        return codebook
    names = [read_codebook(codebook).names] if is_named(codebook) else []
    return digest(*names, user_rows(codebook).tolist())[:12]
