"""Copy a bundled recipe, as a start for your own."""

import argparse
import shlex
import shutil
from pathlib import Path

from speechbrain_protos.config.hparams import RECIPES
from speechbrain_protos.errors import InputError, unknown_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help=", ".join(_names()))
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="a new or empty folder")


def run(options: argparse.Namespace) -> None:
    folder = options.folder
    name = {name.lower(): name for name in _names()}.get(options.recipe.lower())
    if name is None:
        raise unknown_name("recipe", options.recipe, _names())
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose a new folder.")
    shutil.copytree(
        RECIPES / name, folder, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
    )
    readme = folder / "README.md"
    commands = readme.read_text("utf-8").replace(f"recipes/{name}/", f"{shlex.quote(str(folder))}/")
    readme.write_text(commands, "utf-8")
    script, hparams = (
        shlex.quote(str(folder / file)) for file in ("train.py", "hparams/ecapa.yaml")
    )
    print(
        f"Copied. Run it with:\n  python {script} {hparams} --data_folder DATA --output_folder RUN"
    )


def _names() -> list[str]:
    return sorted(script.parent.name for script in RECIPES.glob("*/train.py"))
