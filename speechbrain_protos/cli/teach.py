"""Add classes or clips to a ridge model, or negatives or a threshold to any, with no old data."""

import argparse
from pathlib import Path

from speechbrain_protos.cli.models import (
    add_model_arguments,
    add_reading_arguments,
    reading_options,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, with_audio=False)
    parser.add_argument(
        "data", metavar="DATA", type=Path, nargs="?", help="class folders, or a manifest"
    )
    parser.add_argument(
        "--negatives", type=Path, metavar="DATA", help="sounds of no class, such as false alarms"
    )
    parser.add_argument(
        "--threshold", type=float, metavar="T", help="for detect, as evaluate --events recommends"
    )
    parser.add_argument(
        "--output_folder", type=Path, metavar="NEW_MODEL", required=True, help="a new folder"
    )
    parser.add_argument("--layout", type=Path, metavar="FILE", help="a row for each new class")
    parser.add_argument(
        "--nuisance", metavar="COLUMNS", default="", help="what the classes must not be learnt from"
    )
    parser.add_argument("--cache_folder", type=Path, metavar="FOLDER", help="for the features")
    parser.add_argument(
        "--keep_sums",
        choices=["True", "False"],
        default="False",
        help="also put the sums that teach needs in the model folder",
    )
    add_reading_arguments(parser, "leave this fold out")


def run(options: argparse.Namespace) -> None:
    from speechbrain_protos.pipeline.teach import teach

    class_results = teach(
        options.model,
        options.data,
        options.output_folder,
        layout=options.layout,
        negatives=options.negatives,
        threshold=options.threshold,
        nuisance=[name.strip() for name in options.nuisance.split(",") if name.strip()],
        cache_folder=options.cache_folder,
        keep_sums=options.keep_sums == "True",
        device=options.device,
        trust=options.trust,
        **reading_options(options),
    )
    for result in class_results:
        print(result)
    if any(result.clips < 10 for result in class_results):
        print("With under ten clips a class these figures are rough, and more clips will help.")
    print(f"Model: {options.output_folder}")
