"""Resolve an objective and a run's settings into targets, embedding size, head and loss."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torch import nn

from speechbrain_protos.errors import InputError
from speechbrain_protos.losses import PrototypeLoss
from speechbrain_protos.losses.base import Loss
from speechbrain_protos.losses.from_speechbrain import as_loss
from speechbrain_protos.model.heads import HEADS
from speechbrain_protos.model.objectives import CODEBOOK, OBJECTIVES, Shape, objective_named, sized
from speechbrain_protos.prototypes.by_name import is_run
from speechbrain_protos.prototypes.classes import is_built_in, multiplier, user_rows
from speechbrain_protos.runtime.factor_coding import Factor

if TYPE_CHECKING:
    from speechbrain_protos.config.settings import Settings

_FACTORS = {"factors", "free_dim", "factor_levels", "fit_pitch_range", "pitch_ceiling"}
_FACTOR_SETTINGS = {
    None: set(),
    "measured": _FACTORS,
    "learnt": _FACTORS | {"factor_measures", "factor_coding", "prosody_branch"},
}


class Plan:
    """The resolved objective. `train`, `swap` and `compare` use this, and never its name.

    >>> from speechbrain_protos.config.settings import Settings
    >>> plan = Plan(Settings(data_folder="", output_folder="", objective="aam"))
    >>> plan.head, "margin" in plan.reads, "scale" in plan.reads
    ('cosine', True, False)
    """

    def __init__(self, settings: "Settings"):
        self.settings, self.objective = settings, objective_named(settings.objective)
        self.closed_form = self.objective.closed_form
        self.has_factors = self.objective.factors is not None
        self.measures = self.objective.factors == "measured"  # measured in each clip, not learnt
        self.has_encoder = not (self.measures and settings.free_dim == 0)
        self.has_epochs = self.has_encoder and not self.closed_form
        self.user_loss = None if settings.compute_cost is None else as_loss(settings.compute_cost)
        # An extractor that leaves its sizes to the run can make room for a layout.
        extractor = getattr(self.user_loss, "prototypes", settings.prototypes)
        is_ours = self.user_loss is None and extractor is None
        has_room = is_ours or getattr(extractor, "dim", None) == 0
        self.takes_layout = self.objective.takes_layout and self.has_encoder and has_room
        self.has_layout = self.takes_layout and settings.layout is not None
        # Only a linear head can be explained by factors, be solved, or pass over a layout.
        self.is_linear = self.has_factors or self.closed_form or self.has_layout
        self.is_linear |= bool(settings.nuisance)
        self.user_needs = getattr(self.user_loss, "needs", {})
        needs = self.user_needs | dict(self.objective.network)
        self.head = needs.get("head", "linear") if settings.classifier is None else "lobe"
        if self.head == "lobe" and self.is_linear:
            raise InputError(
                "Factors, a layout, a nuisance and ridge need our linear classifier. Remove "
                "classifier from the YAML file."
            )
        self.reads = self._reads()

    def check_nuisance(self) -> None:
        """Refuse settings that can't remove a nuisance, which needs a linear classifier."""
        is_variational = "variational" in self.objective.network or self.user_needs.get(
            "variational"
        )
        if self.settings.nuisance and (self.head != "linear" or self.has_factors or is_variational):
            raise InputError(
                f"--nuisance does not work with the objective {self.settings.objective}, or with "
                "this loss. Choose from prototypes, ridge, ce, focal, opl and center."
            )
        if self.settings.nuisance and self.settings.freeze and self.settings.trains_on_waveforms:
            raise InputError(
                "With a frozen encoder, --nuisance corrects the cached vectors, so it can't train "
                "on changed waveforms. Leave out wav_augment, sentence_len and mixup_waveforms "
                "(views augment the audio already), or train the encoder with --freeze False."
            )

    def check_multi_label(self) -> None:
        """Refuse settings that only work with one label a clip."""
        settings, loss = self.settings, self.user_loss
        is_simplex = str(settings.codebook) in ("simplex", "spread") and "codebook" in self.reads
        refused = {
            f"The objective {settings.objective}": not self.objective.takes_multi_label,
            f"The loss {type(loss).__name__}": not getattr(loss, "takes_multi_label", True),
            f"The codebook {settings.codebook}": is_simplex,  # its prototypes cancel in a sum
            "--nuisance": settings.nuisance,
            "--layout": self.has_layout,
        }
        for name, is_refused in refused.items():
            if is_refused:
                able = ", ".join(n for n, row in OBJECTIVES.items() if row.takes_multi_label)
                raise InputError(
                    f"{name} needs one label a clip, and this data is multi-label: a clip may have "
                    f"several labels, or none. Leave it out. The objectives for such data: {able}."
                )

    def _reads(self) -> set[str]:
        """The settings of the objective, the factors and the head that have an effect."""
        settings, head = self.settings, HEADS[self.head]
        reads = {
            "objective",
            "compute_cost",
            *head.reads,
            *_FACTOR_SETTINGS[self.objective.factors],
        }
        if self.user_loss is None and self.has_encoder:
            reads |= {*self.objective.reads}
        if "prototypes" in reads and settings.prototypes is not None:
            reads -= {*CODEBOOK}
        if head.has_prototypes and not settings.learn_prototypes:
            reads |= {*CODEBOOK}
        if self.takes_layout:
            reads |= {"layout"}
        if self.has_layout and self.has_epochs:
            reads |= {"factor_weight"}
        if is_run(settings.codebook):
            reads -= {"scale"}
        return reads - ({"classifier_norm"} if self.is_linear else set())

    @property
    def factor_names(self) -> list[str]:
        return self.settings.factors if self.has_factors else []

    @property
    def has_own_codebook(self) -> bool:
        return "codebook" in self.reads and not is_built_in(self.settings.codebook)

    def multiplier(self, shape: Shape) -> float:
        return multiplier(self.settings.codebook, self.settings.scale, shape.class_dim)

    @property
    def has_free_dim(self) -> bool:
        return "free_dim" in self.reads and self.settings.free_dim is not None

    def shape(
        self,
        names: Sequence[str],
        encoder_dim: int,
        factors: Sequence[Factor],
        multi_label: bool = False,
    ) -> Shape:
        settings, factor_dim = self.settings, sum(factor.width for factor in factors)
        layout_dim = sum(factor.width for factor in factors if not factor.is_classified)
        dim = settings.embedding_dim or ("auto" if self.measures else layout_dim + encoder_dim)
        if self.has_free_dim:
            dim = factor_dim + (settings.free_dim or 0)
        elif dim == "auto" and self.has_own_codebook:
            dim = factor_dim + user_rows(settings.codebook).shape[1]
        elif dim == "auto":
            dim = factor_dim + self.objective.free_dim(len(names))
            if multi_label:  # a sum shows its classes only if each has a direction of its own
                dim = max(dim, len(names))
        return Shape(len(names), int(dim), names=names, multi_label=multi_label).with_factors(
            factors
        )

    def loss(self, shape: Shape) -> nn.Module:
        loss = self.user_loss
        if loss is None:
            loss = self.objective.make(shape, self.settings)
        elif isinstance(loss, PrototypeLoss):
            loss.term.prototypes = sized(loss.prototypes, shape)
        if isinstance(loss, Loss) and loss.multi_label is None:
            loss.multi_label = shape.multi_label
        return loss

    def network(self, needs: dict[str, Any]) -> dict[str, Any]:
        """The `Architecture` fields that follow from this plan and from the loss's `needs`."""
        settings, given = self.settings, dict(self.objective.network)
        if "head" in needs and HEADS[given.get("head", needs["head"])] is not HEADS[needs["head"]]:
            raise InputError(
                f"Your loss needs a {needs['head']} head, but the objective {settings.objective} "
                "has another. Leave objective out."
            )
        if settings.classifier is not None:
            given |= {"head": "lobe"}
        if not self.has_encoder:
            given |= {"projected": False, "hidden_dim": 0, "dropout": 0.0}
        return {
            "head": "normed" if settings.classifier_norm and not self.is_linear else "linear",
            "bias": settings.classifier_bias and not self.has_factors,  # relevances sum to logits
            **needs,
            **given,
        }
