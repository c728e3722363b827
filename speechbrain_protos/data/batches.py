"""Batches of cached features, in an order that depends only on the seed and the epoch."""

import math
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.config.settings import Settings
from speechbrain_protos.corpora import Clip
from speechbrain_protos.data.cache import FeatureCache
from speechbrain_protos.data.segments import Segment
from speechbrain_protos.distributed import rank, world_size
from speechbrain_protos.encoders.base import Features, padded

_LENGTH_JITTER = 0.2  # without it, a clip would meet the same neighbours in every epoch


@dataclass
class Batch:
    clips: list[Clip]
    features: list[Features]  # one for each encoder, or the waveforms
    labels: Tensor
    factors: Tensor | None  # coded

    @property
    def id(self) -> list[str]:
        """A name for each clip, as SpeechBrain's metrics ask."""
        return [clip.where for clip in self.clips]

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


class Draw(NamedTuple):
    """A training batch: each clip's index, and a number in [0, 1) that picks its view and crop."""

    indices: list[int]
    chances: list[float]


@dataclass
class Examples(Dataset):
    """`examples[indices]` is a batch as it is evaluated, and `examples[draw]` one to train on."""

    segments: Sequence[Segment]
    views: Mapping[int, list[Segment]]  # of the training clips
    caches: list[FeatureCache]  # one for each encoder
    labels: Tensor
    factors: Tensor | None
    settings: Settings
    device: str

    def __post_init__(self) -> None:
        # A frozen encoder's vectors need no padding, so its clips need no sorting.
        frozen = self.caches[0].frozen and not self.settings.trains_on_waveforms
        self._lengths = np.array([0 if frozen else segment.seconds for segment in self.segments])

    def __getitem__(self, key: list[int] | Draw) -> Batch:
        indices = key.indices if isinstance(key, Draw) else key
        segments = heard = [self.segments[index] for index in indices]
        if isinstance(key, Draw):
            options = [[self.segments[index], *self.views.get(index, ())] for index in indices]
            heard = [own[int(u * len(own))] for own, u in zip(options, key.chances, strict=True)]
        if isinstance(key, Draw) and self.settings.trains_on_waveforms:
            features = [padded(list(map(self._crop, heard, key.chances)))]
        else:
            # A branch that reads named factors gets the clip itself, whose factors are the targets.
            main, *branches = self.caches
            features = [main.batch(heard), *(cache.batch(segments) for cache in branches)]
        factors = None if self.factors is None else self.factors[indices]
        return Batch(
            [segment.clip for segment in segments], features, self.labels[indices], factors
        )

    def vectors(self, index: int) -> Tensor:
        """A frozen encoder's vectors of a clip and then of its views, [1 + views, D]."""
        return torch.cat(
            [self.caches[0][t] for t in (self.segments[index], *self.views.get(index, ()))]
        )

    def loader(self, indices: Sequence[int]) -> DataLoader:
        """Batches to evaluate, of clips of similar length."""
        order, size = sorted(indices, key=self._lengths.__getitem__), self.settings.batch_size
        return self._loader([order[first : first + size] for first in range(0, len(order), size)])

    def epoch(self, indices: Sequence[int], epoch: int, count: int, done: int = 0) -> DataLoader:
        """This rank's share of the epoch's `count` batches, less those that are `done`."""
        settings = self.settings
        if settings.balance:
            labels = self.labels[list(indices)]
            sizes = labels.bincount()
            indices = np.repeat(indices, (sizes.max() // sizes[labels]).numpy()).tolist()
        lengths = np.minimum(self._lengths, settings.sentence_len or np.inf)
        size, seed = settings.batch_size * world_size(), [settings.seed, epoch]
        joint = epoch_batches(indices, lengths, size, count, seed)
        chances = np.random.default_rng([*seed, 1]).random(joint.shape)
        own = (part[done:, rank() :: world_size()].tolist() for part in (joint, chances))
        return self._loader(list(map(Draw, *own)), settings.trains_on_waveforms)

    def _crop(self, segment: Segment, chance: float) -> Tensor:
        wav = torch.from_numpy(segment.load())
        size = round((self.settings.sentence_len or 0) * SAMPLE_RATE) or len(wav)
        # The leading digits have picked the view.
        first = int(chance * 1_000 % 1 * max(1, len(wav) - size + 1))
        return wav[first : first + size]

    def _loader(self, batches: Sequence[list[int] | Draw], decodes: bool = False) -> DataLoader:
        # Workers only get in the way of stacking a few tensors that are in memory.
        instant = not decodes and all(cache.in_memory for cache in self.caches)
        return DataLoader(
            self,
            batch_size=None,
            sampler=batches,
            num_workers=0 if instant else self.settings.num_workers,
            pin_memory=self.device.startswith("cuda"),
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
