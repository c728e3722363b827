"""One fixed prototype a class."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from speechbrain_protos.errors import InputError, first_line, unknown_name
from speechbrain_protos.files import digest
from speechbrain_protos.prototypes.by_name import is_named, read_codebook
from speechbrain_protos.prototypes.codebooks import CODEBOOKS
from speechbrain_protos.prototypes.shapes import as_shares

Codebook = str | Tensor | np.ndarray | Sequence[Sequence[float]]


class ClassPrototypes(nn.Module):
    """Maps a label to its class's prototype, and a mixed label to the same mix of prototypes.

    Arguments
    ---------
    num_classes, dim : int
        The number of classes C and the embedding size k.
    codebook : str or array
        "auto", "orthogonal", "jlt", "simplex", "spread" or "nonnegative", whose rows have length
        1; or your own [C, k] array or `.npy` file, whose rows keep their lengths.
    scale : float
        Multiplies the codebook.
    seed : int
        Fixes the codebook. The global random state is left alone.

    Example
    -------
    >>> prototypes = ClassPrototypes(num_classes=3, dim=8, scale=2.0)
    >>> prototypes(torch.tensor([0, 2])).norm(dim=1).round(decimals=3)
    tensor([2., 2.])
    """

    codes: Tensor

    def __init__(
        self,
        num_classes: int,
        dim: int,
        codebook: Codebook = "auto",
        scale: float = 1.0,
        seed: int = 0,
    ):
        super().__init__()
        if num_classes < 2 or dim < 1:
            raise InputError(f"Need num_classes >= 2 and dim >= 1, not {num_classes} and {dim}.")
        if not 0 < scale < math.inf:
            raise InputError(f"scale must be a positive number, not {scale}.")
        self.num_classes, self.dim = num_classes, dim
        if is_built_in(codebook):
            generator = torch.Generator().manual_seed(seed)
            codes = CODEBOOKS[str(codebook)](num_classes, dim, generator)
        elif (codes := own_rows(codebook)).shape != (num_classes, dim):
            raise InputError(
                f"The codebook must have shape [num_classes, dim] = [{num_classes}, {dim}], "
                f"not {list(codes.shape)}."
            )
        self.register_buffer("codes", (scale * codes).float().contiguous())

    def forward(self, targets: Tensor, *, factors: Tensor | None = None) -> Tensor:
        shares = as_shares(targets, self.num_classes)
        with torch.autocast(shares.device.type, enabled=False):
            return shares @ self.codes.to(shares)

    def extra_repr(self) -> str:
        return f"num_classes={self.num_classes}, dim={self.dim}"


def is_built_in(codebook: Any) -> bool:
    """Whether it is the name of one of ours. Raises if it names nothing at all."""
    is_name = isinstance(codebook, str) and not (codebook.endswith(".npy") or is_named(codebook))
    if is_name and codebook not in CODEBOOKS:
        misspelt = unknown_name("codebook", codebook, CODEBOOKS)
        raise InputError(f"{misspelt} There is no folder of that name either.")
    return is_name


def own_rows(codebook: Any) -> Tensor:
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
    """A built-in codebook's name, or a digest of one's own values, for a resumed run to match."""
    if is_built_in(codebook):
        return codebook
    names = [read_codebook(codebook).names] if is_named(codebook) else []
    return digest(*names, own_rows(codebook).tolist())[:12]
