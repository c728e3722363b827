"""Measures of pitch and of voice quality, from Praat's pitch track."""

import numpy as np

from speechbrain_protos.factors.analysis import Analysis, at_least, decibels

# Praat's defaults: the whole clip, periods of 0.1 to 20 ms, and neighbours within a factor of 1.3.
_PERIODS = (0, 0, 0.0001, 0.02, 1.3)


def pitch_median(clip: Analysis) -> float:
    return np.median(clip.voiced)


def pitch_std(clip: Analysis) -> float:
    return np.std(at_least(2, clip.voiced))


def pitch_floor(clip: Analysis) -> float:
    return float(np.quantile(clip.voiced, 0.05))


def pitch_range(clip: Analysis) -> float:
    low, high = np.quantile(_semitones(at_least(2, clip.voiced)), [0.1, 0.9])
    return high - low


def pitch_slope(clip: Analysis) -> float:
    times, pitch = clip.contour
    return np.polyfit(times[np.isfinite(pitch)], _semitones(at_least(2, clip.voiced)), 1)[0]


def voiced_share(clip: Analysis) -> float:
    times, pitch = clip.contour
    sounding = np.interp(times, clip.times, clip.sounding) > 0.5
    return 100 * np.isfinite(at_least(1, pitch[sounding])).mean()


def harmonicity(clip: Analysis) -> float:
    """A frame's autocorrelation at its pitch is the periodic share of its power (Boersma, 1993)."""
    at_least(1, clip.voiced)
    frames = clip.pitch.selected_array
    periodic = frames["strength"][frames["frequency"] > 0].clip(max=0.9999)
    return decibels(periodic / (1 - periodic)).mean()


def jitter(clip: Analysis) -> float:
    from parselmouth.praat import call

    return 100 * call(clip.pulses, "Get jitter (local)", *_PERIODS)


def shimmer(clip: Analysis) -> float:
    from parselmouth.praat import call

    return 100 * call([clip.sound, clip.pulses], "Get shimmer (local)", *_PERIODS, 1.6)


def breathiness(clip: Analysis) -> float:
    """H1 − H2, with no correction for the formants."""
    at_least(1, clip.voiced)
    pitch = np.interp(clip.times, *clip.contour)
    voiced = np.isfinite(pitch) & clip.power.any(axis=1)
    harmonic = np.rint(clip.frequencies / at_least(1, pitch[voiced])[:, None])
    first, second = ((clip.power[voiced] * (harmonic == n)).sum(axis=1) for n in (1, 2))
    return np.median(decibels(first / second))


def _semitones(frequencies: np.ndarray) -> np.ndarray:
    return 12 * np.log2(frequencies)
