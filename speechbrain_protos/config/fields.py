"""The building blocks of the settings: their types, properties and groups."""

import os
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_PACKAGE = Path(__file__).parents[1]
# In a checkout the recipes lie beside the package, and in a wheel inside it.
RECIPES = next(p for p in (_PACKAGE / "recipes", _PACKAGE.parent / "recipes") if p.is_dir())

# These settings describe a machine or one launch, so neither a run nor a shared recipe keeps them.
MACHINE = {"cache_folder", "device", "distributed_backend", "noprogressbar", "test_only"}
MACHINE |= {"scores_only", "keep_model"}

Fraction = Annotated[float, Field(ge=0, lt=1)]
Names = Annotated[
    list[str],
    BeforeValidator(lambda v: [name.strip() for name in v.split(",")] if isinstance(v, str) else v),
]
Precision = Literal["fp32", "bf16", "fp16"]


def as_list(value: object) -> object:
    return [value] if isinstance(value, str | Path) else value


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "speechbrain-protos")


class Trait(Enum):
    """Marks a setting, in its `Annotated` type."""

    FREE = "may differ between a run and its continuation"
    SHARED = "is the same in all the runs of a comparison"


FREE, SHARED = Trait


class Group(BaseModel):
    model_config = ConfigDict(
        use_attribute_docstrings=True, allow_inf_nan=False, coerce_numbers_to_str=True, frozen=True
    )
