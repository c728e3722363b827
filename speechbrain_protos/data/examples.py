"""What a run has of each clip: its audio, its views, their cached features, and its targets."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, repeat
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.corpora.check import longest_trained
from speechbrain_protos.data.cache import FeatureCache
from speechbrain_protos.data.cache_folder import drop_least_recently_used
from speechbrain_protos.data.segments import Segment
from speechbrain_protos.encoders.batching import Features, by_length, padded
from speechbrain_protos.tasks.base import Task

EVALUATION_BATCH = 32  # if a recipe gives no other size


class Shift(Protocol):
    def of(self, indices: Sequence[int]) -> Tensor:
        """What to subtract from these clips' vectors, [clips, D]."""


@dataclass
class Examples:
    """Clips are given by their index in the corpus.

    A `draw` is a number in [0, 1) that picks a training clip's view and crop, or None for the
    clip as it is evaluated.
    """

    segments: Sequence[Segment]
    views: Mapping[int, list[Segment]]  # of the training clips
    caches: list[FeatureCache]  # one for each encoder
    labels: Tensor
    task: Task
    groups: Sequence[int]  # a number for each clip's speaker or source
    factors: Tensor | None
    device: str
    batch_size: int = EVALUATION_BATCH
    sentence_len: float | None = None
    trains_on_waveforms: bool = False  # the features of training clips are then not cached
    has_fixed_features: bool = True  # if not, a Brain must always compute them
    may_pad: bool = True  # whether padding leaves a clip's evaluation unchanged
    shift: Shift | None = None  # subtracted from the cached vectors that are trained on

    def __post_init__(self) -> None:
        drop_least_recently_used(self.caches[0].folder)  # the job's entries are all known by now
        self.seconds = np.array([segment.seconds for segment in self.segments])
        self._longest = longest_trained([segment.clip for segment in self.segments])
        self._crop = self.sentence_len or self._longest
        # A frozen encoder's vectors need no padding, so its clips need no sorting.
        frozen = self.caches[0].frozen and not self.trains_on_waveforms
        self.lengths = np.zeros_like(self.seconds) if frozen else self.seconds

    def __deepcopy__(self, memo: object) -> "Examples":
        return self  # SpeechBrain copies a dataset's pipeline, which only reads this

    def sig(self, index: int, draw: float | None) -> Tensor:
        wav = torch.from_numpy(self._segment(index, draw).load())
        return wav if draw is None else _cut(wav, round(self._crop * SAMPLE_RATE), draw)

    def features(self, index: int, draw: float | None) -> Tensor:
        is_cached = draw is not None and not self.trains_on_waveforms
        segment = self._segment(index, draw) if is_cached else self.segments[index]
        features = self._cached(self.caches[0], segment, draw)
        if draw is None or self.shift is None:
            return features
        return features - self.shift.of([index])

    def branch_features(self, index: int, draw: float | None) -> Tensor:
        """A branch that reads named factors gets the clip itself, whose factors are the targets."""
        return self._cached(self.caches[1], self.segments[index], draw)

    def label_encoded(self, index: int) -> Tensor:
        return self.labels[index].reshape(-1)

    def factor_codes(self, index: int) -> Tensor:
        assert self.factors is not None
        return self.factors[index]

    def encoder_inputs(self, indices: Sequence[int], encoder: int = 0) -> Features:
        """These clips' cached features on the device: the main encoder's, or with 1 a branch's."""
        frames, lengths = padded([self.caches[encoder][self.segments[i]] for i in indices])
        return frames.to(self.device), lengths

    def in_batches(self, indices: Sequence[int], size: int | None = None) -> Iterator[list[int]]:
        """Batches to evaluate, of clips of similar length. Very long ones make a batch smaller."""
        size = size or self.batch_size
        is_padded = not all(cache.frozen for cache in self.caches)
        order = sorted(indices, key=self.lengths.__getitem__)
        for _, alike in groupby(order, lambda index: self.may_pad or self.seconds[index]):
            part = list(alike)
            seconds = (self.seconds[part] * is_padded).tolist()
            yield from by_length(part, seconds, size * self._longest, size)

    def _segment(self, index: int, draw: float | None) -> Segment:
        views = self.views.get(index, ())
        if draw is None or not views:
            return self.segments[index]
        clean = max(1, self.task.clips_a_view * len(views))
        options = [*repeat(self.segments[index], clean), *views]
        return options[int(draw * len(options))]

    def _cached(self, cache: FeatureCache, segment: Segment, draw: float | None) -> Tensor:
        frames = cache[segment]
        if draw is None or cache.frozen:
            return frames
        return _cut(frames, math.ceil(self._crop / segment.seconds * len(frames)), draw)


def _cut(values: Tensor, size: int, draw: float) -> Tensor:
    # The leading digits have picked the view.
    first = int(draw * 1_000 % 1 * max(1, len(values) - size + 1))
    return values[first : first + size]
