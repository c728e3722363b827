"""Batches of cached features, in an order that depends only on the seed and the epoch."""

import logging
import math
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.config.settings import Settings
from speechbrain_protos.corpora.check import longest_trained
from speechbrain_protos.data.batch import BatchTensors, ClipBatch, clip_ids
from speechbrain_protos.data.cache import FeatureCache
from speechbrain_protos.data.nuisance_shift import NuisanceShift
from speechbrain_protos.data.segments import Segment
from speechbrain_protos.distributed import rank_share, world_size
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.encoders.batching import Features, by_length, padded
from speechbrain_protos.errors import InputError

logger = logging.getLogger(__name__)

_LENGTH_JITTER = 0.2  # randomises sorting by length, so that batches differ between epochs


class Draw(NamedTuple):
    """A training batch: each clip's index, and a number in [0, 1) that picks its view and crop."""

    indices: list[int]
    chances: list[float]


Key = list[int] | Draw


@dataclass
class _Reader(Dataset):
    """Reads a batch's tensors. Workers get only this, since a user's settings may not pickle."""

    segments: Sequence[Segment]
    views: Mapping[int, list[Segment]]
    caches: list[FeatureCache]
    labels: Tensor
    factors: Tensor | None
    trains_on_waveforms: bool
    crop: float  # the most seconds of a clip in a training batch

    def __getitem__(self, request: tuple[Key, bool]) -> BatchTensors | None:
        try:
            return self.read(*request)
        except InputError:  # the main process retries, and can repair the cache or report the error
            return None

    def read(self, key: Key, with_wavs: bool) -> BatchTensors:
        indices = key.indices if isinstance(key, Draw) else key
        main, *branches = self.caches
        is_cached = not (isinstance(key, Draw) and self.trains_on_waveforms)
        # A branch that reads named factors gets the clip itself, whose factors are the targets.
        unchanged = [self.segments[index] for index in indices]
        return BatchTensors(
            self.wavs(key) if with_wavs or not is_cached else None,
            self._features(main, self._segments(key), key) if is_cached else None,
            self._features(branches[0], unchanged, key) if branches else None,
            self.labels[indices],
            None if self.factors is None else self.factors[indices],
        )

    def wavs(self, key: Key) -> Features:
        wavs = [torch.from_numpy(segment.load()) for segment in self._segments(key)]
        if isinstance(key, Draw):
            size = round(self.crop * SAMPLE_RATE)
            wavs = [_cut(wav, size, chance) for wav, chance in zip(wavs, key.chances, strict=True)]
        return padded(wavs)

    def _segments(self, key: Key) -> list[Segment]:
        """Return each clip's segment or, in training, possibly one of its views."""
        if not isinstance(key, Draw):
            return [self.segments[index] for index in key]
        chosen, has_several_labels = [], self.labels.ndim == 2 and self.labels.shape[1] > 1
        for index, chance in zip(*key, strict=True):
            views = self.views.get(index, ())
            # In multi-label data, a view's noise can be mistaken for another class, so few views
            # are drawn.
            clean = max(1, 3 * len(views)) if has_several_labels else 1
            options = [*repeat(self.segments[index], clean), *views]
            chosen.append(options[int(chance * len(options))])
        return chosen

    def _features(self, cache: FeatureCache, segments: list[Segment], key: Key) -> Features:
        clips = [cache[segment] for segment in segments]
        if isinstance(key, Draw) and not cache.frozen:
            for row, segment in enumerate(segments):
                size = math.ceil(self.crop / segment.seconds * len(clips[row]))
                clips[row] = _cut(clips[row], size, key.chances[row])
        return padded(clips)


def _cut(values: Tensor, size: int, chance: float) -> Tensor:
    # The leading digits have picked the view.
    first = int(chance * 1_000 % 1 * max(1, len(values) - size + 1))
    return values[first : first + size]


