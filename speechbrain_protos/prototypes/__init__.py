"""Prototype extractors: `(targets, *, factors=None) -> [B, k]`, with nothing trainable."""

from speechbrain_protos.prototypes.classes import ClassPrototypes
from speechbrain_protos.prototypes.factor_prototypes import FactorPrototypes, JointPrototypes

__all__ = ["ClassPrototypes", "FactorPrototypes", "JointPrototypes"]
