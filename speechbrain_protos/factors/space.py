"""`Space`, which says what the embedding's first dimensions hold."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from speechbrain_protos.corpora.cells import column_name
from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.layout import check_room
from speechbrain_protos.needs import (
    CACHED_VECTORS,
    ENCODER,
    LOG_PROBABILITIES,
    ONE_LABEL,
    PULL,
    Part,
)
from speechbrain_protos.runtime.factor_coding import Factor


@dataclass
class Space:
    """The named dimensions, which come first in the embedding: nuisances, a layout, then factors.

    A run measures and codes what this names, and serves the codes as `batch.factors`. The
    arguments are the hyperparameters of the same names, and `measured` is true if the model
    measures its factors in each recording and does not learn them.

    The widths depend on the data, so a run writes them into its YAML file.

    >>> Space(factors=["loudness"], factor_dim=3, prosody={"loudness": 3}).branch_dim
    3
    """

    factors: Sequence[str] = ()
    measured: bool = False
    factor_measures: Mapping[str, Callable[..., float]] = field(default_factory=dict)
    factor_coding: Literal["levels", "continuous"] = "levels"
    factor_levels: int = 3
    fit_pitch_range: bool = True
    pitch_ceiling: float | None = None
    prosody_branch: bool = False
    layout: Any = None
    nuisance: Sequence[str] = ()

    factor_dim: int = 0  # all the named dimensions
    layout_dim: int = 0  # the nuisances' and the layout's, which the classifier ignores
    nuisance_dim: int = 0  # the nuisances' alone
    prosody: Mapping[str, int] = field(default_factory=dict)  # what the prosody branch reads

    def __post_init__(self) -> None:
        if isinstance(self.factors, str) or isinstance(self.nuisance, str):
            raise InputError("Write factors and nuisance as lists, as in [pitch_median, loudness].")

    @classmethod
    def of_fitted(cls, factors: Sequence[Factor]) -> "Space":
        """The columns that a model with these factors was trained to ignore."""
        return cls(nuisance=[factor.name for factor in factors if factor.is_nuisance])

    def parts(self, adjusts_logits: bool) -> Iterator[Part]:
        """What the dimensions need. A nuisance is taken from the logits or from cached vectors."""
        if self.nuisance:
            yield Part(
                "--nuisance", [ENCODER, LOG_PROBABILITIES if adjusts_logits else CACHED_VECTORS]
            )
        if self.layout is not None:  # a clip of two classes has no one place
            yield Part("--layout", [ONE_LABEL, PULL])

    @property
    def ignored_columns(self) -> list[str]:
        """The nuisances, spelt as a manifest's columns are once it is read."""
        return list(map(column_name, self.nuisance))

    @property
    def branch_dim(self) -> int:
        """How many dimensions come from a `FactorBranch`, and not from the main encoder."""
        return self.factor_dim - self.layout_dim if self.measured else sum(self.prosody.values())


def widths_of(factors: Sequence[Factor], dim: int | None = None) -> dict[str, int]:
    """The widths of a `Space` with these fitted factors, in an embedding of `dim` dimensions."""
    names = [factor.name for factor in factors]
    twice = [name for name in names if names.count(name) > 1]
    if twice:
        raise InputError(
            f"{twice[0]!r} is given twice, as a factor, a nuisance or a column of the layout. "
            "Rename one."
        )
    factor_dim = sum(factor.width for factor in factors)
    unclassified = [factor for factor in factors if not factor.is_classified]
    if dim is not None:
        check_room(unclassified, dim - factor_dim)
    return {
        "factor_dim": factor_dim,
        "layout_dim": sum(factor.width for factor in unclassified),
        "nuisance_dim": sum(factor.width for factor in factors if factor.is_nuisance),
    }
