"""Tell a damaged checkpoint from a sound one by its files, without loading it."""

import json
import zipfile
from collections.abc import Iterable
from pathlib import Path

import yaml
from speechbrain.utils.checkpoints import METAFNAME, PARAMFILE_EXT, Checkpointer

FILES = "files"  # the key in a checkpoint's metadata


def list_of_files(checkpointer: Checkpointer) -> dict[str, str]:
    """Metadata for the next checkpoint, by which a missing file shows later."""
    return {FILES: " ".join(required_files(checkpointer))}


def required_files(checkpointer: Checkpointer) -> list[str]:
    """The recoverables that SpeechBrain refuses to go on without."""
    return [
        name
        for name in checkpointer.recoverables
        if not (checkpointer.allow_partial_load or checkpointer.optional_recoverables.get(name))
        and "dataloader" not in name
    ]


def damage_in(folder: Path, read_all: bool, usual_files: Iterable[str] = ()) -> str:
    """What is wrong with a checkpoint, or "" if nothing is.

    Unless it may `read_all`, it finds only what a kill can leave. `usual_files` are expected of a
    checkpoint that does not list its own.
    """
    try:
        meta = yaml.load((folder / METAFNAME).read_bytes(), yaml.BaseLoader)
    except (FileNotFoundError, yaml.YAMLError):
        meta = None
    if not isinstance(meta, dict) or "unixtime" not in meta:
        return f"{METAFNAME} is missing or cut off"
    for name in meta[FILES].split() if FILES in meta else usual_files:
        if not (folder / f"{name}{PARAMFILE_EXT}").exists():
            return f"{name}{PARAMFILE_EXT} is missing"
    for path in sorted(filter(Path.is_file, folder.glob(f"*{PARAMFILE_EXT}"))):
        if not _is_whole(path, read_all):
            return f"{path.name} is cut off or corrupt"
    return ""


def _is_whole(path: Path, read_all: bool) -> bool:
    """Torch's files are zip archives, whose index comes last, and ours are JSON."""
    with path.open("rb") as file:
        start = file.read(2)
    try:
        if b"PK".startswith(start):
            with zipfile.ZipFile(path) as archive:
                return not read_all or archive.testzip() is None
        if read_all and start == b'{"':
            json.loads(path.read_bytes())
    except (zipfile.BadZipFile, ValueError):
        return False
    return True
