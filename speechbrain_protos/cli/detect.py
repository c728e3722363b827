"""Find the events in recordings of any length, each with a start, an end and a label.

With - in place of the files, it listens to standard input, and prints each event as it ends.
"""

import argparse
import logging
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from speechbrain_protos.cli.models import Batch, add_model_arguments, audio_files, load_classifier
from speechbrain_protos.errors import InputError, counted
from speechbrain_protos.files import check_writable, write_text

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--format", choices=["csv", "audacity", "raven"], default="csv")
    parser.add_argument(
        "--output_folder",
        type=Path,
        metavar="FOLDER",
        help="write a file for each recording here, in the same tree; finished ones are skipped",
    )
    parser.add_argument(
        "--threshold",
        action="append",
        default=[],
        metavar="T",
        help="up to 1; raise it for fewer false alarms. CLASS=T sets one class's, and may repeat",
    )
    parser.add_argument(
        "--false_rejection_rate",
        type=float,
        metavar="RATE",
        help="in place of a threshold: the share of held-out sounds that it would miss",
    )
    parser.add_argument(
        "--ignore", action="append", default=[], metavar="CLASS", help="give no events for it"
    )
    parser.add_argument("--channel", type=int, metavar="N", help="from 1; by default their mix")


def run(options: argparse.Namespace) -> None:
    from speechbrain_protos.audio import STANDARD_INPUT
    from speechbrain_protos.reporting.events import FORMATS

    form, folder, is_live = FORMATS[options.format], options.output_folder, "-" in options.files
    if is_live and (folder or len(options.files) > 1 or sys.stdin.isatty()):
        raise InputError("With -, pipe audio in, and give no files and no --output_folder.")
    files = [STANDARD_INPUT] if is_live else audio_files(options.files)
    if folder:
        check_writable(folder, "output_folder")
        targets = {p: folder / f"{name}{form.suffix}" for p, name in _names(options.files).items()}
        # A file is written whole or not at all, and someone may have corrected it since.
        files = [path for path, target in targets.items() if not target.exists()]
        if done := len(targets) - len(files):
            logger.info("Skipping %s whose file exists in %s.", counted(done, "recording"), folder)
    elif options.format == "audacity" and len(files) > 1:
        raise InputError("Audacity's labels name no recording. For several, pass --output_folder.")
    classifier = load_classifier(options, options.false_rejection_rate)
    how = {"threshold": _thresholds(options.threshold, classifier.labels), "ignore": options.ignore}
    classifier.detect([], **how)  # refuses a wrong class before anything is written
    numbers = count(1)

    def lines(path: Path) -> Iterator[str]:
        events = classifier.detect(path, channel=options.channel, **how)
        for event, number in zip(events, count(1) if folder else numbers, strict=False):
            yield form.line(number, Path("stdin") if is_live else path, options.channel or 1, event)

    with Batch("Detecting", prints_rows=not folder) as batch:
        if folder:
            for path, text in batch.each(files, lambda path: ["".join(lines(path))]):
                write_text(targets[path], form.header + text)
        else:
            print(form.header, end="", flush=True)
            for _, line in batch.each(files, lines):
                print(line, end="", flush=True)


def _thresholds(texts: list[str], labels: list[str]) -> dict[str, float]:
    """By class. One that names its class wins over one for all.

    >>> _thresholds(["no=0.6,up=0.7", "0.4"], ["no", "up", "yes"])
    {'no': 0.6, 'up': 0.7, 'yes': 0.4}
    """
    parts = [part for text in texts for part in re.split(r"(?<=\d),(?=[^,]*=)", text)]
    thresholds: dict[str, float] = {}
    for part in sorted(parts, key=lambda part: "=" in part):
        label, _, number = part.rpartition("=")
        try:
            thresholds |= dict.fromkeys([label.strip()] if label else labels, float(number))
        except ValueError:
            raise InputError(f"--threshold takes 0.5 or CLASS=0.5, not {part!r}.") from None
    return thresholds


def _names(arguments: list[str]) -> dict[Path, Path]:
    """Each recording's path below the folder that was given, made longer where two are the same."""
    names = {
        path: path.relative_to(given) if given.is_dir() else Path(path.name)
        for given in map(Path, arguments)
        for path in audio_files([str(given)])
    }
    if len({name.with_suffix("") for name in names.values()}) < len(names) and len(arguments) > 1:
        root = os.path.commonpath([Path(os.path.abspath(path)).parent for path in names])
        names = {path: Path(os.path.relpath(path, root)) for path in names}
    stems = Counter(name.with_suffix("") for name in names.values())
    return {p: n if stems[n.with_suffix("")] > 1 else n.with_suffix("") for p, n in names.items()}
