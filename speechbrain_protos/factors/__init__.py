"""Named factors: measuring them, and coding them for the prototypes."""

from typing import TYPE_CHECKING

from speechbrain_protos.lazy import lazy_names

if TYPE_CHECKING:
    from speechbrain_protos.factors.coder import FactorCoder

__all__ = ["FactorCoder"]
__getattr__ = lazy_names(__name__, {"coder": ["FactorCoder"]})
