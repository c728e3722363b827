"""Batches of cached features, in an order that depends only on the seed and the epoch."""

import math
import signal
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from speechbrain_protos.audio import load_audio
from speechbrain_protos.corpora import Clip
from speechbrain_protos.data.cache import FeatureCache
from speechbrain_protos.encoders.base import Features, padded

_LENGTH_JITTER = 0.2  # without it, a clip would meet the same neighbours in every epoch


@dataclass
class Batch:
    clips: list[Clip]
    features: list[Features]  # one for each encoder, or the waveforms
    labels: Tensor
    factors: Tensor | None  # coded

    def to(self, device: str) -> "Batch":
        """Move the tensors, in place as SpeechBrain's batches do."""
        self.features = [
            (x.to(device, non_blocking=True), None if n is None else n.to(device))
            for x, n in self.features
        ]
        self.labels = self.labels.to(device)
        self.factors = None if self.factors is None else self.factors.to(device)
        return self

    def pin_memory(self) -> "Batch":
        self.features = [(values.pin_memory(), lengths) for values, lengths in self.features]
        return self


@dataclass
class Examples(Dataset):
    """`examples[indices]` is a batch."""

    clips: Sequence[Clip]
    caches: list[FeatureCache]  # none, to read waveforms
    labels: Tensor
    factors: Tensor | None

    def __getitem__(self, indices: list[int]) -> Batch:
        clips = [self.clips[index] for index in indices]
        if self.caches:
            features = [padded([cache[index] for index in indices]) for cache in self.caches]
        else:
            features = [padded([load_audio(clip.path, clip.start, clip.end) for clip in clips])]
        factors = None if self.factors is None else self.factors[indices]
        return Batch(clips, features, self.labels[indices], factors)

    def loader(self, batches: Iterable[list[int]], workers: int, device: str) -> DataLoader:
        # Workers only get in the way of stacking a few tensors that are in memory.
        instant = self.caches and all(cache.in_memory for cache in self.caches)
        return DataLoader(
            self,
            batch_size=None,
            sampler=batches,
            num_workers=0 if instant else workers,
            pin_memory=device.startswith("cuda"),
            worker_init_fn=_outlive_signals,
        )


def _outlive_signals(worker: int) -> None:
    """Slurm and torchrun signal every process, and the trainer needs time to save."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def epoch_batches(
    indices: Sequence[int], lengths: np.ndarray, joint_size: int, count: int, seed: Sequence[int]
) -> np.ndarray:
    """[count, joint_size] indices: every clip, then random ones until all the batches are full.

    Clips of similar `lengths` go together, which saves padding.
    """
    draw = np.random.default_rng(seed)
    total = count * joint_size
    passes = [draw.permutation(indices) for _ in range(math.ceil(total / len(indices)))]
    order = np.concatenate(passes)[:total]
    if np.ptp(lengths[order]) > 0:
        jittered = lengths[order] * draw.uniform(1 - _LENGTH_JITTER, 1 + _LENGTH_JITTER, total)
        order = order[jittered.argsort(kind="stable")]
    return draw.permutation(order.reshape(count, joint_size))


def evaluation_batches(indices: Sequence[int], lengths: np.ndarray, size: int) -> list[list[int]]:
    order = sorted(indices, key=lambda index: lengths[index])
    return [order[first : first + size] for first in range(0, len(order), size)]
