"""The table of objectives. A row names a function that makes the loss, and what else it needs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from torch import nn

from speechbrain_protos import losses
from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.factors.layout import check_room
from speechbrain_protos.losses.base import Loss
from speechbrain_protos.lvq.head import METRICS
from speechbrain_protos.prototypes import ClassPrototypes, FactorPrototypes, JointPrototypes
from speechbrain_protos.prototypes.by_name import is_named, is_run, read_codebook
from speechbrain_protos.runtime.factors import Factor, layout_of

CODEBOOK = ("codebook", "scale", "seed")
_SMOOTHED = ("label_smoothing",)
_WEIGHTED = ("weight", *_SMOOTHED)
_PULLED = ("prototypes", *CODEBOOK, *_WEIGHTED)


class Shape(NamedTuple):
    num_classes: int
    dim: int
    factor_dim: int = 0
    layout_dim: int = 0  # the first of the factors' dimensions
    names: Sequence[str] = ()  # of the classes, for a codebook that goes by name

    @property
    def class_dim(self) -> int:
        return self.dim - self.factor_dim

    def with_factors(self, factors: Sequence[Factor]) -> "Shape":
        """With these in the first of its dimensions."""
        names, layout = [factor.name for factor in factors], layout_of(factors)
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(
                f"{twice[0]!r} is both a factor and a column of the layout. Rename one."
            )
        factor_dim, layout_dim = (sum(f.width for f in part) for part in (factors, layout))
        check_room(layout, self.dim - factor_dim)
        return self._replace(factor_dim=factor_dim, layout_dim=layout_dim)


@dataclass(frozen=True)
class Objective:
    make: Callable[[Shape, Any], Loss]  # takes the settings that it `reads`, as attributes
    reads: tuple[str, ...]
    network: Mapping[str, Any] = field(default_factory=dict)  # fields of the `Architecture`
    factors: Literal["learnt", "measured"] | None = None
    takes_layout: bool = False
    closed_form: bool = False  # solved from a frozen encoder's vectors, with no epochs
    free_dim: Callable[[int], int] = lambda classes: 64  # for `embedding_dim: auto`


def multiplier(shape: Shape, codebook: Any, scale: float | str) -> float:
    """Of the codebook's rows. Another run's keep their lengths, or the two would share no space."""
    if is_run(codebook):
        return 1.0
    return math.sqrt(shape.class_dim) if isinstance(scale, str) else scale


def class_prototypes(shape: Shape, codebook: Any, scale: float | str, seed: int) -> ClassPrototypes:
    times = multiplier(shape, codebook, scale)
    if is_named(codebook):
        codebook = read_codebook(codebook).rows_for(shape.names, shape.class_dim)
    return ClassPrototypes(shape.num_classes, shape.class_dim, codebook, times, seed)


def _extractor(shape: Shape, given: Any) -> nn.Module:
    if getattr(given, "prototypes", None) is not None:
        return given.prototypes
    classes = class_prototypes(shape, given.codebook, given.scale, given.seed)
    return JointPrototypes(shape.factor_dim, classes) if shape.factor_dim else classes


def _weights(shape: Shape, given: Any, named: float | None, free: float | None) -> Any:
    """One for each dimension, with `weight` for a part that has none of its own."""
    if isinstance(weight := given.weight, list) or not shape.factor_dim:
        return weight
    usual = 1 / shape.dim if weight is None else weight
    named, free = (usual if part is None else part for part in (named, free))
    layout = [given.layout_weight] * shape.layout_dim
    return layout + [named] * (shape.factor_dim - shape.layout_dim) + [free] * shape.class_dim


def _one(weight: float | list[float] | None, default: float) -> float:
    if isinstance(weight, list):
        raise InputError("This objective takes one weight, not a list.")
    return default if weight is None else weight


def _pull(shape: Shape, given: Any) -> Loss:
    weights = _weights(shape, given, getattr(given, "factor_weight", None), None)
    return losses.PrototypeLoss(_extractor(shape, given), weights, given.label_smoothing)


def _factors(shape: Shape, given: Any) -> Loss:
    prototypes = given.prototypes or FactorPrototypes(shape.factor_dim, shape.dim)
    weights = _weights(shape, given, given.factor_weight, given.free_weight)
    return losses.PrototypeLoss(prototypes, weights, given.label_smoothing)


def _named(shape: Shape, given: Any) -> Loss:
    """For the free part alone, which is trained as a `prototypes` model is."""
    if not shape.class_dim:
        return losses.CrossEntropyLoss()
    weights = _weights(shape, given, 0.0, _one(given.weight, 1 / shape.class_dim))
    return losses.PrototypeLoss(_extractor(shape, given), weights, given.label_smoothing)


def _ridge(shape: Shape, given: Any) -> Loss:
    return losses.PrototypeLoss(_extractor(shape, given))


def _variational(shape: Shape, given: Any) -> Loss:
    return losses.VariationalLoss(_extractor(shape, given), given.weight, given.label_smoothing)


def _ce(shape: Shape, given: Any) -> Loss:
    return losses.CrossEntropyLoss(given.label_smoothing)


def _focal(shape: Shape, given: Any) -> Loss:
    return losses.FocalLoss(label_smoothing=given.label_smoothing)


def _opl(shape: Shape, given: Any) -> Loss:
    weight = _one(given.weight, 1.0)
    return losses.OrthogonalProjectionLoss(weight, label_smoothing=given.label_smoothing)


def _center(shape: Shape, given: Any) -> Loss:
    weight = _one(given.weight, 1 / shape.dim)
    return losses.CenterLoss(shape.num_classes, shape.dim, weight, given.label_smoothing)


def _aam(shape: Shape, given: Any) -> Loss:
    return losses.AngularMarginLoss(given.margin, given.cosine_scale, given.label_smoothing)


def _lvq(shape: Shape, given: Any) -> Loss:
    return losses.RelativeDistanceLoss(given.lvq_activation, given.lvq_slope)


OBJECTIVES = {
    "prototypes": Objective(_pull, _PULLED, takes_layout=True),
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
        closed_form=True,
        free_dim=lambda classes: min(max(64, 2 * classes), 512),  # with room for classes to come
    ),
    "ce": Objective(_ce, _SMOOTHED),
    "focal": Objective(_focal, _SMOOTHED),
    "opl": Objective(_opl, _WEIGHTED),
    "center": Objective(_center, _WEIGHTED),
    "variational": Objective(_variational, _PULLED, {"variational": True}),
    "aam": Objective(_aam, ("margin", "cosine_scale", *_SMOOTHED), {"head": "cosine"}),
    **{name: Objective(_lvq, ("lvq_activation", "lvq_slope"), {"head": name}) for name in METRICS},
}


def objective_named(name: str) -> Objective:
    if name not in OBJECTIVES:
        raise unknown_name("objective", name, OBJECTIVES)
    return OBJECTIVES[name]
