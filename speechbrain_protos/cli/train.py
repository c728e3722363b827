"""Train a classifier on a folder of class sub-folders, or on a CSV manifest."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from speechbrain_protos.cli.console import console
from speechbrain_protos.cli.overrides import add_overrides, parse_arguments
from speechbrain_protos.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_argument(parser)
    add_overrides(parser)


def run(options: argparse.Namespace) -> None:
    from speechbrain_protos.config.hparams import load_hparams

    hparams = load_hparams(*hparams_and_overrides(options))
    from speechbrain_protos.training.recipe import train  # after any quick refusal

    train(hparams)


def run_recipe(arguments: Sequence[str] | None = None) -> None:
    """All that a recipe's `train.py` does: `train.py HPARAMS.yaml [--name value ...]`.

    `arguments` stands in for the command line. `docs/extending.md` has examples that run.
    """
    parser = argparse.ArgumentParser(description="Run a recipe.", allow_abbrev=False)
    parser.add_argument("data", metavar="HPARAMS", type=Path, help="the recipe's YAML file")
    add_overrides(parser)
    with console():
        run(parse_arguments(parser, arguments))


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        type=Path,
        help="a folder with a sub-folder for each class; a manifest with the columns path and "
        "label; or a recipe's YAML file, with --data_folder",
    )


def hparams_and_overrides(options: argparse.Namespace) -> tuple[Path, dict[str, Any]]:
    """The YAML file that DATA and --encoder stand for, and the values to put into it."""
    from speechbrain_protos.config.hparams import bundled_hparams, parse_value

    overrides = {name: parse_value(name, text) for name, text in options.overrides.items()}
    if options.data.suffix.lower() in (".yaml", ".yml"):
        return options.data, overrides
    if "data_folder" in overrides:
        raise InputError(
            f"--data_folder goes with a recipe's YAML file, and {options.data} is none."
        )
    encoder = str(overrides.pop("encoder", "whisper"))
    return bundled_hparams(encoder), {**overrides, "data_folder": str(options.data)}
