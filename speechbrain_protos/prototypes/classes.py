"""One fixed prototype a class."""

import math
from collections.abc import Sequence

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
        if isinstance(codebook, str) and _is_name(codebook):
            if codebook not in CODEBOOKS:
                raise unknown_name("codebook", codebook, CODEBOOKS)
            codes = CODEBOOKS[codebook](num_classes, dim, torch.Generator().manual_seed(seed))
        else:
            codes = _own_codebook(codebook, num_classes, dim)
        self.register_buffer("codes", (scale * codes).float().contiguous())

    def forward(self, targets: Tensor, *, factors: Tensor | None = None) -> Tensor:
        shares = as_shares(targets, self.num_classes)
        with torch.autocast(shares.device.type, enabled=False):
            return shares @ self.codes.to(shares)

    def extra_repr(self) -> str:
        return f"num_classes={self.num_classes}, dim={self.dim}"


def codebook_identity(codebook: Codebook) -> str:
    """A built-in codebook's name, or a digest of one's own values, for a resumed run to match."""
    if is_named(codebook):
        names, rows = read_codebook(codebook)  # type: ignore[arg-type]
        return digest(names, rows.tolist())[:12]
    return str(codebook) if _is_name(codebook) else digest(_table(codebook).tolist())[:12]


def _is_name(codebook: Codebook) -> bool:
    return isinstance(codebook, str) and not codebook.endswith(".npy")


def _table(codebook: Codebook) -> Tensor:
    try:
        values = np.load(codebook) if isinstance(codebook, str) else codebook
        return torch.as_tensor(values, dtype=torch.float64).detach()
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"The codebook is not a table of numbers: {first_line(error)}") from None


def _own_codebook(codebook: Codebook, num_classes: int, dim: int) -> Tensor:
    codes = _table(codebook)
    if codes.shape != (num_classes, dim):
        raise InputError(
            f"The codebook must have shape [num_classes, dim] = [{num_classes}, {dim}], "
            f"not {list(codes.shape)}."
        )
    if not codes.isfinite().all():
        raise InputError("The codebook holds NaN or infinite values.")
    return codes
