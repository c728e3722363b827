"""Run someone's SpeechBrain recipe, unedited, with another objective, and report how it scores."""

import argparse
import re
import runpy
import sys
from pathlib import Path

from speechbrain_protos.errors import InputError
from speechbrain_protos.swap.options import FLAGS, no_such_key


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name, text in FLAGS.items():
        parser.add_argument(f"--{name}", default=argparse.SUPPRESS, help=text)
    parser.add_argument("script", metavar="SCRIPT", type=Path, help="the recipe's train.py")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own arguments")


def run(options: argparse.Namespace) -> None:
    if not options.script.is_file():
        raise InputError(f"The script {options.script} does not exist.")
    from speechbrain_protos.swap.hook import PrototypeSwap

    swap = PrototypeSwap(**{name: getattr(options, name) for name in FLAGS if name in options})
    sys.argv = [str(options.script), *options.arguments]
    sys.path.insert(0, str(options.script.resolve().parent))
    try:
        runpy.run_path(str(options.script), run_name="__main__")
    except SystemExit as leaving:
        if leaving.code:
            raise
    except KeyError as error:
        unknown = re.match(r"Override '(.*?)' not found", str(error).strip('"'))
        if not unknown:
            raise
        raise InputError(no_such_key(unknown[1])) from None
    finally:
        swap.remove()
    swap.require_use()
