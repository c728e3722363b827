"""Arrays on disk, in a few large shards. Any number of runs and ranks can share the folder.

A shard is a sequence of NumPy's `.npy` records, with an index of their places and checksums. Each
writer appends to a shard of its own, so nothing rests on locks, which many clusters don't honour.
Shards are read with plain reads and never held open, so any file system and any number will do.
"""

import hashlib
import io
import os
import shutil
import struct
import threading
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from speechbrain_protos.data import cache_folder
from speechbrain_protos.files import digest, writing

CACHE_FORMAT = 3
_SHARD_BYTES = 2 << 30
_PLACE = struct.Struct("<QQI")  # a record's offset, size and checksum
_INDEX_ROW = struct.Struct(f"16s{_PLACE.size}s")  # its name and place
_MARK_EVERY = 600  # seconds between two notes that a shard is still in use


def name_of(key: object) -> bytes:
    """Hash a key, which is made of plain numbers, strings, tuples and lists."""
    return hashlib.blake2b(repr(key).encode(), digest_size=16).digest()


class Store:
    """A key-value store of arrays. `kind` identifies all else that the values depend on.

    >>> store = Store(getfixture("tmp_path"), kind="squares")
    >>> store.put(3, np.array([9]))
    >>> store.get(3), store.get(4)
    (array([9]), None)
    """

    def __init__(self, folder: Path, kind: object):
        self.folder = folder / digest(CACHE_FORMAT, kind)
        self._shards: dict[str, _Shard] = {}
        self._being_written: dict[tuple[int, int], Path] = {}  # by process and thread
        cache_folder.make_private(folder)

    def __getstate__(self) -> dict[str, object]:
        return {"folder": self.folder, "_shards": {}, "_being_written": {}}

    def get(self, key: object) -> np.ndarray | None:
        """None if the entry is missing or damaged."""
        name = name_of(key)
        values = self._read(name)
        if values is None:
            self._refresh()
            values = self._read(name)
        return values

    def sizes(self, keys: Iterable[object]) -> list[int]:
        """Each entry's bytes, or 0 if it is missing. It reads only indexes, so sees no damage."""
        self._refresh()
        names = list(map(name_of, keys))
        sizes = dict.fromkeys(names, 0)
        for shard in self._shards.values():
            for name in shard.places.keys() & sizes.keys():
                sizes[name] = _PLACE.unpack(shard.places[name])[1]
                shard.mark_used()
        return [sizes[name] for name in names]

    def mark_used(self) -> None:
        """Keep every entry from being dropped as unused."""
        self._refresh()
        for shard in self._shards.values():
            shard.mark_used()

    def free_bytes(self) -> int:
        existing = next(folder for folder in self.folder.absolute().parents if folder.exists())
        return shutil.disk_usage(existing).free

    def values(self) -> Iterator[np.ndarray]:
        """Yield every undamaged entry."""
        self._refresh()
        entries = (shard.read(name) for shard in self._shards.values() for name in shard.places)
        return (values for values in entries if values is not None)

    def put(self, key: object, values: np.ndarray) -> None:
        self.put_all([(key, values)])

    def put_all(self, entries: Iterable[tuple[object, np.ndarray]]) -> None:
        """Append the entries. The index is written last, so a kill leaves none half written."""
        writer = os.getpid(), threading.get_ident()
        path = self._being_written.pop(writer, None)  # after a failure, start another
        records = io.BytesIO()
        rows = []
        for key, values in entries:
            name = name_of(key)
            first = records.tell()
            np.lib.format.write_array(records, np.require(values, requirements="C"), (1, 0), False)
            checksum = zlib.crc32(records.getbuffer()[first:], zlib.crc32(name))
            rows.append((name, first, records.tell() - first, checksum))
        with writing(self.folder):
            if path is None or not path.exists():
                path = self._new_shard()
            end = _append(path, records.getbuffer())
            index = (name + _PLACE.pack(end + first, *rest) for name, first, *rest in rows)
            _append(path.with_suffix(".index"), b"".join(index))
        if end + records.tell() < _SHARD_BYTES:
            self._being_written[writer] = path

    def _new_shard(self) -> Path:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        cache_folder.make_private(self.folder.parent)
        return self.folder / f"{time.time_ns():x}-{uuid.uuid4().hex[:8]}.npy"

    def _read(self, name: bytes) -> np.ndarray | None:
        for shard in self._shards.values():
            values = shard.read(name) if name in shard.places else None
            if values is not None:
                return values
        return None

    def _refresh(self) -> None:
        """Read new index entries, oldest shard first, so that all readers agree."""
        shards = {}
        for index in sorted(self.folder.glob("*.index")):
            with suppress(OSError):  # as when the cache is cleared meanwhile
                shard = self._shards.get(index.name) or _Shard(index)
                shard.refresh()
                shards[index.name] = shard
        self._shards = shards


class _Shard:
    def __init__(self, index: Path):
        self.places: dict[bytes, bytes] = {}
        self._index = index
        self._index_read = 0
        self._records = str(index.with_suffix(".npy"))
        self._marked = 0.0

    def mark_used(self) -> None:
        """Touch the index to record the shard's use, since many disks keep no access times."""
        if time.time() - self._marked > _MARK_EVERY:
            self._marked = time.time()
            with suppress(OSError):
                os.utime(self._index)

    def refresh(self) -> None:
        first = self._index_read
        with self._index.open("rb") as file:
            file.seek(first)
            rows = file.read()
        whole = len(rows) - len(rows) % _INDEX_ROW.size
        self.places.update(_INDEX_ROW.iter_unpack(rows[:whole]))
        self._index_read = first + whole

    def read(self, name: bytes) -> np.ndarray | None:
        """None if the record is gone or damaged."""
        offset, size, checksum = _PLACE.unpack(self.places[name])
        try:
            with open(self._records, "rb") as file:
                if offset + size > os.fstat(file.fileno()).st_size:
                    return None
                file.seek(offset)
                record = file.read(size)
        except OSError:  # also a stale handle, when another node has dropped the shard
            return None
        self.mark_used()
        if not record or zlib.crc32(record, zlib.crc32(name)) != checksum:
            return None
        start = 10 + int.from_bytes(record[8:10], "little")
        shape, _, dtype = _header(record[8:start])
        return np.frombuffer(record, dtype, offset=start).reshape(shape).copy()


@lru_cache(maxsize=1_024)
def _header(text: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Parse an array's header. This is cached, since it takes longer than the rest of a read."""
    return np.lib.format.read_array_header_1_0(io.BytesIO(text))


def _append(path: Path, content: bytes | memoryview) -> int:
    """Add all of `content` to a file or none of it, and return where it starts."""
    end = path.stat().st_size if path.exists() else 0
    try:
        with open(path, "ab", opener=partial(os.open, mode=0o600)) as file:
            file.write(content)
    except OSError:
        with suppress(FileNotFoundError):
            os.truncate(path, end)
        raise
    return end
