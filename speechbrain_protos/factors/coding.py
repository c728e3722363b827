"""A factor's values as levels, and as the codes that the embedding should hold."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from speechbrain_protos.corpora.table import parse_number
from speechbrain_protos.errors import InputError

Value = float | str | None
"""A measurement, a category, or missing (None or NaN)."""

MISSING = {"", "na", "n/a", "nan", "null", "none", "-"}  # in a column of numbers
_FARTHEST = 3.0  # standard deviations; one wild measurement must not decide an answer
_SMALLEST = 1e-3  # of a value whose logarithm is taken
_LEVEL_NAMES = {
    2: ["low", "high"],
    3: ["low", "medium", "high"],
    5: ["very low", "low", "medium", "high", "very high"],
}


class Factor(BaseModel):
    """One factor's coding, fitted on the training split and saved with the model.

    >>> factor = Factor.fit("size", [1.0, 2.0, 3.0, 4.0, 5.0, 6.0], levels=3)
    >>> factor.code([1.5, 9.0, None]).tolist()
    [[1.0, 0.0, 0.0], [0.0, 0.0, 1.0], [nan, nan, nan]]
    """

    name: str
    levels: list[str]
    cuts: list[float] | None = None  # between the levels; None for categories
    # A continuous factor is coded as one standardised number. It still has levels, for reading.
    continuous: bool = False
    mean: float = 0.0
    std: float = 1.0
    typical: list[float] = []  # a value for each level
    # A measured factor is coded as its standard score, and as the size of that less this mean size.
    # The second lets a medium value count for a class.
    extremeness: float | None = None
    log: bool = False  # then `mean` and `std` are of the logarithm

    @classmethod
    def fit(
        cls, name: str, values: Sequence[Value], levels: int, continuous: bool = False
    ) -> "Factor":
        known = [value for value in values if not _missing(value)]
        if not varies(known):
            raise InputError(
                f"The factor {name!r} is missing or constant throughout the training split. "
                "Choose others with --factors."
            )
        if any(isinstance(value, str) for value in known):
            spellings = {str(value).casefold(): str(value) for value in reversed(known)}
            return cls(name=name, levels=sorted(spellings.values()))

        numbers = np.array(known, dtype=float)
        if len(distinct := np.unique(numbers)) <= levels:  # quantiles would coincide
            cuts, names = (distinct[1:] + distinct[:-1]) / 2, [f"{n:g}" for n in distinct]
        else:
            quantiles = np.quantile(numbers, np.arange(1, levels) / levels)
            # A value on a cut falls below it, so a cut at the maximum would leave a level empty.
            cuts = np.unique(np.where(quantiles < distinct[-1], quantiles, distinct[-2:].mean()))
            count = len(cuts) + 1
            names = _LEVEL_NAMES.get(count, [f"level {n}" for n in range(1, count + 1)])
        typical = np.convolve([numbers.min(), *cuts, numbers.max()], [0.5, 0.5], "valid")
        return cls(
            name=name,
            levels=names,
            cuts=cuts.tolist(),
            continuous=continuous,
            mean=numbers.mean(),
            std=numbers.std(),
            typical=typical.tolist(),
        )

    def as_measured(self, values: Sequence[Value], log: bool) -> "Factor":
        """This factor with the coding of a `named` model, fitted on the same values.

        >>> values = [1.0, 3.0, 3.0, 5.0]
        >>> Factor.fit("size", values, 2).as_measured(values, log=False).code([3.0]).round(2)
        array([[ 0.  , -0.71]])
        """
        factor = self.model_copy(update={"continuous": True, "log": log})
        numbers = factor._scaled([value for value in values if not _missing(value)])
        factor.mean, factor.std = float(numbers.mean()), float(numbers.std()) or 1.0
        factor.extremeness = float(np.nanmean(np.abs(factor.scores(values))))
        return factor

    @property
    def width(self) -> int:
        return len(self.dimension_names)

    @property
    def dimension_names(self) -> list[str]:
        if self.extremeness is not None:
            return [f"{self.name}: value", f"{self.name}: extremeness"]
        return [self.name] if self.continuous else [f"{self.name}: {n}" for n in self.levels]

    def level_of(self, values: Sequence[Value]) -> np.ndarray:
        """Each value's level, or -1 where it is missing or a category that training never saw."""
        if self.cuts is None:
            index = {level.casefold(): number for number, level in enumerate(self.levels)}
            return np.array(
                [index.get(v.casefold(), -1) if isinstance(v, str) else -1 for v in values]
            )
        numbers = np.array(values, dtype=float)
        return np.where(np.isfinite(numbers), np.searchsorted(self.cuts, numbers), -1)

    def code(self, values: Sequence[Value]) -> np.ndarray:
        """[N, width], with NaN where a value is missing."""
        levels = self.level_of(values)
        if self.extremeness is not None:
            scores = self.scores(values)
            codes = np.stack([scores, np.abs(scores) - self.extremeness], axis=1)
        elif self.continuous:
            codes = (np.array(values, dtype=float)[:, None] - self.mean) / self.std
        else:
            codes = np.eye(self.width)[levels]
        return np.where(levels[:, None] < 0, np.nan, codes)

    def level_codes(self) -> np.ndarray:
        """[levels, width]: the code of a clip that is typical of each level."""
        return self.code(self.typical) if self.continuous else np.eye(self.width)

    def read(self, dimensions: np.ndarray) -> np.ndarray:
        """The level that this factor's embedding dimensions, [N, width], stand for."""
        if self.continuous:
            values = dimensions[:, 0] * self.std + self.mean
            return self.level_of((np.exp(values) if self.log else values).tolist())
        return np.where(np.isnan(dimensions[:, 0]), -1, dimensions.argmax(axis=1))

    def scores(self, values: Sequence[Value]) -> np.ndarray:
        """How many standard deviations each value lies above the training clips' mean."""
        return ((self._scaled(values) - self.mean) / self.std).clip(-_FARTHEST, _FARTHEST)

    def _scaled(self, values: Sequence[Value]) -> np.ndarray:
        numbers = np.array(values, dtype=float)
        return np.log(numbers.clip(min=_SMALLEST)) if self.log else numbers


