"""Find the events in recordings of any length, each with a start, an end and a label.

With - in place of the files, it listens to standard input, and prints each event as it ends.
"""

import argparse
import logging
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speechbrain_protos.cli.models import (
    FileLoop,
    add_model_arguments,
    audio_files,
    load_classifier,
)
from speechbrain_protos.errors import InputError, counted
from speechbrain_protos.files import check_writable, digest, write_text

if TYPE_CHECKING:
    from speechbrain_protos.detection.events import Event
    from speechbrain_protos.detection.formats import Format

logger = logging.getLogger(__name__)

Detect = Callable[[Path], Iterator["Event"]]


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
    from speechbrain_protos.detection.formats import FORMATS

    form = FORMATS[options.format]
    folder = options.output_folder
    is_live = "-" in options.files
    if is_live and (folder or len(options.files) > 1 or sys.stdin.isatty()):
        raise InputError("With -, pipe audio in, and give no files and no --output_folder.")
    files = [STANDARD_INPUT] if is_live else audio_files(options.files)
    if len(files) > 1 and not folder and options.format == "audacity":
        raise InputError("Audacity's labels name no recording. For several, pass --output_folder.")
    if any(path.is_fifo() for path in files) and (folder or len(files) > 1):
        raise InputError("With a pipe, give no other files and no --output_folder.")
    if folder:
        check_writable(folder, "output_folder")
    classifier = load_classifier(options, options.false_rejection_rate)
    how: dict[str, Any] = {
        "threshold": _thresholds(options.threshold, classifier.labels),
        "ignore": sorted(set(options.ignore)),
    }
    classifier.detect([], **how)  # refuses a wrong class before anything is written

    def detect(path: Path) -> Iterator["Event"]:
        return classifier.detect(path, channel=options.channel, **how)

    if folder:
        targets = {p: folder / f"{name}{form.suffix}" for p, name in _names(options.files).items()}
        detector = digest(
            classifier.fingerprint, how, options.false_rejection_rate, options.channel
        )
        _write_files(targets, detect, detector, form, options.channel)
    else:
        _print_rows(files, detect, form, options.channel or 1)


def _print_rows(files: list[Path], detect: Detect, form: "Format", channel: int) -> None:
    """One table for all the recordings, with each event as soon as it ends."""
    from speechbrain_protos.audio import STANDARD_INPUT, duration
    from speechbrain_protos.detection.formats import EventRow

    numbers = count(1)
    elapsed = 0.0

    def lines(path: Path) -> Iterator[str]:
        nonlocal elapsed
        name = Path("stdin") if path == STANDARD_INPUT else path
        for event in detect(path):
            yield form.line(EventRow(next(numbers), name, channel, event, elapsed))
        if form.times_run_on and len(files) > 1:
            elapsed += duration(path)

    print(form.header, end="", flush=True)
    with FileLoop("Detecting", prints_rows=True) as loop:
        for _, line in loop.each(files, lines):
            print(line, end="", flush=True)


def _write_files(
    targets: dict[Path, Path], detect: Detect, detector: str, form: "Format", channel: int | None
) -> None:
    """A label file for each recording. None is overwritten: someone may have corrected it."""
    from speechbrain_protos.audio import AudioError
    from speechbrain_protos.corpora.provenance import read_provenance, write_provenance
    from speechbrain_protos.corpora.records import Detections
    from speechbrain_protos.detection.formats import EventRow

    def new_events(path: Path) -> list[list["Event"]]:
        """The recording's events as one item, or nothing if its label file is finished."""
        if not targets[path].exists():
            return [list(detect(path))]
        record = read_provenance(targets[path])
        if record is None:
            cause = "has no record of where it came from"
        elif not record.is_for(path):
            cause = f"is for other audio, which was at {record.paths[-1]}"
        elif record.detector != detector:
            cause = "came from another model or other options"
        else:
            skipped.append(path)
            return []
        advice = "Choose another --output_folder, or remove that file."
        raise AudioError(path, f"{targets[path]} exists, and {cause}. {advice}")

    skipped: list[Path] = []
    with FileLoop("Detecting", prints_rows=False) as loop:
        for path, events in loop.each(list(targets), new_events):
            rows = (EventRow(n, path, channel or 1, event) for n, event in enumerate(events, 1))
            # In this order, a kill never leaves a label file without its record.
            found = Detections([(event.start, event.end) for event in events], channel)
            write_provenance(targets[path], path, detector, found)
            write_text(targets[path], form.header + "".join(map(form.line, rows)))
        if skipped:
            logger.info("Skipping %s that had been done.", counted(len(skipped), "recording"))


def _thresholds(texts: list[str], labels: list[str]) -> dict[str, float]:
    """Parse thresholds by class. One that names a class overrides one for all classes.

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