@dataclass
class Examples:
    """`examples[indices]` is a batch as it is evaluated, and `examples[draw]` one to train on."""

    segments: Sequence[Segment]
    views: Mapping[int, list[Segment]]  # of the training clips
    caches: list[FeatureCache]  # one for each encoder
    labels: Tensor
    factors: Tensor | None
    settings: Settings
    device: str
    encoder: Encoder | None = None  # the main one, for features that are not cached
    nuisance_shift: NuisanceShift | None = None  # subtracted from the vectors that are trained on

    def __post_init__(self) -> None:
        self._seconds = np.array([segment.seconds for segment in self.segments])
        # A frozen encoder's vectors need no padding, so its clips need no sorting.
        frozen = self.caches[0].frozen and not self.settings.trains_on_waveforms
        self._lengths = np.zeros_like(self._seconds) if frozen else self._seconds
        clips = [segment.clip for segment in self.segments]
        self.ids, self._longest = clip_ids(clips), longest_trained(clips)
        self._workers: DataLoader | None = None
        self._wavs_are_read = False  # once the Brain reads waveforms, workers prefetch them

    def __getitem__(self, key: Key) -> ClipBatch:
        return self._batch(key, None)

    def vectors(self, index: int) -> Tensor:
        """A frozen encoder's vectors of a clip and then of its views, [1 + views, D]."""
        return torch.cat(
            [self.caches[0][t] for t in (self.segments[index], *self.views.get(index, ()))]
        )

    def training_vectors(self, index: int) -> Tensor:
        """`vectors`, without the effect of any nuisance."""
        if self.nuisance_shift is None:
            return self.vectors(index)
        return self.vectors(index) - self.nuisance_shift.of([index])

    def loader(self, indices: Sequence[int]) -> "Batches":
        """Batches to evaluate, of clips of similar length. Very long ones make a batch smaller."""
        order, size = sorted(indices, key=self._lengths.__getitem__), self.settings.batch_size
        seconds = self._seconds[order] * (not all(cache.frozen for cache in self.caches))
        return Batches(self, list(by_length(order, seconds.tolist(), size * self._longest, size)))

    def epoch(self, indices: Sequence[int], epoch: int, count: int, done: int = 0) -> "Batches":
        """Return this rank's share of the epoch's `count` batches, after the first `done`."""
        settings = self.settings
        if settings.balance:
            indices = np.repeat(indices, _repeats(self.labels[list(indices)]).numpy()).tolist()
        lengths = np.minimum(self._lengths, settings.sentence_len or np.inf)
        size, seed = settings.batch_size * world_size(), [settings.seed, epoch]
        joint = epoch_batches(indices, lengths, size, count, seed)
        chances = np.random.default_rng([*seed, 1]).random(joint.shape)
        shares = (part[done:, rank_share()].tolist() for part in (joint, chances))
        return Batches(self, list(map(Draw, *shares)))

    @contextmanager
    def reading_ahead(self) -> Iterator[None]:
        """Within the context, one set of workers reads every batch."""
        # Workers only get in the way of stacking a few tensors that are in memory.
        instant = not self.settings.trains_on_waveforms and all(c.in_memory for c in self.caches)
        count = 0 if instant else self.settings.num_workers
        self._workers = loader = DataLoader(
            self._reader(),
            batch_size=None,
            sampler=[],
            num_workers=count,
            persistent_workers=count > 0,
            collate_fn=_as_it_is,
            pin_memory=self.device.startswith("cuda"),
            worker_init_fn=_ignore_signals,
        )
        try:
            yield
        finally:
            self._workers = None
            # They ignore the SIGTERM that would end them at exit, and torch has no public way.
            if loader._iterator:
                loader._iterator._shutdown_workers()  # type: ignore[attr-defined]

    def read(self, keys: Sequence[Key]) -> Iterator[ClipBatch]:
        if self._workers is None:
            return map(self.__getitem__, keys)
        self._workers.sampler[:] = [(key, self._wavs_are_read) for key in keys]  # type: ignore[index]
        return map(self._batch, keys, self._workers)

    def _reader(self) -> _Reader:
        how = self.settings.trains_on_waveforms, self.settings.sentence_len or self._longest
        return _Reader(self.segments, self.views, self.caches, self.labels, self.factors, *how)

    def _batch(self, key: Key, tensors: BatchTensors | None) -> ClipBatch:
        def read_wavs() -> Features:
            if isinstance(key, Draw) and self.nuisance_shift and not self._wavs_are_read:
                logger.warning("--nuisance corrects batch.features, and not batch.sig.")
            self._wavs_are_read = True
            return self._reader().wavs(key)

        indices = key.indices if isinstance(key, Draw) else key
        clips = [self.segments[index].clip for index in indices]
        tensors = tensors or self._reader().read(key, with_wavs=False)
        if isinstance(key, Draw) and self.nuisance_shift is not None:
            assert tensors.features is not None
            vectors, lengths = tensors.features
            shifted = vectors - self.nuisance_shift.of(indices)[:, None]
            tensors = tensors._replace(features=(shifted, lengths))
        return ClipBatch([self.ids[i] for i in indices], clips, tensors, read_wavs, self.encoder)


@dataclass
class Batches:
    """Iterates over batches, and starts copying the next to the device while one is in use."""

    examples: Examples
    sampler: Sequence[Any]  # the key of each batch

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[ClipBatch]:
        ready = None
        for batch in self.examples.read(self.sampler):
            batch.to(self.examples.device)
            if ready is not None:
                yield ready
            ready = batch
        if ready is not None:
            yield ready


@dataclass
class ClipDataset(Dataset):
    """One split of a run's clips. `PrototypeBrain` draws whole batches of it from the cache."""

    examples: Examples
    indices: Sequence[int]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, position: int) -> dict[str, Any]:
        index = self.indices[position]
        return {
            "id": self.examples.ids[index],
            "sig": torch.from_numpy(self.examples.segments[index].load()),
            "label_encoded": self.examples.labels[index].reshape(-1),
        }

    @property
    def batches_per_epoch(self) -> int:
        settings = self.examples.settings
        count = math.ceil(len(self) / (settings.batch_size * world_size()))
        count = max(count, settings.min_batches)
        return min(count, 2) if settings.debug else count


def _repeats(labels: Tensor) -> Tensor:
    """How often each clip is drawn, so that its rarest class is about as common as any."""
    if labels.ndim == 1:
        sizes = labels.bincount()
        return sizes.max() // sizes[labels]
    strata = torch.cat([labels.bool(), ~labels.bool().any(dim=1, keepdim=True)], dim=1)
    sizes = strata.sum(dim=0)
    return (strata * (sizes.max() // sizes.clamp(min=1))).amax(dim=1)


def _as_it_is(tensors: Any) -> Any:
    return tensors


def _ignore_signals(worker: int) -> None:
    """Make a worker ignore stop signals, so that the main process has time to save."""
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
