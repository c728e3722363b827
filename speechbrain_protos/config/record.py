"""What a run records of itself: `run.json`, for resuming, and `recipe.json`, for sharing."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from speechbrain_protos.migrations import runs

RUN_RECORD, RECIPE_RECORD = "run.json", "recipe.json"


class RunRecord(BaseModel):
    """What a resumed run must match, and what it keeps whatever a later release would choose."""

    format: int = runs.RUN_FORMAT
    identity: dict[str, Any]  # the settings that must not change, and digests of what they name
    defaults: dict[str, Any]  # the value of each setting that nobody stated
    checkpoints: str = "save"  # their folder, relative to the output folder
    reader: str | None = None  # a digest of the code that read the data


class RecipeRecord(BaseModel):
    """What a recipe's author ran, and the scores that it gave."""

    format: int = runs.RECIPE_FORMAT
    script: str
    data: dict[str, Any]
    versions: dict[str, Any]
    settings: dict[str, Any]
    defaults: dict[str, Any]
    code: dict[str, Any]
    scores: dict[str, Any] = {}  # empty until the run is finished


def recipe_in(folder: Path) -> Path:
    """The folder that holds the recipe, which is a sub-folder in a run."""
    return folder / "recipe" if (folder / "recipe" / RECIPE_RECORD).is_file() else folder


def read_run_record(folder: Path) -> RunRecord:
    return runs.read_run(folder / RUN_RECORD, RunRecord)


def read_recipe_record(folder: Path) -> RecipeRecord | None:
    path = folder / RECIPE_RECORD
    return runs.read_recipe(path, RecipeRecord) if path.is_file() else None


def defaults_beside(hparams_file: Path) -> dict[str, Any]:
    """The defaults of the run that wrote this YAML file, so that the file repeats that run."""
    folder = hparams_file.parent
    if hparams_file.name != "hyperparams.yaml":
        return {}
    if (folder / RUN_RECORD).is_file():
        return read_run_record(folder).defaults
    recipe = read_recipe_record(folder)
    return recipe.defaults if recipe else {}
