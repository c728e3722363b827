"""Score a trained model on labelled clips, on the events in long recordings, or on trials."""

import argparse
import math
from pathlib import Path

from speechbrain_protos.cli.models import (
    add_model_arguments,
    add_reading_arguments,
    reading_options,
)
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import check_writable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, with_audio=False)
    parser.add_argument("data", metavar="DATA", type=Path, nargs="?", help="as for train")
    parser.add_argument(
        "--trials",
        type=Path,
        metavar="FILE",
        help="in place of DATA: a list of pairs, as VoxCeleb or Kaldi has it",
    )
    parser.add_argument(
        "--events", type=Path, metavar="FILE", help="in place of DATA: labels of long recordings"
    )
    parser.add_argument(
        "--false_alarms_an_hour",
        type=float,
        default=10,
        metavar="N",
        help="with --events, find the threshold for this rate (default: 10)",
    )
    parser.add_argument("--output_folder", type=Path, metavar="OUT", required=True)
    parser.add_argument(
        "--false_rejection_rate",
        type=float,
        metavar="RATE",
        help="for scoring labels that the model lacks (default: 0.05)",
    )
    add_reading_arguments(parser, "score only this fold")


def run(options: argparse.Namespace) -> None:
    folder = options.output_folder
    if [options.data, options.trials, options.events].count(None) != 2:
        raise InputError("Give either DATA, --events or --trials.")
    if not 0 <= options.false_alarms_an_hour < math.inf:
        raise InputError("--false_alarms_an_hour must be a number, 0 or more.")
    if options.events and (options.test_fold is not None or options.skip_bad_files):
        raise InputError("--events scores all of its recordings, with no fold and none skipped.")
    if (folder / "run.json").exists():
        raise InputError(f"{folder} holds a run and its scores. Choose another --output_folder.")
    check_writable(folder, "output_folder")

    from speechbrain_protos.detection.evaluation import evaluate_events
    from speechbrain_protos.detection.report import write_event_evaluation
    from speechbrain_protos.inference.classifier import load_predictor
    from speechbrain_protos.pipeline.evaluate import evaluate, unknown_in_words
    from speechbrain_protos.pipeline.report import summary
    from speechbrain_protos.reporting.verification import write_verification
    from speechbrain_protos.scoring.trials import score_trials

    predictor, model = load_predictor(
        options.model, options.false_rejection_rate, options.device, options.trust
    )
    if options.events:
        rate = options.false_alarms_an_hour
        reading = reading_options(options)
        events = evaluate_events(
            predictor, options.events, rate, Path(options.model).parent, **reading
        )
        print(write_event_evaluation(folder, options.model, events))
    elif options.trials:
        verification = score_trials(predictor, options.trials, options.data_root)
        print(write_verification(folder, options.model, verification))
    else:
        reading = reading_options(options)
        results = evaluate(predictor, model, options.data, reading, options.model, folder)
        print(*summary(results), *unknown_in_words(results), sep="\n")
    print(f"Report: {folder / 'report.html'}")
