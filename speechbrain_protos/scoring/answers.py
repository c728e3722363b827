"""`Answers`: a model's predictions on labelled clips, from which every score and report is made."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.corpora.attributes import Column, attributes
from speechbrain_protos.corpora.records import Clip
from speechbrain_protos.corpora.splits import groups_of
from speechbrain_protos.runtime.factor_coding import Factor, layout_of, read_axes
from speechbrain_protos.runtime.predictor import UNKNOWN
from speechbrain_protos.scoring import metrics
from speechbrain_protos.tasks.base import Task
from speechbrain_protos.tasks.concordance import regression_scores

_CLIPS_A_VALUE = 1.5  # with fewer on average, a column's scores would be those of single clips
_MAX_VALUES = 200  # of one column, in results.json


class Grouped(NamedTuple):
    """The answers at one level of a taxonomy, for the clips whose class is in a group there."""

    groups: list[str]
    counts: np.ndarray  # by true group and the answer's, with a last column for an answer in none
    mistakes: int  # the number of wrong class predictions

    def scores(self) -> dict[str, float | None]:
        count, right = int(self.counts.sum()), int(self.counts.trace())
        return {
            "count": count,
            "accuracy": right / count if count else None,
            "mistakes_within": self.mistakes - (count - right),
            "mistakes_across": count - right,
        }


@dataclass
class Answers:
    """One row a clip, on the CPU. `labels` and `scores` are in the forms that the task gives them.

    >>> from speechbrain_protos.tasks import OneLabel
    >>> clips, labels = [Clip(f"{n}.wav", "") for n in range(4)], np.array([0, 0, 1, 1])
    >>> task, points = OneLabel("ab"), torch.eye(2)[labels]
    >>> figures = Answers(task, clips, labels, task.kept(points).numpy(), points).figures()
    >>> figures["accuracy"], figures["pair_eer"]
    (1.0, 0.0)
    """

    task: Task
    clips: Sequence[Clip]
    labels: np.ndarray
    scores: np.ndarray
    embeddings: Tensor
    embedded: np.ndarray | None = None  # the rows that `embeddings` are of, if only of a sample
    groups: np.ndarray | None = None  # a number for each speaker; by default from the clips
    indices: Sequence[int] = ()  # the clips' indices in a run's corpus
    ids: Sequence[object] = ()  # the clips' IDs in someone else's recipe
    factors: Sequence[Factor] = ()  # of the embedding's first dimensions
    codes: Tensor | None = None  # their targets, for the rows of `embeddings`
    rejected: np.ndarray | None = None  # whether `predict --reject` would reject each clip
    rejects: bool = False  # whether those clips are then answered with "unknown"

    @property
    def speakers(self) -> np.ndarray:
        return np.asarray(groups_of(self.clips) if self.groups is None else self.groups)

    def scorable(self) -> "Answers":
        """Without the clips that have no right answer, and with none rejected."""
        rows = self.task.can_score(self.labels)
        if rows.all():
            return replace(self, rejects=False)
        return Answers(
            self.task,
            list(compress(self.clips, rows)),
            self.labels[rows],
            self.scores[rows],
            self.embeddings[rows],
            factors=self.factors,
            codes=None if self.codes is None else self.codes[rows],
        )

    @property
    def correct(self) -> np.ndarray:
        """To reject a clip is right if it has none of the model's classes."""
        is_right = self.task.for_classes().is_right(self.labels, self.scores)
        if self.rejected is None or not self.rejects:
            return is_right
        has_none = ~np.isin(np.arange(len(is_right)), self.task.memberships(self.labels)[0])
        return np.where(self.rejected, has_none, is_right)

    def verdicts(self) -> dict[str, list[Any]]:
        """The first columns of `predictions.csv`, where there are classes."""
        if not self.task.has_classes:
            return {}
        task = self.task.for_classes()
        predicted = list(map(task.text, task.guesses(self.scores)))
        if self.rejected is not None and self.rejects:
            predicted = np.where(self.rejected, UNKNOWN, predicted).tolist()
        return {
            "label": [clip.label for clip in self.clips],
            "predicted": predicted,
            "probability": task.likeliest(self.scores)[1].tolist(),
            "correct": self.correct.astype(int).tolist(),
        }

    def columns(self, for_comparing: bool) -> dict[str, list[Any]]:
        """The further columns of `predictions.csv`."""
        columns: dict[str, list[Any]] = {}
        if self.rejected is not None:
            columns["rejected"] = self.rejected.tolist()
        columns |= self.task.columns(self.labels, self.scores, for_comparing)
        errors = self.pair_errors() if for_comparing else None
        if errors is not None:
            columns["pair_error"] = errors.tolist()
        if len(self.embeddings) == len(self.clips):
            order = self._embedded_rows.argsort()
            columns |= {name: read[order].tolist() for name, (read, _) in self.axes().items()}
        return columns

    @property
    def embedded_classes(self) -> Tensor:
        """The class of each embedding's clip, or -1 unless that has exactly one."""
        return torch.from_numpy(self.task.only_classes(self.labels[self._embedded_rows]))

    def with_one_class(self) -> tuple[Tensor, Tensor]:
        """The embeddings and classes of the clips that have exactly one. Geometry is of those."""
        classes = self.embedded_classes
        return self.embeddings[classes >= 0], classes[classes >= 0]

    def class_means(self) -> Tensor:
        """The mean embedding of the clips that have each class, [C, k]."""
        rows, classes = self.task.memberships(self.labels[self._embedded_rows])
        return metrics.class_means(
            self.embeddings[rows], torch.tensor(classes), len(self.task.names)
        )

    def pair_errors(self) -> np.ndarray | None:
        """Each clip's contribution to the pair EER, so that their mean is the EER."""
        parts = metrics.pair_errors(*self.with_one_class())
        if parts is None:
            return None
        errors = np.full(len(self.labels), parts.mean())
        rows = self._embedded_rows[self.embedded_classes.numpy() >= 0]
        errors[rows] += (parts - parts.mean()) * len(errors) / len(parts)
        return errors

    def figures(self, prototypes: Tensor | None = None) -> dict[str, Any]:
        """Fixed `prototypes` are those of the last dimensions, whose geometry is then scored."""
        task = self.task
        (embeddings, classes) = self.with_one_class()
        part = embeddings if prototypes is None else embeddings[:, -prototypes.shape[1] :]
        return {
            "count": len(self.labels),
            **task.scores(self.labels, self.scores),
            **task.interval(self.labels, self.scores, self.speakers),
            "pair_eer": metrics.pair_eer(embeddings, classes),
            **metrics.geometry(part, classes, prototypes),
        }

    def by_value(self, column: Column) -> dict[str, dict[str, float]]:
        """The scores of the clips with each value of a column, the worst first."""
        members = defaultdict(list)
        for row, value in enumerate(column):
            members[value].append(row)
        table = {
            value: {"count": len(rows), **self.task.summary(self.labels[rows], self.scores[rows])}
            for value, rows in members.items()
            if value is not None
        }

        def rank(value: str) -> tuple[float, float]:
            return np.nan_to_num(table[value][self.task.main], nan=np.inf), -table[value]["count"]

        return {value: table[value] for value in sorted(table, key=rank)[:_MAX_VALUES]}

    def axes(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """What was read on each axis, and each clip's rating or else its class's coordinate."""
        if self.codes is None:
            return {}
        read, true = (read_axes(self.factors, v.numpy()) for v in (self.embeddings, self.codes))
        return {name: (read[name], true[name]) for name in read}

    def axis_scores(self) -> dict[str, dict[str, float | None]]:
        return {name: regression_scores(*values) for name, values in self.axes().items()}

    def grouped(self) -> dict[str, Grouped]:
        """The predictions at the level of groups, for each of a layout's group columns."""
        levels = {}
        labels = self.labels
        for factor in (factor for factor in layout_of(self.factors) if not factor.continuous):
            guesses = self.task.for_classes().guesses(self.scores)
            class_groups = factor.values_for(self.task.names)
            groups = sorted({str(group) for group in class_groups if group is not None})
            number = np.array(
                [-1 if group is None else groups.index(str(group)) for group in class_groups]
            )
            counts = np.zeros((len(groups) + 1, len(groups) + 1), int)
            np.add.at(counts, (number[labels], number[guesses]), 1)
            mistakes = int(((number[labels] >= 0) & (labels != guesses)).sum())
            levels[factor.name] = Grouped(groups, counts[:-1], mistakes)
        return levels

    def results(self, prototypes: Tensor | None = None) -> dict[str, Any]:
        """What `results.json` says of these answers."""
        known = self.scorable()
        layout = {
            "axes": self.axis_scores(),  # a clip of an unknown class may have ratings too
            "groups": {name: level.scores() for name, level in known.grouped().items()},
        }
        return {
            "task": self.task.name,
            "test": known.figures(prototypes),
            **self.task.breakdown(known.labels, known.scores, known.speakers),
            "columns": {
                name: known.by_value(column)
                for name, column in attributes(known.clips).items()
                if _CLIPS_A_VALUE * len(set(column)) <= len(column)
            },
            "data": {"labels": self.task.names, "test": len(self.clips)},
            **{name: figures for name, figures in layout.items() if figures},
        }

    @property
    def _embedded_rows(self) -> np.ndarray:
        return np.arange(len(self.labels)) if self.embedded is None else self.embedded
