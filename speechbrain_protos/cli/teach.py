"""Add classes, or more clips of old ones, to a ridge model. The old recordings aren't needed."""

import argparse
from pathlib import Path

from speechbrain_protos.cli.models import (
    add_model_arguments,
    add_reading_arguments,
    reading_settings,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, with_audio=False)
    parser.add_argument("data", metavar="DATA", type=Path, help="class folders, or a manifest")
    parser.add_argument(
        "--output_folder", type=Path, metavar="NEW_MODEL", required=True, help="a new folder"
    )
    parser.add_argument("--layout", type=Path, metavar="FILE", help="a row for each new class")
    parser.add_argument("--cache_folder", type=Path, metavar="FOLDER", help="for the features")
    parser.add_argument(
        "--keep_sums",
        choices=["True", "False"],
        default="True",
        help="False: it can't be taught again",
    )
    add_reading_arguments(parser, "leave this fold out")


def run(options: argparse.Namespace) -> None:
    from speechbrain_protos.training.teaching import teach

    lessons = teach(
        options.model,
        options.data,
        options.output_folder,
        layout=options.layout,
        cache_folder=options.cache_folder,
        keep_sums=options.keep_sums == "True",
        device=options.device,
        trust=options.trust,
        **reading_settings(options),
    )
    print(*lessons, sep="\n")
    if min(lesson.clips for lesson in lessons) < 10:
        print("With under ten clips a class these figures are rough, and more clips will help.")
    print(f"Model: {options.output_folder}")
