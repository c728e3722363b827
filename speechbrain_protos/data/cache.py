"""An encoder's features, computed once for each clip's audio."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from speechbrain.utils.distributed import ddp_barrier
from torch import Tensor
from tqdm import tqdm

from speechbrain_protos.data.segments import Segment
from speechbrain_protos.data.store import Store
from speechbrain_protos.distributed import local_share, rank, world_size
from speechbrain_protos.encoders.base import Encoder, Features, padded
from speechbrain_protos.errors import InputError
from speechbrain_protos.parallel import map_ahead

MEMORY_BYTES = 256 << 20  # features beyond this are read from disk each time
_BATCH_SECONDS = 48


class FeatureCache:
    """`cache[segment]` is that audio's features, [T, F], once `fill` has seen it."""

    def __init__(self, folder: Path, encoder: Encoder):
        self.store, self.frozen = Store(folder / "features", encoder.fingerprint()), encoder.frozen
        self.in_memory = True  # until a segment finds no room
        self._memory: dict[object, Tensor] = {}
        self._checked: set[object] = set()
        self._room = MEMORY_BYTES

    def __getitem__(self, segment: Segment) -> Tensor:
        if (features := self._get(segment.key)) is None:
            raise InputError(f"{self.store.folder} changed during the run. Run the command again.")
        return features

    def batch(self, segments: Sequence[Segment]) -> Features:
        return padded([self[segment] for segment in segments])

    def hold(self, segments: Sequence[Segment], features: Tensor) -> None:
        """Take these features, [segments, T, F], as computed."""
        self._memory.update(zip((segment.key for segment in segments), features, strict=True))

    def fill(
        self, segments: Sequence[Segment], encoder: Encoder, device: str, progress: bool
    ) -> None:
        """Compute what is missing or damaged, with the work split between the ranks."""
        batches = _batches(segments)
        self._compute(batches[rank() :: world_size()], encoder, device, progress)
        if world_size() > 1:
            ddp_barrier()
            # Something is left only if each node has a cache folder of its own.
            self._compute(batches[local_share()], encoder, device, progress)
            ddp_barrier()

    def _has(self, segment: Segment) -> bool:
        return segment.key in self._checked or self._get(segment.key) is not None

    def _get(self, key: object) -> Tensor | None:
        if key in self._memory:
            return self._memory[key]
        if (values := self.store.get(key)) is None:
            return None
        self._checked.add(key)
        self.in_memory &= values.nbytes <= self._room
        if self.in_memory:
            self._memory[key] = torch.from_numpy(values)
            self._room -= values.nbytes
        return torch.from_numpy(values)

    def _compute(
        self, batches: list[list[Segment]], encoder: Encoder, device: str, progress: bool
    ) -> None:
        if not (batches := [batch for batch in batches if not all(map(self._has, batch))]):
            return

        def read(batch: list[Segment]) -> Tensor:
            return torch.from_numpy(np.stack([segment.load() for segment in batch]))

        encoder.to(device)
        total = sum(map(len, batches))
        with tqdm(
            total=total, desc="Computing features", unit="clip", disable=not progress, leave=False
        ) as bar:
            # On a CPU the encoder already keeps every core busy.
            loaded = map(read, batches) if device == "cpu" else map_ahead(read, batches)
            for batch, wavs in zip(batches, loaded, strict=True):
                features, _ = encoder.features(wavs.to(device))
                for segment, own in zip(batch, features.float().cpu(), strict=True):
                    if not own.isfinite().all():
                        where = segment.clip.where
                        raise InputError(f"{where}: its features overflow; check its level.")
                    if not self._has(segment):
                        self.store.put(segment.key, own.numpy())
                        self._get(segment.key)
                bar.update(len(batch))


def _batches(segments: Sequence[Segment]) -> list[list[Segment]]:
    """Equally long segments, in the same company whatever is cached already.

    A clip's last bits depend on its batch, and a resumed run must get the very same ones.
    """
    alike = defaultdict(list)
    for segment in {segment.key: segment for segment in segments}.values():
        rate = None if segment.span else segment.clip.sample_rate
        alike[segment.seconds, rate, segment.view and segment.view[1]].append(segment)
    return [
        group[first : first + size]
        for (seconds, *_), group in alike.items()
        for size in [max(1, int(_BATCH_SECONDS / max(seconds, 0.25)))]
        for first in range(0, len(group), size)
    ]
