"""`model.json`: everything about a model but its tensors."""

from typing import Any, Literal

from pydantic import BaseModel

from speechbrain_protos import __version__
from speechbrain_protos.analysis.rejection import Rejection
from speechbrain_protos.factors.coding import Factor

MODEL_FORMAT = 1


class EncoderSpec(BaseModel):
    name: str  # one of ours, or "module:Class" for a user's own
    arguments: dict[str, Any]
    frozen: bool


class Architecture(BaseModel):
    encoder: EncoderSpec
    num_classes: int
    dim: int
    projected: bool  # if not, the embedding is the encoder's own vector
    hidden_dim: int = 0
    dropout: float = 0.0
    variational: bool = False
    factor_dim: int = 0
    prosody: dict[str, int] = {}  # the leading factors that the prosody branch reads, with widths
    head: Literal["linear", "cosine", "glvq", "grlvq", "gmlvq", "lgmlvq"] = "linear"
    bias: bool = True
    prototypes_per_class: int = 1
    relevance_rank: int | None = None


class Description(BaseModel):
    format: int = MODEL_FORMAT
    written_by: str = f"speechbrain-protos {__version__}"
    labels: list[str]
    objective: str
    architecture: Architecture
    # Where the classes lie: at fixed prototypes, at learnt ones, or at their training means.
    prototypes: Literal["fixed", "learnt", "means"]
    whole_seconds: float  # a longer recording is read in windows
    window_seconds: float
    rejection: Rejection
    factors: list[Factor] = []
    measured_factors: list[str] = []  # those that `explain` can measure by itself
    fit_pitch_range: bool = True
    validation_readout: dict[str, dict[str, float | None]] = {}
    weights_sha256: str = ""
