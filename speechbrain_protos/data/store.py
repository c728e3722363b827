"""Arrays on disk, in a few large shards. Any number of runs and ranks can share the folder.

A shard is a sequence of NumPy's `.npy` records, with an index of their places and checksums. Each
writer appends to a shard of its own, so nothing rests on locks, which many clusters don't honour.
"""

import hashlib
import io
import mmap
import os
import shutil
import struct
import threading
import time
import uuid
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from speechbrain_protos.files import digest, writing

CACHE_FORMAT = 3
_SHARD_BYTES = 2 << 30
_PLACE = struct.Struct("<QQI")  # a record's offset, size and checksum
_INDEX_ROW = struct.Struct(f"16s{_PLACE.size}s")  # its name and place
_NOWHERE = bytes(_PLACE.size)


def name_of(key: object) -> bytes:
    """A key is made of plain numbers, strings, tuples and lists."""
    return hashlib.blake2b(repr(key).encode(), digest_size=16).digest()


class Store:
    """`kind` names everything but the key that the arrays depend on.

    >>> store = Store(getfixture("tmp_path"), kind="squares")
    >>> store.put(3, np.array([9]))
    >>> store.get(3), store.get(4)
    (array([9]), None)
    """

    def __init__(self, folder: Path, kind: object):
        self.folder = folder / digest(CACHE_FORMAT, kind)
        self._shards: dict[str, _Shard] = {}
        self._own: dict[tuple[int, int], Path] = {}  # by process and thread

    def __getstate__(self) -> dict[str, object]:
        return {"folder": self.folder, "_shards": {}, "_own": {}}

    def get(self, key: object) -> np.ndarray | None:
        """None if the entry is missing or damaged."""
        if (values := self._read(name := name_of(key))) is None:
            self._refresh()
            values = self._read(name)
        return values

    def sizes(self, keys: Iterable[object]) -> list[int]:
        """Each entry's bytes, or 0 if it is missing. It reads only indexes, so sees no damage."""
        self._refresh()
        places: dict[bytes, bytes] = {}
        for shard in self._shards.values():
            places |= shard.places
        return [_PLACE.unpack(places.get(name_of(key), _NOWHERE))[1] for key in keys]

    def free_bytes(self) -> int:
        existing = next(folder for folder in self.folder.absolute().parents if folder.exists())
        return shutil.disk_usage(existing).free

    def values(self) -> Iterator[np.ndarray]:
        """Every sound entry."""
        self._refresh()
        entries = (shard.read(name) for shard in self._shards.values() for name in shard.places)
        return (values for values in entries if values is not None)

    def put(self, key: object, values: np.ndarray) -> None:
        self.put_all([(key, values)])

    def put_all(self, entries: Iterable[tuple[object, np.ndarray]]) -> None:
        """An entry counts once the index has it, so a kill leaves none half written."""
        writer = os.getpid(), threading.get_ident()
        name = f"{time.time_ns():x}-{uuid.uuid4().hex[:8]}.npy"
        path = self._own.pop(writer, self.folder / name)  # after a failure, start another
        records, rows = io.BytesIO(), []
        for key, values in entries:
            first = records.tell()
            np.lib.format.write_array(records, np.require(values, requirements="C"), (1, 0), False)
            checksum = zlib.crc32(records.getbuffer()[first:], zlib.crc32(own := name_of(key)))
            rows.append((own, first, records.tell() - first, checksum))
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            end = _append(path, records.getbuffer())
            index = (own + _PLACE.pack(end + first, *rest) for own, first, *rest in rows)
            _append(path.with_suffix(".index"), b"".join(index))
        if end + records.tell() < _SHARD_BYTES:
            self._own[writer] = path

    def _read(self, name: bytes) -> np.ndarray | None:
        for shard in self._shards.values():
            if name in shard.places and (values := shard.read(name)) is not None:
                return values
        return None

    def _refresh(self) -> None:
        """Take in what has been written since. The oldest shard comes first, for every reader."""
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
        self._index, self._index_read = index, 0

    @cached_property
    def _descriptor(self) -> int:
        file = self._index.with_suffix(".npy").open("rb", buffering=0)
        weakref.finalize(self, file.close)
        return file.fileno()

    def refresh(self) -> None:
        with self._index.open("rb") as file:
            file.seek(first := self._index_read)
            rows = file.read()
        whole = len(rows) - len(rows) % _INDEX_ROW.size
        self.places.update(_INDEX_ROW.iter_unpack(rows[:whole]))
        self._index_read = first + whole

    def read(self, name: bytes) -> np.ndarray | None:
        """Only this record is mapped, or all that was ever read would count as a rank's memory."""
        offset, size, checksum = _PLACE.unpack(self.places[name])
        skip = offset % mmap.ALLOCATIONGRANULARITY
        try:
            with mmap.mmap(
                self._descriptor, skip + size, offset=offset - skip, access=mmap.ACCESS_READ
            ) as mapped:
                record = mapped[skip:]
        except (OSError, ValueError, OverflowError):  # the shard is gone, or ends before it
            return None
        if not record or zlib.crc32(record, zlib.crc32(name)) != checksum:
            return None
        start = 10 + int.from_bytes(record[8:10], "little")
        shape, _, dtype = _header(record[8:start])
        return np.frombuffer(record, dtype, offset=start).reshape(shape).copy()


@lru_cache(maxsize=1_024)
def _header(text: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Parsing it takes longer than all the rest of a read."""
    return np.lib.format.read_array_header_1_0(io.BytesIO(text))


def _append(path: Path, content: bytes | memoryview) -> int:
    """Add all of `content` to a file or none of it, and return where it starts."""
    end = path.stat().st_size if path.exists() else 0
    try:
        with path.open("ab") as file:
            file.write(content)
    except OSError:
        with suppress(FileNotFoundError):
            os.truncate(path, end)
        raise
    return end
