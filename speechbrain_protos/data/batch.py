"""The batch that a run's Brain gets."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from speechbrain.dataio.batch import PaddedBatch, PaddedData
from torch import Tensor

from speechbrain_protos.corpora import Clip
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.encoders.batching import Features

_KEYS = ("id", "sig", "features", "label_encoded", "factors")


class BatchTensors(NamedTuple):
    """The tensors that a worker prefetches. A field that is None is computed on demand."""

    wavs: Features | None
    features: Features | None  # the main encoder's
    branch_features: Features | None
    labels: Tensor
    factors: Tensor | None


def clip_ids(clips: Sequence[Clip]) -> list[str]:
    """Each clip's ID in its manifest, or else its file's name with whatever tells it apart.

    >>> from pathlib import Path
    >>> clip_ids([Clip(Path(name), "") for name in ("yes/1.wav", "no/1.wav", "no/2.wav")])
    ['yes/1', 'no/1', '2']
    """
    files_named = Counter(path.stem for path in {clip.path for clip in clips})
    ids = []
    for clip in clips:
        name = clip.path.stem
        if files_named[name] > 1:
            name = f"{clip.path.parent.name}/{name}"
        if clip.start:
            name = f"{name}_{clip.start:.3f}"
        ids.append(clip.columns.get("id") or name)
    return ids


class ClipBatch(PaddedBatch):
    """A `PaddedBatch` that reads its waveforms only when they are asked for.

    Attributes
    ----------
    id : list of str
    sig : PaddedData
        The waveforms at 16 kHz, and their relative lengths.
    features : PaddedData
        The encoder's features of `sig`, usually from the cache. Their lengths stay on the CPU.
    label_encoded : PaddedData
        The classes' numbers, [B, 1]. `labels` has them as [B]. For multi-label data both are
        [B, C], with a 1 for each class that is present.
    factors : Tensor or None
        The coded factors.
    clips : list of Clip
    """

    def __init__(
        self,
        ids: list[str],
        clips: list[Clip],
        tensors: BatchTensors,
        read_wavs: Callable[[], Features],
        encoder: Encoder | None,
    ):
        super().__init__([{"id": name} for name in ids])
        self.clips, self._tensors = clips, tensors
        self._read_wavs, self._encoder = read_wavs, encoder

    @property
    def labels(self) -> Tensor:
        return self._tensors.labels

    @property
    def factors(self) -> Tensor | None:
        return self._tensors.factors

    @property
    def branch_features(self) -> Features | None:
        return self._tensors.branch_features

    @cached_property
    def label_encoded(self) -> PaddedData:
        lengths = torch.ones(len(self), device=self.labels.device)
        return PaddedData(self.labels.reshape(len(self), -1), lengths)

    @cached_property
    def sig(self) -> PaddedData:
        wavs, lengths = self._wavs
        on_cpu = torch.ones(len(self)) if lengths is None else lengths
        on_device: Any = on_cpu.to(wavs.device, torch.float32, non_blocking=True, copy=True)
        on_device.cpu_copy = on_cpu  # so that an encoder need not wait to get them back
        return PaddedData(wavs, on_device)

    @cached_property
    def features(self) -> PaddedData:
        features = self._tensors.features
        if features is None:  # of a random crop
            assert self._encoder is not None
            features = self._encoder.features(*self._wavs)
        frames, lengths = features
        return PaddedData(frames, torch.ones(len(self)) if lengths is None else lengths)

    @property
    def encoder_inputs(self) -> list[Features]:
        """The cached features, as a `Network` takes them."""
        inputs = self._tensors.features, self.branch_features
        return [features for features in inputs if features is not None]

    @cached_property
    def _wavs(self) -> Features:
        wavs, lengths = self._tensors.wavs or self._read_wavs()
        return wavs.to(self.labels.device, non_blocking=True), lengths

    def to(self, device: Any, **options: Any) -> "ClipBatch":
        """Move the tensors, in place as SpeechBrain's batches do."""
        if torch.device(device) == self.labels.device:
            return self

        def moved(part: Any) -> Any:
            if isinstance(part, Tensor):
                return part.to(device, non_blocking=True)
            return part and (moved(part[0]), part[1])

        self._tensors = BatchTensors(*map(moved, self._tensors))
        for name in ("label_encoded", "sig", "features", "_wavs"):
            self.__dict__.pop(name, None)
        return self

    def __getitem__(self, key: str) -> Any:
        if key not in _KEYS:
            raise KeyError(f"Batch doesn't have key: {key}")
        return getattr(self, key)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, _KEYS)

    def at_position(self, position: int) -> Any:
        return self[_KEYS[position]]
