"""A clip has a number for each target, such as its valence, and no class.

Labels are [N, T], standardised on the training split, with NaN for a missing value. The model's
logits are on the same scale. Its `probabilities`, and so its scores, are in the user's units.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import BaseModel

from speechbrain_protos.errors import counted
from speechbrain_protos.needs import CLASSES, LOG_PROBABILITIES, NUMBERS, ONE_LABEL
from speechbrain_protos.tasks.base import Task, scales_by_relevance
from speechbrain_protos.tasks.concordance import (
    concordance_interval,
    concordance_parts,
    regression_scores,
)

if TYPE_CHECKING:
    from torch import Tensor

    from speechbrain_protos.corpora.records import Clip

COVERAGE = 0.9  # of the interval around each answer
_GAINS_TRIED = 21
_MAX_ADDED_ERROR = 0.03  # the share of the absolute error that may be given up for concordance
_NO_CLASSES = "the targets are numbers"


class Scale(BaseModel):
    """From one of the model's outputs to its target's units."""

    mean: float = 0.0  # these four are of the training split
    std: float = 1.0
    low: float = -math.inf
    high: float = math.inf
    gain: float = 1.0  # gives back the spread that regression takes away
    margin: float | None = None  # half the width of an answer's interval

    @classmethod
    def of(cls, values: np.ndarray) -> "Scale":
        """The range is rounded outwards, so that a shared model gives nobody's own value."""
        step = 10.0 ** math.floor(math.log10(np.ptp(values))) / 2
        low = round(math.floor(round(values.min() / step, 6)) * step, 15)
        high = round(math.ceil(round(values.max() / step, 6)) * step, 15)
        return cls(mean=values.mean(), std=values.std(), low=low, high=high)


