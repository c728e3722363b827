"""A user's own data: a folder with a sub-folder for each class, or a manifest."""

import os
import unicodedata
from pathlib import Path

from speechbrain_protos.audio import find_audio
from speechbrain_protos.corpora.manifest import read_manifest
from speechbrain_protos.corpora.records import Clip, Corpus
from speechbrain_protos.errors import InputError


def read_audio_folder(
    folder: Path, label_column: str = "label", data_root: Path | None = None
) -> Corpus:
    """Read a folder of class sub-folders, or a manifest, to which the other arguments apply."""
    folder = Path(os.path.abspath(folder))
    if folder.is_file():
        return read_manifest(folder, label_column, data_root)
    if not folder.is_dir():
        raise InputError(f"{folder} does not exist. Give a folder of classes or a CSV manifest.")

    clips, bad_rows = [], []
    for path in find_audio(folder):
        top, *below = path.relative_to(folder).parts
        if below:
            clips.append(Clip(path, unicodedata.normalize("NFC", top)))
        else:
            bad_rows.append(f"{path}: it has no class; move it into a sub-folder")
    corpus = Corpus(folder.name, clips, bad_rows=bad_rows)
    if len(corpus.labels) < 2:
        raise InputError(
            f"{folder} needs a sub-folder of WAV, FLAC, Ogg or MP3 files for each of at least two "
            f"classes, and has {len(corpus.labels)}. For other layouts, give a CSV manifest."
        )
    if {label.lower() for label in corpus.labels} >= {"train", "test"}:
        raise InputError(
            f"The sub-folders of {folder} look like splits, not classes. Give a manifest with the "
            "columns path, label and split."
        )
    return corpus
