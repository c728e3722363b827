"""Arguments of the commands that take a trained model."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from speechbrain_protos.cli.console import print_error
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import check_writable

if TYPE_CHECKING:
    from speechbrain_protos.inference.classifier import Classifier

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def add_model_arguments(
    parser: argparse.ArgumentParser, with_audio: bool = True, with_device: bool = True
) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="RUN/model, an exported folder, or a Hub name"
    )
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


def add_reading_arguments(parser: argparse.ArgumentParser, fold_help: str | None = None) -> None:
    parser.add_argument("--label_column", metavar="NAME", help="the column that holds the labels")
    parser.add_argument("--label_separator", metavar="TEXT", help="between the labels in one cell")
    parser.add_argument("--data_root", type=Path, metavar="FOLDER", help="where the paths start")
    if fold_help is None:
        return
    parser.add_argument("--test_fold", type=int, metavar="N", help=fold_help)
    parser.add_argument(
        "--skip_bad_files",
        nargs="?",
        const="True",
        choices=["True", "False"],
        help="leave out clips that can't be used",
    )


def reading_options(options: argparse.Namespace) -> dict[str, Any]:
    from speechbrain_protos.corpora.audio_folder import READING

    given = {name: getattr(options, name, None) for name in READING}
    return {name: value for name, value in given.items() if value is not None}


def check_output(path: Path | None, option: str) -> None:
    """Refuse a folder or a recording as output: `--html *.wav` would overwrite the first one."""
    from speechbrain_protos.audio import is_audio

    if path is None:
        return
    if path.is_dir() or (path.exists() and is_audio(path)):
        kind = "a folder" if path.is_dir() else "a recording"
        raise InputError(f"--{option} takes the name of a file to write, and {path} is {kind}.")
    check_writable(path.parent, option)


class FileLoop:
    """Processes many recordings. A bad one is reported, and fails the command only at its end."""

    def __init__(self, doing: str, prints_rows: bool):
        self.doing = doing
        self.failed = False
        # A bar would only garble rows that go to the same terminal.
        self.hidden = (prints_rows and sys.stdout.isatty()) or None

    def __enter__(self) -> "FileLoop":
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if self.failed and kind is None:
            sys.exit(1)

    def each(
        self, items: Sequence[Item], answers: Callable[[Item], Iterable[Answer | InputError]]
    ) -> Iterator[tuple[Item, Answer]]:
        """Each item with each of its `answers`, which raises or yields the error of a bad one."""
        from tqdm import tqdm

        from speechbrain_protos.audio import AudioError

        for item in tqdm(
            items, self.doing, unit="file", disable=self.hidden or len(items) < 2 or None
        ):
            try:
                for answer in answers(item):
                    if isinstance(answer, InputError):
                        raise answer
                    yield item, answer
            except AudioError as error:
                print_error(error)
                self.failed = True


def audio_files(names: Iterable[str]) -> list[Path]:
    from speechbrain_protos.audio import find_audio

    files = []
    for path in map(Path, names):
        if path.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl"):
            raise InputError(f"{path} looks like a manifest. Give audio files, or their folder.")
        found = [path]
        if path.is_dir():  # a pipe that lies among the recordings would never end
            found = [file for file in find_audio(path) if not file.is_fifo()]
        if not found:
            raise InputError(f"{path} holds no audio files.")
        files += found
    return files
