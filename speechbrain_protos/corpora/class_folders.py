"""A folder with a sub-folder for each class."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from speechbrain_protos.corpora.columns import split_called
from speechbrain_protos.corpora.records import Clip, Corpus
from speechbrain_protos.errors import some


def read_class_folders(folder: Path, recordings: Sequence[Path]) -> Corpus:
    clips, bad_rows, inner = [], [], set()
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
    return [f"{folder}: these folders hold no audio, and are left out: {some(empty)}"] * bool(empty)
