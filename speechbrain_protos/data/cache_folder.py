"""Keeping the cache folder private to its owner, and within its size."""

import os
import time
from contextlib import suppress
from pathlib import Path

from speechbrain_protos.errors import InputError

SIZE_VARIABLE, USUAL_GIGABYTES = "SPEECHBRAIN_PROTOS_CACHE_GB", 20
_IN_USE_SECONDS = 24 * 3_600  # a shard used more recently may belong to a run in progress
_STARTED = time.time()
_STORE = "[0-9a-f]" * 32
# The cache's sub-folders, with where each has its stores. Nothing else in it is ever touched.
_SECTIONS = {"clips": f"*/*/{_STORE}", "features": _STORE, "factors": _STORE, "codebooks": _STORE}


def make_private(folder: Path) -> None:
    """Close the cache that `folder` lies in to other users: it holds the decoded recordings."""
    root = _root(folder)
    if root is None:
        return
    folders = [root / name for name in _SECTIONS]
    with suppress(OSError):
        if set(os.listdir(root)) <= set(_SECTIONS):  # otherwise the folder has other uses too
            folders.append(root)
    for each in folders:
        with suppress(OSError):  # it is not there yet, or the disk has no permissions
            if each == root or any(each.glob(_SECTIONS[each.name])):
                each.chmod(0o700)


def drop_least_recently_used(root: Path) -> None:
    """Delete shards until the cache is within its size.

    Call it only once the job has looked up all that it needs, which marks those shards as used.
    """
    in_use_since = min(_STARTED, time.time() - _IN_USE_SECONDS)
    shards = []
    for section, stores in _SECTIONS.items():
        with suppress(OSError):  # another run may be deleting the same shard
            for index in root.glob(f"{section}/{stores}/*.index"):
                size = index.with_suffix(".npy").stat().st_size
                shards.append((index.stat().st_mtime, size, index))
    excess = sum(size for _, size, _ in shards) - _most_bytes()
    for last_used, size, index in sorted(shards):
        if excess <= 0 or last_used >= in_use_since:
            break
        with suppress(OSError):
            index.unlink()
            index.with_suffix(".npy").unlink()
        excess -= size


def _root(folder: Path) -> Path | None:
    """CACHE, from a folder of stores such as CACHE/features or CACHE/clips/NAME/audio."""
    if folder.name in _SECTIONS:
        return folder.parent
    return folder.parents[2] if folder.parent.parent.name == "clips" else None


def _most_bytes() -> float:
    text = os.environ.get(SIZE_VARIABLE) or USUAL_GIGABYTES
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"{SIZE_VARIABLE} must be a number of gigabytes, and is {text!r}.")
