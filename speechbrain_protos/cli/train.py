"""Train a classifier on a folder of class sub-folders, or on a CSV manifest."""

import argparse
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speechbrain_protos.cli.console import console
from speechbrain_protos.cli.overrides import (
    add_data_argument,
    add_overrides,
    file_and_flags,
    parse_arguments,
)
from speechbrain_protos.cli.slips import refuse_slips

if TYPE_CHECKING:
    from speechbrain_protos.pipeline.experiment import Experiment
    from speechbrain_protos.training.brain import PrototypeBrain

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
    parser.usage = "%(prog)s DATA [MORE ...] --output_folder RUN [--name value ...]"
    add_data_argument(parser)
    add_overrides(parser, _USUAL, list_the_rest=True)


def run(options: argparse.Namespace) -> None:
    # An exported model's machine has no YAML library, and `--help` imports every command.
    from speechbrain_protos.config.recipe import Request
    from speechbrain_protos.config.script import run_script, script_of

    path, flags = file_and_flags(options)
    request = Request.parse(path, flags)
    script = script_of(path)
    refuse_slips(request, has_own_code=bool(script))
    _ = request.output_folder
    if path and script:
        return run_script(script, path, flags)

    # This takes seconds to import, so it comes after the quick refusals above.
    from speechbrain_protos.pipeline.train import train

    train(request)


@contextmanager
def open_experiment(
    arguments: Sequence[str] | None = None,
    brain_class: "type[PrototypeBrain] | None" = None,
    prepare_data: Callable[[Mapping[str, Any]], None] | None = None,
) -> "Iterator[Experiment]":
    """Load a recipe's YAML file with its overrides, and check its data.

    `arguments` are `HPARAMS.yaml [--name value ...]`, by default from the command line.
    `prepare_data` writes the manifests that the file names: the first rank calls it with the
    file's plain keys. Within the context, the output folder is held, DDP is set up, and a mendable
    error ends the script with one message. Each of our recipes' `train.py` is an example.
    """
    with _opened(arguments, brain_class, prepare_data, reads_keys=True) as experiment:
        yield experiment


def run_recipe(
    arguments: Sequence[str] | None = None, brain_class: "type[PrototypeBrain] | None" = None
) -> None:
    """A whole `train.py` in one call: `open_experiment`, then train, test and publish.

    `brain_class` is a subclass of `PrototypeBrain`. `docs/extending.md` has examples that run.
    """
    with _opened(arguments, brain_class, None, reads_keys=brain_class is not None) as experiment:
        experiment.publish(experiment.train())


@contextmanager
def _opened(
    arguments: Sequence[str] | None, brain_class: Any, prepare_data: Any, reads_keys: bool
) -> "Iterator[Experiment]":
    from speechbrain_protos.config.recipe import Request
    from speechbrain_protos.config.script import Done, launched

    parser = argparse.ArgumentParser(description="Run a recipe.", allow_abbrev=False)
    parser.add_argument("data", metavar="HPARAMS", type=Path, help="the recipe's YAML file")
    parser.usage = "%(prog)s HPARAMS [--name value ...]"
    add_overrides(parser, ["data_folder", *_USUAL], list_the_rest=True)
    # A command that runs the script has a console already, and handles its errors.
    with nullcontext() if launched in copy_context() else console():
        request = Request.parse(*file_and_flags(parse_arguments(parser, arguments)))
        if not reads_keys:
            refuse_slips(request, has_own_code=False)

        from speechbrain_protos.pipeline.train import OwnCode, experiment_of
        from speechbrain_protos.training.brain import PrototypeBrain

        script = _recipe_script(arguments, brain_class)
        if script and str(script.parent) not in sys.path:
            sys.path.append(str(script.parent))  # for the modules beside it
        code = OwnCode(brain_class or PrototypeBrain, prepare_data, script, reads_keys)
        instead = launched.get(None)
        if instead:
            instead(request, code)
            raise Done
        with experiment_of(request, code) as experiment:
            yield experiment


def _recipe_script(arguments: Sequence[str] | None, brain_class: type | None) -> Path | None:
    """The run keeps the script, unless that is only a caller with a command line of its own."""
    main = vars(sys.modules["__main__"])
    is_recipe = (
        arguments is None
        or arguments == sys.argv[1:]
        or getattr(brain_class, "__module__", "") == "__main__"
    )
    script = Path(main.get("__file__") or "").resolve()
    return script if is_recipe and script.is_file() and not main.get("__package__") else None
