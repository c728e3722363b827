"""Each clip has exactly one class. Labels are the classes' numbers [N], and the classes compete."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from speechbrain_protos.needs import ONE_LABEL
from speechbrain_protos.tasks.classes import NO_NUMBERS, ClassTask, Mistake

if TYPE_CHECKING:
    from torch import Tensor

    from speechbrain_protos.corpora.records import Clip

CALIBRATION_BINS = 10
_MISTAKES = 12


class OneLabel(ClassTask):
    """A clip's scores are its likeliest class and that class's probability, however many there are.

    >>> labels, scores = np.array([0, 0, 0, 1]), np.array([[0, 1.0]] * 4)
    >>> OneLabel("ab").scores(labels, scores)
    {'accuracy': 0.75, 'uar': 0.5, 'calibration_error': 0.25, 'chance': 0.75}
    """

    name = "one label"
    needs = (ONE_LABEL,)
    rules_out: ClassVar = NO_NUMBERS
    recipe_keys: ClassVar = {"multi_label": False}
    main = "accuracy"
    words: ClassVar = {
        "accuracy": "accuracy",
        "uar": "UAR",
        "pair_eer": "pair EER",
        "calibration_error": "calibration error",
    }
    compared = ("accuracy", "pair_eer")
    compared_legend = (
        "Pair EER is the error of telling from two embeddings whether their clips share a class."
    )
    class_words: ClassVar = {"recall": "recall", "precision": "precision"}
    legend = (
        "Recall is the share of a class's clips that were found, and UAR is its unweighted "
        "average. Precision is the share of answers with that label that were right."
    )

    @staticmethod
    def suits(clip: "Clip") -> bool:
        return clip.labels is None and clip.targets is None

    def encode(self, clips: Sequence["Clip"]) -> np.ndarray:
        """A class that we lack gets the number after the last."""
        number_of = {name: number for number, name in enumerate(self.names)}
        return np.array([number_of.get(clip.label, len(self.names)) for clip in clips], np.int64)

    def labels_in(self, values: "Tensor") -> "Tensor | None":
        is_number = not values.is_floating_point() and values.shape[1:] in [(), (1,)]
        return values.reshape(-1).long() if is_number else None

    def text(self, label: np.ndarray) -> str:
        return self.names[label]

    def can_score(self, labels: np.ndarray) -> np.ndarray:
        return labels < len(self.names)

    def memberships(self, labels: Any) -> tuple[np.ndarray, np.ndarray]:
        labels = np.asarray(labels)
        rows = np.flatnonzero(self.can_score(labels))
        return rows, labels[rows]

    def outcomes(
        self, logits: "Tensor", shares: "Tensor", smoothing: float
    ) -> tuple["Tensor", "Tensor"]:
        return logits.log_softmax(dim=1), shares * (1 - smoothing) + smoothing / shares.shape[1]

    def contradicts(self, shares: "Tensor") -> "Tensor":
        return ((shares.sum(dim=1) - 1).abs() > 0.02).any()

    def prototype_layer(self, prototypes: "Tensor") -> dict[str, "Tensor"]:
        """Its logits are −½‖z − p‖², plus a constant."""
        return {"weight": prototypes, "bias": -prototypes.square().sum(dim=1) / 2}

    def fit_logistic(self, inputs: np.ndarray, labels: np.ndarray, **options: Any) -> np.ndarray:
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(**options).fit(inputs, labels)
        rows = np.zeros((len(self.names), inputs.shape[1] + 1))
        scored = model.classes_[-len(model.coef_) :]  # of two classes, only the second
        rows[scored] = np.c_[model.coef_, model.intercept_]
        return rows

    def probabilities(self, logits: "Tensor") -> "Tensor":
        return logits.softmax(dim=-1)

    def probabilities_in_numpy(self, logits: np.ndarray) -> np.ndarray:
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def log_probabilities(self, logits: "Tensor") -> "Tensor":
        return logits.log_softmax(dim=-1)

    def logits_of(self, values: "Tensor") -> "Tensor":
        return values.clamp(min=1e-30).log()

    def are_probabilities(self, values: "Tensor") -> bool:
        return bool(values.min() >= 0 and (values.sum(dim=1) - 1).abs().max() < 0.01)

    def centred(self, logits: "Tensor") -> "Tensor":
        return logits - logits.mean(dim=-1, keepdim=True)

    def evidence(self, logits: "Tensor") -> tuple["Tensor", "Tensor"]:
        log_ratios = logits.log_softmax(dim=1) + math.log(logits.shape[1])
        return log_ratios, log_ratios.exp()

    def log_odds(self, logits: "Tensor", label: int) -> "Tensor":
        rivals = logits.clone()
        rivals[label] = -math.inf
        return logits[label] - rivals.logsumexp(dim=0)

    def presence(self, logits: "Tensor") -> "Tensor":
        return logits[:, :0]

    def answer(self, probabilities: np.ndarray) -> list[str]:
        return [self.names[probabilities.argmax()]]

    def kept(self, probabilities: "Tensor") -> "Tensor":
        scores = probabilities.new_empty(len(probabilities), 2).float()
        scores[:, 1], scores[:, 0] = probabilities.max(dim=1)
        return scores

    def guesses(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0].astype(np.int64)

    def likeliest(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.guesses(scores), scores[:, 1]

    def decisions(self, labels: Any, scores: Any) -> tuple[Any, Any]:
        return labels[:, None], scores[:, :1] == labels[:, None]

    def summary(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
        is_right = self.is_right(labels, scores)
        sizes = np.bincount(labels)
        recalls = np.bincount(labels, is_right)[sizes > 0] / sizes[sizes > 0]
        return {"accuracy": float(is_right.mean()), "uar": float(recalls.mean())}

    def scores(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
        confidence = scores[:, 1]
        bins = (confidence * CALIBRATION_BINS).astype(int).clip(0, CALIBRATION_BINS - 1)
        gaps = np.bincount(bins, confidence - self.main_parts(labels, scores))
        return self.summary(labels, scores) | {
            "calibration_error": float(np.abs(gaps).sum() / len(labels)),
            "chance": float(np.bincount(labels).max() / len(labels)),
        }

    def main_parts(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.is_right(labels, scores).astype(float)

    def beats_guessing(self, test: Mapping[str, float], classes: Mapping[str, Any]) -> bool:
        """A model that finds the rare classes may be useful, and less accurate than a constant."""
        sizes = [row["count"] for row in classes.values() if row["count"]]
        chance = 1 / len(sizes)
        error = math.sqrt(chance * (1 - chance) * fmean(1 / size for size in sizes) / len(sizes))
        return super().beats_guessing(test, classes) or test["uar"] > chance + 2.5 * error

    def mistakes(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, list[Mistake]]:
        guesses, confidence = self.likeliest(scores)
        wrong = np.flatnonzero(guesses != labels)
        worst = wrong[np.argsort(-confidence[wrong], kind="stable")[:_MISTAKES]].tolist()
        return {"": [(row, self.names[guesses[row]], float(confidence[row])) for row in worst]}

    def other_labels(self, labels: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_given = labels[:, None] == np.arange(fitted.shape[1])
        others = np.where(is_given, -np.inf, fitted)
        return others.argmax(axis=1), others.max(axis=1) - fitted[is_given]
