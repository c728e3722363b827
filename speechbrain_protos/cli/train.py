"""Train a classifier on a folder of class sub-folders, or on a CSV manifest."""

import argparse
import inspect
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speechbrain_protos.cli.console import console
from speechbrain_protos.cli.overrides import add_overrides, parse_arguments
from speechbrain_protos.errors import InputError

if TYPE_CHECKING:
    from speechbrain_protos.training.brain import PrototypeBrain

_USUAL = [
    "output_folder",
    "objective",
    "encoder",
    "layout",
    "label_column",
    "negatives",
    "views",
    "number_of_epochs",
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA --output_folder RUN [--name value ...]"
    add_data_argument(parser)
    add_overrides(parser, _USUAL, list_the_rest=True)


def run(
    options: argparse.Namespace,
    brain_class: "type[PrototypeBrain] | None" = None,
    script: Path | None = None,
) -> None:
    from speechbrain_protos.config.hparams import load_hparams

    names = None if brain_class is None else _names_in(brain_class)
    hparams = load_hparams(*hparams_and_overrides(options), names)
    # These take seconds to import, so they come after any quick refusal.
    from speechbrain_protos.training.brain import PrototypeBrain
    from speechbrain_protos.training.recipe import train

    train(hparams, brain_class or PrototypeBrain, script)


def run_recipe(
    arguments: Sequence[str] | None = None, brain_class: "type[PrototypeBrain] | None" = None
) -> None:
    """All that a recipe's `train.py` does: `train.py HPARAMS.yaml [--name value ...]`.

    `arguments` stands in for the command line. `brain_class` is a subclass of `PrototypeBrain`,
    which may read keys of its own from the YAML file. `docs/extending.md` has examples that run.
    """
    parser = argparse.ArgumentParser(description="Run a recipe.", allow_abbrev=False)
    parser.add_argument("data", metavar="HPARAMS", type=Path, help="the recipe's YAML file")
    parser.usage = "%(prog)s HPARAMS [--name value ...]"
    add_overrides(parser, ["data_folder", *_USUAL], list_the_rest=True)
    # The run keeps the script, unless that is only a caller with a command line of its own.
    main = vars(sys.modules["__main__"])
    is_recipe = arguments is None or getattr(brain_class, "__module__", "") == "__main__"
    script = Path(main.get("__file__") or "").resolve()
    keep = is_recipe and script.is_file() and not main.get("__package__")
    with console():
        run(parse_arguments(parser, arguments), brain_class, script if keep else None)


def _names_in(brain_class: type) -> set[str]:
    """The attributes and strings in a subclass's own methods, among them the keys that it reads."""
    from speechbrain_protos.training.brain import PrototypeBrain

    if not (isinstance(brain_class, type) and issubclass(brain_class, PrototypeBrain)):
        raise InputError("brain_class must be a subclass of speechbrain_protos.PrototypeBrain.")
    own = [kind for kind in brain_class.__mro__ if kind not in PrototypeBrain.__mro__]
    methods = [inspect.unwrap(member) for kind in own for member in vars(kind).values()]
    codes = [method.__code__ for method in methods if inspect.isfunction(method)]
    return {name for code in codes for name in code.co_names + code.co_consts if type(name) is str}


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
    overrides["data_folder"] = str(options.data)
    if overrides.get("init_from"):
        return _like(overrides["init_from"], overrides)
    return bundled_hparams(str(overrides.pop("encoder", "whisper"))), overrides


def _like(model: str, overrides: dict[str, Any]) -> tuple[Path, dict[str, Any]]:
    """Settings for the network that a trained model has, unless the command says otherwise."""
    from speechbrain_protos.config.hparams import bundled_hparams
    from speechbrain_protos.encoders import ENCODERS
    from speechbrain_protos.model.folder import locate, read_description

    shape = read_description(locate(model)).architecture
    name = shape.encoder.name
    like: dict[str, Any] = {"encoder": None, "freeze": shape.encoder.frozen}
    like["hidden_dim"] = shape.hidden_dim
    if shape.factor_dim == shape.layout_dim and not {"objective", "layout"} & overrides.keys():
        like["embedding_dim"] = shape.dim if shape.projected else None
    return bundled_hparams(name if name in ENCODERS else "ecapa"), like | overrides
