"""What lets a shared model recognise its training data, without giving any one clip away."""

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from speechbrain_protos.files import digest, file_digest

if TYPE_CHECKING:
    from speechbrain_protos.corpora.records import Clip

_USUAL_BUCKET, _SMALLEST_BUCKET = 4, 3  # clips
_MAX_BUCKETS = 64
_MAX_SEARCHED = 10  # clips of a bucket; its subsets double with each

_Member = tuple[str, str]  # a file's digest, and where in it the clip starts


class TrainedOn(BaseModel):
    """Digests of sets of clips. Only someone who has all the clips of a set can match its digest.

    One set is the whole corpus. The others are a few small buckets, which a corpus that has gained
    or lost clips still has some of. A hash of a clip's file name picks its bucket.
    """

    corpus: str = ""
    is_trained: str = ""  # a bit for each of the corpus's clips, in hexadecimal
    test_fold: int | None = None
    buckets: dict[int, list[str]] = {}  # by the number of buckets that the clips were put in

    @classmethod
    def of(
        cls, trained: Sequence["Clip"], tested: Sequence["Clip"] = (), test_fold: int | None = None
    ) -> "TrainedOn":
        """`trained` are the clips that the model was trained or validated on."""
        count = max(1, len(trained) // _USUAL_BUCKET)
        buckets = (_members(trained, indices) for indices in _buckets(trained, count))
        digests = [_digest(bucket) for bucket in buckets if len(bucket) >= _SMALLEST_BUCKET]
        record = cls(test_fold=test_fold, buckets={count: sorted(digests)})
        if tested and all(clip.digest for clip in trained):
            ids = _sorted_ids([*trained, *tested])
            trained_ids = set(map(_id, trained))
            record.corpus = digest(ids)
            record.is_trained = np.packbits([name in trained_ids for name in ids]).tobytes().hex()
        return record

    def and_earlier(self, earlier: "TrainedOn | None") -> "TrainedOn":
        """With the buckets of the model that this one started from."""
        buckets = dict(earlier.buckets if earlier else {})
        for count, digests in self.buckets.items():
            buckets[count] = sorted({*digests, *buckets.get(count, ())})
        return self.model_copy(update={"buckets": buckets})

    def training_clips(self, clips: Sequence["Clip"]) -> list[int] | None:
        """Their indices, if these clips are the model's own corpus."""
        ids = _sorted_ids(clips)
        if digest(ids) != self.corpus:
            return None
        bits = np.unpackbits(np.frombuffer(bytes.fromhex(self.is_trained), np.uint8))
        is_trained = dict(zip(ids, bits, strict=False))
        return [index for index, clip in enumerate(clips) if is_trained[_id(clip)]]

    def recognised(self, clips: Sequence["Clip"]) -> set[int]:
        """The indices of some of the training clips among these. A few alone may go unnoticed."""
        found = set[int]()
        for count, digests in self.buckets.items():
            known = set(digests)
            for indices in _buckets(clips, count):
                members = _members(clips, indices)
                for subset in _subsets(members):
                    if _digest(subset) in known:
                        found.update(index for member in subset for index in members[member])
        return found


def _id(clip: "Clip") -> str:
    return repr(clip.audio_id)


def _sorted_ids(clips: Iterable["Clip"]) -> list[str]:
    return sorted(set(map(_id, clips)))


def _buckets(clips: Sequence["Clip"], count: int) -> list[list[int]]:
    """The indices in the first few buckets, so that only a few files need be read."""
    buckets = defaultdict(list)
    for index, clip in enumerate(clips):
        number = zlib.crc32(ascii([clip.path.stem, f"{clip.start:.2f}"]).encode()) % count
        if number < _MAX_BUCKETS:
            buckets[number].append(index)
    return list(buckets.values())


def _members(clips: Sequence["Clip"], indices: list[int]) -> dict[_Member, list[int]]:
    members, read = defaultdict(list), cache(file_digest)
    with suppress(OSError):  # a recipe's manifest may not name its files
        for index in indices:
            clip = clips[index]
            members[clip.digest or read(clip.path), f"{clip.start:.2f}"].append(index)
    return members


def _subsets(members: Collection[_Member]) -> Iterator[Collection[_Member]]:
    """A bucket of other data may hold test clips and new ones, beside the training clips."""
    smallest = _SMALLEST_BUCKET if len(members) <= _MAX_SEARCHED else len(members)
    for size in range(smallest, len(members) + 1):
        yield from combinations(members, size)


def _digest(members: Iterable[_Member]) -> str:
    return digest(sorted(members))[:12]