class Numbers(Task):
    """
    >>> task = Numbers(["age"])
    >>> task.scales = [Scale(mean=40, std=10, low=18, high=70)]
    >>> task.probabilities_in_numpy(np.array([[0.5], [9.0]])).tolist()
    [[45.0], [70.0]]
    """

    name = "numbers"
    has_classes = False
    needs = (NUMBERS,)
    rules_out: ClassVar = {
        CLASSES: _NO_CLASSES,
        ONE_LABEL: _NO_CLASSES,
        LOG_PROBABILITIES: f"{_NO_CLASSES}. With those, it needs --freeze True",
    }
    recipe_keys: ClassVar = {}
    main = "ccc"
    words: ClassVar = {
        "ccc": "CCC",
        "relative_error": "error relative to answering the mean",
        "coverage": "coverage of the 90% intervals",
    }
    compared = ("ccc",)
    compared_legend = "CCC is the concordance correlation, as the mean over targets and splits."
    not_in_percent = ("ccc",)
    model_title = "Audio regression model"
    output_name = "values"
    answer_example = "prediction.values, prediction.intervals"
    survives_changes = False
    balances_ridge = False
    needs_rejection = False

    def __init__(self, names: Sequence[str] = ()):
        super().__init__(names)
        self.scales = [Scale() for _ in self.names]

    @classmethod
    def restored(cls, names: Sequence[str], stored: Mapping[str, Any]) -> "Numbers":
        task = cls(names)
        task.scales = stored["scales"]
        return task

    @property
    def stored(self) -> dict[str, Any]:
        return {"scales": self.scales}

    # Targets

    @property
    def reading(self) -> dict[str, Any]:
        return {"targets": self.names}

    @staticmethod
    def suits(clip: "Clip") -> bool:
        return clip.targets is not None

    def describe(self, clips: Sequence["Clip"]) -> list[str]:
        lines = []
        for name, column in zip(self.names, self._values(clips).T, strict=True):
            known = column[~np.isnan(column)]
            span = f"runs from {known.min():g} to {known.max():g}" if len(known) else "is empty"
            missing = len(column) - len(known)
            gaps = f", and is missing for {counted(missing, 'clip')}" if missing else ""
            lines.append(f"The target {name} {span}{gaps}.")
        return lines

    def fit_coding(self, train: Sequence["Clip"]) -> None:
        self.scales = [Scale.of(column[~np.isnan(column)]) for column in self._values(train).T]

    def strata(self, clips: Sequence["Clip"]) -> dict[str, list[tuple[str, ...]]]:
        """The third of each target's range that a clip lies in."""
        strata: dict[str, list[tuple[str, ...]]] = {}
        for name, column in zip(self.names, self._values(clips).T, strict=True):
            if not np.isnan(column).all():
                low, high = np.nanquantile(column, [1 / 3, 2 / 3])
                levels = np.select([column <= low, column <= high], ["low", "middling"], "high")
                pairs = zip(column, levels, strict=True)
                strata[name] = [() if np.isnan(v) else (f"{level} {name}",) for v, level in pairs]
        return strata

    def encode(self, clips: Sequence["Clip"]) -> np.ndarray:
        return ((self._values(clips) - self._each("mean")) / self._each("std")).astype(np.float32)

    def can_score(self, labels: np.ndarray) -> np.ndarray:
        return np.ones(len(labels), bool)

    def memberships(self, labels: Any) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(0, int), np.zeros(0, int)

    # Training

    def input_scales(self, vectors: "Tensor", labels: "Tensor") -> "Tensor | float":
        return scales_by_relevance(vectors, labels.nan_to_num())

    def calibrate(self, logits: "Tensor", shares: "Tensor") -> float:
        """Regression shrinks its answers towards the mean, which costs concordance.

        So each target gets back as much of its spread as costs little in absolute error.
        """
        for scale, output, label in zip(
            self.scales, logits.numpy().T, shares.numpy().T, strict=True
        ):
            is_known = np.isfinite(output + label)
            output, label = output[is_known], label[is_known]
            if output.any():
                gains = np.linspace(1, np.linalg.norm(label) / np.linalg.norm(output), _GAINS_TRIED)
                errors = np.abs(np.outer(gains, output) - label).mean(axis=1)
                scale.gain = float(gains[errors <= (1 + _MAX_ADDED_ERROR) * errors.min()][-1])
        return 1.0

    def fit_thresholds(self, labels: np.ndarray, scores: np.ndarray) -> None:
        """The intervals, by split conformal prediction. With under nine clips there is none."""
        for scale, predicted, true, _ in self.by_target(labels, scores):
            errors = np.sort(np.abs(predicted - true))
            rank = math.ceil(COVERAGE * (len(true) + 1))
            scale.margin = float(errors[rank - 1]) if rank <= len(errors) else None

    # From logits to an answer

    def probabilities(self, logits: "Tensor") -> "Tensor":
        """No answer lies outside the range of the training split."""
        # A year or a time stamp varies too little for single precision, which is all that MPS has.
        logits = logits.float() if logits.is_mps else logits.double()
        gain, std, mean, low, high = (
            logits.new_tensor(self._each(name)) for name in ("gain", "std", "mean", "low", "high")
        )
        return (logits * gain * std + mean).maximum(low).minimum(high)

    def probabilities_in_numpy(self, logits: np.ndarray) -> np.ndarray:
        values = logits * self._each("gain") * self._each("std") + self._each("mean")
        return values.clip(self._each("low"), self._each("high"))

    def log_probabilities(self, logits: "Tensor") -> "Tensor":
        """SpeechBrain's `EncoderClassifier` gives the numbers in their place."""
        return self.probabilities(logits).float()

    def presence(self, logits: "Tensor") -> "Tensor":
        return logits[:, :0]

    def answer(self, probabilities: np.ndarray) -> list[str]:
        return []

    def prediction_fields(self, probabilities: Sequence[float]) -> dict[str, Any]:
        values = dict(zip(self.names, probabilities, strict=True))
        intervals = {
            name: (value - scale.margin, value + scale.margin)
            for (name, value), scale in zip(values.items(), self.scales, strict=True)
            if scale.margin is not None
        }
        return {"probabilities": {}, "values": values, "intervals": intervals}

    # Scoring

    def kept(self, probabilities: "Tensor") -> "Tensor":
        return probabilities

    def truth(self, labels: np.ndarray) -> np.ndarray:
        """The inverse of `encode`."""
        unit = 10 ** (np.floor(np.log10(self._each("std"))) - 5)  # above the labels' rounding
        return (
            np.round((labels * self._each("std") + self._each("mean")) / unit) * unit + 0.0
        )  # not -0

    def by_target(
        self, labels: np.ndarray, scores: np.ndarray
    ) -> Iterator[tuple[Scale, np.ndarray, np.ndarray, np.ndarray]]:
        """For the clips that have the target: its predicted and true values, and their rows."""
        for scale, predicted, true in zip(self.scales, scores.T, self.truth(labels).T, strict=True):
            rows = np.flatnonzero(np.isfinite(predicted + true))
            yield scale, predicted[rows].astype(float), true[rows], rows

    def summary(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
        errors = [
            np.abs(predicted - true).sum() / np.abs(scale.mean - true).sum()
            for scale, predicted, true, _ in self.by_target(labels, scores)
            if (true != scale.mean).any()
        ]
        return {
            "ccc": float(self.main_parts(labels, scores).mean()),
            "relative_error": _mean(errors),
        }

    def scores(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
        rows = [_figures(*target[:3]) for target in self.by_target(labels, scores)]
        means = {key: _mean([row[key] for row in rows]) for key in ("r", "spearman", "coverage")}
        return self.summary(labels, scores) | means | {"chance": 0.0}

    def main_parts(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The mean is over the targets that vary among the clips."""
        columns = []
        for _, predicted, true, rows in self.by_target(labels, scores):
            if len(set(true)) > 1:
                parts = concordance_parts(predicted, true)
                columns.append(np.full(len(labels), parts.mean()))
                columns[-1][rows] += (parts - parts.mean()) * len(labels) / len(rows)
        return np.mean(columns, axis=0) if columns else np.full(len(labels), np.nan)

    def interval(
        self, labels: np.ndarray, scores: np.ndarray, groups: np.ndarray
    ) -> dict[str, float]:
        """The mean of the targets' bounds, as if their errors went together."""
        rows = self.breakdown(labels, scores, groups)["targets"].values()
        return {key: _mean([row[key] for row in rows]) for key in ("ci_low", "ci_high")}

    def breakdown(
        self, labels: np.ndarray, scores: np.ndarray, groups: np.ndarray
    ) -> dict[str, Any]:
        targets = {}
        for name, (scale, predicted, true, rows) in zip(
            self.names, self.by_target(labels, scores), strict=True
        ):
            varies = len(set(true)) > 1
            low, high = (
                concordance_interval(predicted, true, groups[rows]) if varies else [None] * 2
            )
            targets[name] = _figures(scale, predicted, true) | {"ci_low": low, "ci_high": high}
        return {"classes": {}, "targets": targets}

    def guessing_in_words(self, results: Mapping[str, Any]) -> list[str]:
        lines = []
        for name, row in results["targets"].items():
            is_worse = row["count"] and row["mae"] >= row["mae_of_mean"]
            if is_worse or (row["ccc"] is not None and row["ci_low"] <= 0 and row["ccc"] < 0.5):
                lines.append(
                    f"For {name}, the model {'is' if is_worse else 'may be'} no better than always "
                    f"answering the mean: it is off by {row['mae']:.3g} on average, and the mean "
                    f"by {row['mae_of_mean']:.3g}."
                )
        return lines

    def columns(
        self, labels: np.ndarray, scores: np.ndarray, for_comparing: bool
    ) -> dict[str, list[Any]]:
        columns = {}
        for name, scale, predicted, true in zip(
            self.names, self.scales, scores.T, self.truth(labels).T, strict=True
        ):
            columns[name] = ["" if np.isnan(value) else f"{value:.12g}" for value in true]
            columns[f"predicted_{name}"] = predicted.tolist()
            if scale.margin is not None:
                _, low, high = with_bounds(name)
                columns[low] = (predicted - scale.margin).tolist()
                columns[high] = (predicted + scale.margin).tolist()
        if for_comparing:
            columns["ccc_part"] = self.main_parts(labels, scores).tolist()
        return columns

    def _values(self, clips: Sequence["Clip"]) -> np.ndarray:
        rows = [[(clip.targets or {}).get(name) for name in self.names] for clip in clips]
        return np.array(rows, float).reshape(len(clips), len(self.names))

    def _each(self, field: str) -> np.ndarray:
        return np.array([getattr(scale, field) for scale in self.scales])


def with_bounds(name: str) -> tuple[str, str, str]:
    """The columns of a target and of its interval."""
    return name, f"{name}_low", f"{name}_high"


def _figures(scale: Scale, predicted: np.ndarray, true: np.ndarray) -> dict[str, Any]:
    from scipy.stats import rankdata

    errors = np.abs(predicted - true)
    return regression_scores(predicted, true) | {
        "spearman": regression_scores(rankdata(predicted), rankdata(true))["r"],
        "mae": _mean(errors),
        "mae_of_mean": _mean(np.abs(scale.mean - true)),
        "margin": scale.margin,
        "coverage": None if scale.margin is None else _mean(errors <= scale.margin),
    }


def _mean(values: Any) -> float:
    """Of those that are not None, or NaN if there are none."""
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else math.nan
