"""The stored settings that inference needs, apart from the network."""

import math
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
from pydantic import BaseModel, Field, ValidationError, field_validator

from speechbrain_protos import __version__
from speechbrain_protos.errors import InputError, check_format, first_line
from speechbrain_protos.files import digest, file_digest, read_json, write_json
from speechbrain_protos.runtime.factor_coding import Factor
from speechbrain_protos.runtime.nuisance_values import with_values, without_values
from speechbrain_protos.runtime.trained_on import TrainedOn
from speechbrain_protos.tasks import TASKS
from speechbrain_protos.tasks.base import Task
from speechbrain_protos.tasks.numbers import Scale

Stored = TypeVar("Stored", bound="ModelSpec")

_MAX_PROBABILITY_THRESHOLD = 0.8


class InputPolicy(BaseModel):
    """How much of a recording the model is given. Lengths are in seconds."""

    min_input: float  # a shorter sound is padded with the audio around it, up to this length
    longest_sound: float  # sounds spread over more than this may be separate events
    shortest_sound: float = 0.0  # shorter events are dropped as clicks
    max_untrimmed: float = 0.0  # a recording up to this long is never trimmed
    has_steady_class: bool | None = None  # a steady sound, such as rain; None if it is not known
    has_noise_class: bool = False  # one that is featureless noise
    room_db: float = -50.0  # a steady sound below this level is taken as background


class Rejection(BaseModel):
    """Held-out clips' out-of-distribution scores, or why the model has none."""

    ood_scores: list[float] = []  # ascending
    probabilities: list[float] = []  # ascending, of the same clips' likeliest classes
    problem: str | None = None

    @classmethod
    def fit(cls, ood: list[float], probabilities: list[float]) -> "Rejection":
        return cls(ood_scores=sorted(ood), probabilities=sorted(probabilities))

    @property
    def extreme_score(self) -> float:
        """A very high score: the held-out maximum, plus its distance from the median."""
        return 2 * self.ood_scores[-1] - self.ood_scores[len(self.ood_scores) // 2]

    def clips_above(self, false_rejection_rate: float) -> int:
        """How many held-out clips reach this rate's threshold. If none do, it can't be set."""
        return math.floor(false_rejection_rate * (len(self.ood_scores) + 1) + 1e-9)

    def min_probability(self, false_rejection_rate: float) -> float:
        """The probability threshold of `detect`, for a model that has no detector."""
        share = min(1, 2 * false_rejection_rate)
        return min(_MAX_PROBABILITY_THRESHOLD, float(np.quantile(self.probabilities or [0], share)))

    def threshold(self, false_rejection_rate: float) -> float:
        """The score that a new known clip exceeds at most this often, on average.

        >>> Rejection(ood_scores=list(range(1, 20))).threshold(0.1)
        18.0
        """
        if self.problem:
            raise InputError(f"This model cannot answer 'unknown': {self.problem}.")
        count = len(self.ood_scores)
        above = self.clips_above(false_rejection_rate)
        if not above:
            raise InputError(
                f"With {count} validation clips, the lowest false-rejection rate that can be set "
                f"is {math.ceil(1000 / (count + 1)) / 1000}. Ask for that, or train on more data."
            )
        return self.ood_scores[-min(above, count)]


class Detection(BaseModel):
    """The window length and threshold of a model's detector."""

    window_seconds: float
    threshold: float
    scores: list[float]  # the percentiles of held-out clips' scores for their true class
    negative_seconds: float = 0.0  # how much of the user's negative audio it was trained on
    overlaps: bool = False  # whether it was trained to detect overlapping sounds
    brief: list[str] = []  # the classes whose sounds are shorter than a window
    problem: str | None = None  # why `threshold` is not to be used

    @property
    def why_no_threshold(self) -> str:
        return (
            f"No threshold could be fitted for `detect`: {self.problem}. Train on more speakers or "
            "sources, or find a --threshold with evaluate --events."
        )


class ModelSpec(BaseModel):
    """The part of a model's description that a model folder and an exported one share."""

    remedy: ClassVar[str] = ""  # advice that ends the error message for a damaged folder

    format: int
    written_by: str = f"speechbrain-protos {__version__}"
    labels: list[str]
    objective: str
    whole_seconds: float  # a longer recording is read in windows
    window_seconds: float
    input_policy: InputPolicy
    rejection: Rejection
    factors: list[Factor] = []  # those in the embedding's first dimensions, layout first
    detection: Detection | None = None
    event_threshold: float | None = None  # the user's own, in place of the fitted one
    task_name: str
    thresholds: list[float] | None = None  # the task's, if it has any
    scales: list[Scale] = []  # one a target, if those are numbers; `labels` has their names
    trained_on: TrainedOn | None = None
    fingerprint: str = Field("", exclude=True)  # of the stored file, so no migration changes it

    @field_validator("task_name")
    @classmethod
    def _known_task(cls, name: str) -> str:
        return TASKS[name].name

    @property
    def task(self) -> Task:
        return TASKS[self.task_name].restored(self.labels, dict(self))

    @classmethod
    def read(cls: type[Stored], path: Path) -> Stored:
        try:
            content = read_json(path)
            check_format(path.parent, content["format"], cls.model_fields["format"].default)
            today = cls.migrated(with_values(content, path.parent))
            return cls.model_validate(today | {"fingerprint": digest(content)})
        except InputError:
            raise
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            raise cls.damaged(path, f"{field} is missing or wrong") from None
        except KeyError as error:
            raise cls.damaged(path, f"{error.args[0]} is missing") from None
        except (FileNotFoundError, ValueError, TypeError) as error:
            raise cls.damaged(path, first_line(error)) from None

    def write(self, path: Path, folder: Path) -> None:
        """`folder` is the name that the folder of `path` gets once it is whole."""
        write_json(path, without_values(self.model_dump(mode="json"), folder))

    @classmethod
    def migrated(cls, content: dict[str, Any]) -> dict[str, Any]:
        """Convert the content of a file in an earlier format to the current one."""
        raise NotImplementedError

    @classmethod
    def checked(cls, path: Path, sha256: str) -> Path:
        """Return `path`, or raise if the file is missing or its checksum differs."""
        if not path.is_file():
            raise cls.damaged(path, "it is missing")
        if file_digest(path) != sha256:
            raise cls.damaged(path, "its checksum is not the one that was stored")
        return path

    @classmethod
    def damaged(cls, path: Path, reason: str) -> InputError:
        return InputError(
            f"The model in {path.parent} is damaged: {path.name}: {reason}. {cls.remedy}"
        )
