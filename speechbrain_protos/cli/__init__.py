"""The `speechbrain-protos` command. Each sub-command imports torch only when it runs."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from speechbrain_protos import __version__
from speechbrain_protos.cli.console import console
from speechbrain_protos.cli.overrides import parse_arguments
from speechbrain_protos.cli.slips import refuse_missing_files
from speechbrain_protos.errors import needing_torch

COMMANDS = "demo train predict detect explain evaluate embed teach check compare swap export copy"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="speechbrain-protos",
        description="Audio classifiers with predefined or learnt prototypes, for SpeechBrain.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    words = list(sys.argv[1:] if arguments is None else arguments)
    names = COMMANDS.split()
    # Declaring every command's options would take as long as an exported model's answer.
    for name in words[:1] if {*words[:1]} & {*names} else names:
        module = import_module(f"{__name__}.{name}")
        summary = module.__doc__ or ""
        command = commands.add_parser(
            name, help=summary.splitlines()[0], description=summary, allow_abbrev=False
        )
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    if words[:1] == ["compare"]:
        words = module.with_script_as_data(words)
    with console(), needing_torch("This command"):
        options = parse_arguments(parser, words)
        refuse_missing_files(options)
        options.run(options)
