"""Encode factor values as targets for the embedding's named dimensions, and decode them.

A factor has its value for a clip from a measure or a manifest, or, as a layout's column, by class.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import BaseModel

from speechbrain_protos.errors import InputError

Value = float | str | None
"""A measurement, a category, or missing (None or NaN)."""

# The fixed columns of `predict` and of predictions.csv. Each axis adds one more.
RESERVED = {"path", "label", "probability", "start", "end", "distance", "rejected"}
RESERVED |= {"predicted", "correct", "id", "group"}
_FARTHEST = 3.0  # standard scores are clipped here, so that one outlier can't decide an answer
_SMALLEST = 1e-3  # values are floored here before their logarithm is taken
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
    cuts: list[float] | None = None  # the boundaries between levels; None for categories
    # A continuous factor is coded as one standardised number. It still has levels, for reading.
    continuous: bool = False
    mean: float = 0.0
    std: float = 1.0
    typical: list[float] = []  # a representative value for each level
    # A measured factor is coded as its standard score z, and as |z| minus this mean of |z|. The
    # second dimension lets a medium value count as evidence for a class.
    extremeness: float | None = None
    log: bool = False  # then `mean` and `std` are of the logarithm
    by_class: dict[str, float | str | None] | None = None  # in a layout; None means no target
    length: float = 1.0  # the norm of a level's code
    is_nuisance: bool = False  # the model reads it, and decides the class without it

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
        distinct = np.unique(numbers)
        if len(distinct) <= levels:  # quantiles would coincide
            cuts = (distinct[1:] + distinct[:-1]) / 2
            names = [f"{n:g}" for n in distinct]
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
        factor.mean = float(numbers.mean())
        factor.std = float(numbers.std()) or 1.0
        factor.extremeness = float(np.nanmean(np.abs(factor.scores(values))))
        return factor

    def stretched(self, length: float, nonnegative: bool) -> "Factor":
        """Rescale the codes to about `length`. If `nonnegative`, shift an axis above 0."""
        if not self.continuous:
            return self.model_copy(update={"length": length})
        places = [value for value in (self.by_class or {}).values() if isinstance(value, float)]
        origin = min([self.mean - 2 * self.std, *places]) if nonnegative else self.mean
        return self.model_copy(update={"mean": origin, "std": self.std / length})

    @property
    def is_axis(self) -> bool:
        """Whether the model learns it as one number, which it gives under the factor's name."""
        is_learnt = self.extremeness is None and not self.is_nuisance
        return self.continuous and is_learnt and self.name not in RESERVED

    @property
    def is_classified(self) -> bool:
        """Whether the classifier reads its dimensions. It reads no nuisance's, and no layout's."""
        return self.by_class is None and not self.is_nuisance

    def values_for(self, labels: Sequence[str], ratings: Sequence[Value] = ()) -> list[Value]:
        """Each clip's own rating, or else its class's place in the layout."""
        places = self.by_class or {}
        pairs = zip(labels, ratings or [None] * len(labels), strict=True)
        return [places.get(label) if rating is None else rating for label, rating in pairs]

    @property
    def width(self) -> int:
        return len(self.dimension_names)

    @property
    def dimension_names(self) -> list[str]:
        if self.extremeness is not None:
            return [f"{self.name}: value", f"{self.name}: extremeness"]
        return [self.name] if self.continuous else [f"{self.name}: {n}" for n in self.levels]

    def level_of(self, values: Sequence[Value]) -> np.ndarray:
        """Each value's level, or -1 where it is missing or is a category unseen in training."""
        if self.cuts is None:
            index = {level.casefold(): number for number, level in enumerate(self.levels)}
            return np.array(
                [index.get(v.casefold(), -1) if isinstance(v, str) else -1 for v in values]
            )
        numbers = np.array(values, dtype=float)
        return np.where(np.isfinite(numbers), np.searchsorted(self.cuts, numbers), -1)

    def code(self, values: Sequence[Value]) -> np.ndarray:
        """Encode the values as targets [N, width], with NaN where a value is missing."""
        levels = self.level_of(values)
        if self.extremeness is not None:
            scores = self.scores(values)
            codes = np.stack([scores, np.abs(scores) - self.extremeness], axis=1)
        elif self.continuous:
            codes = (np.array(values, dtype=float)[:, None] - self.mean) / self.std
        else:
            codes = self.length * (levels[:, None] == np.arange(self.width))
            if self.by_class:  # a group that `teach` added has no dimension
                levels = np.array([-(value is None) for value in values])
        return np.where(levels[:, None] < 0, np.nan, codes)

    def level_codes(self) -> np.ndarray:
        """[levels, width]: the code of a clip that is typical of each level."""
        return self.code(self.typical) if self.continuous else np.eye(self.width)

    def read(self, dimensions: np.ndarray) -> np.ndarray:
        """The level that this factor's embedding dimensions, [N, width], stand for."""
        if self.continuous:
            return self.level_of(self.values_in(dimensions).tolist())
        return np.where(np.isnan(dimensions[:, 0]), -1, dimensions.argmax(axis=1))

    def values_in(self, dimensions: np.ndarray) -> np.ndarray:
        """The numbers that a continuous factor's dimensions stand for, in its own units."""
        values = dimensions[:, 0].astype(float) * self.std + self.mean
        return np.exp(values) if self.log else values

    def scores(self, values: Sequence[Value]) -> np.ndarray:
        """How many standard deviations each value lies above the training clips' mean."""
        return ((self._scaled(values) - self.mean) / self.std).clip(-_FARTHEST, _FARTHEST)

    def _scaled(self, values: Sequence[Value]) -> np.ndarray:
        numbers = np.array(values, dtype=float)
        return np.log(numbers.clip(min=_SMALLEST)) if self.log else numbers


def varies(values: Sequence[Value]) -> bool:
    return len({value for value in values if not _missing(value)}) > 1


def spans(factors: Sequence[Factor], with_layout: bool = False) -> Iterator[tuple[Factor, slice]]:
    """Each factor with its dimensions. Those that the classifier does not read come first."""
    first = 0
    for factor in factors:
        if with_layout or factor.is_classified:
            yield factor, slice(first, first + factor.width)
        first += factor.width


def layout_of(factors: Sequence[Factor]) -> list[Factor]:
    return [factor for factor in factors if factor.by_class is not None]


def read_axes(factors: Sequence[Factor], embeddings: np.ndarray) -> dict[str, np.ndarray]:
    """Each axis's value for each embedding, in the user's units."""
    parts = spans(factors, with_layout=True)
    return {f.name: f.values_in(embeddings[:, span]) for f, span in parts if f.is_axis}


def read_nuisances(factors: Sequence[Factor], embeddings: np.ndarray) -> dict[str, list[Value]]:
    """Estimate each nuisance's value from each embedding."""
    values: dict[str, list[Value]] = {}
    for factor, span in spans(factors, with_layout=True):
        if factor.is_nuisance and factor.continuous:
            values[factor.name] = factor.values_in(embeddings[:, span]).tolist()
        elif factor.is_nuisance:
            values[factor.name] = [factor.levels[n] for n in factor.read(embeddings[:, span])]
    return values


def dimension_names(factors: Sequence[Factor], dim: int) -> list[str]:
    named = [name for factor in factors for name in factor.dimension_names]
    return named + [f"free {number}" for number in range(1, dim - len(named) + 1)]


def _missing(value: Value) -> bool:
    return value is None or (not isinstance(value, str) and not math.isfinite(value))
