"""Learnt prototypes with a learnt metric: a torch head, and scikit-learn estimators over it."""

from typing import TYPE_CHECKING

from speechbrain_protos.lazy import lazy_names
from speechbrain_protos.lvq.head import LVQHead

if TYPE_CHECKING:
    from speechbrain_protos.lvq.estimators import GLVQ, GMLVQ, GRLVQ, LGMLVQ

__all__ = ["GLVQ", "GMLVQ", "GRLVQ", "LGMLVQ", "LVQHead"]
__getattr__ = lazy_names(__name__, {"estimators": ["GLVQ", "GRLVQ", "GMLVQ", "LGMLVQ"]})
