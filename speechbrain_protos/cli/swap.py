"""Run someone's SpeechBrain recipe, unedited, with another objective, and report how it scores."""

import argparse
import re
import runpy
import sys
from pathlib import Path

from speechbrain_protos.errors import InputError

OPTIONS = {
    "objective": (
        str,
        "prototypes (the default), center, opl, factors or joint are added to the recipe's loss; "
        "ce or focal replace it; none only watches",
    ),
    "classifier": (str, "its name in `modules`, if that is not `classifier`"),
    "label_key": (str, "the batch's key for the encoded labels, if there are several"),
    "codebook": (str, "auto (the default), orthogonal, jlt, simplex, spread, or a .npy file"),
    "scale": (str, "the prototypes' length: a number (default: 1), or sqrt_k"),
    "weight": (float, "of the added term (default: 1/k, and 1 for opl)"),
    "seed": (int, "of the codebook (default: 0)"),
    "factors": (str, "measures or columns (default: pitch_median,pitch_std,loudness)"),
    "factor_levels": (int, "how many levels a numeric factor is cut into (default: 3)"),
    "factor_weight": (float, "on the factors' dimensions (default: weight if set, or else 1)"),
    "audio_key": (str, "the batch's key for the waveform (default: sig)"),
    "cosine_scale": (float, "turns cosines into logits (default: that of the recipe's AAM)"),
    "cache_folder": (str, "where large codebooks and measured factors are kept"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name, (kind, text) in OPTIONS.items():
        parser.add_argument(f"--{name}", type=kind, default=argparse.SUPPRESS, help=text)
    parser.add_argument("script", metavar="SCRIPT", type=Path, help="the recipe's train.py")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own arguments")


def run(options: argparse.Namespace) -> None:
    if not options.script.is_file():
        raise InputError(f"The script {options.script} does not exist.")
    from speechbrain_protos.swap.hook import PrototypeSwap

    swap = PrototypeSwap(**{name: getattr(options, name) for name in OPTIONS if name in options})
    sys.argv = [str(options.script), *options.arguments]
    sys.path.insert(0, str(options.script.resolve().parent))
    try:
        runpy.run_path(str(options.script), run_name="__main__")
    except SystemExit as leaving:
        if leaving.code:
            raise
    except KeyError as error:
        if not (unknown := re.match(r"Override '(.*?)' not found", str(error).strip('"'))):
            raise
        hint = " The swap's options go before the script." if unknown[1] in OPTIONS else ""
        raise InputError(f"The recipe has no hyperparameter {unknown[1]!r}.{hint}") from None
    finally:
        swap.remove()
    swap.require_use()
