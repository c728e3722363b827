"""Finding the recordings in a folder."""

import os
from pathlib import Path

from speechbrain_protos.audio.recording import AudioError, Recording

# Files with these suffixes always count as audio, so that a broken one is reported.
_AUDIO = {".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".m4a", ".aac", ".wma"}
_AUDIO |= {".amr", ".3gp", ".caf", ".au", ".sph", ".webm", ".mp4", ".mov", ".mkv", ".avi"}
# Files with these suffixes are common beside recordings, or are stray copies, and are never opened.
_OTHER = {".txt", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".md", ".yaml", ".lab", ".textgrid"}
_OTHER |= {".jpg", ".jpeg", ".png", ".npy", ".npz", ".pt", ".ckpt", ".pkl", ".h5", ".mat", ".ark"}
_OTHER |= {".zip", ".tar", ".gz", ".parquet", ".bak", ".orig", ".tmp", ".part"}


def find_audio(folder: Path) -> list[Path]:
    """Every recording below `folder`, sorted."""
    return list(filter(is_audio, find_files(folder)))


def find_files(folder: Path) -> list[Path]:
    """Every file below `folder`, sorted, without hidden files and archive debris."""
    found = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # a link that leads back up
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        here = Path(parent)
        found += [here / name for name in names if name[0] != "." and name[-1] != "~"]
    return sorted(found, key=lambda path: os.path.normcase(path).split(os.sep))


def is_audio(path: Path) -> bool:
    """Whether a file is named as a recording or, under an unfamiliar name, decodes as one.

    >>> is_audio(Path("memo.M4A")), is_audio(Path("notes.txt"))
    (True, False)
    """
    suffix = path.suffix.lower()
    if suffix in _AUDIO or suffix in _OTHER:
        return suffix in _AUDIO
    try:
        with Recording(path):
            return True
    except AudioError:
        return False


def _raise(error: OSError) -> None:
    raise error
