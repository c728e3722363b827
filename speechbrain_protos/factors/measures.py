"""Pitch and loudness. A measure takes (samples, sample_rate), and gives NaN if it can't tell."""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache, partial

import numpy as np

Measure = Callable[[np.ndarray, int], float]
BUILT_IN = ("pitch_median", "pitch_std", "loudness")
UNITS = {"pitch_median": "Hz", "pitch_std": "Hz", "loudness": "LUFS"}


def pitch_median(samples: np.ndarray, sample_rate: int, fit_range: bool = True) -> float:
    """The median pitch of the voiced frames, in Hz.

    >>> tone = np.sin(2 * np.pi * 220 * np.arange(8_000) / 8_000)
    >>> round(pitch_median(tone, 8_000))
    220
    """
    voiced = _voiced_pitch(samples.astype(np.float64).tobytes(), sample_rate, fit_range)
    return float(np.median(voiced)) if len(voiced) else math.nan


def pitch_std(samples: np.ndarray, sample_rate: int, fit_range: bool = True) -> float:
    """The standard deviation of the voiced frames' pitch, in Hz."""
    voiced = _voiced_pitch(samples.astype(np.float64).tobytes(), sample_rate, fit_range)
    return float(np.std(voiced)) if len(voiced) > 1 else math.nan


def loudness(samples: np.ndarray, sample_rate: int) -> float:
    """Integrated loudness (ITU-R BS.1770), in LUFS."""
    import pyloudnorm

    meter = pyloudnorm.Meter(sample_rate)
    # The meter needs one whole block. Tiling keeps the level, where zeros would lower it.
    block = math.ceil(meter.block_size * sample_rate) + 1
    value = meter.integrated_loudness(np.resize(samples, max(len(samples), block)).astype(float))
    return float(value) if math.isfinite(value) else math.nan


def built_in_measures(fit_pitch_range: bool) -> dict[str, Measure]:
    return {
        "pitch_median": partial(pitch_median, fit_range=fit_pitch_range),
        "pitch_std": partial(pitch_std, fit_range=fit_pitch_range),
        "loudness": loudness,
    }


@lru_cache(maxsize=1)  # the two pitch factors ask for the same track in turn
def _voiced_pitch(samples: bytes, sample_rate: int, fit_range: bool) -> np.ndarray:
    """Praat's pitch track in its default range, or in one fitted to the clip (Hirst, 2011).

    The fitted range removes most octave errors, which would otherwise dominate the spread.
    """
    import parselmouth  # GPLv3, so imported only where pitch is measured

    sound = parselmouth.Sound(np.frombuffer(samples), sampling_frequency=sample_rate)

    def track(floor: float, ceiling: float) -> np.ndarray:
        try:
            pitch = sound.to_pitch(pitch_floor=floor, pitch_ceiling=ceiling)
        except parselmouth.PraatError:  # the clip is shorter than Praat's window
            return np.empty(0)
        frequencies = pitch.selected_array["frequency"]
        return frequencies[frequencies > 0]

    if not fit_range:
        return track(75.0, 600.0)
    rough = track(60.0, 700.0)
    if not len(rough):
        return rough
    lower, upper = np.quantile(rough, [0.25, 0.75])
    return track(0.75 * lower, 1.5 * upper)


def measure_all(
    measures: Mapping[str, Measure], samples: np.ndarray, sample_rate: int
) -> dict[str, float]:
    values = {name: measure(samples, sample_rate) for name, measure in measures.items()}
    return {name: math.nan if value is None else float(value) for name, value in values.items()}
