"""Hyperparameters on the command line, as `--name value`."""

import argparse
from collections.abc import Collection, Sequence
from typing import Any

from speechbrain_protos.config.settings import Settings
from speechbrain_protos.errors import InputError

_PREFIX = "setting:"


def add_overrides(parser: argparse.ArgumentParser, shown: Collection[str] | None = None) -> None:
    """Accept every setting, and list those in `shown` (by default all) under --help."""
    parser.set_defaults(overrides={})
    group = parser.add_argument_group(
        "hyperparameters",
        "Any name in `train --help` or in the YAML file, which sets the defaults.",
    )
    for name, field in Settings.model_fields.items():
        flag: dict[str, Any] = {"nargs": "?", "const": "True"} if field.annotation is bool else {}
        group.add_argument(
            f"--{name}",
            dest=_PREFIX + name,
            default=argparse.SUPPRESS,
            metavar="True|False" if flag else "X",
            help=field.description if shown is None or name in shown else argparse.SUPPRESS,
            **flag,
        )


def parse_arguments(
    parser: argparse.ArgumentParser, arguments: Sequence[str] | None
) -> argparse.Namespace:
    """Parse, gathering the hyperparameters as text in `overrides`."""
    options, rest = parser.parse_known_args(arguments)
    if "files" in options:  # argparse stops filling a list at the first option
        options.files += [argument for argument in rest if not argument.startswith("-")]
        rest = [argument for argument in rest if argument.startswith("-")]
    if "overrides" not in options:
        if rest:
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        return options

    given = vars(options).items()
    options.overrides = {k.removeprefix(_PREFIX): v for k, v in given if k.startswith(_PREFIX)}
    while rest:  # names that only the YAML file can know
        flag = rest.pop(0)
        if not flag.startswith("--"):
            raise InputError(f"Unexpected argument {flag!r}. Hyperparameters go as --name value.")
        name, equals, value = flag[2:].partition("=")
        if not equals:
            value = rest.pop(0) if rest and not rest[0].startswith("--") else "True"
        options.overrides[name.replace("-", "_")] = value
    return options
