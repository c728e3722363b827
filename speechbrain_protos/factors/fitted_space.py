"""A `Space` that is fitted on the training split: the paper's P(y, α), without its classes."""

import logging
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from speechbrain_protos.factors.nuisance import Nuisance
from speechbrain_protos.factors.space import Space
from speechbrain_protos.factors.table import FactorTable
from speechbrain_protos.factors.vocabulary import VOCABULARY
from speechbrain_protos.files import digest
from speechbrain_protos.runtime.factor_coding import Factor, layout_of
from speechbrain_protos.tasks.base import Task

logger = logging.getLogger(__name__)


class FittedSpace:
    """The coding of each named dimension, and how each factor goes with the classes.

    `table` and `labels` are the training clips'. `names` are the factors that the table has.
    `factors` are in the embedding's order: the nuisances, the layout's columns, and then those.
    """

    def __init__(
        self,
        space: Space,
        task: Task,
        labels: Tensor,
        table: FactorTable,
        names: Sequence[str] = (),
        layout: Sequence[Factor] = (),
    ):
        self.table = table
        self.nuisance = Nuisance(len(task.names))
        if space.nuisance:
            self.nuisance.fit_table(task, labels, table, space.ignored_columns)
        fitted = [_fitted(table, name, space) for name in names]
        self.factors = [*self.nuisance.factors, *layout, *fitted]

        self.joint: dict[str, np.ndarray] = {}  # P(class, level)
        self.profiles: dict[str, list[list[float] | None]] = {}
        rows, classes = task.memberships(labels)
        for factor in fitted:
            values = table.values(factor)
            shape = (len(task.names), len(factor.levels))
            self.joint[factor.name] = joint_probability(
                classes, factor.level_of(values)[rows], shape
            )
            if factor.cuts is not None:
                numbers = np.array(values, dtype=float)[rows]
                self.profiles[factor.name] = class_profile(numbers, classes, len(task.names))

    def digests(self) -> dict[str, str]:
        """Of the targets that come from the manifest, which a resumed run must find unchanged."""
        digests = {}
        layout = layout_of(self.factors)
        if layout:
            digests["layout"] = digest([(f.name, self.table.values(f)) for f in layout])[:12]
        if self.nuisance.factors:
            digests["nuisance values"] = digest(self.table.codes(self.nuisance.factors).tolist())[
                :12
            ]
        return digests

    @property
    def usual_levels(self) -> dict[str, list[int]]:
        """For each factor, each class's commonest level."""
        return {name: joint.argmax(axis=1).tolist() for name, joint in self.joint.items()}


def _fitted(table: FactorTable, name: str, space: Space) -> Factor:
    factor = table.fit(name, space.factor_levels, space.factor_coding == "continuous")
    if space.measured:
        return factor.as_measured(table.parsed[name], VOCABULARY[name].log)
    return factor


def joint_probability(labels: np.ndarray, levels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """P(class, level), as [classes, levels]."""
    counts = np.zeros(shape)
    np.add.at(counts, (labels[levels >= 0], levels[levels >= 0]), 1)
    return counts / max(1, counts.sum())


def class_profile(values: np.ndarray, labels: np.ndarray, classes: int) -> list[list[float] | None]:
    """Each class's 10th, 50th and 90th percentiles, or None if most of its clips have no value."""
    profile: list[list[float] | None] = []
    for label in range(classes):
        in_class = values[labels == label]
        known = in_class[np.isfinite(in_class)]
        usual = 2 * len(known) > len(in_class)
        profile.append(np.quantile(known, [0.1, 0.5, 0.9]).round(4).tolist() if usual else None)
    return profile
