"""What settings are made of: their types, their traits and their groups."""

import os
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_PACKAGE = Path(__file__).parents[1]
# In a checkout the recipes lie beside the package, and in a wheel inside it.
RECIPES = next(p for p in (_PACKAGE / "recipes", _PACKAGE.parent / "recipes") if p.is_dir())

Fraction = Annotated[float, Field(ge=0, lt=1)]
Names = Annotated[
    list[str],
    BeforeValidator(lambda v: [name.strip() for name in v.split(",")] if isinstance(v, str) else v),
]
Precision = Literal["fp32", "bf16", "fp16"]


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "speechbrain-protos")


class Trait(Enum):
    FREE = "may differ between a run and its continuation"
    SHARED = "is the same in all the runs of a comparison"
    REVISED = "has another value in our YAML files than it had in the first release"


FREE, SHARED, REVISED = Trait


class Group(BaseModel):
    model_config = ConfigDict(
        use_attribute_docstrings=True, allow_inf_nan=False, coerce_numbers_to_str=True, frozen=True
    )
