"""The table of objectives: for each, the function that builds its loss, and what it needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from torch import nn

from speechbrain_protos import losses
from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.factors.layout import check_room
from speechbrain_protos.losses.base import Loss
from speechbrain_protos.losses.prototype import FACTOR_WEIGHT, PAPER_WEIGHT
from speechbrain_protos.lvq.head import METRICS
from speechbrain_protos.prototypes import ClassPrototypes, FactorPrototypes, JointPrototypes
from speechbrain_protos.prototypes.by_name import is_named
from speechbrain_protos.runtime.factor_coding import Factor

CODEBOOK = ("codebook", "scale", "seed")
_SMOOTHED = ("label_smoothing",)
_WEIGHTED = ("weight", *_SMOOTHED)
_PULLED = ("prototypes", *CODEBOOK, *_WEIGHTED)


class Shape(NamedTuple):
    num_classes: int
    dim: int
    factor_dim: int = 0
    layout_dim: int = 0  # the leading factor dimensions, which the classifier ignores
    nuisance_dim: int = 0  # the leading dimensions of `layout_dim` that hold nuisances
    names: Sequence[str] = ()  # the class names, for a codebook that is keyed by name
    multi_label: bool = False

    @property
    def class_dim(self) -> int:
        return self.dim - self.factor_dim

    def with_factors(self, factors: Sequence[Factor]) -> "Shape":
        """Return the shape with these factors in its first dimensions."""
        names = [factor.name for factor in factors]
        twice = [name for name in names if names.count(name) > 1]
        if twice:
            raise InputError(
                f"{twice[0]!r} is given twice, as a factor, a nuisance or a column of the layout. "
                "Rename one."
            )
        factor_dim = sum(factor.width for factor in factors)
        unclassified = [factor for factor in factors if not factor.is_classified]
        check_room(unclassified, self.dim - factor_dim)
        return self._replace(
            factor_dim=factor_dim,
            layout_dim=sum(factor.width for factor in unclassified),
            nuisance_dim=sum(factor.width for factor in factors if factor.is_nuisance),
        )


@dataclass(frozen=True)
class Objective:
    make: Callable[[Shape, Any], Loss]  # from the sizes and the settings
    reads: tuple[str, ...]  # the settings that have an effect on it
    network: Mapping[str, Any] = field(default_factory=dict)  # fields of the `Architecture`
    factors: Literal["learnt", "measured"] | None = None
    takes_layout: bool = False
    takes_multi_label: bool = False
    closed_form: bool = False  # solved from a frozen encoder's vectors, with no epochs
    free_dim: Callable[[int], int] = lambda classes: 64  # for `embedding_dim: auto`


def sized(extractor: nn.Module, shape: Shape) -> nn.Module:
    """Build one of our prototype extractors with the run's sizes, if it was made without them."""
    if isinstance(extractor, FactorPrototypes) and not extractor.dim:
        return FactorPrototypes(shape.factor_dim, shape.dim)
    if isinstance(extractor, ClassPrototypes) and not extractor.dim:
        # Rows are matched to label indices, unless the codebook is keyed by class name.
        labels = shape.names if is_named(extractor.codebook) else ()
        return _beside_factors(extractor.build(shape.num_classes, shape.class_dim, labels), shape)
    return extractor


def class_prototypes(shape: Shape, given: Any) -> ClassPrototypes:
    sizes = shape.num_classes, shape.class_dim
    return ClassPrototypes(*sizes, given.codebook, given.scale, given.seed, shape.names)


def _beside_factors(classes: ClassPrototypes, shape: Shape) -> nn.Module:
    return JointPrototypes(shape.factor_dim, classes) if shape.factor_dim else classes


def _extractor(shape: Shape, given: Any) -> nn.Module:
    if given.prototypes is not None:
        return sized(given.prototypes, shape)
    return _beside_factors(class_prototypes(shape, given), shape)


def _one_weight(given: Any, shape: Shape, default: float) -> float:
    if isinstance(given.weight, list):
        raise InputError("This objective takes one weight, not a list.")
    if given.weight == PAPER_WEIGHT:
        return 1 / shape.dim
    return default if given.weight is None else given.weight


def _factor_weight(shape: Shape, given: Any) -> float | None:
    """Return the factors' loss weight. A layout's default does not depend on `weight`."""
    if given.factor_weight is None and shape.layout_dim:
        return FACTOR_WEIGHT
    return given.factor_weight


