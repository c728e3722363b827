"""Measures of the spectrum. Every frame outside a pause has the same weight, whatever its level."""

import numpy as np

from speechbrain_protos.factors.analysis import HOP, Analysis, at_least, decibels


def brightness(clip: Analysis) -> float:
    return (clip.spectra @ clip.frequencies).mean()


def band_share(low: float, high: float, clip: Analysis) -> float:
    return decibels(clip.spectra[:, clip.band(low, high)].sum(axis=1)).mean()


def alpha_ratio(clip: Analysis) -> float:
    return band_share(1_000, 5_000, clip) - band_share(50, 1_000, clip)


def flatness(clip: Analysis) -> float:
    """The geometric mean of the spectrum, over its arithmetic mean."""
    return decibels(clip.spectra).mean() + decibels(len(clip.frequencies))


def tonality(clip: Analysis) -> float:
    """The percentage of power in the ten strongest bins, enough for two or three pure tones."""
    return 100 * np.sort(clip.spectra, axis=1)[:, -10:].sum(axis=1).mean()


def spikiness(clip: Analysis) -> float:
    """The crest factor of the samples' differences, in which clicks and pulses stand out."""
    power = np.diff(clip.frames[clip.sounding]) ** 2
    return np.median(decibels(power.max(axis=1) / power.mean(axis=1)))


def spectral_change(seconds: float, clip: Analysis) -> float:
    lag = round(seconds / HOP)
    return _difference(at_least(1, clip.spectra[lag:]), clip.spectra[:-lag])


def spectral_variety(clip: Analysis) -> float:
    return _difference(at_least(2, clip.spectra), clip.spectra.mean(axis=0))


def _difference(spectra: np.ndarray, others: np.ndarray) -> float:
    """The mean squared Hellinger distance: 0% for equal spectra, 100% where nothing overlaps."""
    return 50 * np.square(np.sqrt(spectra) - np.sqrt(others)).sum(axis=1).mean()
