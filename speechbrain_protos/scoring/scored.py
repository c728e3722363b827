"""A model's predictions on labelled clips, from which every score, file and report is made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.attributes import attributes
from speechbrain_protos.corpora.audit import Audit
from speechbrain_protos.corpora.splits import groups_of
from speechbrain_protos.runtime.factor_coding import Factor, layout_of, read_axes
from speechbrain_protos.scoring import metrics
from speechbrain_protos.scoring.advice import advice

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
class Scored:
    """The predictions, on the CPU. Each clip's row has a few numbers, whatever the class count.

    >>> import torch
    >>> clips, labels = [Clip(f"{n}.wav", "") for n in range(4)], torch.tensor([0, 0, 1, 1])
    >>> scored = Scored(["a", "b"], clips, labels, labels, torch.ones(4), torch.eye(2)[labels])
    >>> scored.scores()["accuracy"], scored.scores()["pair_eer"]
    (1.0, 0.0)
    """

    names: Sequence[str]
    clips: Sequence[Clip]
    labels: Tensor
    guesses: Tensor
    confidence: Tensor  # the probability of the predicted class
    embeddings: Tensor
    embedded: Tensor | None = None  # the rows that `embeddings` are of, if they are only a sample
    groups: np.ndarray | None = None  # a number for each speaker; by default from the clips
    indices: Sequence[int] = ()  # the clips' indices in a run's corpus
    factors: Sequence[Factor] = ()  # of the embedding's first dimensions
    codes: Tensor | None = None  # their targets, for the rows of `embeddings`

    @property
    def speakers(self) -> np.ndarray:
        return np.asarray(groups_of(self.clips) if self.groups is None else self.groups)

    def only(self, rows: Tensor) -> "Scored":
        """Keep the rows where a mask is true."""
        clips = [clip for clip, kept in zip(self.clips, rows.tolist(), strict=True) if kept]
        columns = ("labels", "guesses", "confidence", "embeddings")
        kept = {name: getattr(self, name)[rows] for name in columns}
        return replace(
            self, clips=clips, codes=None if self.codes is None else self.codes[rows], **kept
        )

    @property
    def correct(self) -> Tensor:
        return self.guesses == self.labels

    def answers(self) -> list[tuple[str, float]]:
        """Each clip's predicted label, and its probability."""
        names = (self.names[guess] for guess in self.guesses.tolist())
        return list(zip(names, self.confidence.tolist(), strict=True))

    def columns(self, for_comparing: bool) -> dict[str, list[float]]:
        """The extra columns of `predictions.csv`."""
        columns, errors = {}, self.pair_errors() if for_comparing else None
        if errors is not None:
            columns["pair_error"] = errors.tolist()
        if self.embedded is None or len(self.embedded) == len(self.clips):
            order = slice(None) if self.embedded is None else self.embedded.argsort().numpy()
            columns |= {name: read[order].tolist() for name, (read, _) in self.axes().items()}
        return columns

    @property
    def embedded_labels(self) -> Tensor:
        return self.labels if self.embedded is None else self.labels[self.embedded]

    def pair_errors(self) -> np.ndarray | None:
        """Each clip's contribution to the pair EER, so that their mean is the EER."""
        parts = metrics.pair_errors(self.embeddings, self.embedded_labels)
        if parts is None or self.embedded is None:
            return parts
        mean = parts.mean()
        errors = np.full(len(self.labels), mean)
        errors[self.embedded.numpy()] += (parts - mean) * len(errors) / len(parts)
        return errors

    def scores(self, prototypes: Tensor | None = None) -> dict[str, Any]:
        """Fixed `prototypes` are those of the last dimensions, whose geometry is then scored."""
        labels = self.embedded_labels
        part = self.embeddings if prototypes is None else self.embeddings[:, -prototypes.shape[1] :]
        return {
            **metrics.scores(self.guesses, self.confidence, self.labels),
            **metrics.interval(self.correct.numpy(), self.speakers),
            "pair_eer": metrics.pair_eer(self.embeddings, labels),
            **metrics.geometry(part, labels, prototypes),
        }

    def by_class(self) -> dict[str, dict[str, float | None]]:
        rows = metrics.by_class(self.guesses, self.labels, len(self.names))
        return dict(zip(self.names, rows, strict=True))

    def axes(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """What was read on each axis, and each clip's rating or else its class's coordinate."""
        if self.codes is None:
            return {}
        read, true = (read_axes(self.factors, v.numpy()) for v in (self.embeddings, self.codes))
        return {name: (read[name], true[name]) for name in read}

    def axis_scores(self) -> dict[str, dict[str, float | None]]:
        return {name: metrics.regression_scores(*values) for name, values in self.axes().items()}

    def grouped(self) -> dict[str, Grouped]:
        """The predictions at the level of groups, for each of a layout's group columns."""
        levels, labels, guesses = {}, self.labels.numpy(), self.guesses.numpy()
        for factor in (factor for factor in layout_of(self.factors) if not factor.continuous):
            class_groups = factor.values_for(self.names)
            groups = sorted({str(group) for group in class_groups if group is not None})
            number = np.array(
                [-1 if group is None else groups.index(str(group)) for group in class_groups]
            )
            counts = np.zeros((len(groups) + 1, len(groups) + 1), int)
            np.add.at(counts, (number[labels], number[guesses]), 1)
            mistakes = int(((number[labels] >= 0) & (labels != guesses)).sum())
            levels[factor.name] = Grouped(groups, counts[:-1], mistakes)
        return levels

    def results(
        self,
        prototypes: Tensor | None = None,
        audit: Audit | None = None,
        data: Mapping[str, Any] = {},
        **details: Any,
    ) -> dict[str, Any]:
        """All of `results.json`. `data` says more of the corpus, and `details` of the model."""
        audit = audit or Audit()
        results: dict[str, Any] = {
            "test": self.scores(prototypes),
            "leaks": list(audit.leaks),
            "confounds": [],
            "pairings": {},
            "classes": self.by_class(),
            "columns": {},
            "data": {
                "labels": list(self.names),
                "test": len(self.clips),
                "test_speakers": dict(audit.test_speakers),
                **data,
            },
        }
        if self.labels.ndim == 2:  # the rest needs one class a clip
            results["data"]["multi_label"] = True
            return results | details | {"advice": []}

        results["confounds"] = [confound._asdict() for confound in audit.confounds]
        columns, correct, labels = attributes(self.clips), self.correct.numpy(), self.labels.numpy()
        for name, column in columns.items():
            by_value = metrics.by_value(correct, labels, column)
            results["columns"][name] = dict(islice(by_value.items(), _MAX_VALUES))
        pairings = results["pairings"]
        for name in audit.paired_columns:
            if name in columns:
                pairings[name] = metrics.pairing_scores(correct, labels, columns[name])
        if pairings:
            results["test"]["pairing_accuracy"] = min(row["accuracy"] for row in pairings.values())
        groups = {name: level.scores() for name, level in self.grouped().items()}
        layout = {"axes": self.axis_scores(), "groups": groups}
        results |= {name: figures for name, figures in layout.items() if figures} | details
        return results | {"advice": advice(results)}
