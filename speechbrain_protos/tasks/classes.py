"""`ClassTask`, which the tasks whose targets are classes share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from speechbrain_protos.needs import NUMBERS
from speechbrain_protos.tasks.base import Task
from speechbrain_protos.tasks.intervals import interval

if TYPE_CHECKING:
    from torch import Tensor

    from speechbrain_protos.corpora.records import Clip

Mistake = tuple[int, str, float]
"""A clip's row, what the model answered, and its probability."""

NO_NUMBERS = {NUMBERS: "this data has classes. Name its columns of numbers with --targets"}


class ClassTask(Task):
    """`shares` are the labels as [N, C]."""

    has_classes = True
    model_title = "Audio classifier"
    output_name = "probabilities"
    answer_example = "prediction.label, prediction.probability"
    class_words: ClassVar[Mapping[str, str]]  # of `by_class`; the first orders the classes
    legend: ClassVar[str]  # says what these mean
    decisions_words = "the accuracy"  # the share of `decisions` that are right
    usual_mixup = 0.0
    pull_strength = 1.0  # multiplies the default pull

    def for_classes(self, user: str = "") -> "ClassTask":
        return self

    # Targets

    @abstractmethod
    def labels_in(self, values: "Tensor") -> "Tensor | None":
        """A batch's item as labels, or None if it does not have their shape and type."""

    @abstractmethod
    def text(self, label: np.ndarray) -> str:
        """One clip's label or guess, as a manifest has it."""

    def labelled(self, clip: "Clip", label: np.ndarray) -> "Clip":
        """The inverse of `encode`."""
        return replace(clip, label=self.text(label))

    def strata(self, clips: Sequence["Clip"]) -> dict[str, list[tuple[str, ...]]]:
        return {"": [clip.strata for clip in clips]}

    # Training

    @abstractmethod
    def outcomes(
        self, logits: "Tensor", shares: "Tensor", smoothing: float
    ) -> tuple["Tensor", "Tensor"]:
        """The log-probability of each outcome, and how much of it is true, both as [B, n]."""

    def cross_entropy(self, logits: "Tensor", shares: "Tensor", smoothing: float = 0) -> "Tensor":
        """For each clip."""
        log_probabilities, truth = self.outcomes(logits, shares, smoothing)
        return -(truth * log_probabilities).sum(dim=1)

    def contradicts(self, shares: "Tensor") -> "Tensor | None":
        """Whether some row can't be a target of this kind, or None if every row can."""
        return None

    def mixed(self, shares: "Tensor") -> "Tensor":
        """The targets of mixed clips, from the same mix of their clips' targets."""
        return shares

    def first_bias(self, layer: Any, prototypes: "Tensor") -> "Tensor":
        """The bias of a new linear `layer` whose weights point at the prototypes."""
        return layer.bias

    @abstractmethod
    def prototype_layer(self, prototypes: "Tensor") -> dict[str, "Tensor"]:
        """The weight and bias that classify an embedding which was fitted to its prototypes."""

    @abstractmethod
    def fit_logistic(self, inputs: np.ndarray, labels: np.ndarray, **options: Any) -> np.ndarray:
        """scikit-learn's logistic regression as [C, D + 1]: each class's weights, then its bias."""

    def temperature(
        self, logits: "Tensor", shares: "Tensor", weights: "Tensor | None" = None
    ) -> tuple[float, float]:
        """The T for which logits / T fit the labels best, and the cross-entropy there.

        Each clip counts `weights` times. As in Platt scaling the labels are softened, or a set with
        no mistakes would drive T to 0.
        """
        from scipy.optimize import minimize_scalar

        logits = self.centred(logits.double())
        counts = logits.new_ones(len(logits)) if weights is None else weights.double()
        total = float(counts.sum())
        typical = max(float(counts @ logits.abs().mean(dim=1)) / total, 1e-30)

        def loss(exponent: float) -> float:
            scaled = logits / (typical * 10**exponent)
            return float(counts @ self.cross_entropy(scaled, shares, 1 / (total + 2))) / total

        best = minimize_scalar(loss, bounds=(-4, 2), options={"xatol": 1e-3})
        return float(typical * 10**best.x), float(best.fun)

    def calibrate(self, logits: "Tensor", shares: "Tensor") -> float:
        return self.temperature(logits, shares)[0]

    # From logits to an answer

    @abstractmethod
    def logits_of(self, values: "Tensor") -> "Tensor":
        """The inverse of `probabilities`."""

    @abstractmethod
    def are_probabilities(self, values: "Tensor") -> bool: ...

    @abstractmethod
    def evidence(self, logits: "Tensor") -> tuple["Tensor", "Tensor"]:
        """From the logits of a model that takes all outcomes as equally likely beforehand: what to
        add to another model's logits, and how many times likelier each class has become."""

    @abstractmethod
    def log_odds(self, logits: "Tensor", label: int) -> "Tensor":
        """Of one class, from one clip's logits [C]."""

    def answer_in_words(self, probabilities: np.ndarray) -> str:
        """How the probabilities gave the answer, unless the nearest prototype says it all."""
        return ""

    def prediction_fields(self, probabilities: Sequence[float]) -> dict[str, Any]:
        return {"probabilities": dict(zip(self.names, probabilities, strict=True))}

    # Scoring

    @abstractmethod
    def guesses(self, scores: np.ndarray) -> np.ndarray:
        """In the form of labels."""

    @abstractmethod
    def likeliest(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each clip's likeliest class, and its probability."""

    @abstractmethod
    def decisions(self, labels: Any, scores: Any) -> tuple[Any, Any]:
        """For each clip's decisions, [N, n]: the true outcome, and whether it was found."""

    def is_right(self, labels: Any, scores: Any) -> Any:
        return self.decisions(labels, scores)[1].all(1)

    def beats_guessing(self, test: Mapping[str, float], classes: Mapping[str, Any]) -> bool:
        """Whether `scores` with their interval, and `by_class`, show that the model has learnt."""
        return test["ci_low"] > test["chance"]

    def by_class(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, dict[str, Any]]:
        """Each class's figures; None where there is nothing to divide by."""
        from scipy.sparse import csr_matrix
        from sklearn.metrics import precision_recall_fscore_support

        def indicators(values: np.ndarray) -> csr_matrix:
            rows, classes = self.memberships(values)
            shape = len(values), len(self.names) + 1  # one column would be taken for two classes
            return csr_matrix((np.ones(len(rows), int), (rows, classes)), shape)

        both = indicators(labels), indicators(self.guesses(scores))
        figures = precision_recall_fscore_support(*both, zero_division=np.nan)
        return {
            name: {
                "count": int(count),
                "precision": None if np.isnan(precision) else float(precision),
                "recall": float(recall) if count else None,
                "f1": float(f1) if count else None,
            }
            for name, precision, recall, f1, count in zip(self.names, *figures, strict=False)
        }

    @abstractmethod
    def mistakes(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, list[Mistake]]:
        """The worst ones to listen to, under their headings."""

    @abstractmethod
    def other_labels(self, labels: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From a regression onto the shares: each clip's likeliest other label, and its lead."""

    def interval(
        self, labels: np.ndarray, scores: np.ndarray, groups: np.ndarray
    ) -> dict[str, float]:
        return interval(self.main_parts(labels, scores), groups)

    def breakdown(
        self, labels: np.ndarray, scores: np.ndarray, groups: np.ndarray
    ) -> dict[str, Any]:
        return {"classes": self.by_class(labels, scores)}

    def guessing_in_words(self, results: Mapping[str, Any]) -> list[str]:
        test = results["test"]
        if not test["chance"] < 1 or self.beats_guessing(test, results["classes"]):
            return []
        verb = "may be" if test[self.main] > test["chance"] else "is"
        return [
            f"The model {verb} no better than guessing: its {self.words[self.main]} is "
            f"{test[self.main]:.0%}, and always giving the same answer scores {test['chance']:.0%}."
        ]
