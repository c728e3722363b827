"""The table of objectives. A row names a function that makes the loss, and what else it needs."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import nn

from speechbrain_protos import losses
from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.losses.base import Loss
from speechbrain_protos.lvq.head import METRICS
from speechbrain_protos.prototypes import ClassPrototypes, FactorPrototypes, JointPrototypes

Weight = float | list[float] | None
Scale = float | str  # a number, or "sqrt_k"


class Shape(NamedTuple):
    num_classes: int
    dim: int
    factor_dim: int = 0


@dataclass(frozen=True)
class Objective:
    make: Callable[..., Loss]  # takes a `Shape`, and then settings by name
    network: Mapping[str, Any] = field(default_factory=dict)  # fields of the `Architecture`
    uses_factors: bool = False  # then the head has no bias, so that relevances sum to the logits
    closed_form: bool = False  # solved from a frozen encoder's vectors, with no epochs
    free_dim: Callable[[int], int] = lambda classes: 64  # for `embedding_dim: auto`

    @property
    def reads(self) -> list[str]:
        """The settings that the loss depends on."""
        return list(inspect.signature(self.make).parameters)[1:]

    @property
    def measures(self) -> bool:
        """Whether the named dimensions are measured in the audio, and not learnt."""
        return self.network.get("head") == "named"

    @property
    def is_linear(self) -> bool:
        """Whether its explanations or its solution need logits that are linear in the embedding."""
        return self.uses_factors or self.closed_form

    def is_glass_box(self, free_dim: int | None) -> bool:
        """With no free dimensions, such a model has no encoder and needs no epochs."""
        return self.measures and free_dim == 0

    def loss(self, shape: Shape, settings: Mapping[str, Any]) -> Loss:
        return self.make(shape, **{name: settings[name] for name in self.reads})


def class_prototypes(shape: Shape, codebook: Any, scale: Scale, seed: int) -> ClassPrototypes:
    dim = shape.dim - shape.factor_dim
    length = math.sqrt(dim) if isinstance(scale, str) else scale
    return ClassPrototypes(shape.num_classes, dim, codebook, length, seed)


def _pull(loss: type[losses.PrototypeLoss]) -> Callable[..., Loss]:
    def make(
        shape: Shape, prototypes: nn.Module | None, codebook: Any, scale: Scale, seed: int,
        weight: Weight, label_smoothing: float,
    ) -> Loss:  # fmt: skip
        if prototypes is None:
            prototypes = class_prototypes(shape, codebook, scale, seed)
        return loss(prototypes, weight, label_smoothing)

    return make


def _factors(
    shape: Shape, prototypes: nn.Module | None,
    weight: Weight, factor_weight: float | None, free_weight: float | None, label_smoothing: float,
) -> Loss:  # fmt: skip
    if prototypes is None:
        prototypes = FactorPrototypes(shape.factor_dim, shape.dim)
    if not isinstance(weight, list):
        usual = 1 / shape.dim if weight is None else weight
        named, rest = (usual if part is None else part for part in (factor_weight, free_weight))
        weight = [named] * shape.factor_dim + [rest] * (shape.dim - shape.factor_dim)
    return losses.PrototypeLoss(prototypes, weight, label_smoothing)


def _joint(
    shape: Shape, prototypes: nn.Module | None, codebook: Any, scale: Scale, seed: int,
    weight: Weight, factor_weight: float | None, label_smoothing: float,
) -> Loss:  # fmt: skip
    if prototypes is None:
        classes = class_prototypes(shape, codebook, scale, seed)
        prototypes = JointPrototypes(shape.factor_dim, classes)
    return _factors(shape, prototypes, weight, factor_weight, None, label_smoothing)


def _named(
    shape: Shape, codebook: Any, scale: Scale, seed: int, weight: Weight, label_smoothing: float
) -> Loss:
    """For the free part alone, which is trained as a `prototypes` model is."""
    if not (free := shape.dim - shape.factor_dim):
        return losses.CrossEntropyLoss()
    weights = [0.0] * shape.factor_dim + [_one(weight, 1 / free)] * free
    return _joint(shape, None, codebook, scale, seed, weights, None, label_smoothing)


def _ridge(
    shape: Shape, prototypes: nn.Module | None, codebook: Any, scale: Scale, seed: int
) -> Loss:
    return losses.PrototypeLoss(prototypes or class_prototypes(shape, codebook, scale, seed))


def _ce(shape: Shape, label_smoothing: float) -> Loss:
    return losses.CrossEntropyLoss(label_smoothing)


def _focal(shape: Shape, label_smoothing: float) -> Loss:
    return losses.FocalLoss(label_smoothing=label_smoothing)


def _opl(shape: Shape, weight: Weight, label_smoothing: float) -> Loss:
    return losses.OrthogonalProjectionLoss(_one(weight, 1.0), label_smoothing=label_smoothing)


def _center(shape: Shape, weight: Weight, label_smoothing: float) -> Loss:
    return losses.CenterLoss(*shape[:2], _one(weight, 1 / shape.dim), label_smoothing)


def _aam(shape: Shape, margin: float, cosine_scale: float, label_smoothing: float) -> Loss:
    return losses.AngularMarginLoss(margin, cosine_scale, label_smoothing)


def _lvq(shape: Shape, lvq_activation: str, lvq_slope: float) -> Loss:
    return losses.RelativeDistanceLoss(lvq_activation, lvq_slope)


def _one(weight: Weight, default: float) -> float:
    if isinstance(weight, list):
        raise InputError("This objective takes one weight, not a list.")
    return default if weight is None else weight


OBJECTIVES = {
    "prototypes": Objective(_pull(losses.PrototypeLoss)),
    "factors": Objective(_factors, uses_factors=True, free_dim=lambda classes: max(7, classes)),
    "joint": Objective(_joint, uses_factors=True, free_dim=lambda classes: max(15, classes)),
    "named": Objective(_named, {"head": "named"}, uses_factors=True),
    "ridge": Objective(
        _ridge,
        {"projected": True, "hidden_dim": 0, "dropout": 0.0, "bias": True},
        closed_form=True,
        free_dim=lambda classes: min(max(64, 2 * classes), 512),  # with room for classes to come
    ),
    "ce": Objective(_ce),
    "focal": Objective(_focal),
    "opl": Objective(_opl),
    "center": Objective(_center),
    "variational": Objective(_pull(losses.VariationalLoss), {"variational": True}),
    "aam": Objective(_aam, {"head": "cosine"}),
    **{name: Objective(_lvq, {"head": name}) for name in METRICS},
}


def objective_named(name: str) -> Objective:
    if name not in OBJECTIVES:
        raise unknown_name("objective", name, OBJECTIVES)
    return OBJECTIVES[name]
