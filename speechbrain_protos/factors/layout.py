"""A layout: the user's table that places each class on axes and in groups."""

import logging
import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from speechbrain_protos.corpora.cells import (
    column_name,
    folded,
    speller,
)
from speechbrain_protos.corpora.table import NoHeader, Row, read_rows
from speechbrain_protos.errors import InputError, some
from speechbrain_protos.factors.table import FactorTable, read_column
from speechbrain_protos.files import digest
from speechbrain_protos.runtime.factor_coding import RESERVED, Factor, Value, varies

logger = logging.getLogger(__name__)

# Such as $5, (0.6) or 100 Hz.
MIN_CLASS_DIM = 2
_LIKE_A_QUANTITY = re.compile(r"\W*\d[\W\d]*[^\W\d]{0,4}")
_NOTES = re.compile(r"(note|remark|comment|description)s?")

Ratings = Callable[[str], list[Value]]
"""From an axis's name to the training clips' own ratings on it."""


class Layout:
    """A table with a row for each class. Columns of numbers are axes, and the others groups.

    >>> layout = Layout({"sad": {"mood": "low", "arousal": 1}, "angry": {"arousal": 5}})
    >>> [(factor.name, factor.by_class) for factor in layout.factors(["angry", "sad"])]
    [('arousal', {'angry': 5.0, 'sad': 1.0}), ('mood', {'angry': None, 'sad': 'low'})]
    """

    def __init__(self, source: str | PathLike | Mapping[Any, Mapping[str, Any]]):
        self._is_file = isinstance(source, str | PathLike)
        self.name = Path(str(source)).name if self._is_file else "The layout"
        self.places: dict[str, str] = {}  # where each label's row stands
        rows = _rows(source)
        first_places = dict[str, str]()
        for place, cells in rows:
            if cells.get(""):
                raise InputError(
                    f"{place} has a cell, {cells['']!r}, under no column's name. With decimal "
                    "commas, separate the cells by semicolons."
                )
            label = unicodedata.normalize("NFC", cells["label"])
            if not label:
                raise InputError(f"{place} has no label.")
            first = first_places.setdefault(folded(label), place)
            if first != place:
                raise InputError(f"{place} gives {label!r} a second time, after {first}.")
            self.places[label] = place
        names = dict.fromkeys(n for _, cells in rows for n in cells if n not in ("", "label"))
        if not names:
            raise InputError(f"{self.name} needs a row for each class, and a column beside label.")
        self.cells = {name: [cells.get(name) for _, cells in rows] for name in names}
        self.columns = {name: self._column(name) for name in names}
        taken = [name for name in names if self._is_axis(name) and name in RESERVED]
        if taken:
            raise InputError(
                f"{self.name}: rename the axis {taken[0]!r}. Each axis becomes a column of the "
                "predictions, which already have one of that name."
            )

    @property
    def identity(self) -> str:
        return digest(list(self.columns.items()))[:12]

    def as_mapping(self) -> dict[str, dict[str, Value]]:
        """Return the layout as the mapping that a YAML file would give."""
        return {c: {n: column[c] for n, column in self.columns.items()} for c in self.places}

    def factors(self, names: Sequence[str], ratings: Ratings = lambda name: []) -> list[Factor]:
        """The axes and then the groups, for these classes."""
        rows = self._rows_of(names, needed=names)
        factors = []
        for name in sorted(self.columns, key=lambda name: not self._is_axis(name)):
            by_class = {label: self.columns[name][row] for label, row in rows.items()}
            given = [value for value in by_class.values() if value is not None]
            if self._is_axis(name):
                factor = self._axis(name, given, [r for r in ratings(name) if r is not None])
            else:
                if self._is_file:  # a mapping has no notes, and its numbers are not text
                    self._check_groups(name)
                factor = Factor(name=name, levels=sorted(map(str, set(given))))
            factors.append(factor.model_copy(update={"by_class": by_class}))
        return factors

    def added_to(self, factors: Sequence[Factor], old: Sequence[str], new: Sequence[str]) -> None:
        """Give a trained model's layout the rows of its new classes."""
        known = {factor.name: factor for factor in factors}
        others = [name for name in self.columns if name not in known]
        if others:
            has = f"only {some(known)}" if known else "no layout"
            raise InputError(f"{self.name} has the column {others[0]!r}, and the model has {has}.")
        rows = self._rows_of([*old, *new], needed=new)
        for name in self.columns:
            factor = known[name]
            by_class = known[name].by_class
            assert by_class is not None
            values = self._column(name, factor.continuous, list(by_class.values()))
            for label, row in rows.items():
                if label in old and values[row] != by_class.get(label):
                    raise InputError(
                        f"{self.places[row]} changes the {name} of a class that the model has. "
                        "Leave the row out, or train anew."
                    )
                by_class[label] = values[row]

    def _column(
        self, name: str, numeric: bool | None = None, spelt: Sequence[Value] = ()
    ) -> dict[str, Value]:
        """Read a column by label. Groups that differ only in case take their first spelling."""
        values = read_column(name, self.cells[name], list(self.places.values()), numeric)
        first = {folded(str(value)): value for value in reversed([*spelt, *values]) if value}
        values = [first[folded(v)] if isinstance(v, str) else v for v in values]
        return dict(zip(self.places, values, strict=True))

    def _check_groups(self, name: str) -> None:
        """Refuse a column of text that is more likely quantities or notes than groups."""
        cells = {self.places[c]: str(v) for c, v in self.columns[name].items() if v is not None}
        place, example = next(iter(cells.items()))
        if all(map(_LIKE_A_QUANTITY.fullmatch, cells.values())):
            raise InputError(
                f"{place}: {example!r} is not a number. For an axis, leave the unit out of the "
                f"column {name}, and put any minus sign first. For groups, start their names with "
                "a letter."
            )
        if _NOTES.fullmatch(name):
            raise InputError(
                f"{place}: the column {name} would make {example!r} a group. Remove the column, or "
                "rename it if it does hold groups."
            )
        if len(cells) == 1:
            raise InputError(
                f"{place}: {example!r} would be the only group of the column {name}, with only one "
                "member. Give more classes a group, or remove the column."
            )
        if len(set(cells.values())) == len(cells):
            logger.warning("%s: each group of the column %s has only one member.", self.name, name)

    def _is_axis(self, name: str) -> bool:
        return not any(isinstance(value, str) for value in self.columns[name].values())

    def _rows_of(self, names: Sequence[str], needed: Sequence[str]) -> dict[str, str]:
        """For each class, the label of its row, which may differ in letter case."""
        spelt = speller(self.places)
        rows = {name: spelt(name) for name in names if spelt(name) in self.places}
        lacking = [name for name in needed if name not in rows]
        spare = [label for label in self.places if label not in rows.values()]
        if spare:
            advice = f"These have no row: {some(lacking)}." if lacking else "Remove the row."
            raise InputError(
                f"{self.places[spare[0]]}: the data has no class {spare[0]!r}. {advice}"
            )
        if lacking:
            raise InputError(
                f"{self.name} has no row for {some(lacking)}. To leave a class free, give it a row "
                "with empty cells."
            )
        return rows

    def _axis(self, name: str, places: list[Any], ratings: list[Any]) -> Factor:
        """Make an axis. Where possible its scale comes from the layout, so that runs share it."""
        if not (varies(places) or varies(ratings)):
            raise InputError(
                f"{self.name}: the axis {name!r} has {'only one' if places else 'no'} value. Place "
                "at least two classes apart on it, or remove the column."
            )
        if ratings and varies(places):
            span = np.ptp(places)
            middle = (min(places) + max(places)) / 2
            if abs(np.mean(ratings) - middle) > 0.75 * span or np.std(ratings) > 2 * span:
                raise InputError(
                    f"{self.name}: the axis {name!r} runs from {min(places):g} to {max(places):g}, "
                    f"and the manifest's column of that name from {min(ratings):g} to "
                    f"{max(ratings):g}. Give them one scale, or rename one of them."
                )
        if ratings:
            logger.info("%s: %d training clips have a rating of their own.", name, len(ratings))
        return Factor.fit(name, places if varies(places) else ratings, 3, continuous=True)


