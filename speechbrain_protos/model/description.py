"""The content of `model.json`: everything about a model except its tensors."""

from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel

from speechbrain_protos.factors.vocabulary import VOCABULARY
from speechbrain_protos.losses.aam import COSINE_SCALE
from speechbrain_protos.migrations.models import MODEL_FORMAT, upgraded_description
from speechbrain_protos.runtime.spec import Detection, ModelSpec

Prototypes = Literal["fixed", "learnt", "means"]
"""Where the classes lie: at fixed prototypes, at learnt ones, or at their training means."""


class EncoderSpec(BaseModel):
    name: str  # one of ours, or "module:Class" for a user's own
    arguments: dict[str, Any]
    frozen: bool


class Layers(BaseModel):
    """The layers from an encoder's vector to the embedding."""

    dim: int
    projected: bool  # if not, the embedding is the encoder's own vector
    hidden_dim: int = 0
    dropout: float = 0.0
    variational: bool = False
    layout_dim: int = 0  # the leading factor dimensions, which the classifier ignores
    nuisance_dim: int = 0  # the leading dimensions of `layout_dim` that hold nuisances


class Architecture(Layers):
    """What a network is built from."""

    encoder: EncoderSpec
    num_classes: int
    factor_dim: int = 0
    prosody: dict[str, int] = {}  # the leading factors that the prosody branch reads, with widths
    measures: dict[str, Any] | None = None  # the arguments of a `MeasuredFactors` branch
    head: str = "linear"
    classifier_yaml: str | None = None  # the YAML of a recipe's classifier, for the head "lobe"
    bias: bool = True
    cosine_scale: float = COSINE_SCALE
    prototypes_per_class: int = 1
    relevance_rank: int | None = None
    novelty_rank: int | None = None  # the principal components of its `Novelty`, if it has one
    detector: bool = False


class RidgeSpec(BaseModel):
    """How a ridge model was solved, so that `teach` can solve it again with more clips."""

    penalty: float
    balance: bool
    find_sound: bool
    views: int  # how many augmented views `teach` gives each new clip
    seed: int  # the seed of the augmented views
    sums_sha256: str = ""


class Description(ModelSpec):
    remedy = "Copy it again, or rerun the training command, which exports it anew."

    format: int = MODEL_FORMAT
    architecture: Architecture
    prototypes: Prototypes
    own_scale: float | None = None  # what a user's own rows were multiplied by
    measured_factors: list[str] = []  # those that `explain` can measure by itself
    # For each numeric factor and class, the training clips' 10th, 50th and 90th percentiles.
    profiles: dict[str, list[list[float] | None]] = {}
    fit_pitch_range: bool = True
    pitch_ceiling: float | None = 0  # the default, for older models, is a speaking voice's ceiling
    validation_readout: dict[str, dict[str, float | None]] = {}
    ridge: RidgeSpec | None = None
    weights_sha256: str = ""
    detector_sums_sha256: str = ""

    @property
    def has_factors(self) -> bool:
        """Whether the model has factors other than a layout's, which don't affect its labels."""
        return self.architecture.factor_dim > self.architecture.layout_dim

    @property
    def measures(self) -> bool:
        """Whether its factors are measured in each recording, and not learnt."""
        return any(factor.extremeness is not None for factor in self.factors)

    def detect_by_classifier(self) -> None:
        """Let a model whose classes have thresholds detect events with its probabilities."""
        if self.thresholds:
            threshold = round(fmean(self.thresholds), 3)
            self.detection = Detection(
                window_seconds=self.window_seconds,
                threshold=threshold,
                scores=[threshold],
                overlaps=True,
            )

    def words(self, factor: str) -> tuple[str, str]:
        """Return a factor's display name and its unit."""
        if factor in self.measured_factors:
            return VOCABULARY[factor].words, VOCABULARY[factor].unit
        return factor.replace("_", " "), ""

    @classmethod
    def migrated(cls, content: dict[str, Any]) -> dict[str, Any]:
        return upgraded_description(content)
