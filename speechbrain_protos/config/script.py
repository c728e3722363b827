"""The `train.py` that goes with a YAML file, which `train`, `check` and `compare` run."""

import ast
import runpy
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

from speechbrain_protos.config import presets
from speechbrain_protos.config.document import Document
from speechbrain_protos.config.record import read_recipe_record, recipe_in
from speechbrain_protos.errors import InputError

# Set while one of our commands runs a script. It holds any work that `open_experiment` must do with
# the script's request and code, in place of a run.
launched: ContextVar[Callable[..., None] | None] = ContextVar("launched")


class Done(BaseException):
    """Ends a script once that work is done."""


def opens_experiment(script: Path) -> bool:
    """Whether it is a recipe of ours, and not a stock one. The script is read, and not run."""
    try:
        tree = ast.parse(script.read_bytes())
    except (OSError, SyntaxError):
        return False
    names = (getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(tree))
    return bool({"open_experiment", "run_recipe"}.intersection(names))


def script_of(path: Path | None) -> Path | None:
    """The script of a run, that above a folder `hparams`, or that beside a whole file."""
    if path is None or not path.is_file():
        return None
    folder = path.absolute().parent
    record = read_recipe_record(recipe_in(folder)) if path.name == "hyperparams.yaml" else None
    if record:
        script = recipe_in(folder) / record.script
    elif folder.name == "hparams":
        script = folder.parent / "train.py"
    elif presets.is_whole(Document.read(path)):
        script = folder / "train.py"
    else:
        return None
    return script if opens_experiment(script) else None


def run_script(
    script: Path, path: Path, flags: Mapping[str, str], instead: Callable[..., None] | None = None
) -> None:
    """Run `python SCRIPT PATH --name value ...` in this process."""
    arguments = sys.argv
    token = launched.set(instead)
    sys.argv = [str(script), str(path), *(f"--{name}={text}" for name, text in flags.items())]
    sys.path.insert(0, str(script.absolute().parent))
    try:
        with suppress(Done):
            runpy.run_path(str(script), run_name="__main__")
            if instead:
                raise InputError(f"{script} ended without calling open_experiment or run_recipe.")
    finally:
        sys.argv = arguments
        sys.path.remove(str(script.absolute().parent))
        launched.reset(token)
