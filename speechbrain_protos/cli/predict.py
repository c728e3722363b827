"""Classify recordings of any length, as CSV on standard output."""

import argparse
import logging
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from speechbrain_protos.cli.models import (
    FileLoop,
    add_model_arguments,
    audio_files,
    load_classifier,
)
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import csv_line

if TYPE_CHECKING:
    from speechbrain_protos.runtime.predictor import Prediction

logger = logging.getLogger(__name__)

_SPANS_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "--span", action="store_true", help="add the start and end of what the model heard"
    )
    parser.add_argument("--timeline", action="store_true", help="one row for each window")
    parser.add_argument(
        "--window",
        type=float,
        metavar="SECONDS",
        help="the timeline's window; by default the median training clip's length",
    )
    parser.add_argument(
        "--reject", action="store_true", help="answer 'unknown' for a sound unlike every class"
    )
    parser.add_argument(
        "--false_rejection_rate",
        type=float,
        metavar="RATE",
        help="the share of known clips that --reject may turn away (default: 0.05)",
    )


def run(options: argparse.Namespace) -> None:
    from speechbrain_protos.runtime.predictor import USUAL_FALSE_REJECTION_RATE

    files = audio_files(options.files)
    rate = options.false_rejection_rate
    if options.reject and rate is None:
        rate = USUAL_FALSE_REJECTION_RATE
    classifier = load_classifier(options, rate)
    timeline = options.timeline or options.window is not None
    columns = [] if classifier.targets else ["label", "probability"]
    if timeline or options.span:
        columns += ["start", "end"]
    if rate is not None:
        columns += ["distance", "rejected"]
    sys.stdout.write(csv_line(["path", *columns, *classifier.readings]))

    predictions = classifier.predict_files(files)
    notes_left = 0 if "start" in columns else _SPANS_SHOWN

    def answers(path: Path) -> Iterable["Prediction | InputError"]:
        return classifier.timeline(path, options.window) if timeline else [next(predictions)]

    with FileLoop("Predicting", prints_rows=True) as loop:
        for path, answer in loop.each(files, answers):
            cells = (getattr(answer, name) for name in columns)
            readings = answer.readings.values()
            sys.stdout.write(csv_line([str(path), *cells, *readings]))
            if notes_left and answer.end - answer.start < (answer.duration or 0) - 0.1:
                notes_left -= 1
                span = f"{answer.start:.2f} to {answer.end:.2f} s"
                logger.info("%s: heard %s. --span lists this.", path, span)
