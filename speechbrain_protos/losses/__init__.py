"""Losses: `(embeddings, logits, targets, *, factors=None) -> scalar`, for hard or soft labels."""

from speechbrain_protos.losses.aam import AngularMarginLoss
from speechbrain_protos.losses.center import CenterLoss
from speechbrain_protos.losses.cross_entropy import CrossEntropyLoss
from speechbrain_protos.losses.focal import FocalLoss
from speechbrain_protos.losses.opl import OrthogonalProjectionLoss
from speechbrain_protos.losses.prototype import PrototypeLoss, PrototypeTerm
from speechbrain_protos.losses.relative_distance import RelativeDistanceLoss
from speechbrain_protos.losses.targets import TargetLoss
from speechbrain_protos.losses.variational import VariationalLoss

__all__ = [
    "AngularMarginLoss",
    "CenterLoss",
    "CrossEntropyLoss",
    "FocalLoss",
    "OrthogonalProjectionLoss",
    "PrototypeLoss",
    "PrototypeTerm",
    "RelativeDistanceLoss",
    "TargetLoss",
    "VariationalLoss",
]
