"""Resampling to 16 kHz with torchaudio's default filter, on which models are trained."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SAMPLE_RATE = 16_000
_CROSSINGS, _ROLLOFF = 6, 0.99  # of a sinc under a Hann window
_BAND = 128  # samples in for each matrix product, which is quick at about this size


def resample(samples: np.ndarray, rate: int) -> np.ndarray:
    """Bring samples at `rate` to 16 kHz.

    >>> resample(np.zeros(44_100), 44_100).shape
    (16000,)
    """
    if rate == SAMPLE_RATE:
        return samples
    period, reach, filters = _filters(rate)
    periods = math.ceil(len(samples) / period)
    padded = np.pad(samples, (reach, periods * period - len(samples) + reach + 1))
    bands = [
        np.ascontiguousarray(sliding_window_view(padded[first:], len(taps))[::period][:periods])
        @ taps
        for first, taps in filters
    ]
    return np.hstack(bands).ravel()[: math.ceil(len(samples) * SAMPLE_RATE / rate)]


def resample_blocks(blocks: Iterable[np.ndarray], rate: int) -> Iterator[np.ndarray]:
    """Like `resample` on the joined blocks, but a block at a time.

    >>> sum(map(len, resample_blocks([np.zeros(44_100)] * 3, 44_100)))
    48000
    """
    ratio = Fraction(rate, SAMPLE_RATE)
    # Cut where an input sample coincides with an output sample, with a margin wider than the
    # filter.
    step = ratio.numerator
    margin = step * (rate // 100 // step + 1)
    held, done = np.empty(0, np.float32), 0  # `done` samples of `held` are there only as a margin
    for block in blocks:
        held = np.concatenate([held, block])
        ready = len(held) // step * step - margin
        if ready > margin:
            yield resample(held, rate)[int(done / ratio) : int(ready / ratio)]
            held = held[ready - margin :]
            done = margin
    if len(held):
        yield resample(held, rate)[int(done / ratio) :]


@lru_cache(maxsize=8)
def _filters(rate: int) -> tuple[int, int, list[tuple[int, np.ndarray]]]:
    """The period after which the filter's phases repeat, its reach, and its taps in bands.

    A band gives a few consecutive samples out, from the samples in that start at its offset. One
    matrix for a whole period would take gigabytes at a rate such as 44,101 Hz.
    """
    ratio = Fraction(rate, SAMPLE_RATE)
    period = ratio.numerator * math.ceil(_BAND / ratio.numerator)
    cutoff = _ROLLOFF * min(1, SAMPLE_RATE / rate)
    reach = math.ceil(_CROSSINGS / cutoff)
    places = np.arange(int(period / ratio)) * rate / SAMPLE_RATE
    filters = []
    for band in np.array_split(places, period // _BAND):
        first = int(band[0])
        last = math.ceil(band[-1])
        offsets = np.arange(first - reach, last + reach + 1)[:, None] - band
        phases = (cutoff * offsets).clip(-_CROSSINGS, _CROSSINGS)
        taps = cutoff * np.sinc(phases) * np.cos(phases * np.pi / _CROSSINGS / 2) ** 2
        filters.append((first, taps.astype(np.float32)))
    return period, reach, filters
