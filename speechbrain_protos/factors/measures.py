"""Compute measures. Each takes (samples, sample_rate), and gives NaN if it is undefined."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from speechbrain_protos.factors.analysis import Unmeasurable, analysed
from speechbrain_protos.factors.vocabulary import VOCABULARY

Measure = Callable[[np.ndarray, int], float]
BUILT_IN = ("pitch_median", "pitch_std", "loudness")  # the default factors


def measure(
    name: str,
    samples: np.ndarray,
    sample_rate: int,
    fit_range: bool = True,
    ceiling: float | None = None,
) -> float:
    """One measure of the vocabulary. Those taken of one clip in turn share its analyses.

    >>> tone = np.sin(2 * np.pi * 220 * np.arange(8_000) / 8_000)
    >>> round(measure("pitch_median", tone, 8_000))
    220
    """
    try:
        with np.errstate(divide="ignore", invalid="ignore"):
            value = VOCABULARY[name].compute(analysed(samples, sample_rate, fit_range, ceiling))
    except Unmeasurable:
        return math.nan
    return float(value) if math.isfinite(value) else math.nan


pitch_median = partial(measure, "pitch_median")
pitch_std = partial(measure, "pitch_std")
loudness = partial(measure, "loudness")


def pitch_contour(
    samples: np.ndarray, sample_rate: int, fit_range: bool = True, ceiling: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The track behind the pitch measures: times in seconds, and Hz, with NaN where unvoiced.

    >>> times, pitch = pitch_contour(np.sin(2 * np.pi * 220 * np.arange(8_000) / 8_000), 8_000)
    >>> round(np.interp(0.5, times, pitch))
    220
    """
    times, pitch = analysed(samples, sample_rate, fit_range, ceiling).contour
    return times.copy(), pitch.copy()


def built_in_measures(fit_pitch_range: bool, ceiling: float | None = None) -> dict[str, Measure]:
    return {
        name: partial(measure, name, fit_range=fit_pitch_range, ceiling=ceiling)
        for name in VOCABULARY
    }


def measure_all(
    measures: Mapping[str, Measure], samples: np.ndarray, sample_rate: int
) -> dict[str, float]:
    values = {name: take(samples, sample_rate) for name, take in measures.items()}
    return {name: math.nan if value is None else float(value) for name, value in values.items()}
