"""What lets a shared model recognise its training data, without giving any one clip away."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from speechbrain_protos.files import digest, file_digest

if TYPE_CHECKING:
    from speechbrain_protos.corpora.records import Clip

_USUAL_BUCKET, _SMALLEST_BUCKET = 4, 3  # clips
_MAX_BUCKETS = 64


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
        own, others = _buckets(trained, count), _buckets(tested, count)
        with_tested = (clips + others[number] for number, clips in own.items())
        record = cls(test_fold=test_fold, buckets={count: _digests([*own.values(), *with_tested])})
        if tested and all(clip.digest for clip in trained):
            ids, trained_ids = _sorted_ids([*trained, *tested]), set(map(_id, trained))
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

    def recognises(self, clips: Sequence["Clip"]) -> bool:
        """Whether some are training clips. If they are few, they may go unnoticed."""
        return any(
            set(digests).intersection(_digests(_buckets(clips, count).values()))
            for count, digests in self.buckets.items()
        )


def _id(clip: "Clip") -> str:
    return repr(clip.audio_id)


def _sorted_ids(clips: Iterable["Clip"]) -> list[str]:
    return sorted(set(map(_id, clips)))


def _buckets(clips: Iterable["Clip"], count: int) -> dict[int, list["Clip"]]:
    """The first few buckets, so that only a few files need be read."""
    buckets = defaultdict(list)
    for clip in clips:
        number = zlib.crc32(ascii([clip.path.stem, f"{clip.start:.2f}"]).encode()) % count
        if number < _MAX_BUCKETS:
            buckets[number].append(clip)
    return buckets


def _digests(buckets: Iterable[list["Clip"]]) -> list[str]:
    digests, read = set(), cache(file_digest)
    for clips in buckets:
        with suppress(OSError):  # a recipe's manifest may not name its files
            members = {(clip.digest or read(clip.path), f"{clip.start:.2f}") for clip in clips}
            if len(members) >= _SMALLEST_BUCKET:
                digests.add(digest(sorted(members))[:12])
    return sorted(digests)
