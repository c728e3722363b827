"""Features on disk: one file a clip, named after the audio's bytes and the encoder's settings."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from speechbrain.utils.distributed import ddp_barrier
from torch import Tensor
from tqdm import tqdm

from speechbrain_protos.audio import load_audio
from speechbrain_protos.corpora import Clip
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import atomic_file, digest, is_written
from speechbrain_protos.parallel import map_ahead
from speechbrain_protos.training.distributed import local_share, rank, world_size

CACHE_FORMAT = 1  # raise it when the same encoder settings come to mean other features
MEMORY_BYTES = 256 << 20  # features beyond this are read from disk each time
_BATCH_SECONDS = 48


class FeatureCache:
    """`cache[i]` is the features of clip i, [T, F]. Any number of runs can share the folder."""

    def __init__(self, folder: Path, encoder: Encoder, clips: Sequence[Clip]):
        self.folder = folder / "features" / digest(CACHE_FORMAT, encoder.fingerprint())
        self.clips = clips
        self._memory: dict[int, Tensor] = {}
        self._room = MEMORY_BYTES

    def __getitem__(self, index: int) -> Tensor:
        if (features := self._memory.get(index)) is not None:
            return features
        path = self._path(index)
        try:
            features = torch.from_numpy(np.load(path))
        except (FileNotFoundError, ValueError, EOFError):
            path.unlink(missing_ok=True)
            raise InputError(f"The cache file {path} was damaged. Run the command again.") from None
        if features.nbytes <= self._room:
            self._memory[index] = features
            self._room -= features.nbytes
        return features

    @property
    def in_memory(self) -> bool:
        """Whether every clip read so far is being kept."""
        return self._room > MEMORY_BYTES // 16

    def fill(self, encoder: Encoder, device: str, progress: bool) -> None:
        """Compute what is missing, with the work split between the ranks."""
        batches = self._batches()
        self._compute(batches[rank() :: world_size()], encoder, device, progress)
        if world_size() > 1:
            ddp_barrier()
            # Something is left only if each node has a cache folder of its own.
            self._compute(batches[local_share()], encoder, device, progress)
            ddp_barrier()

    def _path(self, index: int) -> Path:
        name = digest(self.clips[index].audio_id)
        return self.folder / name[:2] / f"{name}.npy"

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
        batches = [batch for batch in batches if not all(is_written(self._path(i)) for i in batch)]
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
                    if not own.isfinite().all():
                        where = self.clips[index].where
                        raise InputError(f"{where}: its features overflow; check its level.")
                    if not is_written(path := self._path(index)):
                        with atomic_file(path) as partial:
                            np.save(partial, own.numpy())
                bar.update(len(batch))
