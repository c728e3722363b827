"""`Task`, which decides all that depends on the kind of target.

An exported model runs without torch, SciPy and scikit-learn. So a task uses only the methods of
the tensors that it is given, and imports those libraries where it needs them.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

    from speechbrain_protos.corpora.records import Clip
    from speechbrain_protos.runtime.predictor import Prediction

Mistake = tuple[int, str, float]
"""A clip's row, what the model answered, and its probability."""


class Task(ABC):
    """The classes of a corpus or a model, and how to train for them and score them.

    `labels` are the clips' targets as `encode` gives them, and `shares` the same as [N, C].
    `scores` are the model's probabilities as `kept` gives them. Training passes tensors, and
    scoring passes arrays.
    """

    name: ClassVar[str]  # stored with a model, and in results.json
    needs: ClassVar[Collection[str]] = ()
    rules_out: ClassVar[Mapping[str, str]] = {}
    recipe_keys: ClassVar[Mapping[str, Any]]  # what a run writes into its YAML file
    reading: ClassVar[Mapping[str, Any]] = {}  # how to read more data for a trained model

    # The keys of `scores`, with their words
    main: ClassVar[str]  # it picks the best epoch, and has an interval
    words: ClassVar[Mapping[str, str]]  # in the order of the report's headline
    compared: ClassVar[Sequence[str]]  # what `compare` can give its verdict on
    compared_legend: ClassVar[str]
    class_words: ClassVar[Mapping[str, str]]  # of `by_class`; the first orders the classes
    legend: ClassVar[str]  # says what these mean
    decisions_words = "the accuracy"  # the share of `decisions` that are right

    # Defaults that were measured for this kind of target
    usual_mixup = 0.0
    pull_strength = 1.0  # multiplies the default pull
    # How often training draws a clip itself for each draw of a view. With 0, it is one more view.
    clips_a_view = 0
    min_dim = 1  # of the embedding
    balances_ridge = True
    needs_rejection = True  # false if a model can answer "none" by itself
    default_thresholds: list[float] | None = None  # where there are no clips to fit them on
    # A sound longer than this many typical training clips is classified in windows.
    longest_piece = math.inf

    def __init__(self, names: Sequence[str] = (), thresholds: list[float] | None = None):
        self.names, self.thresholds = list(names), thresholds

    # Targets

    @staticmethod
    @abstractmethod
    def suits(clip: "Clip") -> bool:
        """Whether a reader has given the clip this kind of target."""

    def describe(self, clips: Sequence["Clip"]) -> list[str]:
        """Tell the user how their labels were taken, if they may not expect it."""
        return []

    @abstractmethod
    def encode(self, clips: Sequence["Clip"]) -> np.ndarray: ...

    @abstractmethod
    def labels_in(self, values: "Tensor") -> "Tensor | None":
        """A batch's item as labels, or None if it does not have their shape and type."""

    @abstractmethod
    def text(self, label: np.ndarray) -> str:
        """One clip's label or guess, as a manifest has it."""

    def labelled(self, clip: "Clip", label: np.ndarray) -> "Clip":
        """The inverse of `encode`."""
        return replace(clip, label=self.text(label))

    @abstractmethod
    def can_score(self, labels: np.ndarray) -> np.ndarray:
        """Whether each clip has a right answer, though it may have a class that we lack."""

    @abstractmethod
    def memberships(self, labels: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each pair of a clip and one of its classes, as the rows and the classes."""

    def split_weight(self, size: float) -> float:
        """How much a class of this size counts when a split is drawn."""
        return 1

    def class_sizes(self, labels: Any) -> np.ndarray:
        return np.bincount(self.memberships(labels)[1], minlength=len(self.names))

    def only_classes(self, labels: Any) -> np.ndarray:
        """Each clip's class, or -1 if it has several or none."""
        rows, classes = self.memberships(labels)
        only = np.full(len(labels), -1)
        only[rows] = classes
        return np.where(np.bincount(rows, minlength=len(labels)) == 1, only, -1)

    def rarest_sizes(self, labels: Any) -> np.ndarray:
        """For each clip, the size of its rarest class. Having no class counts as one."""
        rows, classes = self.memberships(labels)
        sizes = np.full(len(labels), len(labels))
        np.minimum.at(sizes, rows, self.class_sizes(labels)[classes])
        has_none = np.bincount(rows, minlength=len(labels)) == 0
        return np.where(has_none, has_none.sum(), sizes)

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

    def input_scales(self, vectors: "Tensor", labels: "Tensor") -> "Tensor | float":
        """What each dimension of these standardised vectors should be divided by."""
        return 1.0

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

    def fit_thresholds(self, labels: np.ndarray, scores: np.ndarray) -> None:
        """Choose any thresholds on held-out clips."""
        self.thresholds = None

    # From logits to an answer

    @abstractmethod
    def probabilities(self, logits: "Tensor") -> "Tensor": ...

    @abstractmethod
    def probabilities_in_numpy(self, logits: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def log_probabilities(self, logits: "Tensor") -> "Tensor": ...

    @abstractmethod
    def logits_of(self, values: "Tensor") -> "Tensor":
        """The inverse of `probabilities`."""

    @abstractmethod
    def are_probabilities(self, values: "Tensor") -> bool: ...

    def centred(self, logits: "Tensor") -> "Tensor":
        """Without any part that has no effect on the probabilities. The classes come last."""
        return logits

    @abstractmethod
    def evidence(self, logits: "Tensor") -> tuple["Tensor", "Tensor"]:
        """From the logits of a model that takes all outcomes as equally likely beforehand: what to
        add to another model's logits, and how many times likelier each class has become."""

    @abstractmethod
    def log_odds(self, logits: "Tensor", label: int) -> "Tensor":
        """Of one class, from one clip's logits [C]."""

    @abstractmethod
    def presence(self, logits: "Tensor") -> "Tensor":
        """Scores to detect events by, [B, C], or [B, 0] if the logits can't say "none"."""

    @abstractmethod
    def answer(self, probabilities: np.ndarray) -> list[str]:
        """The classes that one clip is taken to have."""

    def answer_in_words(self, probabilities: np.ndarray) -> str:
        """How the probabilities gave the answer, unless the nearest prototype says it all."""
        return ""

    def pooled(self, whole: "Prediction", part: "Prediction") -> "Prediction":
        """The probabilities and the span of a sound, once a part of it has been heard too."""
        return whole

    # Scoring

    @abstractmethod
    def kept(self, probabilities: "Tensor") -> "Tensor":
        """All that scoring needs of [B, C], which may be far less."""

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

    @abstractmethod
    def summary(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
        """The main score and one more, for an epoch or for the clips with one value of a column."""

    @abstractmethod
    def scores(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
        """The summary, further scores, and as `chance` the main score of a constant answer."""

    @abstractmethod
    def main_parts(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """A number for each clip. Their mean is the main score, and their spread its error."""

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

    def columns(
        self, labels: np.ndarray, scores: np.ndarray, for_comparing: bool
    ) -> dict[str, list[float]]:
        """Further columns of `predictions.csv`."""
        return {}

    @abstractmethod
    def mistakes(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, list[Mistake]]:
        """The worst ones to listen to, under their headings."""

    @abstractmethod
    def doubts(self, labels: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From a regression onto the shares: each clip's likeliest other label, and its lead."""
