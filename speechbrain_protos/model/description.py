"""`model.json`: everything about a model but its tensors."""

from typing import Any, Literal

from pydantic import BaseModel

from speechbrain_protos import __version__
from speechbrain_protos.factors.coding import Factor
from speechbrain_protos.factors.vocabulary import VOCABULARY
from speechbrain_protos.model.architecture import Architecture
from speechbrain_protos.model.rejection import Rejection

MODEL_FORMAT = 2


Prototypes = Literal["fixed", "learnt", "means"]
"""Where the classes lie: at fixed prototypes, at learnt ones, or at their training means."""


class Hearing(BaseModel):
    """How much of a recording the model listens to, in seconds."""

    least: float  # a shorter sound is heard with its surroundings, up to this length
    longest: float  # sounds spread over more than this may be separate events
    shortest: float = 0.0  # a briefer event is a click, and no class
    untouched: float = 0.0  # a recording up to this long is heard whole
    steady: bool | None = None  # whether some class is a steady sound, such as rain; None: unknown
    noise: bool = False  # whether some class is featureless noise
    room_db: float = -50.0  # a steady sound quieter than this is the room, and no class


class RidgeSpec(BaseModel):
    """How a ridge model was solved, so that `teach` can solve it again with more clips."""

    penalty: float
    balance: bool
    find_sound: bool
    views: int
    seed: int  # of the views
    sums_sha256: str = ""  # empty if its author left the sums out


class Description(BaseModel):
    format: int = MODEL_FORMAT
    written_by: str = f"speechbrain-protos {__version__}"
    labels: list[str]
    objective: str
    architecture: Architecture
    prototypes: Prototypes
    whole_seconds: float  # a longer recording is read in windows
    window_seconds: float
    hearing: Hearing
    rejection: Rejection
    factors: list[Factor] = []
    measured_factors: list[str] = []  # those that `explain` can measure by itself
    # For each numeric factor and class, the training clips' 10th, 50th and 90th percentiles.
    profiles: dict[str, list[list[float] | None]] = {}
    fit_pitch_range: bool = True
    validation_readout: dict[str, dict[str, float | None]] = {}
    ridge: RidgeSpec | None = None
    weights_sha256: str = ""

    def words(self, factor: str) -> tuple[str, str]:
        """What a reader calls a factor, and its unit."""
        if factor in self.measured_factors:
            return VOCABULARY[factor].words, VOCABULARY[factor].unit
        return factor.replace("_", " "), ""


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """The content of an earlier format's `model.json`, as this one has it."""
    if content["format"] == 1:  # of its training clips, it kept only the median length
        typical = content["window_seconds"]
        hearing = {"least": typical, "longest": 2 * typical, "untouched": 1.75 * typical}
        content = content | {"hearing": hearing}
    return content
