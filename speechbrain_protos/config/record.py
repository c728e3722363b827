"""What a run records of itself: `run.json`, for resuming, and `recipe.json`, for sharing."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from speechbrain_protos.errors import InputError, differences
from speechbrain_protos.files import read_versioned
from speechbrain_protos.migrations import runs

RUN_RECORD, RECIPE_RECORD = "run.json", "recipe.json"


class OtherRun(InputError):
    """The folder holds a run with other settings or data."""


def refuse_changes(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    changes = differences(before, now)
    if changes:
        raise OtherRun(
            f"{folder} holds a run with other settings or data. Choose another output_folder, or "
            f"restore these:{changes}"
        )


class RunRecord(BaseModel):
    """What a resumed run must match, and what it keeps whatever a later release would choose."""

    format: int = runs.RUN_FORMAT
    recipe: str = ""  # the whole YAML file; a run from before format 5 has none
    request: dict[str, Any] = {}  # the command that it was composed from
    free_flags: list[str] = []  # those of the last command that a later one may change
    identity: dict[str, Any]  # the keys that must not change, and digests of what they name
    checkpoints: str = "save"  # their folder, relative to the output folder
    reader: str | None = None  # a digest of the code that read the data


class RecipeRecord(BaseModel):
    """What a recipe's author ran, and the scores that it gave."""

    format: int = runs.RECIPE_FORMAT
    script: str
    data: dict[str, Any]
    versions: dict[str, Any]
    settings: dict[str, Any]
    code: dict[str, Any]
    scores: dict[str, Any] = {}  # empty until the run is finished


def recipe_in(folder: Path) -> Path:
    """The folder that holds the recipe, which is a sub-folder in a run."""
    places = (folder / "recipe", folder / "protos/recipe")  # the second is a swap's
    return next((place for place in places if (place / RECIPE_RECORD).is_file()), folder)


def read_run_record(folder: Path) -> RunRecord:
    remedy = "Choose another output_folder."
    return read_versioned(folder / RUN_RECORD, RunRecord, runs.RUN_FORMAT, remedy)


def read_recipe_record(folder: Path) -> RecipeRecord | None:
    path = folder / RECIPE_RECORD
    remedy = "Copy the recipe again, or delete it."
    return (
        read_versioned(path, RecipeRecord, runs.RECIPE_FORMAT, remedy) if path.is_file() else None
    )
