"""Settings on the command line: DATA picks the YAML file, and `--name value` sets a key."""

import argparse
import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from speechbrain_protos.errors import InputError

_PREFIX = "setting:"


def add_overrides(
    parser: argparse.ArgumentParser, shown: Collection[str], list_the_rest: bool = False
) -> None:
    """Accept every setting. --help leads with those in `shown`, and may list the rest by group."""
    from speechbrain_protos.config.settings import FLAGS, GROUPS

    parser.set_defaults(overrides={})
    advice = "The YAML file sets the defaults, and each name there or in `train --help` is a flag."
    first = parser.add_argument_group("the usual settings", advice)
    homes = dict.fromkeys(shown, first)
    for group in GROUPS:
        home = parser.add_argument_group(group.__doc__) if list_the_rest else first
        homes |= {name: home for name in group.model_fields if name not in shown}
    for name, home in homes.items():
        field = FLAGS[name]
        flag: dict[str, Any] = {"nargs": "?", "const": "True"} if field.annotation is bool else {}
        home.add_argument(
            f"--{name}",
            dest=_PREFIX + name,
            default=argparse.SUPPRESS,
            metavar="True|False" if flag else "X",
            help=field.description if list_the_rest or name in shown else argparse.SUPPRESS,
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
    if getattr(options, "data", "") is None and rest and not rest[0].startswith("-"):
        options.data = Path(rest.pop(0))  # it also gives up on an optional one
    if "overrides" not in options:
        if rest:
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        return options

    given = vars(options).items()
    options.overrides = {k.removeprefix(_PREFIX): v for k, v in given if k.startswith(_PREFIX)}
    while rest:  # the keys of the YAML file, which argparse can't know
        flag = rest.pop(0)
        if not flag.startswith("--"):
            raise InputError(f"Unexpected argument {flag!r}. Hyperparameters go as --name value.")
        name, equals, value = flag[2:].partition("=")
        if not equals:
            value = rest.pop(0) if rest and not rest[0].startswith("--") else "True"
        options.overrides[name.replace("-", "_")] = value
    return options


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        type=Path,
        help="a folder with a sub-folder for each class; a manifest with the columns path and "
        "label; or a recipe's YAML file, with --data_folder",
    )
    parser.add_argument(
        "more", metavar="MORE", nargs="*", help="further data, such as corrected detections"
    )


def file_and_flags(options: argparse.Namespace) -> tuple[Path | None, dict[str, str]]:
    """The YAML file that DATA is, or else None for a preset, and the text of each override."""
    flags = dict(options.overrides)
    more = getattr(options, "more", [])
    if more and "more_data" in flags:
        raise InputError("Give further data after DATA, or as --more_data, and not both.")
    if more:
        flags["more_data"] = json.dumps(more, ensure_ascii=False)
    if options.data.suffix.lower() in (".yaml", ".yml"):
        return options.data, flags
    if "data_folder" in options.overrides:
        raise InputError(
            f"--data_folder goes with a recipe's YAML file, and {options.data} is none."
        )
    return None, flags | {"data_folder": str(options.data)}
