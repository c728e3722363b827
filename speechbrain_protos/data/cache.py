"""An encoder's features, computed once for each clip's audio."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from speechbrain.utils.distributed import ddp_barrier
from torch import Tensor
from torch.utils.data import get_worker_info

from speechbrain_protos.data.segments import Segment, samples_digest
from speechbrain_protos.data.store import Store
from speechbrain_protos.distributed import (
    gather,
    local_share,
    progress_bar,
    rank_share,
    to_device,
    workers,
    world_size,
)
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.encoders.batching import (
    Features,
    batch_seconds,
    by_length,
    padded,
    unpadded,
)
from speechbrain_protos.errors import InputError
from speechbrain_protos.parallel import map_ahead

logger = logging.getLogger(__name__)

MEMORY_BYTES = 256 << 20  # features that take more are read from disk each time
_LARGE_CACHE_BYTES = 1e9  # report the cache's size from this many bytes up
_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class FeatureCache:
    """`cache[segment]` is that audio's features, [T, F], once `fill` has seen it.

    A frozen encoder runs in `precision`, or for views as it does for augmented audio. A front end
    always runs in fp32.
    """

    def __init__(self, folder: Path, encoder: Encoder, precision: str = "fp32"):
        self.folder = folder
        self.frozen = encoder.frozen
        self._half = _HALF_TYPES.get(precision) if self.frozen else None
        kind = encoder.fingerprint(), samples_digest(), self._half
        self.store = Store(folder / "features", kind)
        self.in_memory = True
        self._memory: dict[object, np.ndarray] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only what a loader's workers need to read the cache."""
        return vars(self) | {"encoder": None, "_segments": ()}

    def __getitem__(self, segment: Segment) -> Tensor:
        key = segment.key
        values = self._memory.get(key)
        if values is None:
            values = self.store.get(key)
            if values is None:
                values = self._compute_again(segment)
            if self.in_memory:
                self._memory[key] = values
        return torch.from_numpy(values)

    def hold(self, segments: Sequence[Segment], features: Tensor) -> None:
        """Use these precomputed features, [segments, T, F]."""
        self._memory.update(zip((s.key for s in segments), features.numpy(), strict=True))

    def fill(
        self, segments: Sequence[Segment], encoder: Encoder, device: str, progress: bool
    ) -> None:
        """Compute what is missing, with the work split between the ranks."""
        self._segments, self.encoder, self._device = segments, encoder, device
        missing = set().union(*gather(self._missing()))
        if missing:
            batches = _batches([segments[index] for index in sorted(missing)], device)
            self._compute(batches[rank_share()], progress)
            ddp_barrier()
            # Something is left only if each node has a cache folder of its own.
            left = {segments[index].key for index in self._missing()}
            shared = [b for b in batches[local_share()] if any(s.key in left for s in b)]
            self._compute(shared, progress)
            ddp_barrier()
            if left:
                self._missing()

    def _missing(self) -> list[int]:
        """Find the segments that are not cached, and note whether the cached ones fit in memory."""
        sizes = self.store.sizes(segment.key for segment in self._segments)
        self.in_memory = sum(sizes) <= MEMORY_BYTES
        absent = (index for index, size in enumerate(sizes) if not size)
        return [index for index in absent if self._segments[index].key not in self._memory]

    def _compute(self, batches: list[list[Segment]], progress: bool) -> None:
        clips = sum(map(len, batches))
        if clips and not progress:
            logger.info("Computing the features of %d clips and augmented copies.", clips)
        # On a CPU the encoder already keeps every core busy.
        loaded = map_ahead(_samples, batches, 0 if self._device == "cpu" else workers())
        with progress_bar("Computing features", clips, progress) as bar:
            for batch, wavs in zip(batches, loaded, strict=True):
                features = self._features(batch, wavs)
                if batch is batches[0]:
                    self._check_room(features[0].nbytes, batch[0], batches)
                self.store.put_all(zip((s.key for s in batch), features, strict=True))
                bar.update(len(batch))

    def _compute_again(self, segment: Segment) -> np.ndarray:
        """Recompute a damaged or missing entry, in the batch that an empty cache would give it."""
        if get_worker_info():
            raise InputError("Only the trainer has the encoder.")  # which then reads this batch
        batches = _batches([*self._segments, segment], self._device)
        batch = next(b for b in batches if segment.key in (other.key for other in b))
        keys = (other.key for other in batch)
        features = dict(zip(keys, self._features(batch, _samples(batch)), strict=True))
        self.store.put_all((k, v) for k, v in features.items() if self.store.get(k) is None)
        return features[segment.key]

    def _features(self, batch: list[Segment], samples: Features) -> list[np.ndarray]:
        (wavs, lengths) = samples
        encoder = self.encoder.to(self._device)
        half = self._half
        precision: AbstractContextManager = torch.autocast(
            torch.device(self._device).type, half, enabled=half is not None
        )
        if half is None and self.frozen and batch[0].view:
            precision = encoder.for_augmented_audio(self._device)
        with precision:
            values, lengths = encoder.features(to_device(wavs, self._device), lengths)
        features = [frames.numpy() for frames in unpadded(values.float().cpu(), lengths)]
        for segment, frames in zip(batch, features, strict=True):
            if not np.isfinite(frames).all():
                advice = ", or use --precision bf16" if half == torch.float16 else ""
                where = segment.clip.where
                raise InputError(f"{where}: its features overflow; check its level{advice}.")
        return features

    def _check_room(self, size: int, first: Segment, batches: list[list[Segment]]) -> None:
        """Check for disk space, extrapolating from `size`, the bytes of the features of `first`."""
        alike = sum(1 if self.frozen else s.seconds / first.seconds for b in batches for s in b)
        needed = size * alike * world_size()
        folder = self.store.folder.parent
        free = self.store.free_bytes()
        if needed > free:
            raise InputError(
                f"The features will take {needed / 1e9:.2g} GB, and {folder} has "
                f"{free / 1e9:.2g} GB free. Make room, choose another --cache_folder, or lower "
                "--views. All that is in the cache folder may be deleted."
            )
        if needed > _LARGE_CACHE_BYTES:
            logger.info("The features will take %.1f GB in %s.", needed / 1e9, folder)


def _samples(batch: list[Segment]) -> Features:
    return padded([torch.from_numpy(segment.load()) for segment in batch])


def _batches(segments: Iterable[Segment], device: str) -> list[list[Segment]]:
    """Batch by length, longest first. An interrupted pass resumes with the same batches.

    A clip's last bits depend on its batch, and a resumed run must get the very same ones.
    """
    distinct = sorted({s.key: s for s in segments}.values(), key=lambda s: -s.seconds)
    batches: list[list[Segment]] = []
    for are_views in (False, True):  # apart, since views may be encoded in lower precision
        part = [segment for segment in distinct if bool(segment.view) == are_views]
        batches += by_length(part, [segment.seconds for segment in part], batch_seconds(device))
    return batches
