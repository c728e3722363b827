"""`model.json`: everything about a model but its tensors."""

from typing import Literal

from pydantic import BaseModel

from speechbrain_protos import __version__
from speechbrain_protos.factors.coding import Factor
from speechbrain_protos.model.architecture import Architecture
from speechbrain_protos.model.rejection import Rejection

MODEL_FORMAT = 1


Prototypes = Literal["fixed", "learnt", "means"]
"""Where the classes lie: at fixed prototypes, at learnt ones, or at their training means."""


class Description(BaseModel):
    format: int = MODEL_FORMAT
    written_by: str = f"speechbrain-protos {__version__}"
    labels: list[str]
    objective: str
    architecture: Architecture
    prototypes: Prototypes
    whole_seconds: float  # a longer recording is read in windows
    window_seconds: float
    rejection: Rejection
    factors: list[Factor] = []
    measured_factors: list[str] = []  # those that `explain` can measure by itself
    fit_pitch_range: bool = True
    validation_readout: dict[str, dict[str, float | None]] = {}
    weights_sha256: str = ""
