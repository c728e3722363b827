"""Each objective: a projection, a head and a loss that belong together."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from speechbrain_protos import losses
from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.inference.description import Architecture
from speechbrain_protos.lvq.head import METRICS
from speechbrain_protos.prototypes import ClassPrototypes, FactorPrototypes, JointPrototypes
from speechbrain_protos.training.settings import Settings

Builder = Callable[[Settings, Architecture], nn.Module]


@dataclass(frozen=True)
class Objective:
    loss: Builder
    head: str = "linear"
    variational: bool = False
    uses_factors: bool = False  # such a head has no bias, so that relevances sum to the logits
    free_dim: Callable[[int], int] = lambda classes: 64  # for `embedding_dim: auto`


def class_prototypes(settings: Settings, shape: Architecture) -> ClassPrototypes:
    dim = shape.dim - shape.factor_dim
    scale = math.sqrt(dim) if settings.scale == "sqrt_k" else settings.scale
    return ClassPrototypes(shape.num_classes, dim, settings.codebook, scale, settings.seed)


def _factor_prototypes(settings: Settings, shape: Architecture) -> nn.Module:
    return FactorPrototypes(shape.factor_dim, shape.dim)


def _joint_prototypes(settings: Settings, shape: Architecture) -> nn.Module:
    return JointPrototypes(shape.factor_dim, class_prototypes(settings, shape))


def _pull(
    extractor: Builder,
    loss: type[losses.PrototypeLoss] = losses.PrototypeLoss,
    rest_is_free: bool = False,
) -> Builder:
    def build(settings: Settings, shape: Architecture) -> nn.Module:
        weight = settings.weight
        if shape.factor_dim and not isinstance(weight, list):
            usual = 1 / shape.dim if weight is None else weight
            parts = settings.factor_weight, settings.free_weight if rest_is_free else None
            named, rest = (usual if part is None else part for part in parts)
            weight = [named] * shape.factor_dim + [rest] * (shape.dim - shape.factor_dim)
        own = settings.prototypes
        prototypes = extractor(settings, shape) if own is None else own
        return loss(prototypes, weight, settings.label_smoothing)

    return build


def _smoothed(loss: Callable[..., nn.Module]) -> Builder:
    return lambda settings, shape: loss(label_smoothing=settings.label_smoothing)


def _opl(settings: Settings, shape: Architecture) -> nn.Module:
    weight = _one_weight(settings, default=1.0)
    return losses.OrthogonalProjectionLoss(weight, label_smoothing=settings.label_smoothing)


def _center(settings: Settings, shape: Architecture) -> nn.Module:
    weight = _one_weight(settings, default=1 / shape.dim)
    return losses.CenterLoss(shape.num_classes, shape.dim, weight, settings.label_smoothing)


def _lvq(settings: Settings, shape: Architecture) -> nn.Module:
    return losses.RelativeDistanceLoss(settings.lvq_activation, settings.lvq_slope)


def _one_weight(settings: Settings, default: float) -> float:
    if isinstance(settings.weight, list):
        raise InputError(f"The objective {settings.objective} takes one weight, not a list.")
    return default if settings.weight is None else settings.weight


OBJECTIVES = {
    "prototypes": Objective(_pull(class_prototypes)),
    "factors": Objective(
        _pull(_factor_prototypes, rest_is_free=True),
        uses_factors=True,
        free_dim=lambda c: max(7, c),
    ),
    "joint": Objective(_pull(_joint_prototypes), uses_factors=True, free_dim=lambda c: max(15, c)),
    "ce": Objective(_smoothed(losses.CrossEntropyLoss)),
    "focal": Objective(_smoothed(losses.FocalLoss)),
    "opl": Objective(_opl),
    "center": Objective(_center),
    "variational": Objective(_pull(class_prototypes, losses.VariationalLoss), variational=True),
    "aam": Objective(_smoothed(losses.AngularMarginLoss), head="cosine"),
    **{name: Objective(_lvq, head=name) for name in METRICS},
}


def objective_named(name: str) -> Objective:
    if name not in OBJECTIVES:
        raise unknown_name("objective", name, OBJECTIVES)
    return OBJECTIVES[name]


@torch.no_grad()
def fixed_prototypes(loss: nn.Module, shape: Architecture, device: str) -> torch.Tensor | None:
    """The [C, k] prototypes that a loss pulls each class to, with zeros where factors go."""
    if not isinstance(extractor := getattr(loss, "prototypes", None), nn.Module):
        return None
    factors = torch.zeros(shape.num_classes, shape.factor_dim, device=device)
    classes = torch.arange(shape.num_classes, device=device)
    codes = extractor(classes, factors=factors if shape.factor_dim else None).nan_to_num()
    return None if (codes == codes[0]).all() else codes.reshape(shape.num_classes, -1)