def _pull(shape: Shape, given: Any) -> Loss:
    return losses.PrototypeLoss(
        _extractor(shape, given),
        given.weight,
        given.label_smoothing,
        factor_weight=_factor_weight(shape, given),
    )


def _factors(shape: Shape, given: Any) -> Loss:
    return losses.PrototypeLoss(
        sized(given.prototypes or FactorPrototypes(), shape),
        given.weight,
        given.label_smoothing,
        factor_weight=_factor_weight(shape, given),
        free_weight=given.free_weight,
    )


def _named(shape: Shape, given: Any) -> Loss:
    """Build the `prototypes` loss for the free dimensions. The measured ones aren't trained."""
    if not shape.class_dim:
        return losses.CrossEntropyLoss()
    weight = given.weight
    if weight == PAPER_WEIGHT or (weight is None and given.scale is not None):
        weight = 1 / shape.class_dim
    measured_dim = shape.factor_dim - shape.layout_dim  # these are not learnt
    return losses.PrototypeLoss(
        _beside_factors(class_prototypes(shape, given), shape),
        weight,
        given.label_smoothing,
        factor_weight=[_factor_weight(shape, given) or 0.0] * shape.layout_dim
        + [0.0] * measured_dim,
    )


def _ridge(shape: Shape, given: Any) -> Loss:
    return losses.PrototypeLoss(_extractor(shape, given))


def _variational(shape: Shape, given: Any) -> Loss:
    return losses.VariationalLoss(_extractor(shape, given), given.weight, given.label_smoothing)


def _ce(shape: Shape, given: Any) -> Loss:
    return losses.CrossEntropyLoss(given.label_smoothing)


def _focal(shape: Shape, given: Any) -> Loss:
    return losses.FocalLoss(label_smoothing=given.label_smoothing)


def _opl(shape: Shape, given: Any) -> Loss:
    weight = _one_weight(given, shape, default=1.0)
    return losses.OrthogonalProjectionLoss(weight, label_smoothing=given.label_smoothing)


def _center(shape: Shape, given: Any) -> Loss:
    weight = _one_weight(given, shape, default=1 / shape.dim)
    sizes = shape.num_classes, shape.dim
    return losses.CenterLoss(*sizes, weight, given.label_smoothing, given.center_rate)


def _aam(shape: Shape, given: Any) -> Loss:
    return losses.AngularMarginLoss(given.margin, given.cosine_scale, given.label_smoothing)


def _lvq(shape: Shape, given: Any) -> Loss:
    return losses.RelativeDistanceLoss(given.lvq_activation, given.lvq_slope)


OBJECTIVES = {
    "prototypes": Objective(_pull, _PULLED, takes_layout=True, takes_multi_label=True),
    "factors": Objective(
        _factors,
        ("prototypes", "factor_weight", "free_weight", *_WEIGHTED),
        factors="learnt",
        takes_layout=True,
        free_dim=lambda classes: max(7, classes),
    ),
    "joint": Objective(
        _pull,
        (*_PULLED, "factor_weight"),
        factors="learnt",
        takes_layout=True,
        free_dim=lambda classes: max(15, classes),
    ),
    "named": Objective(
        _named, (*CODEBOOK, *_WEIGHTED), {"head": "named"}, factors="measured", takes_layout=True
    ),
    "ridge": Objective(
        _ridge,
        ("prototypes", *CODEBOOK, "penalty", "keep_sums"),
        {"projected": True, "hidden_dim": 0, "dropout": 0.0, "bias": True},
        takes_layout=True,
        takes_multi_label=True,
        closed_form=True,
        free_dim=lambda classes: min(max(64, 2 * classes), 512),  # with room for classes to come
    ),
    "ce": Objective(_ce, _SMOOTHED, takes_multi_label=True),
    "focal": Objective(_focal, _SMOOTHED),
    "opl": Objective(_opl, _WEIGHTED),
    "center": Objective(_center, ("center_rate", *_WEIGHTED)),
    "variational": Objective(_variational, _PULLED, {"variational": True}),
    "aam": Objective(_aam, ("margin", "cosine_scale", *_SMOOTHED), {"head": "cosine"}),
    **{name: Objective(_lvq, ("lvq_activation", "lvq_slope"), {"head": name}) for name in METRICS},
}


def objective_named(name: str) -> Objective:
    if name not in OBJECTIVES:
        raise unknown_name("objective", name, OBJECTIVES)
    return OBJECTIVES[name]
