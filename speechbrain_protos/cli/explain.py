"""Explain predictions: the reasons, the moments that mattered, and what would change them."""

import argparse
from collections import Counter
from itertools import count
from pathlib import Path

from speechbrain_protos.cli.models import (
    FileLoop,
    add_model_arguments,
    audio_files,
    check_output,
    load_classifier,
)
from speechbrain_protos.files import check_writable, write_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write JSON")
    parser.add_argument(
        "--html", type=Path, metavar="FILE", help="also write a page with the audio"
    )
    parser.add_argument("--edits", type=Path, metavar="FOLDER", help="keep the edited audio here")


def run(options: argparse.Namespace) -> None:
    from speechbrain_protos.explain.pages import as_text, write_page

    files = audio_files(options.files)
    check_output(options.json, "json")
    check_output(options.html, "html")
    if options.edits:
        check_writable(options.edits, "edits")
    stems = Counter(path.stem.casefold() for path in files)
    classifier = load_classifier(options)
    numbers = count(1)

    def explained(path: Path) -> list[dict]:
        edits = options.edits
        number = next(numbers)
        if edits and stems[path.stem.casefold()] > 1:  # or they would overwrite each other's
            edits = edits / str(number)
        return [{"path": str(path), **classifier.explain(path, edits=edits)}]

    with FileLoop("Explaining", prints_rows=True) as loop:
        explanations = []
        for _, explanation in loop.each(files, explained):
            explanations.append(explanation)
            print(as_text(explanation))
        if options.json and explanations:
            write_json(options.json, explanations)
        if options.html and explanations:
            write_page(explanations, options.model, options.html)
