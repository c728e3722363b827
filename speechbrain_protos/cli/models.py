"""Arguments of the commands that take a trained model."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speechbrain_protos.errors import InputError
from speechbrain_protos.files import check_writable

if TYPE_CHECKING:
    from speechbrain_protos.inference.classifier import Classifier


def add_model_arguments(
    parser: argparse.ArgumentParser, with_audio: bool = True, with_device: bool = True
) -> None:
    parser.add_argument("model", metavar="MODEL", help="RUN/model, or a name on the Hub")
    parser.add_argument(
        "--trust", action="store_true", help="allow a model whose encoder is its author's own code"
    )
    if with_audio:
        parser.add_argument("files", metavar="FILE_OR_FOLDER", nargs="+", help="audio")
    if with_device:
        parser.add_argument("--device", help="cpu or cuda; by default the GPU, if there is one")


def load_classifier(options: argparse.Namespace, rate: float | None = None) -> "Classifier":
    from speechbrain_protos.inference.classifier import Classifier

    device, trust = options.device, options.trust
    return Classifier(options.model, false_rejection_rate=rate, device=device, trust=trust)


def add_reading_arguments(parser: argparse.ArgumentParser, fold_help: str) -> None:
    parser.add_argument("--label_column", metavar="NAME", help="the column that holds the labels")
    parser.add_argument("--data_root", type=Path, metavar="FOLDER", help="where the paths start")
    parser.add_argument("--test_fold", type=int, metavar="N", help=fold_help)
    parser.add_argument(
        "--skip_bad_files",
        nargs="?",
        const="True",
        choices=["True", "False"],
        help="leave out clips that can't be used",
    )


def reading_settings(options: argparse.Namespace) -> dict[str, Any]:
    from speechbrain_protos.data.dataset import READING

    return {name: value for name in READING if (value := getattr(options, name)) is not None}


def check_output(path: Path | None, option: str) -> None:
    """`--html *.wav` would otherwise write the page over the first recording."""
    from speechbrain_protos.audio import is_audio

    if path is None:
        return
    if path.is_dir() or (path.exists() and is_audio(path)):
        kind = "a folder" if path.is_dir() else "a recording"
        raise InputError(f"--{option} takes the name of a file to write, and {path} is {kind}.")
    check_writable(path.parent, option)


def audio_files(names: Iterable[str]) -> list[Path]:
    from speechbrain_protos.audio import find_audio

    files = []
    for path in map(Path, names):
        if path.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl"):
            raise InputError(f"{path} looks like a manifest. Give audio files, or their folder.")
        found = find_audio(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no audio files.")
        files += found
    return files
