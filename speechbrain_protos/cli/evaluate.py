"""Score a trained model on labelled clips, or on a list of speaker-verification trials."""

import argparse
from pathlib import Path

from speechbrain_protos.cli.models import (
    add_model_arguments,
    add_reading_arguments,
    reading_settings,
)
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import check_writable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, with_audio=False)
    parser.add_argument("data", metavar="DATA", type=Path, nargs="?", help="as for train")
    parser.add_argument(
        "--trials", type=Path, metavar="FILE", help="in place of DATA: lines of 1|0 PATH PATH"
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
    if (options.data is None) == (options.trials is None):
        raise InputError("Give either DATA or --trials.")
    if (folder / "run.json").exists():
        raise InputError(f"{folder} holds a run and its scores. Choose another --output_folder.")
    check_writable(folder, "output_folder")

    from speechbrain_protos.inference.classifier import load_predictor
    from speechbrain_protos.inference.evaluation import evaluate, score_trials
    from speechbrain_protos.reporting.evaluation import write_evaluation, write_verification

    predictor, model = load_predictor(
        options.model, options.false_rejection_rate, options.device, options.trust
    )
    if options.trials:
        verification = score_trials(predictor, options.trials, options.data_root)
        print(write_verification(folder, options.model, verification))
    else:
        evaluation = evaluate(predictor, model, options.data, reading_settings(options))
        print(write_evaluation(folder, options.model, evaluation))
    print(f"Report: {folder / 'report.html'}")
