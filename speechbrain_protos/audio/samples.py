"""Mono samples, from decoded frames or from a caller."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from av import AudioFifo, AudioFrame, AudioResampler

from speechbrain_protos.errors import InputError

MIN_RATE, MAX_RATE = 1_000, 768_000
BLOCK_SAMPLES = 1 << 17
MAX_SAMPLE = 100.0  # 40 dB over full scale; float recorders may pass 1, but not by so much

_CANCELLED = 0.1  # of the energy that a mix of unrelated channels would keep


class Samples:
    """Audio in memory, with the same reading methods as a `Recording`."""

    def __init__(self, values: np.ndarray, rate: int):
        self.values = np.asarray(values, np.float32)
        self.rate = rate
        self.seconds = len(values) / rate

    @classmethod
    def checked(cls, audio: Any, rate: int) -> "Samples":
        """Validate and convert a user's array or tensor."""
        if hasattr(audio, "is_floating_point") and audio.is_floating_point():
            audio = audio.detach().cpu().float()  # a tensor, perhaps of a type that NumPy lacks
        try:
            values = np.asarray(audio)
        except (TypeError, ValueError):
            values = np.array(None)
        if values.dtype.kind in "OUS":
            raise InputError("Give one recording at a time: a path, or an array of samples.")
        if values.ndim == 2 and 1 in values.shape:  # as torchaudio and sounddevice give it
            values = values.ravel()
        if values.ndim != 1 or not len(values) or values.dtype.kind != "f":
            raise InputError("Give mono audio as a one-dimensional array of floats from -1 to 1.")
        problem = level_problem(values)
        if problem:
            raise InputError(f"{problem[0].upper()}{problem[1:]}.")
        if not MIN_RATE <= rate <= MAX_RATE:
            raise InputError(f"sample_rate must be {MIN_RATE} to {MAX_RATE} Hz, not {rate}.")
        return cls(values, int(rate))

    def blocks(self, first: int = 0, last: int | None = None) -> Iterator[np.ndarray]:
        part = self.values[first:last]
        return (part[n : n + BLOCK_SAMPLES] for n in range(0, len(part), BLOCK_SAMPLES))

    def count(self) -> int:
        return len(self.values)


def level_problem(samples: np.ndarray) -> str | None:
    """Why these float samples can't be audio from -1 to 1, if that is so."""
    peak = float(np.abs(samples).max())
    if not peak <= 2**31:  # NaN fails too
        return "it holds NaN or infinite samples, or huge ones"
    if peak > MAX_SAMPLE or (peak > 1 and np.array_equal(samples, samples.round())):
        return (
            f"samples run from -1 to 1, and these reach {peak:.6g}, as on an integer scale; divide "
            "16-bit ones by 32768"
        )
    return None


def to_mono(frames: Sequence[AudioFrame], channel: int | None = None) -> np.ndarray:
    """Consecutive frames as [samples], from -1 to 1: their mix, or the `channel`, from 1 up."""
    runs = groupby(frames, lambda frame: (frame.format.name, frame.layout.name))
    picked = slice(None) if channel is None else slice(channel - 1, channel)
    return np.concatenate([mix_down(_channels(list(run))[picked]) for _, run in runs])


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
        mean = channels.mean(axis=0)
        energies = np.square(channels).sum(axis=1)
        if not np.square(mean).sum() < _CANCELLED * energies.mean() / len(channels):
            return mean
        leader = channels[np.argmax(energies >= energies.max() / 4)]
        return np.where((channels @ leader < 0)[:, None], -channels, channels).mean(axis=0)
