"""From clips' values to targets. `train`, `teach`, `evaluate` and `swap` all go through here."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.cells import (
    column_name,
    is_number,
    read_column,
)
from speechbrain_protos.errors import InputError
from speechbrain_protos.runtime.factor_coding import Factor, Value


@dataclass
class FactorTable:
    """A row of cells for each clip. Fit factors on the training clips' table, and code any other.

    >>> table = FactorTable([{"Size": "1"}, {"Size": "3"}, {"Size": ""}], places="abc")
    >>> table.codes([table.fit("size", levels=2)]).tolist()
    [[1.0, 0.0], [0.0, 1.0], [nan, nan]]
    """

    rows: Sequence[Mapping[str, Any]]
    places: Sequence[str]  # where each clip is listed, for messages
    labels: Sequence[str] = ()  # without them, a layout codes only the clips' own ratings
    parsed: Mapping[str, list[Value]] = field(default_factory=dict)  # such as measured columns

    @classmethod
    def of_clips(cls, clips: Sequence[Clip]) -> "FactorTable":
        return cls([c.columns for c in clips], [c.row for c in clips], [c.label for c in clips])

    @classmethod
    def of_items(cls, items: Sequence[Mapping[str, Any]]) -> "FactorTable":
        """The table of a SpeechBrain dataset's items."""
        return cls(items, [f"Clip {item.get('id', n)}" for n, item in enumerate(items)])

    def fit(self, name: str, levels: int, continuous: bool = False) -> Factor:
        return Factor.fit(name, self._column(name), levels, continuous)

    def codes(self, factors: Iterable[Factor]) -> Tensor:
        """The targets, [clips, the factors' dimensions], with NaN where a value is missing."""
        return torch.tensor(np.hstack([f.code(self.values(f)) for f in factors])).float()

    def values(self, factor: Factor) -> list[Value]:
        """Each clip's value. In a layout, that is its own rating or else its class's place."""
        name = factor.name
        if factor.by_class is not None:
            ratings = self.ratings(name) if factor.is_axis else ()
            return factor.values_for(self.labels or [""] * len(self.rows), ratings)
        if factor.cuts is None and all(map(is_number, factor.levels)):  # numbers that are names
            return as_words(self.ratings(name))
        return self._column(name, numeric=factor.cuts is not None)

    def ratings(self, name: str) -> list[Value]:
        return self.read(name, numeric=True)

    def read(self, name: str, numeric: bool | None = None) -> list[Value]:
        return read_column(name, self.cells(name), self.places, numeric)

    def _column(self, name: str, numeric: bool | None = None) -> list[Value]:
        return self.parsed[name] if name in self.parsed else self.read(name, numeric)

    def cells(self, name: str) -> list[Any]:
        return [as_scalar(row.get(self.keys.get(name, name))) for row in self.rows]

    @cached_property
    def keys(self) -> dict[str, str]:
        """The rows' keys, each by its own spelling and by its normalised one."""
        keys = {key: key for row in self.rows for key in row}
        return {column_name(key): key for key in keys} | keys


def as_scalar(cell: Any) -> Any:
    """Take the number out of a tensor or an array."""
    if not isinstance(cell, Tensor | np.ndarray | np.generic):
        return cell
    if math.prod(cell.shape) != 1:
        raise InputError(f"A factor is one number or word a clip, not {list(cell.shape)} numbers.")
    return cell.item()


def as_words(values: list[Value]) -> list[Value]:
    return [f"{value:.12g}" if isinstance(value, float) else value for value in values]
