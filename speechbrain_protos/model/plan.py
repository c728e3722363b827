"""What an objective comes to under a run's settings: its targets, size, head and loss."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from torch import nn

from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.vocabulary import SETS
from speechbrain_protos.model.heads import HEADS
from speechbrain_protos.model.objectives import CODEBOOK, Shape, multiplier, objective_named
from speechbrain_protos.prototypes.by_name import is_run
from speechbrain_protos.prototypes.classes import is_built_in, own_rows
from speechbrain_protos.runtime.factors import Factor, layout_of

if TYPE_CHECKING:
    from speechbrain_protos.config.settings import Settings

_FACTORS = {"factors", "free_dim", "factor_levels", "fit_pitch_range", "pitch_ceiling"}
_FACTOR_SETTINGS = {
    None: set(),
    "measured": _FACTORS,
    "learnt": _FACTORS | {"factor_measures", "factor_coding", "prosody_branch"},
}


class Plan:
    """`train`, `swap` and `compare` ask this, and never the objective's name.

    >>> from speechbrain_protos.config.settings import Settings
    >>> plan = Plan(Settings(data_folder="", output_folder="", objective="aam"))
    >>> plan.head, "margin" in plan.reads, "scale" in plan.reads
    ('cosine', True, False)
    """

    def __init__(self, settings: "Settings"):
        self.settings, self.objective = settings, objective_named(settings.objective)
        self.closed_form = self.objective.closed_form
        self.has_factors = self.objective.factors is not None
        self.measures = self.objective.factors == "measured"  # in each recording, and learns none
        self.has_encoder = not (self.measures and settings.free_dim == 0)
        self.has_epochs = self.has_encoder and not self.closed_form
        has_own_parts = settings.loss is not None or settings.prototypes is not None
        self.takes_layout = self.objective.takes_layout and self.has_encoder and not has_own_parts
        self.has_layout = self.takes_layout and settings.layout is not None
        # Only a linear head can be explained by factors, be solved, or pass over a layout.
        self.is_linear = self.has_factors or self.closed_form or self.has_layout
        needs = getattr(settings.loss, "needs", {}) | dict(self.objective.network)
        self.head = needs.get("head", "linear")
        self.reads = self._reads()

    def _reads(self) -> set[str]:
        """The settings of the objective, the factors and the head that have an effect."""
        settings, head = self.settings, HEADS[self.head]
        reads = {"objective", "loss", *head.reads, *_FACTOR_SETTINGS[self.objective.factors]}
        if settings.loss is None and self.has_encoder:
            reads |= {*self.objective.reads}
        if "prototypes" in reads and settings.prototypes is not None:
            reads -= {*CODEBOOK}
        if head.has_prototypes and not settings.learn_prototypes:
            reads |= {*CODEBOOK}
        if self.takes_layout:
            reads |= {"layout", *["factor_weight"] * (self.has_layout and self.has_epochs)}
        if is_run(settings.codebook):
            reads -= {"scale"}
        return reads - ({"classifier_norm"} if self.is_linear else set())

    @property
    def factor_names(self) -> list[str]:
        if self.measures and "factors" not in self.settings.model_fields_set:
            return list(SETS)
        return self.settings.factors if self.has_factors else []

    @property
    def has_own_codebook(self) -> bool:
        return "codebook" in self.reads and not is_built_in(self.settings.codebook)

    def multiplier(self, shape: Shape) -> float:
        return multiplier(shape, self.settings.codebook, self.settings.scale)

    @property
    def has_free_dim(self) -> bool:
        return "free_dim" in self.reads and self.settings.free_dim is not None

    def shape(self, names: Sequence[str], encoder_dim: int, factors: Sequence[Factor]) -> Shape:
        settings, layout = self.settings, layout_of(factors)
        factor_dim, layout_dim = (sum(f.width for f in part) for part in (factors, layout))
        dim = settings.embedding_dim or ("auto" if self.measures else layout_dim + encoder_dim)
        if self.has_free_dim:
            dim = factor_dim + (settings.free_dim or 0)
        elif dim == "auto" and self.has_own_codebook:
            dim = factor_dim + own_rows(settings.codebook).shape[1]
        elif dim == "auto":
            dim = factor_dim + self.objective.free_dim(len(names))
        return Shape(len(names), int(dim), names=names).with_factors(factors)

    def loss(self, shape: Shape) -> nn.Module:
        if (own := self.settings.loss) is None:
            given = {name: getattr(self.settings, name) for name in self.objective.reads}
            weight = self.settings.factor_weight
            given["layout_weight"] = 1.0 if weight is None else weight
            return self.objective.make(shape, SimpleNamespace(**given))
        if not isinstance(own, nn.Module):
            raise InputError("Your loss must be a torch module, made with !new: in the YAML file.")
        return own

    def network(self, needs: dict[str, Any]) -> dict[str, Any]:
        """The fields of the `Architecture` that follow from this, and from what a loss `needs`."""
        settings, given = self.settings, dict(self.objective.network)
        if "head" in needs and HEADS[given.get("head", needs["head"])] is not HEADS[needs["head"]]:
            raise InputError(
                f"Your loss needs a {needs['head']} head, but the objective {settings.objective} "
                "has another. Leave objective out."
            )
        if not self.has_encoder:
            given |= {"projected": False, "hidden_dim": 0, "dropout": 0.0}
        return {
            "head": "normed" if settings.classifier_norm and not self.is_linear else "linear",
            "bias": settings.classifier_bias and not self.has_factors,  # relevances sum to logits
            **needs,
            **given,
        }
