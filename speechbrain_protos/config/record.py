"""`recipe.json`: what a recipe's author ran, and what came of it."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from speechbrain_protos.errors import InputError
from speechbrain_protos.files import read_json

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
    if not (path := folder / RECORD).is_file():
        return None
    try:
        if (content := read_json(path))["format"] <= RECORD_FORMAT:
            return Record.model_validate(content)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Copy the recipe again, or delete it.") from None
    raise InputError(f"{path} is in a newer format. Upgrade speechbrain-protos.")
