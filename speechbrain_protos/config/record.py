"""`recipe.json`: what a recipe's author ran, and what came of it."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from speechbrain_protos.files import read_versioned

RECORD, RECORD_FORMAT = "recipe.json", 1


class Record(BaseModel):
    format: int = RECORD_FORMAT
    script: str
    data: dict[str, Any]
    versions: dict[str, Any]
    settings: dict[str, Any]
    code: dict[str, Any]
    scores: dict[str, Any] = {}  # until the run is finished


def recipe_in(folder: Path) -> Path:
    """A run keeps its recipe in a sub-folder."""
    return folder / "recipe" if (folder / "recipe" / RECORD).is_file() else folder


def read_record(folder: Path) -> Record | None:
    path, remedy = folder / RECORD, "Copy the recipe again, or delete it."
    return read_versioned(path, Record, RECORD_FORMAT, remedy) if path.is_file() else None
