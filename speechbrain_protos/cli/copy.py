"""Copy a recipe: one of ours, or one from a run, a folder, a git URL or the Hub."""

import argparse
import logging
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from speechbrain_protos.config.fields import RECIPES
from speechbrain_protos.errors import InputError, first_line, some, unknown_name
from speechbrain_protos.hub import PREFIX, path_or_hub_name

logger = logging.getLogger(__name__)

_GIT_URL = re.compile(r"\w[\w+]*://|[\w.-]+@[\w.-]+:")
_WEIGHTS = ["*.ckpt", "*.safetensors", "*.pt", "*.bin", "*.onnx"]
# A folder that has one of these is a run of ours or of SpeechBrain's, a model or an environment.
_NOT_RECIPES = ("run.json", "env.log", "prototype_log.txt", "CKPT.yaml", "model.json", "pyvenv.cfg")
# All that is taken from a folder which may hold data too
_RECIPE_FILES = (
    "*.py",
    "*.yaml",
    "*.yml",
    "*.sh",
    "*.toml",
    "*.md",
    "*requirements*.txt",
    "LICENSE*",
    "recipe.json",
    "codebook.npy",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    others = "a run's or a recipe's folder, a git URL, or a Hub name"
    parser.add_argument("recipe", metavar="RECIPE", help=f"{', '.join(_names())}; or {others}")
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="a new or empty folder")


def run(options: argparse.Namespace) -> None:
    """Files are only read and written here: none is imported, and no YAML is constructed."""
    from speechbrain_protos.config.record import RECIPE_RECORD, recipe_in

    folder = options.folder
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose a new folder.")
    ours = {name.lower(): name for name in _names()}.get(options.recipe.lower())
    with tempfile.TemporaryDirectory() as scratch:
        source = RECIPES / ours if ours else recipe_in(_fetch(options.recipe, Path(scratch)))
        names = [path.relative_to(source) for path in _files(source, source.resolve())]
        is_of_a_run = source.resolve().name == "recipe" and (source / RECIPE_RECORD).is_file()
        if not (ours or is_of_a_run):
            names = _only_code(names)
        command = _command(source, names, folder)
        if command is None:
            raise InputError(
                f"{options.recipe} holds no recipe: no YAML file of settings, and no recipe/ "
                "folder. An older run gets that folder when its training command is run again."
            )
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, folder / name)
    if ours:
        readme = folder / "README.md"
        place = shlex.quote(str(folder))
        text = readme.read_text("utf-8").replace(f"recipes/{ours}/", f"{place}/")
        readme.write_text(text, "utf-8")
    else:
        print("None of the recipe's code has run. Training will run its Python and YAML files,")
        print("so read them first.")
    print(f"Copied. Run it with:\n  {command}")


def _fetch(source: str, scratch: Path) -> Path:
    path = Path(source)
    is_url = _GIT_URL.match(source) and not source.startswith(PREFIX)
    if is_url or (path / "HEAD").is_file():  # or a bare repository
        if not shutil.which("git"):
            raise InputError("Copying from a git URL needs git. Install it.")
        clone = ["git", "clone", "--quiet", "--depth=1", "--", source, str(scratch)]
        without_weights = os.environ | {"GIT_LFS_SKIP_SMUDGE": "1"}
        done = subprocess.run(clone, capture_output=True, errors="replace", env=without_weights)
        if done.returncode:
            raise InputError(f"Cannot clone {source}: {' '.join(done.stderr.split())}")
        return scratch
    if path.is_dir():
        return path
    if path.exists():
        raise InputError(f"{source} is a file. Give the folder that holds the recipe.")
    if "/" not in source:
        raise unknown_name("recipe", source, _names())
    from huggingface_hub import snapshot_download

    name = path_or_hub_name(source)
    try:
        return Path(snapshot_download(name, local_dir=scratch, ignore_patterns=_WEIGHTS))
    except Exception as error:  # the Hub's client raises its own errors and its transport's
        raise InputError(
            f"{source} is neither a folder nor a recipe on the Hub. As a path, {path.absolute()} "
            f"does not exist. As a Hub name: {first_line(error)}"
        ) from None


def _files(folder: Path, root: Path) -> Iterator[Path]:
    if any((folder / name).exists() for name in _NOT_RECIPES):
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__pycache__":
            continue
        if path.is_file() and (path.resolve().is_relative_to(root) or RECIPES in path.parents):
            yield path
        elif path.is_symlink():
            logger.warning("Left out %s: it links to a folder, or out of the recipe.", path.name)
        elif path.is_dir():
            yield from _files(path, root)


def _only_code(names: list[Path]) -> list[Path]:
    code = [name for name in names if any(map(name.match, _RECIPE_FILES))]
    left_out = sorted(set(names) - set(code))
    if code and left_out:
        logger.warning("Left out %s, which may be data. Copy any that it needs.", some(left_out, 5))
    return code


def _command(source: Path, names: list[Path], folder: Path) -> str | None:
    """Build the command that runs the recipe, with an option for each placeholder."""
    import yaml

    from speechbrain_protos.config import nodes
    from speechbrain_protos.config.record import read_recipe_record

    record = read_recipe_record(source)
    script = Path(record.script if record else "train.py")
    start = ["python", str(folder / script)] if script in names else ["speechbrain-protos", "train"]
    usual = (Path("hyperparams.yaml"), Path("hparams/ecapa.yaml"))
    files = [name for name in names if name.suffix in (".yaml", ".yml")]
    for file in sorted(files, key=lambda name: name not in usual):
        with suppress(ValueError, yaml.YAMLError):
            entries = nodes.top_level((source / file).read_text("utf-8-sig"))
            values = {"data_folder": "DATA", "output_folder": "RUN"}
            if record:  # its file is whole, and a stock recipe refuses a key that it lacks
                values = {name: value for name, value in values.items() if name in entries}
            for name in (name for name, node in entries.items() if node.tag == "!PLACEHOLDER"):
                kept = Path(f"{name}.npy")
                values.setdefault(name, str(folder / kept) if kept in names else name.upper())
            words = [word for name, value in values.items() for word in (f"--{name}", value)]
            return shlex.join([*start, str(folder / file), *words])
    return None


def _names() -> list[str]:
    return sorted(script.parent.name for script in RECIPES.glob("*/train.py"))
