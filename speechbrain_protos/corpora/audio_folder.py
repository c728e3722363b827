"""Detect how a user's data is organised, and pass it to the matching reader."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from speechbrain_protos.audio import find_files, is_audio
from speechbrain_protos.corpora.cells import column_name, folded
from speechbrain_protos.corpora.columns import split_called, splits_called
from speechbrain_protos.corpora.hugging_face import is_metadata, read_hugging_face
from speechbrain_protos.corpora.kaldi import read_kaldi
from speechbrain_protos.corpora.label_files import (
    holds_detections,
    holds_times,
    pair_up,
    read_file,
    read_label_files,
)
from speechbrain_protos.corpora.labels import read_labels
from speechbrain_protos.corpora.provenance import has_provenance
from speechbrain_protos.corpora.records import Clip, Corpus, join
from speechbrain_protos.corpora.table import NoRows
from speechbrain_protos.errors import InputError, some

# The settings that say how to read data, which the commands that use a model take too.
READING = ("label_column", "label_separator", "data_root", "skip_bad_files", "test_fold")
_TABLES = (".csv", ".tsv", ".json", ".jsonl")


def read_audio_folder(
    folder: str | Path,
    label_column: str = "label",
    data_root: str | Path | None = None,
    *,
    label_separator: str | None = None,
    one_class: bool = False,
) -> Corpus:
    """Read a folder, a manifest or a label file, in any layout that `docs/data.md` lists.

    `label_separator` parts a cell's labels, as ";" and "|" always do.
    With `one_class`, a lone folder of recordings is taken for a class.
    """
    folder = Path(folder)
    root = None if data_root is None else Path(data_root)
    listed = read_any_layout(folder, label_column, root, one_class)
    corpus = read_labels(listed, label_separator)
    if any(clip.row or clip.split for clip in corpus.clips):  # sibling folders differ on purpose
        _refuse_mixed_case(folder, corpus.labels)
    return corpus


def read_any_layout(
    source: Path, label_column: str, data_root: Path | None, one_class: bool
) -> Corpus:
    """Choose the reader. Clips, events and negatives all come through here."""
    path = Path(os.path.abspath(source))
    label_column = column_name(label_column)
    if path.name == "wav.scp" and path.is_file():
        path = path.parent
    if path.is_file():
        return read_file(path, label_column, data_root)
    if path.is_dir():
        return _Folder(path, find_files(path), label_column, data_root, one_class=one_class).read()
    raise InputError(f"{path} does not exist. Give a folder of classes or a CSV manifest.")


@dataclass
class _Folder:
    path: Path
    files: list[Path]
    label_column: str
    data_root: Path | None
    is_split: bool = False
    one_class: bool = False

    def __post_init__(self) -> None:
        self.recordings = list(filter(is_audio, self.files))
        self.depth = len(self.path.parts)
        # The sub-folders that hold data, each with whether it has data in further sub-folders.
        self.nested: dict[str, bool] = defaultdict(bool)
        for file in self.recordings + [file for file in self.files if file.name == "wav.scp"]:
            parts = file.parts[self.depth :]
            if len(parts) > 1:
                self.nested[parts[0]] |= len(parts) > 2 or file.name == "wav.scp"

    def read(self) -> Corpus:
        if (self.path / "wav.scp").is_file():
            return read_kaldi(self.path, self.label_column, self.data_root)
        metadata = list(filter(is_metadata, self.files))
        if metadata:
            return read_hugging_face(self.path, metadata, self.recordings, self.label_column)
        splits = self._split_folders()
        detected = list(filter(has_provenance, self.files))
        in_splits = all(self.path / file.parts[self.depth] in splits for file in detected)
        if not in_splits and 2 * len(detected) >= len(self.recordings):
            pairs = _timed(pair_up(self.files, self.recordings))
            return self._read_label_files({file: [] for file in detected} | pairs)
        tables = [f for f in self.files if f.suffix.lower() in _TABLES and self._is_on_top(f)]
        fewest = 1 if self.is_split or (self.one_class and not tables) else 2
        has_classes = not splits and len(self.nested) >= fewest
        named = splits_called([table.stem for table in tables])
        listed = {table: named[table.stem] for table in tables if table.stem in named}
        if not has_classes and "train" in listed.values():
            parts = {table: self._read_file(table, listed[table] != "train") for table in listed}
            return _as_splits(self.path.name, parts, listed)
        if splits:
            return self._read_splits(splits)

        pairs = pair_up(self.files, self.recordings)
        if has_classes:
            pairs = _timed(pairs)
        if pairs and (not has_classes or 2 * len(pairs) >= len(self.recordings)):
            corpus = self._read_label_files(pairs)
            if corpus.clips or not has_classes:
                return corpus
        if has_classes:
            corpus = read_class_folders(self.path, self.recordings)
            corpus.warnings += empty_folders(self.path, self.recordings)
            corpus.notes += [f"{table.name} is not used; to use it, give it" for table in tables]
            if pairs:
                corpus.warnings.append(
                    "most recordings have no timed labels, so the folders give the classes, and "
                    f"these are not used: {some(text.name for text in pairs)}"
                )
            return corpus
        return self._read_what_is_left(tables)

    def _is_on_top(self, file: Path) -> bool:
        return len(file.parts) == self.depth + 1

    def _read_file(self, table: Path, may_be_empty: bool = False) -> Corpus:
        try:
            return read_file(table, self.label_column, self.data_root)
        except NoRows:
            if not may_be_empty:
                raise
            return Corpus(table.stem, [], warnings=[f"{table.name} lists no clips"])

    def _inside(self, name: str, is_split: bool) -> "_Folder":
        files = [file for file in self.files if file.parts[self.depth] == name]
        return replace(self, path=self.path / name, files=files, is_split=is_split)

    def _split_folders(self) -> dict[Path, str]:
        """Find the split folders. There are none if names such as "train" look like classes."""
        named = splits_called(self.nested)
        if not all(self.nested[name] or split_called(name) for name in named):
            return {}  # such as the classes train_horn and test_tone
        hold_classes = len(named) > 1 and all(self.nested[name] for name in named)
        if self.is_split or not (hold_classes or len(named) == len(self.nested)):
            return {}
        return {self.path / name: split for name, split in named.items()}

    def _read_splits(self, splits: dict[Path, str]) -> Corpus:
        parts = {path: self._inside(path.name, is_split=True).read() for path in splits}
        corpus = _as_splits(self.path.name, parts, splits)
        strays = [name for name in self.nested if self.path / name not in splits]
        if strays:
            corpus.warnings.append(f"these folders are no splits, and are not used: {some(strays)}")
        loose = filter(self._is_on_top, self.recordings)
        corpus.bad_rows += [f"{path}: it has no class; move it into a sub-folder" for path in loose]
        return corpus

    def _read_label_files(self, pairs: dict[Path, list[Path]]) -> Corpus:
        # A label file whose name is mistyped must be reported, and a table may name its own files.
        texts = [file for file in self.files if file.suffix.lower() == ".txt"]
        for text in texts:
            is_empty = not self.recordings and not text.stat().st_size  # Audacity's, with no event
            if is_empty or holds_times(text):
                pairs.setdefault(text, [])
        arguments = self.recordings, self.label_column, self.data_root
        return read_label_files(self.path, pairs, *arguments)

    def _read_what_is_left(self, tables: list[Path]) -> Corpus:
        """With no class folders or label files, look for a table, or for splits one level down."""
        tables = [table for table in tables if table.name == "validated.tsv"] or tables
        detections = [f for f in self.files if f.suffix.lower() == ".csv" and holds_detections(f)]
        if detections and set(tables) <= set(detections):
            return self._read_label_files({table: [] for table in detections})
        if len(tables) == 1:
            return self._read_file(tables[0])
        if any(holds_times(file) for file in self.files if file.suffix.lower() == ".txt"):
            return self._read_label_files({})
        if tables:
            names = some(table.name for table in tables)
            raise InputError(f"{self.path} holds several tables: {names}. Give one of them.")
        if self.is_split:
            return read_class_folders(self.path, self.recordings)
        if self.one_class and self.recordings:
            return read_class_folders(self.path.parent, self.recordings)
        if any(file.suffix == ".parquet" for file in self.files):
            raise InputError(
                f"{self.path} holds Parquet, which is not read. Save the audio as files, and the "
                "table as metadata.csv."
            )
        for name in self.nested:  # there is one at most
            inner = self._inside(name, is_split=False)
            if inner._split_folders():
                return inner.read()
        raise InputError(
            f"{self.path} needs a sub-folder of recordings for each of at least two classes, and "
            f"has {len(self.nested)}. For other layouts, give a CSV manifest, and for one class, "
            "--negatives."
            + "".join(f" {warning}." for warning in empty_folders(self.path, self.recordings))
        )


def _timed(pairs: dict[Path, list[Path]]) -> dict[Path, list[Path]]:
    """Drop transcripts and notes. Beside timed labels, an empty file means no events."""
    timed = set(filter(holds_times, pairs))
    if not timed:
        return {}
    return {text: pairs[text] for text in pairs if text in timed or not text.stat().st_size}


def read_class_folders(folder: Path, recordings: Sequence[Path]) -> Corpus:
    clips = []
    bad_rows = []
    inner = set()
    depth = len(folder.parts)
    for path in recordings:
        top, *below = path.parts[depth:]
        if below:
            clips.append(Clip(path, unicodedata.normalize("NFC", top)))
            inner.update(below[:-1])
        else:
            bad_rows.append(f"{path}: it has no class; move it into a sub-folder")
    corpus = Corpus(folder.name, clips, bad_rows=bad_rows)
    corpus.notes.append("read each sub-folder as a class")
    if {"train", "test"} <= set(map(split_called, inner)):
        corpus.warnings.append(
            "the folders inside the classes look like splits, but are not used as such; put the "
            "splits on top, as in train/dog"
        )
    if clips and all(re.fullmatch(r"(?i)fold\W?_?\d+", label) for label in corpus.labels):
        corpus.warnings.append("the classes look like folds; give the table that has the labels")
    return corpus


def empty_folders(folder: Path, recordings: Sequence[Path]) -> list[str]:
    """A warning for the sub-folders that were perhaps meant as classes."""
    depth = len(folder.parts)
    full = {path.parts[depth] for path in recordings}
    names = sorted(path.name for path in folder.iterdir() if path.is_dir())
    empty = [name for name in names if name not in full and not name.startswith((".", "__MACOSX"))]
    if not empty:
        return []
    return [f"{folder}: these folders hold no audio, and are left out: {some(empty)}"]


def _as_splits(name: str, parts: Mapping[Path, Corpus], splits: dict[Path, str]) -> Corpus:
    """Join parts that are named after their splits."""
    tests = [path for path, split in splits.items() if split == "test"]
    if len(tests) > 1 and "valid" not in splits.values():  # beside test, eval is for validation
        splits = splits | {path: "valid" for path in tests if "eval" in path.name.casefold()}
    for path, part in parts.items():
        part.clips = [replace(clip, split=clip.split or splits[path]) for clip in part.clips]
    corpus = join(name, list(parts.values()))
    corpus.notes.append(", ".join(f"{split} from {path.name!r}" for path, split in splits.items()))
    return corpus


def _refuse_mixed_case(path: Path, labels: list[str]) -> None:
    spellings: dict[str, str] = {}
    for name in labels:
        other = spellings.setdefault(folded(name), name)
        if other != name:
            raise InputError(
                f"In {path}, the labels {other!r} and {name!r} differ only in letter case. Spell "
                "them alike if they are one class, or rename one if they are two."
            )
