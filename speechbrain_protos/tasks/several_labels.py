"""A clip has any number of the classes. Labels are [N, C], with a 1 for each class that is present.

Each class has a probability of its own, and a threshold from which it counts as present. One class
against everything else is the smallest case.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from speechbrain_protos.errors import InputError
from speechbrain_protos.needs import ONE_LABEL
from speechbrain_protos.tasks.average_precision import precision_parts
from speechbrain_protos.tasks.base import scales_by_relevance
from speechbrain_protos.tasks.classes import NO_NUMBERS, ClassTask, Mistake

if TYPE_CHECKING:
    from torch import Tensor

    from speechbrain_protos.corpora.records import Clip
    from speechbrain_protos.runtime.predictor import Prediction

_CANDIDATES = np.linspace(0.05, 0.95, 91)  # for a threshold
_TRUSTED_CLIPS = 30  # of a class, at which its best threshold counts as much as the common one
# The report plays this many misses, and as many false alarms, for this many of the worst classes.
_MISTAKES_A_CLASS, _CLASSES_PLAYED = 2, 12


class SeveralLabels(ClassTask):
    """A clip's scores are its probabilities. Its accuracy counts only if every class is right.

    >>> SeveralLabels(["dog", "rain"], [0.5, 0.2]).answer(np.array([0.4, 0.3]))
    ['rain']
    """

    name = "several labels"
    rules_out: ClassVar = NO_NUMBERS | {
        ONE_LABEL: "this data is multi-label: a clip may have several labels, or none"
    }
    recipe_keys: ClassVar = {"multi_label": True}
    main = "map"
    words: ClassVar = {
        "map": "mAP",
        "f1": "micro F1",
        "macro_f1": "macro F1",
        "accuracy": "exact-match accuracy",
    }
    compared = ("map", "accuracy")
    compared_legend = "A clip is an exact match if all its classes are right."
    class_words: ClassVar = {
        "average_precision": "average precision",
        "threshold": "threshold",
        "recall": "recall",
        "precision": "precision",
        "f1": "F1",
    }
    legend = (
        "Average precision says how well the probabilities rank the clips that have the class "
        "above the others, and mAP is its mean. The other figures depend on the class's threshold, "
        f"which the test clips had no part in. {compared_legend}"
    )
    decisions_words = "the accuracy of deciding each class alone"
    needs_rejection = False
    balances_ridge = False  # copies of a class's mean would bring its companions along
    longest_piece = 2  # in one piece, a class that fills only a part would be missed

    def __init__(self, names: Sequence[str] = (), thresholds: list[float] | None = None):
        super().__init__(names, thresholds)
        self.min_dim = len(self.names)  # a sum shows its classes only if each has a direction
        self.default_thresholds = [0.5] * len(self.names)
        if len(self.names) != 1:
            self.pull_strength = 0.1  # at full strength, it costs up to a point of mAP
            self.usual_mixup = 0.5  # it shows the model combinations that the data lacks
            self.clips_a_view = 3  # a view's noise can be mistaken for another class

    @property
    def reading(self) -> dict[str, Any]:
        return {"label_separator": ";"}  # an empty cell then always means none

    @staticmethod
    def suits(clip: "Clip") -> bool:
        return clip.labels is not None

    def describe(self, clips: Sequence["Clip"]) -> list[str]:
        sizes = [len(clip.classes) for clip in clips]
        one, none = sizes.count(1), sizes.count(0)
        return [
            "Taken as multi-label data, in which a clip may have several labels or none: "
            f"{len(sizes) - one - none} clips have several, {one} have one and {none} have none."
        ]

    def encode(self, clips: Sequence["Clip"]) -> np.ndarray:
        """A class that we lack counts as none."""
        number_of = {name: number for number, name in enumerate(self.names)}
        labels = np.zeros((len(clips), len(self.names)), np.float32)
        for row, clip in zip(labels, clips, strict=True):
            row[[number_of[name] for name in clip.classes if name in number_of]] = 1
        return labels

    def labels_in(self, values: "Tensor") -> "Tensor | None":
        is_matrix = values.ndim and values[0].numel() == len(self.names)
        return values.reshape(-1, len(self.names)).float() if is_matrix else None

    def text(self, label: np.ndarray) -> str:
        return ";".join(compress(self.names, label.tolist()))

    def labelled(self, clip: "Clip", label: np.ndarray) -> "Clip":
        return replace(clip, label=self.text(label), labels=tuple(compress(self.names, label)))

    def can_score(self, labels: np.ndarray) -> np.ndarray:
        return np.ones(len(labels), bool)

    def memberships(self, labels: Any) -> tuple[np.ndarray, np.ndarray]:
        rows, classes = np.asarray(labels).nonzero()
        return rows, classes

    def split_weight(self, size: float) -> float:
        """Otherwise the common classes would decide the split."""
        return 1 / size**2

    def outcomes(
        self, logits: "Tensor", shares: "Tensor", smoothing: float
    ) -> tuple["Tensor", "Tensor"]:
        """The outcomes are each class's presence, and then each class's absence."""
        import torch

        shares = shares * (1 - smoothing) + smoothing / 2
        both = torch.cat([logits, -logits], dim=1)
        return self.log_probabilities(both), torch.cat([shares, 1 - shares], dim=1)

    def mixed(self, shares: "Tensor") -> "Tensor":
        """A mix has the classes of both clips, in full if their clip is a third of it."""
        return (3 * shares).clamp(max=1)

    def input_scales(self, vectors: "Tensor", labels: "Tensor") -> "Tensor | float":
        """In a mixture, most of a vector is about the other sounds. So each dimension counts by
        its best correlation with a class."""
        if len(self.names) == 1:
            return 1.0
        classes = (labels - labels.mean(dim=0)) / (labels.std(dim=0, correction=0) + 1e-5)
        return scales_by_relevance(vectors, classes)

    def first_bias(self, layer: Any, prototypes: "Tensor") -> "Tensor":
        """Each class's logit is 0 halfway from the origin to its prototype."""
        return -(layer.weight * prototypes).sum(dim=1) / 2

    def prototype_layer(self, prototypes: "Tensor") -> dict[str, "Tensor"]:
        """It takes a sum of prototypes to ½ for its classes, and to −½ for the others."""
        import torch

        count, dim = prototypes.shape
        if torch.linalg.matrix_rank(prototypes) < count:
            raise InputError(
                f"For multi-label data, ridge needs {count} linearly independent prototypes, and "
                f"these, of {dim} dimensions, are not. Train with a larger --embedding_dim."
            )
        return {"weight": torch.linalg.pinv(prototypes).T, "bias": torch.full((count,), -0.5)}

    def fit_logistic(self, inputs: np.ndarray, labels: np.ndarray, **options: Any) -> np.ndarray:
        from sklearn.linear_model import LogisticRegression

        rows = np.zeros((len(self.names), inputs.shape[1] + 1))
        for row, present in zip(rows, labels.T, strict=True):
            if np.ptp(present):
                model = LogisticRegression(**options).fit(inputs, present)
                row[:] = np.append(model.coef_, model.intercept_)
        return rows

    def fit_thresholds(self, labels: np.ndarray, scores: np.ndarray) -> None:
        """For the best F1. A class with few clips stays near the best for all classes together."""
        hits = np.array([((scores >= t) * labels).sum(axis=0) for t in _CANDIDATES])
        said = np.array([(scores >= t).sum(axis=0) for t in _CANDIDATES])
        counts = labels.sum(axis=0)

        def best(f1: np.ndarray) -> np.ndarray:
            """The middle of the thresholds that are nearly the best, since the best is noisy."""
            is_good = f1 >= f1.max(axis=0) - 0.01
            return _CANDIDATES @ is_good / is_good.sum(axis=0)

        common = best(2 * hits.sum(axis=1) / (said + counts).sum(axis=1).clip(min=1))
        own = best(2 * hits / (said + counts).clip(min=1))
        trust = counts / (counts + _TRUSTED_CLIPS)
        self.thresholds = (common + trust * (own - common)).round(3).tolist()

    def probabilities(self, logits: "Tensor") -> "Tensor":
        return logits.sigmoid()

    def probabilities_in_numpy(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -logits))

    def log_probabilities(self, logits: "Tensor") -> "Tensor":
        from torch.nn.functional import logsigmoid

        return logsigmoid(logits)

    def logits_of(self, values: "Tensor") -> "Tensor":
        return values.logit(eps=1e-7)

    def are_probabilities(self, values: "Tensor") -> bool:
        return bool(values.min() >= 0 and values.max() <= 1)

    def evidence(self, logits: "Tensor") -> tuple["Tensor", "Tensor"]:
        return logits, 2 * logits.sigmoid()

    def log_odds(self, logits: "Tensor", label: int) -> "Tensor":
        return logits[label]

    def presence(self, logits: "Tensor") -> "Tensor":
        return logits.sigmoid()

    def answer(self, probabilities: np.ndarray) -> list[str]:
        return list(compress(self.names, self.guesses(probabilities)))

    def answer_in_words(self, probabilities: np.ndarray) -> str:
        order = np.argsort(-probabilities)
        present = list[str]()
        absent = list[str]()
        for column in order:
            probability = probabilities[column]
            threshold = (self.thresholds or [])[column]
            text = f"{self.names[column]} ({probability:.0%}; its threshold is {threshold:.0%})"
            (present if probability >= threshold else absent).append(text)
        sentences = [f"It sounds like {' and '.join(present) or 'none of the classes'}."]
        sentences += [f"The likeliest class that falls short is {name}." for name in absent[:1]]
        if len(present) != 1:
            sentences.append(f"The reasons and the moments are those for {self.names[order[0]]}.")
        return " ".join(sentences)

    def pooled(self, whole: "Prediction", part: "Prediction") -> "Prediction":
        """A class is present if it is in any part."""
        return replace(
            whole,
            probabilities={
                n: max(p, part.probabilities[n]) for n, p in whole.probabilities.items()
            },
            start=min(whole.start, part.start),
            end=max(whole.end, part.end),
        )

    def kept(self, probabilities: "Tensor") -> "Tensor":
        return probabilities.float()

    def guesses(self, scores: np.ndarray) -> np.ndarray:
        return scores >= (self.thresholds or 0.5)

    def likeliest(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return scores.argmax(axis=1), scores.max(axis=1)

    def decisions(self, labels: Any, scores: Any) -> tuple[Any, Any]:
        is_present = labels > 0
        return is_present, self.guesses(scores) == is_present

    def summary(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
        guesses = self.guesses(scores)
        f1 = 2 * (guesses * labels).sum() / max(1, (guesses + labels).sum())
        main = float(self.main_parts(labels, scores).mean())
        return {"map": main, "f1": np.nan if labels.all() else float(f1)}

    def scores(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
        rows = self.by_class(labels, scores).values()
        ranked = [row for row in rows if row["average_precision"] is not None]
        return self.summary(labels, scores) | {
            "macro_f1": fmean([row["f1"] for row in ranked] or [np.nan]),
            "uar": fmean([row["recall"] for row in rows if row["count"]] or [np.nan]),
            "accuracy": float(self.is_right(labels, scores).mean()),
            "chance": fmean([row["count"] / len(labels) for row in ranked] or [np.nan]),
        }

    def main_parts(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The mean is over the classes that some of the clips have, and others don't."""
        columns = np.flatnonzero(labels.any(axis=0) & ~labels.all(axis=0))
        parts = [precision_parts(scores[:, c], labels[:, c]) for c in columns]
        return np.mean(parts, axis=0) if parts else np.full(len(labels), np.nan)

    def by_class(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, dict[str, Any]]:
        """A class that every clip has can't be a false alarm, so it has only a recall."""
        rows = super().by_class(labels, scores)
        for column, row in enumerate(rows.values()):
            parts = self.main_parts(labels[:, [column]], scores[:, [column]])
            row["average_precision"] = None if np.isnan(parts).any() else float(parts.mean())
            row["threshold"] = self.thresholds[column] if self.thresholds else 0.5
            if row["count"] == len(labels):
                row["precision"] = row["f1"] = None
        return rows

    def columns(
        self, labels: np.ndarray, scores: np.ndarray, for_comparing: bool
    ) -> dict[str, list[float]]:
        columns = {
            f"probability_{n}": p.tolist() for n, p in zip(self.names, scores.T, strict=True)
        }
        if for_comparing:
            columns["map_part"] = self.main_parts(labels, scores).tolist()
        return columns

    def mistakes(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, list[Mistake]]:
        is_present, is_right = self.decisions(labels, scores)
        errors = (~is_right).sum(axis=0) / is_present.sum(axis=0).clip(min=1)
        found: dict[str, list[Mistake]] = {}
        for column in np.argsort(-errors, kind="stable")[:_CLASSES_PLAYED]:
            wrong = np.flatnonzero(~is_right[:, column])
            wrong = wrong[scores[wrong, column].argsort()]
            missed = wrong[is_present[wrong, column]]
            false = wrong[~is_present[wrong, column]][::-1]
            found[self.names[column]] = [
                (row, kind, float(scores[row, column]))
                for kind, rows in (("missed", missed), ("false alarm", false))
                for row in rows[:_MISTAKES_A_CLASS].tolist()
            ]
        return found

    def other_labels(self, labels: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The other label has one class more, or one less."""
        leads = (2 * fitted - 1) * (1 - 2 * labels)
        is_changed = leads.argmax(axis=1)[:, None] == np.arange(labels.shape[1])
        return (labels > 0) != is_changed, leads.max(axis=1)
