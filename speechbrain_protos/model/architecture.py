"""What a network is built from. `model.json` stores it."""

from typing import Any

from pydantic import BaseModel

from speechbrain_protos.losses.aam import COSINE_SCALE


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
    measures: dict[str, Any] | None = None  # the arguments of a `MeasuredFactors` branch
    head: str = "linear"
    bias: bool = True
    cosine_scale: float = COSINE_SCALE
    prototypes_per_class: int = 1
    relevance_rank: int | None = None
    novelty_rank: int | None = None  # the principal components of its `Novelty`, if it has one
