"""Arrays on disk, one file each. Any number of runs can share the folder."""

from pathlib import Path

import numpy as np

from speechbrain_protos.files import atomic_file, digest

CACHE_FORMAT = 2  # raise it when the same key comes to mean other values


class Store:
    """`kind` names everything but the audio that the arrays depend on."""

    def __init__(self, folder: Path, kind: object):
        self.folder = folder / digest(CACHE_FORMAT, kind)

    def get(self, key: object) -> np.ndarray | None:
        """None if the entry is missing, or fails its archive's checksum."""
        try:
            with self._path(key).open("rb") as file:
                return np.load(file)["values"]
        except Exception:  # damaged bytes can trip any step of the reader
            return None

    def put(self, key: object, values: np.ndarray) -> None:
        with atomic_file(self._path(key)) as partial:
            np.savez(partial, values=values)

    def _path(self, key: object) -> Path:
        name = digest(key)
        return self.folder / name[:2] / f"{name}.npz"
