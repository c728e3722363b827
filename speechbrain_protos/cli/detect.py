"""Find the events in recordings of any length, each with a start, an end and a label."""

import argparse
import sys
from collections import Counter
from itertools import count
from pathlib import Path

from speechbrain_protos.cli.console import print_error
from speechbrain_protos.cli.models import add_model_arguments, audio_files, load_classifier
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import check_writable, write_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--format", choices=["csv", "audacity", "raven"], default="csv")
    parser.add_argument(
        "--output_folder",
        type=Path,
        metavar="FOLDER",
        help="write a file for each recording here, and not to standard output",
    )
    parser.add_argument(
        "--false_rejection_rate",
        type=float,
        metavar="RATE",
        help="raise it for fewer false alarms, and lower it for fewer misses (default: 0.05)",
    )


def run(options: argparse.Namespace) -> None:
    from tqdm import tqdm

    from speechbrain_protos.audio import AudioError
    from speechbrain_protos.reporting.events import FORMATS

    files, form, folder = audio_files(options.files), FORMATS[options.format], options.output_folder
    if folder:
        _check_targets([folder / (path.stem + form.suffix) for path in files])
    elif options.format == "audacity" and len(files) > 1:
        raise InputError("Audacity's labels name no recording. For several, pass --output_folder.")
    classifier = load_classifier(options, options.false_rejection_rate)
    numbers, failed = count(1), False
    sys.stdout.write("" if folder else form.header)
    for path in tqdm(files, "Detecting", unit="file", disable=None if folder else True):
        numbers = count(1) if folder else numbers
        lines = (form.line(next(numbers), path, event) for event in classifier.detect(path))
        try:
            if folder:
                write_text(folder / (path.stem + form.suffix), form.header + "".join(lines))
            else:
                sys.stdout.writelines(lines)
        except AudioError as error:
            print_error(error)
            failed = True
    if failed:
        sys.exit(1)


def _check_targets(targets: list[Path]) -> None:
    check_writable(targets[0].parent, "output_folder")
    for target, uses in Counter(targets).items():
        if uses > 1:
            raise InputError(f"Two recordings would both write {target}. Detect them one by one.")
        if target.exists():  # someone may have corrected it by hand
            raise InputError(f"{target} exists. Move it, or choose another --output_folder.")
