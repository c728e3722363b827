"""Check a corpus: list every problem, with class counts, durations and sample rates."""

import argparse
import statistics
import sys
import tempfile
from collections import Counter
from typing import TYPE_CHECKING

from speechbrain_protos.cli.overrides import add_data_argument, add_overrides, file_and_flags
from speechbrain_protos.cli.slips import refuse_slips
from speechbrain_protos.errors import counted

if TYPE_CHECKING:
    from speechbrain_protos.config.recipe import Request
    from speechbrain_protos.pipeline.train import OwnCode

_NOTES_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_argument(parser)
    add_overrides(
        parser,
        shown=[
            "label_column",
            "label_separator",
            "targets",
            "data_root",
            "test_fold",
            "data_folder",
        ],
    )


def run(options: argparse.Namespace) -> None:
    from speechbrain_protos.config.recipe import Request
    from speechbrain_protos.config.script import run_script, script_of

    path, flags = file_and_flags(options)
    script = script_of(path)
    refuse_slips(Request.parse(path, flags), has_own_code=bool(script))

    from speechbrain_protos.pipeline.train import NO_CODE

    with tempfile.TemporaryDirectory() as scratch:  # for any manifests that the recipe prepares
        flags |= {"output_folder": scratch}
        if path and script:
            run_script(script, path, flags, instead=_check)
        else:
            _check(Request.parse(path, flags), NO_CODE)


def _check(request: "Request", code: "OwnCode") -> None:
    from speechbrain_protos.corpora.splits import class_sizes
    from speechbrain_protos.pipeline.check import checked_data

    data, splits, found = checked_data(request, code)
    for note in data.corpus.notes[:_NOTES_SHOWN]:
        print(note)
    for line in data.task.describe(data.clips):
        print(line)
    seconds = [clip.seconds for clip in data.clips]
    if seconds:
        rates = sorted(Counter(clip.sample_rate for clip in data.clips).items())
        print(
            f"{len(seconds)} usable clips in {data.outputs_in_words}, {sum(seconds) / 60:.1f} min"
        )
        median = statistics.median(seconds)
        print(f"durations: {min(seconds):.2f} to {max(seconds):.2f} s, median {median:.2f} s")
        print("sample rates:", ", ".join(f"{rate} Hz ({count} clips)" for rate, count in rates))
        counts = [class_sizes(data.clips[index] for index in split) for split in splits]
        rows = {name: [split[name] for split in counts] for name in data.names}
        rows = rows or {"all": list(map(len, splits))}
        width = max(map(len, ["class", *rows]))
        print(f"\n{'class' if data.names else '':{width}}  clips  train  valid   test")
        for name, row in rows.items():
            print(f"{name:{width}}" + "".join(f"{count:7}" for count in [sum(row), *row]))
        print()
    problems = found.bad_clips + found.errors
    for kind, lines in (("warning", found.warnings), ("problem", problems)):
        for line in lines:
            print(f"{kind}: {line}")
    if problems:
        print(f"{counted(len(problems), 'problem')} found.")
        sys.exit(1)
    elif found.warnings:
        print(f"Training can start, with {counted(len(found.warnings), 'warning')} to read first.")
    else:
        print("No problems found.")
