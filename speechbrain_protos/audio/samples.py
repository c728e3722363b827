"""From decoded frames to mono samples at 16 kHz."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import groupby

import numpy as np
import torch
from av import AudioFifo, AudioFrame, AudioResampler
from torch import Tensor
from torchaudio.transforms import Resample

SAMPLE_RATE = 16_000
MAX_SAMPLE = 2.0**31  # float files may hold integer levels; past this, power overflows

_CANCELLED = 0.1  # of the energy that a mix of unrelated channels would keep


def to_mono(frames: Sequence[AudioFrame]) -> np.ndarray:
    """Consecutive frames as [samples], from -1 to 1."""
    runs = groupby(frames, lambda frame: (frame.format.name, frame.layout.name))
    return np.concatenate([mix_down(_channels(list(run))) for _, run in runs])


def _channels(frames: list[AudioFrame]) -> np.ndarray:
    queue = AudioFifo()  # it joins short frames faster than NumPy converts them
    for frame in frames:
        frame.pts = None  # or it would refuse a gap
        queue.write(frame)
    joined = queue.read()
    assert joined
    if joined.layout.nb_channels >= 8:  # PyAV 17 crashes on that many planes
        (joined,) = AudioResampler(joined.format.packed).resample(joined)
    samples = joined.to_ndarray()
    if not joined.format.is_planar:
        samples = samples.reshape(-1, frames[0].layout.nb_channels).T
    levels = samples.astype(np.float32, order="C", copy=False)
    if samples.dtype.kind == "f":
        return levels
    levels /= 2 ** (8 * samples.itemsize - 1)
    return levels - 1 if samples.dtype.kind == "u" else levels


def mix_down(channels: np.ndarray) -> np.ndarray:
    """The mean of [channels, samples]. Channels that cancel each other are first put in phase.

    >>> mix_down(np.array([[0.5, -0.25], [-0.5, 0.25]]))
    array([ 0.5 , -0.25])
    """
    if len(channels) == 1:
        return channels[0]
    with np.errstate(all="ignore"):  # the caller reports samples that are not finite
        mean, energies = channels.mean(axis=0), np.square(channels).sum(axis=1)
        if not np.square(mean).sum() < _CANCELLED * energies.mean() / len(channels):
            return mean
        leader = channels[np.argmax(energies >= energies.max() / 4)]
        return np.where((channels @ leader < 0)[:, None], -channels, channels).mean(axis=0)


def resample(samples: Tensor, rate: int) -> Tensor:
    """Bring samples at `rate` to 16 kHz.

    >>> resample(torch.zeros(44_100), 44_100).shape
    torch.Size([16000])
    """
    return samples if rate == SAMPLE_RATE else _resampler(rate)(samples)


def resample_blocks(blocks: Iterable[Tensor], rate: int) -> Iterator[Tensor]:
    """Like `resample` on the joined blocks, but a block at a time.

    >>> sum(map(len, resample_blocks([torch.zeros(44_100)] * 3, 44_100)))
    48000
    """
    ratio = _ratio(rate)
    # Cuts fall where a sample in meets a sample out, with a margin wider than the filter's reach.
    step = ratio.numerator
    margin = step * (rate // 100 // step + 1)
    held, done = torch.empty(0), 0  # `done` samples of `held` are there only as a margin
    for block in blocks:
        held = torch.cat([held, block])
        if (ready := len(held) // step * step - margin) > margin:
            yield resample(held, rate)[int(done / ratio) : int(ready / ratio)]
            held, done = held[ready - margin :], margin
    if len(held):
        yield resample(held, rate)[int(done / ratio) :]


def _ratio(rate: int) -> Fraction:
    # The filter grows with the terms of the ratio: 44,101 Hz, taken exactly, needs gigabytes.
    return Fraction(rate, SAMPLE_RATE).limit_denominator(640)


@lru_cache(maxsize=16)
def _resampler(rate: int) -> Resample:
    return Resample(*_ratio(rate).as_integer_ratio())
