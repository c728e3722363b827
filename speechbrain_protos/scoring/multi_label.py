"""Scores where a clip has any number of the classes. Labels and probabilities are [N, C]."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.scoring import metrics
from speechbrain_protos.scoring.scored import Scored

_CANDIDATES = torch.linspace(0.05, 0.95, 91)
_TRUSTED_CLIPS = 30  # of a class, at which its best threshold counts as much as the common one


def precision_parts(probabilities: np.ndarray, present: np.ndarray) -> np.ndarray:
    """For one class, a number for each clip. Their mean is the average precision.

    Each is that mean plus the clip's influence on it, so their spread gives its standard error.

    >>> precision_parts(np.array([0.9, 0.8, 0.1]), np.array([1, 0, 1])).mean().round(3).item()
    0.833
    """
    order = np.argsort(-probabilities, kind="stable")
    ranked, hits = -probabilities[order], present[order].astype(float)
    first, last = np.searchsorted(ranked, ranked), np.searchsorted(ranked, ranked, "right")  # ties
    precision = hits.cumsum()[last - 1] / last
    average = hits @ precision / hits.sum()

    def sum_from_here_down(values: np.ndarray) -> np.ndarray:
        return values[::-1].cumsum()[::-1][first]

    influence = hits * (precision - average + sum_from_here_down(hits / last))
    influence -= sum_from_here_down(hits * precision / last)
    return (average + len(hits) * influence / hits.sum())[order.argsort()]


def mean_average_precision(probabilities: Tensor, labels: Tensor) -> float:
    return float(_map_parts(probabilities, labels).mean())


def _map_parts(probabilities: Tensor, labels: Tensor) -> np.ndarray:
    """Average `precision_parts` over the classes that occur in the labels."""
    columns = zip(probabilities.T.numpy(), labels.T.numpy(), strict=True)
    parts = [precision_parts(scores, present) for scores, present in columns if present.any()]
    return np.mean(parts, axis=0) if parts else np.full(len(labels), np.nan)


def fit_thresholds(probabilities: Tensor, labels: Tensor) -> list[float]:
    """Each class's threshold for the best F1 on held-out clips.

    A class with few of those stays near the threshold that is best for all classes together.
    """
    labels = labels.float()
    hits = torch.stack([((probabilities >= t) * labels).sum(dim=0) for t in _CANDIDATES])
    said = torch.stack([(probabilities >= t).sum(dim=0) for t in _CANDIDATES])
    counts = labels.sum(dim=0)

    def best(f1: Tensor) -> Tensor:
        """The middle of the thresholds that are nearly the best, since the very best is noisy."""
        is_good = (f1 >= f1.amax(dim=0) - 0.01).float()
        return _CANDIDATES @ is_good / is_good.sum(dim=0)

    common = best(2 * hits.sum(dim=1) / (said + counts).sum(dim=1).clamp(min=1))
    by_class = best(2 * hits / (said + counts).clamp(min=1))
    thresholds = torch.lerp(common, by_class, counts / (counts + _TRUSTED_CLIPS))
    return [round(threshold, 3) for threshold in thresholds.tolist()]


def joined_labels(names: Sequence[str], row: Tensor | np.ndarray) -> str:
    return ";".join(compress(names, row.tolist()))


@dataclass
class MultiLabelScored(Scored):
    """`labels`, `guesses` and `confidence` have a column for each class.

    Its accuracy is the share of clips whose classes are all right.
    """

    @classmethod
    def at_thresholds(
        cls, thresholds: Sequence[float], confidence: Tensor, **fields: Any
    ) -> "MultiLabelScored":
        return cls(guesses=confidence >= torch.tensor(thresholds), confidence=confidence, **fields)

    @property
    def correct(self) -> Tensor:
        return (self.guesses == self.labels.bool()).all(dim=1)

    def answers(self) -> list[tuple[str, float]]:
        names = (joined_labels(self.names, row) for row in self.guesses)
        return list(zip(names, self.confidence.amax(dim=1).tolist(), strict=True))

    def columns(self, for_comparing: bool) -> dict[str, list[float]]:
        names = (f"probability_{name}" for name in self.names)
        columns = dict(zip(names, self.confidence.T.tolist(), strict=True))
        if for_comparing:
            columns["map_part"] = _map_parts(self.confidence, self.labels).tolist()
        return columns

    def scores(self, prototypes: Tensor | None = None) -> dict[str, Any]:
        tested = [row for row in self.by_class().values() if row["count"]]
        hits, possible = (self.guesses * self.labels).sum(), (self.guesses + self.labels).sum()
        return {
            "count": len(self.labels),
            "map": mean_average_precision(self.confidence, self.labels),
            "f1": float(2 * hits / possible.clamp(min=1)),
            "macro_f1": fmean([row["f1"] for row in tested] or [np.nan]),
            "uar": fmean([row["recall"] for row in tested] or [np.nan]),
            "accuracy": self.correct.double().mean().item(),
            **metrics.interval(self.correct.numpy(), self.speakers),
        }

    def by_class(self) -> dict[str, dict[str, Any]]:
        rows = {}
        for column, name in enumerate(self.names):
            present, guessed = self.labels[:, column].bool(), self.guesses[:, column]
            count, said, hits = (int(part.sum()) for part in (present, guessed, present & guessed))
            average = mean_average_precision(self.confidence[:, [column]], present[:, None])
            rows[name] = {
                "count": count,
                "average_precision": average if count else None,
                "precision": hits / said if said else None,
                "recall": hits / count if count else None,
                "f1": 2 * hits / (count + said) if count else None,
            }
        return rows
