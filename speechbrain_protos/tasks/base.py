"""`Task`, which decides all that depends on the kind of target.

An exported model runs without torch, SciPy and scikit-learn. So a task uses only the methods of
the tensors that it is given, and imports those libraries where it needs them.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from speechbrain_protos.errors import InputError
from speechbrain_protos.needs import CLASSES

if TYPE_CHECKING:
    from torch import Tensor

    from speechbrain_protos.corpora.records import Clip
    from speechbrain_protos.runtime.predictor import Prediction
    from speechbrain_protos.tasks.classes import ClassTask


class Task(ABC):
    """The targets of a corpus or a model, and how to train for them and score them.

    `names` are those of the model's outputs. `labels` are the clips' targets as `encode` gives
    them. `scores` are the model's `probabilities` as `kept` gives them. Training passes tensors,
    and scoring passes arrays.
    """

    name: ClassVar[str]  # stored with a model, and in results.json
    needs: ClassVar[Collection[str]] = ()
    rules_out: ClassVar[Mapping[str, str]] = {}
    recipe_keys: ClassVar[Mapping[str, Any]]  # what a run writes into its YAML file
    has_classes: ClassVar[bool]  # if so, it is a `ClassTask`

    # The keys of `scores`, with their words
    main: ClassVar[str]  # it picks the best epoch, and has an interval
    words: ClassVar[Mapping[str, str]]  # in the order of the report's headline
    compared: ClassVar[Sequence[str]]  # what `compare` can give its verdict on
    compared_legend: ClassVar[str]
    not_in_percent: ClassVar[Sequence[str]] = ()  # the scores that are shown as plain numbers

    # How a shared model is presented
    model_title: ClassVar[str]  # heads the model card, since the data's name may be private
    output_name: ClassVar[str]  # of the output of a single ONNX file
    answer_example: ClassVar[str]  # what a model card's example prints

    # Defaults that were measured for this kind of target
    survives_changes = True  # a clip keeps its targets when it is trimmed, or noise is added
    # How often training draws a clip itself for each draw of a view. With 0, it is one more view.
    clips_a_view = 0
    min_dim = 1  # of the embedding
    balances_ridge = True
    needs_rejection = True  # false if a model can answer "none" by itself
    default_thresholds: list[float] | None = None  # where there are no clips to fit them on
    # A sound longer than this many typical training clips is classified in windows.
    longest_piece = math.inf

    def __init__(self, names: Sequence[str] = (), thresholds: list[float] | None = None):
        self.names = list(names)
        self.thresholds = thresholds

    @classmethod
    def restored(cls, names: Sequence[str], stored: Mapping[str, Any]) -> "Task":
        """The inverse of `stored`."""
        return cls(names, stored["thresholds"])

    @property
    def stored(self) -> dict[str, Any]:
        """What was fitted, as fields of a model's description."""
        return {"thresholds": self.thresholds}

    def for_classes(self, user: str = "This") -> "ClassTask":
        """The task, for a `user` that has no meaning without classes."""
        raise InputError(f"{user} needs {CLASSES}, but {self.rules_out[CLASSES]}.")

    # Targets

    @property
    def reading(self) -> dict[str, Any]:
        """The settings by which more data is read for a trained model."""
        return {}

    @staticmethod
    @abstractmethod
    def suits(clip: "Clip") -> bool:
        """Whether a reader has given the clip this kind of target."""

    def describe(self, clips: Sequence["Clip"]) -> list[str]:
        """Tell the user how their labels were taken, if they may not expect it."""
        return []

    def fit_coding(self, train: Sequence["Clip"]) -> None:  # noqa: B027
        """Fit whatever `encode` needs to know of the training split."""

    @abstractmethod
    def strata(self, clips: Sequence["Clip"]) -> dict[str, list[tuple[str, ...]]]:
        """Each clip's categories, to hold a column against. With several ways, each has a name."""

    @abstractmethod
    def encode(self, clips: Sequence["Clip"]) -> np.ndarray: ...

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

    def input_scales(self, vectors: "Tensor", labels: "Tensor") -> "Tensor | float":
        """What each dimension of these standardised vectors should be divided by."""
        return 1.0

    @abstractmethod
    def calibrate(self, logits: "Tensor", shares: "Tensor") -> float:
        """Fit the answers to held-out clips, and return what the logits are to be divided by."""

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

    def centred(self, logits: "Tensor") -> "Tensor":
        """Without any part that has no effect on the probabilities. The classes come last."""
        return logits

    @abstractmethod
    def presence(self, logits: "Tensor") -> "Tensor":
        """Scores to detect events by, [B, C], or [B, 0] if the logits can't say "none"."""

    @abstractmethod
    def answer(self, probabilities: np.ndarray) -> list[str]:
        """The classes that one clip is taken to have."""

    @abstractmethod
    def prediction_fields(self, probabilities: Sequence[float]) -> dict[str, Any]:
        """What one clip's `Prediction` says of the model's outputs."""

    def pooled(self, whole: "Prediction", part: "Prediction") -> "Prediction":
        """The probabilities and the span of a sound, once a part of it has been heard too."""
        return whole

    # Scoring

    @abstractmethod
    def kept(self, probabilities: "Tensor") -> "Tensor":
        """All that scoring needs of [B, C], which may be far less."""

    @abstractmethod
    def summary(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
        """The main score and one more, for an epoch or for the clips with one value of a column."""

    @abstractmethod
    def scores(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
        """The summary, further scores, and as `chance` the main score of a constant answer."""

    @abstractmethod
    def main_parts(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """A number for each clip. Their mean is the main score, and their spread its error."""

    @abstractmethod
    def interval(
        self, labels: np.ndarray, scores: np.ndarray, groups: np.ndarray
    ) -> dict[str, float]:
        """The main score's `ci_low` and `ci_high`, for new speakers or sources."""

    @abstractmethod
    def breakdown(
        self, labels: np.ndarray, scores: np.ndarray, groups: np.ndarray
    ) -> dict[str, Any]:
        """The parts of `results.json` that have a row for each output."""

    @abstractmethod
    def guessing_in_words(self, results: Mapping[str, Any]) -> list[str]:
        """A line if the test does not show that the model has learnt anything."""

    def shown(self, key: str, score: float | None, decimals: int = 1) -> str:
        if score is None or math.isnan(score):
            return "–"
        if key in self.not_in_percent:
            return f"{score:.{decimals + 2}f}"
        return f"{score:.{decimals}%}"

    def columns(
        self, labels: np.ndarray, scores: np.ndarray, for_comparing: bool
    ) -> dict[str, list[float]]:
        """Further columns of `predictions.csv`."""
        return {}


def scales_by_relevance(vectors: "Tensor", targets: "Tensor") -> "Tensor":
    """Divisors by which each dimension counts as much as its best correlation with a target.

    Both arguments are standardised.
    """
    relevance = (targets.T @ vectors / len(targets)).abs().amax(dim=0) + 1e-3
    return relevance.square().mean().sqrt() / relevance
