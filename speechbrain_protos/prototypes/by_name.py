"""Prototypes that are keyed by class name: another run's, or a mapping from class to row."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from speechbrain_protos.errors import InputError, first_line, some
from speechbrain_protos.files import read_json
from speechbrain_protos.migrations.swaps import read_swap_record
from speechbrain_protos.prototypes.codebooks import CODEBOOKS, more_prototypes

_MAX_LISTED = 50


class NamedCodebook(NamedTuple):
    """Rows, and the class of each. A swapped recipe that gave no names leaves `names` empty."""

    names: list[str]
    rows: Tensor

    def rows_for(self, names: Sequence[str], dim: int) -> Tensor:
        """[C, k] for these classes: shared ones keep their rows, and new ones get free directions.

        >>> known = read_codebook({"no": [0, 2, 0], "yes": [2, 0, 0]})
        >>> known.rows_for(["yes", "stop"], dim=3).abs().round().tolist()
        [[2.0, 0.0, 0.0], [0.0, 0.0, 2.0]]
        """
        if self.rows.shape[1] != dim:
            raise InputError(
                f"The codebook's rows have {self.rows.shape[1]} dimensions, and the embedding has "
                f"{dim} for them. Give the two one size."
            )
        if not self.names:
            if len(self.rows) != len(names):
                raise InputError(
                    f"The codebook has no class names, so its order is all that there is, but it "
                    f"has {len(self.rows)} rows for {len(names)} classes."
                )
            return self.rows
        new = sorted(set(names) - set(self.names))
        if len(new) == len(names):
            raise InputError(
                f"The codebook shares no class with this run. It has {some(self.names, 5)}, and "
                f"the run has {some(names, 5)}."
            )
        # New classes also keep away from those that this run lacks, which an archive may hold.
        rows = more_prototypes(self.rows, len(new))
        place = {name: row for row, name in enumerate([*self.names, *new])}
        return rows[[place[name] for name in names]]


def is_run(codebook: Any) -> bool:
    is_path = isinstance(codebook, str | PathLike) and codebook not in CODEBOOKS
    return is_path and Path(codebook).expanduser().is_dir()


def is_named(codebook: Any) -> bool:
    """Whether it is for `read_codebook`, and not a built-in codebook or a bare table."""
    return isinstance(codebook, Mapping) or is_run(codebook)


def read_codebook(source: Mapping[Any, Sequence[float]] | str | PathLike) -> NamedCodebook:
    """Read a codebook from a mapping, or the folder of a model, a run or a swapped recipe."""
    try:
        if isinstance(source, Mapping):
            names = list(source)
            values = list(source.values())
        else:
            names, values = _stored(Path(source).expanduser())
        rows = [torch.as_tensor(row, dtype=torch.float32) for row in values]
        table = torch.stack(rows) if rows else torch.zeros(0, 0)
    except InputError:
        raise
    except Exception as error:  # torch has no one error for a damaged file
        raise InputError(f"Cannot read the codebook's rows: {first_line(error)}") from None
    if not table.any():
        raise InputError(f"{source} has no class prototypes to take as a codebook.")
    if table.ndim != 2 or not table.isfinite().all():
        raise InputError("The codebook needs one row of finite numbers for each class.")
    return NamedCodebook([str(name) for name in names], table)


def describe_codebook(codebook: Any, names: Sequence[str], times: float) -> str:
    """How the classes got their rows of a user's codebook, and what those were multiplied by."""
    known = read_codebook(codebook).names if is_named(codebook) else []
    if known:
        new = sorted(set(names) - set(known))
        text = f"{len(names) - len(new)} classes keep their rows of the codebook, by name"
        if new:
            text += f", and {some(new)} got new ones"
    else:
        rows = [f"row {row} to {name!r}" for row, name in enumerate(names[:_MAX_LISTED])]
        text = "the codebook has no class names, so its rows go in order: " + ", ".join(rows)
        if len(names) > _MAX_LISTED:
            text += ", and so on"
    if times != 1:
        text += f". They are multiplied by {times:.3g}"
    return text


def _stored(folder: Path) -> tuple[list[str], Any]:
    for model in (folder, folder / "model"):
        if (model / "model.json").is_file():
            weights = torch.load(model / "weights.ckpt", "cpu", weights_only=True)
            stored = read_json(model / "model.json")
            named = stored["architecture"].get("factor_dim", 0)
            return stored["labels"], weights["prototypes"][:, named:]
    records = list(folder.glob("prototypes.json")) or list(folder.glob("*/prototypes.json"))
    if len(records) != 1:
        raise InputError(
            f"The codebook {folder} is not the folder of a model, a finished run or a swapped run."
        )
    record = read_swap_record(records[0])
    return record["labels"], record["prototypes"]