def class_codes(factors: Sequence[Factor], names: Sequence[str]) -> Tensor:
    """Each class's place, [C, the layout's dimensions], with NaN where it is free."""
    return FactorTable([{}] * len(names), places=names, labels=names).codes(factors)


def stretched(factors: Sequence[Factor], length: float, nonnegative: bool) -> list[Factor]:
    """Rescale a layout for a recipe's embedding, to half the length of its class prototypes."""
    return [f.stretched(length / 2 / math.sqrt(len(factors)), nonnegative) for f in factors]


def check_room(layout: Sequence[Factor], class_dim: int) -> None:
    """`class_dim` is what the layout leaves of the embedding."""
    if layout and class_dim < MIN_CLASS_DIM:
        parts = ", ".join(f"{factor.width} for {factor.name}" for factor in layout)
        raise InputError(
            f"The layout takes {sum(f.width for f in layout)} dimensions ({parts}), and the "
            f"classes need {MIN_CLASS_DIM} more. Raise the embedding size by at least "
            f"{MIN_CLASS_DIM - class_dim}, or remove a column."
        )


def describe_layout(factors: Sequence[Factor]) -> str:
    axes = [f"the axis {f.name}" for f in factors if f.continuous]
    groups = [f"{f.name}, with the groups {some(f.levels, 5)}" for f in factors if not f.continuous]
    return "; ".join(axes + groups)


def _rows(source: Any) -> list[Row]:
    if isinstance(source, Mapping) and all(isinstance(r or {}, Mapping) for r in source.values()):
        return [
            (
                f"The layout's row {label!r}",
                {column_name(str(k)): v for k, v in (row or {}).items()} | {"label": str(label)},
            )
            for label, row in source.items()
        ]
    if not isinstance(source, str | PathLike):
        raise InputError("A layout is a file, or a mapping such as {sad: {arousal: 1}, ...}.")
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"The layout {path} does not exist.")
    try:
        rows = read_rows(path, ["label"])
    except NoHeader:
        rows = [("", {})]
    if not all("label" in cells for _, cells in rows):
        raise InputError(f"{path} needs a header with the column label, and an axis or a group.")
    return rows
