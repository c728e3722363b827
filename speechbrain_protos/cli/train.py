"""Train a classifier on a folder of class sub-folders, or on a CSV manifest."""

import argparse
import inspect
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from speechbrain_protos.cli.console import console
from speechbrain_protos.cli.overrides import (
    add_data_argument,
    add_overrides,
    hparams_and_overrides,
    parse_arguments,
)
from speechbrain_protos.errors import InputError

if TYPE_CHECKING:
    from speechbrain_protos.training.brain import PrototypeBrain
    from speechbrain_protos.training.experiment import Experiment

_USUAL = [
    "output_folder",
    "objective",
    "encoder",
    "layout",
    "label_column",
    "label_separator",
    "nuisance",
    "negatives",
    "views",
    "number_of_epochs",
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA --output_folder RUN [--name value ...]"
    add_data_argument(parser)
    add_overrides(parser, _USUAL, list_the_rest=True)


def run(options: argparse.Namespace) -> None:
    from speechbrain_protos.config.hparams import load_hparams

    hparams = load_hparams(*hparams_and_overrides(options))

    # This takes seconds to import, so it comes after any quick refusal.
    from speechbrain_protos.training.recipe import train

    train(hparams)


@contextmanager
def open_experiment(
    arguments: Sequence[str] | None = None, brain_class: "type[PrototypeBrain] | None" = None
) -> "Iterator[Experiment]":
    """Load a recipe's YAML file, check its data, and build what its Brain needs.

    `arguments` are `HPARAMS.yaml [--name value ...]`, by default from the command line. The keys
    that `brain_class` or the script reads may be in the file too. Within the context, the output
    folder is held, DDP is set up, and a mendable error ends the script with one message. Each of
    our recipes' `train.py` is an example.
    """
    parser = argparse.ArgumentParser(description="Run a recipe.", allow_abbrev=False)
    parser.add_argument("data", metavar="HPARAMS", type=Path, help="the recipe's YAML file")
    parser.usage = "%(prog)s HPARAMS [--name value ...]"
    add_overrides(parser, ["data_folder", *_USUAL], list_the_rest=True)
    with console():
        options = parse_arguments(parser, arguments)

        from speechbrain_protos.config.hparams import load_hparams
        from speechbrain_protos.training.brain import PrototypeBrain
        from speechbrain_protos.training.recipe import experiment_of

        script = _recipe_script(arguments, brain_class)
        words = None if brain_class is None else _words_in(brain_class, script)
        hparams = load_hparams(*hparams_and_overrides(options), words)
        with experiment_of(hparams, brain_class or PrototypeBrain, script) as experiment:
            yield experiment


def run_recipe(
    arguments: Sequence[str] | None = None, brain_class: "type[PrototypeBrain] | None" = None
) -> None:
    """A whole `train.py` in one call: `open_experiment`, then train, test and publish.

    `brain_class` is a subclass of `PrototypeBrain`. `docs/extending.md` has examples that run.
    """
    with open_experiment(arguments, brain_class) as experiment:
        experiment.publish(experiment.train())


def _recipe_script(arguments: Sequence[str] | None, brain_class: type | None) -> Path | None:
    """The run keeps the script, unless that is only a caller with a command line of its own."""
    main = vars(sys.modules["__main__"])
    is_recipe = arguments is None or getattr(brain_class, "__module__", "") == "__main__"
    script = Path(main.get("__file__") or "").resolve()
    return script if is_recipe and script.is_file() and not main.get("__package__") else None


def _words_in(brain_class: type, script: Path | None) -> set[str]:
    """Collect the attributes and strings in a user's code, which include its YAML keys."""
    from speechbrain_protos.training.brain import PrototypeBrain

    if not (isinstance(brain_class, type) and issubclass(brain_class, PrototypeBrain)):
        raise InputError("brain_class must be a subclass of speechbrain_protos.PrototypeBrain.")
    sources = [script.read_text("utf-8")] if script else []
    for kind in set(brain_class.__mro__) - set(PrototypeBrain.__mro__):
        for method in filter(inspect.isfunction, vars(kind).values()):
            with suppress(OSError):  # it was typed at a prompt
                sources.append(inspect.getsource(method))
    return set(re.findall(r"""[."'](\w+)""", "\n".join(sources)))
