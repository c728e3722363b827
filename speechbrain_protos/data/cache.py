"""An encoder's features, computed once for each clip's audio."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch
from speechbrain.utils.distributed import ddp_barrier
from torch import Tensor
from tqdm import tqdm

from speechbrain_protos.audio import load_audio
from speechbrain_protos.corpora import Clip
from speechbrain_protos.data.store import Store
from speechbrain_protos.distributed import local_share, rank, world_size
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.errors import InputError
from speechbrain_protos.parallel import map_ahead

MEMORY_BYTES = 256 << 20  # features beyond this are read from disk each time
_BATCH_SECONDS = 48


class FeatureCache:
    """`cache[i]` is the features of clip i, [T, F], once it is filled."""

    def __init__(self, folder: Path, encoder: Encoder, clips: Sequence[Clip]):
        self.store, self.clips = Store(folder / "features", encoder.fingerprint()), clips
        self.in_memory = True  # until a clip finds no room
        self._memory: dict[object, Tensor] = {}
        self._room = MEMORY_BYTES

    def __getitem__(self, index: int) -> Tensor:
        if (features := self._get(index)) is None:
            raise InputError(f"{self.store.folder} changed during the run. Run the command again.")
        return features

    def fill(self, encoder: Encoder, device: str, progress: bool) -> None:
        """Compute what is missing or damaged, with the work split between the ranks."""
        batches = self._batches()
        self._compute(batches[rank() :: world_size()], encoder, device, progress)
        if world_size() > 1:
            ddp_barrier()
            # Something is left only if each node has a cache folder of its own.
            self._compute(batches[local_share()], encoder, device, progress)
            ddp_barrier()

    def _get(self, index: int) -> Tensor | None:
        key = self.clips[index].audio_id
        if key in self._memory:
            return self._memory[key]
        if (values := self.store.get(key)) is None:
            return None
        self.in_memory &= values.nbytes <= self._room
        if self.in_memory:
            self._memory[key] = torch.from_numpy(values)
            self._room -= values.nbytes
        return torch.from_numpy(values)

    def _batches(self) -> list[list[int]]:
        """Equally long clips, in the same company whatever is cached already.

        A clip's last bits depend on its batch, and a resumed run must get the very same ones.
        """
        first_of_each = {c.audio_id: i for i, c in reversed(list(enumerate(self.clips)))}
        by_length = defaultdict(list)
        for index in sorted(first_of_each.values()):
            by_length[self.clips[index].seconds, self.clips[index].sample_rate].append(index)
        return [
            indices[first : first + size]
            for (seconds, _), indices in by_length.items()
            for size in [max(1, int(_BATCH_SECONDS / max(seconds, 0.25)))]
            for first in range(0, len(indices), size)
        ]

    def _compute(
        self, batches: list[list[int]], encoder: Encoder, device: str, progress: bool
    ) -> None:
        batches = [batch for batch in batches if any(self._get(i) is None for i in batch)]
        if not batches:
            return

        def read(batch: list[int]) -> Tensor:
            clips = [self.clips[index] for index in batch]
            return torch.stack([load_audio(clip.path, clip.start, clip.end) for clip in clips])

        encoder.to(device)
        total = sum(map(len, batches))
        with tqdm(total=total, desc="Computing features", unit="clip", disable=not progress) as bar:
            # On a CPU the encoder already keeps every core busy.
            loaded = map(read, batches) if device == "cpu" else map_ahead(read, batches)
            for batch, wavs in zip(batches, loaded, strict=True):
                features, _ = encoder.features(wavs.to(device))
                for index, own in zip(batch, features.float().cpu(), strict=True):
                    clip = self.clips[index]
                    if not own.isfinite().all():
                        raise InputError(f"{clip.where}: its features overflow; check its level.")
                    if self._get(index) is None:
                        self.store.put(clip.audio_id, own.numpy())
                        self._get(index)
                bar.update(len(batch))
