"""Name a missing file or a mistyped flag before torch is imported, which takes seconds.

These checks refuse only what is sure to be refused later.
"""

import argparse
import difflib
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.model.location import local_folder

if TYPE_CHECKING:
    from speechbrain_protos.config.recipe import Request

_PACKAGE = Path(__file__).parents[1]


def refuse_missing_files(options: argparse.Namespace) -> None:
    """The model and the inputs of a command that takes a trained model."""
    if "model" not in options:
        return
    if not Path(options.model).is_dir():  # loading says what a folder lacks
        local_folder(options.model)
    for name in ("data", "events", "trials", "negatives"):
        _require(getattr(options, name, None))
    files = getattr(options, "files", [])
    # With other files to go on with, a missing one is reported in its turn.
    if files and not any(name == "-" or Path(name).exists() for name in files):
        raise InputError("\nerror: ".join(f"{name}: the file is missing" for name in files))


def refuse_slips(request: "Request", has_own_code: bool) -> None:
    """The flags' names and values, and the data that they name."""
    from speechbrain_protos.config.objectives import class_names
    from speechbrain_protos.config.presets import preset_file
    from speechbrain_protos.config.settings import FLAGS

    flags = request.flags
    known = [*FLAGS, *request.file]
    for name in flags.keys() - known:
        # A recipe's own code may read any key, so there only a near miss is sure to be a slip.
        is_suspect = not has_own_code or difflib.get_close_matches(name, known, cutoff=0.85)
        if is_suspect and name not in _words_that_may_be_read(request.path):
            raise unknown_name("hyperparameter", name, known)
    if "objective" in flags:
        class_names(flags["objective"])
    if isinstance(flags.get("encoder"), str):
        preset_file(flags["encoder"])
    if request.path is None:
        for source in [flags["data_folder"], *flags.get("more_data", ())]:
            _require(Path(source))


def _require(path: Path | None) -> None:
    if path is not None and not path.exists():
        raise InputError(f"{path.absolute()} does not exist.")


def _words_that_may_be_read(recipe: Path | None) -> set[str]:
    """Those of the presets, the encoders, SpeechBrain's run options and a recipe's own scripts."""
    from speechbrain_protos.config.presets import PRESETS

    files = [
        *PRESETS.glob("*.yaml"),
        _PACKAGE / "config/parts.yaml",
        *_PACKAGE.glob("encoders/*.py"),
    ]
    speechbrain = find_spec("speechbrain")
    if speechbrain and speechbrain.origin:
        files.append(Path(speechbrain.origin).parent / "utils/run_opts.py")
    for folder in recipe.absolute().parents[:2] if recipe else ():
        files += folder.glob("*.py")
    return {word for file in files for word in re.findall(r"\w+", file.read_text(errors="replace"))}