def read_column(
    name: str, cells: Sequence[Any], rows: Sequence[str], numeric: bool | None = None
) -> list[Value]:
    """Numbers, or categories if most cells are words. `rows` says where each cell stands.

    >>> read_column("size", ["1,5", "n/a", 2], "abc"), read_column("sex", ["F", ""], "ab")
    ([1.5, None, 2.0], ['F', None])
    """
    texts = ["" if cell is None else str(cell).strip() for cell in cells]
    numbers: list[Value] = []
    words = []
    for row, cell, text in zip(rows, cells, texts, strict=True):
        try:
            if isinstance(cell, int | float):
                numbers.append(float(cell) if math.isfinite(cell) else None)
            else:  # documents write a minus sign, where a keyboard has a hyphen
                is_empty = text.casefold() in MISSING
                numbers.append(None if is_empty else parse_number(text.replace("−", "-")))
        except ValueError:
            words.append(f"{row}: {text!r}")
    if numeric is None:
        numeric = len(words) <= sum(number is not None for number in numbers)
    if numeric and words:
        raise InputError(
            f"{words[0]} is not a number, but other cells of the column {name} are. Mend the "
            "cell, or leave it empty."
        )
    return numbers if numeric else [text or None for text in texts]


def encode(factors: Sequence[Factor], values: Mapping[str, Sequence[Value]]) -> np.ndarray:
    """The targets of the embedding's first dimensions, from each factor's value for each clip."""
    return np.hstack([factor.code(values[factor.name]) for factor in factors]).astype(np.float32)


def varies(values: Sequence[Value]) -> bool:
    return len({value for value in values if not _missing(value)}) > 1


def spans(factors: Sequence[Factor]) -> Iterator[tuple[Factor, slice]]:
    """Each factor, with its dimensions of the embedding."""
    first = 0
    for factor in factors:
        yield factor, slice(first, first + factor.width)
        first += factor.width


def dimension_names(factors: Sequence[Factor], dim: int) -> list[str]:
    named = [name for factor in factors for name in factor.dimension_names]
    return named + [f"free {number}" for number in range(1, dim - len(named) + 1)]


def _missing(value: Value) -> bool:
    return value is None or (not isinstance(value, str) and not math.isfinite(value))
