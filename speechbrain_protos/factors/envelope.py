"""Measures of a clip's level, and of how it moves over time."""

import math

import numpy as np

from speechbrain_protos.factors.analysis import (
    FLOOR_DEPTH,
    HOP,
    PAUSE_DEPTH,
    Analysis,
    Unmeasurable,
    at_least,
    decibels,
)

_STEP = 3  # frames, for attack and decay: about one window


def loudness(clip: Analysis) -> float:
    import pyloudnorm

    meter = pyloudnorm.Meter(clip.sample_rate)
    # The meter needs one whole block. Tiling keeps the level, where zeros would lower it.
    block = math.ceil(meter.block_size * clip.sample_rate) + 1
    return meter.integrated_loudness(np.resize(clip.samples, max(len(clip.samples), block)))


def level_variation(clip: Analysis) -> float:
    return at_least(2, clip.levels[clip.span]).std()


def level_slope(clip: Analysis) -> float:
    return np.polyfit(clip.times[clip.sounding], at_least(2, clip.levels[clip.sounding]), 1)[0]


def attack(clip: Analysis) -> float:
    return max(0.0, _steps(clip).max())


def decay(clip: Analysis) -> float:
    return max(0.0, -_steps(clip).min())


def flutter(clip: Analysis) -> float:
    """The share of the amplitude's modulation that is faster than 8 Hz."""
    modulation = np.abs(np.fft.rfft(_movement(clip))) ** 2
    fast = np.fft.rfftfreq(len(clip.levels), HOP) >= 8
    return decibels(modulation[fast].sum() / modulation.sum())


def pause_share(clip: Analysis) -> float:
    return 100 * (1 - clip.sounding[clip.span].mean())


def sounding_time(clip: Analysis) -> float:
    return clip.sounding.sum() * HOP


def peak_rate(clip: Analysis) -> float:
    """In speech, the peaks are roughly the syllables."""
    from scipy.ndimage import gaussian_filter1d
    from scipy.signal import find_peaks

    smooth = np.pad(gaussian_filter1d(clip.levels, 2), 1, constant_values=-FLOOR_DEPTH)
    peaks, _ = find_peaks(smooth, height=-PAUSE_DEPTH, prominence=3)
    return len(peaks) / (len(clip.levels[clip.span]) * HOP)


def regularity(clip: Analysis) -> float:
    """The highest peak of the amplitude's autocorrelation, after the one at no lag."""
    from scipy.signal import correlate, find_peaks

    movement = _movement(clip)
    correlation = correlate(movement, movement)[len(movement) - 1 :]
    return 100 * correlation[find_peaks(correlation)[0]].max(initial=0) / correlation[0]


def _steps(clip: Analysis) -> np.ndarray:
    return at_least(1, clip.levels[_STEP:] - clip.levels[:-_STEP])


def _movement(clip: Analysis) -> np.ndarray:
    """Each frame's amplitude, less their mean."""
    amplitude = 10 ** (clip.levels / 20)
    if amplitude.std() < 1e-3:  # steady: the only variation is the windows' ripple
        raise Unmeasurable
    return amplitude - amplitude.mean()
