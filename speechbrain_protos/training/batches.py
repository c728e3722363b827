"""Batches of cached features, in an order that depends only on the seed and the epoch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from speechbrain_protos.audio import load_audio
from speechbrain_protos.corpora import Clip
from speechbrain_protos.encoders.base import Features, padded
from speechbrain_protos.parallel import map_ahead
from speechbrain_protos.training.cache import FeatureCache

_LENGTH_JITTER = 0.2  # without it, a clip would meet the same neighbours in every epoch


class Batch(NamedTuple):
    indices: list[int]
    features: list[Features]  # one for each encoder, or the waveforms
    labels: Tensor
    factors: Tensor | None

    def to(self, device: str) -> "Batch":
        if device == "cpu":
            return self

        def move(tensor: Tensor) -> Tensor:
            return tensor.to(device, non_blocking=True)

        features = [(move(x), None if n is None else move(n)) for x, n in self.features]
        factors = None if self.factors is None else move(self.factors)
        return Batch(self.indices, features, move(self.labels), factors)


@dataclass
class Examples:
    """Everything that a batch is made from."""

    clips: Sequence[Clip]
    caches: list[FeatureCache]  # none, to read waveforms
    labels: Tensor
    factors: Tensor | None  # coded
    pin_memory: bool = False

    def batch(self, indices: list[int]) -> Batch:
        if self.caches:
            features = [padded([cache[index] for index in indices]) for cache in self.caches]
        else:
            clips = [self.clips[index] for index in indices]
            features = [padded([load_audio(clip.path, clip.start, clip.end) for clip in clips])]
        if self.pin_memory:
            features = [(values.pin_memory(), lengths) for values, lengths in features]
        factors = None if self.factors is None else self.factors[indices]
        return Batch(indices, features, self.labels[indices], factors)


class Loader:
    """Reads `batches` ahead in threads, from the one at `start`."""

    def __init__(self, examples: Examples, batches: list[list[int]], workers: int):
        self.examples, self.batches, self.workers = examples, batches, workers
        self.start = 0

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        caches = self.examples.caches
        # Threads only get in the way of stacking a few tensors that are in memory.
        instant = caches and all(c.in_memory for c in caches) and not self.examples.pin_memory
        todo = self.batches[self.start :]
        return map_ahead(self.examples.batch, todo, 0 if instant else self.workers)


def batch_count(clips: int, joint_size: int, at_least: int) -> int:
    return max(at_least, math.ceil(clips / joint_size))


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
