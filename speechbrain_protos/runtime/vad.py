"""Energy-based detection of where the sound is in a recording."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.runtime.spec import InputPolicy

FRAME = 320  # samples
FRAME_SECONDS = FRAME / SAMPLE_RATE
SILENT_DB = -95.0  # about the last bit of 16-bit audio
CONTRAST_DB = 10.0  # a sound stands this far above the noise floor, in some band
_BAND_EDGES = [2, 7, 25, 70]  # in bins of 50 Hz; the last band runs to 8 kHz
_FAINT_DB, _STRONG_DB = 35.0, 20.0  # two limits, in dB below the loudest frame
_LASTING, _CLICK_DB = 6, 10.0  # a click is over within these frames, and counts as only this louder
_MARGIN = 0.1  # seconds kept on each side, for soft onsets and decays
_WORTH_CUTTING = 0.75  # a span longer than this share of a recording is taken as all of it
_MAX_CANDIDATES = 8
_WINDOW = np.hanning(FRAME + 1)[:-1].astype(np.float32)

Span = tuple[float, float]
"""A start and an end, in seconds."""


def band_powers(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """The power in each frequency band, [frames, bands], of audio that comes in `blocks`."""
    held = np.empty(0, np.float32)
    rows = [np.empty((0, 4))]
    for block in blocks:
        held = np.concatenate([held, block])
        rows.append(np.add.reduceat(_spectra(held), _BAND_EDGES, axis=1))
        held = held[len(rows[-1]) * FRAME :]
    return np.concatenate(rows) * 2 / (FRAME * np.square(_WINDOW).sum())


def _spectra(wav: np.ndarray) -> np.ndarray:
    """The power of each whole frame, [frames, bins]."""
    frames = wav[: len(wav) // FRAME * FRAME].reshape(-1, FRAME)
    return np.square(np.abs(np.fft.rfft(frames * _WINDOW)), dtype=np.float64)


def decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(np.maximum(power, 1e-20))


def contrast(powers: np.ndarray) -> np.ndarray:
    """Each frame's height above the noise floor, in dB, in the band where it is highest."""
    extended = np.concatenate([powers[:1], powers, powers[-1:]])
    levels = decibels((extended[:-2] + powers + extended[2:]) / 3)
    audible = np.flatnonzero(decibels(powers.sum(axis=1)) > SILENT_DB - 20)
    if not len(audible):
        return np.zeros(len(powers))
    # Digital silence around a recording is not its noise floor.
    inner = levels[audible[0] : audible[-1] + 1]
    return (levels - np.partition(inner, len(inner) // 10, axis=0)[len(inner) // 10]).max(axis=1)


def stands_out(powers: np.ndarray) -> bool:
    """Whether any frame rises clearly above the noise floor. Rain, hum and room noise don't."""
    return bool(len(powers) and contrast(powers).max() > CONTRAST_DB)


def is_noise(wav: np.ndarray) -> bool:
    """Whether the audio is steady Gaussian noise, of any colour.

    In such noise, the log power at each frequency has a standard deviation of 1.28 over time. A
    tone varies less, and events vary more.
    """
    if len(wav) < 10 * FRAME:
        return False
    power = _spectra(wav)[:, 2:-1] + 1e-20
    power = power[:, power.mean(axis=0) > power.mean(axis=0).max() / 1e4]  # within its bandwidth
    share = power.mean(axis=0)
    steady = (power / share).mean(axis=1).std(ddof=1) < 1.9 / len(share) ** 0.5  # noise gives 1.4
    return bool(steady and np.log(power).std(axis=0, ddof=1) @ share / share.sum() > 1.0)


def sounds(powers: np.ndarray, gap: float = math.inf, depth: float = _FAINT_DB) -> list[Span]:
    """The stretches of sound that lie more than `gap` seconds apart."""
    level = decibels(powers.sum(axis=1))
    active = level > _peak(level) - depth
    standing_out = contrast(powers) > CONTRAST_DB if len(powers) else active
    if standing_out.any():
        active &= standing_out
    times = np.flatnonzero(active) * FRAME_SECONDS
    if not len(times):
        return []
    parts = np.split(times, np.flatnonzero(np.diff(times) > gap) + 1)
    return [(float(part[0]), float(part[-1]) + FRAME_SECONDS) for part in parts]


def _peak(level: np.ndarray) -> float:
    """The level of the loudest frame, unless that is a click far above a sound that lasts."""
    loudest = level.max(initial=SILENT_DB)
    if len(level) < _LASTING:
        return loudest
    lasting = sliding_window_view(level, _LASTING).min(axis=1).max()
    stands_above_floor = lasting > np.quantile(level, 0.1) + CONTRAST_DB
    return min(loudest, lasting + _CLICK_DB) if stands_above_floor else loudest


def can_be_cut(seconds: float, policy: InputPolicy) -> bool:
    return seconds > policy.max_untrimmed and _WORTH_CUTTING * seconds >= policy.min_input


def candidates(powers: np.ndarray, seconds: float, policy: InputPolicy) -> list[Span]:
    """Return the span of a recording to classify, or a few for the model to choose among."""
    found = sounds(powers) if can_be_cut(seconds, policy) else []
    if not found:
        return [(0.0, seconds)]
    ((first, last),) = found
    gap = 0.3 * policy.min_input
    strong = sounds(powers, gap, _STRONG_DB)
    sparse = sum(end - start for start, end in strong) < (last - first) / 2
    if last - first > policy.longest_sound and sparse:
        found = [span for span in sounds(powers, gap) if span[1] - span[0] <= policy.longest_sound]
        found += [span for span in strong if not any(a <= span[0] <= b for a, b in found)]
        found.sort(key=lambda s: -powers[slice(*(round(t / FRAME_SECONDS) for t in s))].sum())
    spans = found[:_MAX_CANDIDATES] or [(first, last)]  # near-silence has no strong part
    return [widened(span, seconds, policy.min_input) for span in spans]


def widened(span: Span, seconds: float, min_seconds: float) -> Span:
    """Add margins, and extend the span to `min_seconds`, rounded up to tenths for batching.

    >>> widened((2.0, 2.4), seconds=5.0, min_seconds=1.0)
    (1.7, 2.7)
    >>> widened((0.1, 0.5), seconds=1.2, min_seconds=1.0)
    (0.0, 1.2)
    """
    length = math.ceil(10 * max(span[1] - span[0] + 2 * _MARGIN, min_seconds) - 1e-6) / 10
    if length > _WORTH_CUTTING * seconds:
        return 0.0, seconds
    start = math.floor(100 * min(max(0, sum(span) / 2 - length / 2), seconds - length) + 1e-6) / 100
    return start, round(start + length, 2)


def min_input_seconds(lengths: Iterable[float], spans: Iterable[Span]) -> float:
    """The length of a short training clip or, if the clips are loosely cut, of a long sound."""
    clip = float(np.quantile(list(lengths), 0.25))
    sound = float(np.quantile([end - start for start, end in spans], 0.75)) + 2 * _MARGIN
    return round(clip if sound > 0.6 * clip else sound, 1)


def cut(wav: np.ndarray, span: Span) -> np.ndarray:
    size = round((span[1] - span[0]) * SAMPLE_RATE)
    return wav[max(0, min(round(span[0] * SAMPLE_RATE), len(wav) - size)) :][:size]
