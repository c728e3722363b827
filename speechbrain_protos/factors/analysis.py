"""The analyses that several measures share: the pitch track, the spectrogram and the levels."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

WINDOW, HOP = 0.032, 0.010  # seconds
PAUSE_DEPTH = 25.0  # dB below the loudest frame, as in Praat's search for silences
FLOOR_DEPTH = 60.0  # quieter frames count as this, so that digital silence is no outlier
HIGHEST_FREQUENCY = 8_000  # so that a measure means the same at any higher sample rate


class Unmeasurable(Exception):
    """Raised if the clip lacks what a measure needs, such as a voiced frame."""


def at_least(count: int, values: np.ndarray) -> np.ndarray:
    if len(values) < count:
        raise Unmeasurable
    return values


class Analysis:
    """The analyses of one clip, each of which is computed when a measure first needs it."""

    def __init__(
        self, samples: np.ndarray, sample_rate: int, fit_range: bool, ceiling: float | None
    ):
        self.samples, self.sample_rate = samples, sample_rate
        self.fit_range, self.ceiling = fit_range, ceiling

    @cached_property
    def sound(self) -> Any:
        import parselmouth  # GPLv3, so imported only where pitch is measured

        return parselmouth.Sound(self.samples, sampling_frequency=self.sample_rate)

    @cached_property
    def pitch(self) -> Any:
        """Praat's pitch track in its default range, or in one fitted to the clip (Hirst, 2011).

        The fitted range removes most octave errors, which would otherwise dominate the spread.
        A voice's ceiling is lifted for a clip that lies above it, unless `ceiling` is 0 or another.
        None if the clip is shorter than Praat's window.
        """
        import parselmouth

        try:
            floor, ceiling = (60.0, 700.0) if self.fit_range else (75.0, 600.0)
            rough = self.sound.to_pitch(pitch_floor=floor, pitch_ceiling=self.ceiling or ceiling)
            if self.ceiling is None and _lies_above(rough):
                rough = self.sound.to_pitch(pitch_floor=floor, pitch_ceiling=HIGHEST_FREQUENCY)
            frequencies = rough.selected_array["frequency"]
            if not (self.fit_range and frequencies.any()):
                return rough
            lower, upper = np.quantile(frequencies[frequencies > 0], [0.25, 0.75])
            ceiling = self.ceiling or 1.5 * upper
            return self.sound.to_pitch(pitch_floor=0.75 * lower, pitch_ceiling=ceiling)
        except parselmouth.PraatError:
            return None

    @cached_property
    def contour(self) -> tuple[np.ndarray, np.ndarray]:
        """Times in seconds, and the pitch in Hz, which is NaN where a frame is unvoiced."""
        if self.pitch is None:
            return np.empty(0), np.empty(0)
        frequencies = self.pitch.selected_array["frequency"]
        return self.pitch.xs(), np.where(frequencies > 0, frequencies, np.nan)

    @cached_property
    def voiced(self) -> np.ndarray:
        """The pitch of the voiced frames, in Hz."""
        _, frequencies = self.contour
        return at_least(1, frequencies[np.isfinite(frequencies)])

    @cached_property
    def pulses(self) -> Any:
        """Praat's glottal pulses, one for each period of the voice."""
        from parselmouth.praat import call

        at_least(2, self.voiced)
        return call([self.sound, self.pitch], "To PointProcess (cc)")

    @cached_property
    def frames(self) -> np.ndarray:
        """The samples in overlapping windows. A clip shorter than one window is repeated."""
        size, hop = round(WINDOW * self.sample_rate), round(HOP * self.sample_rate)
        samples = np.resize(self.samples, max(len(self.samples), size))
        return sliding_window_view(samples, size)[::hop]

    @cached_property
    def times(self) -> np.ndarray:
        """The times of the frames' centres, in seconds."""
        hop = round(HOP * self.sample_rate) / self.sample_rate
        return np.arange(len(self.frames)) * hop + WINDOW / 2

    @cached_property
    def frequencies(self) -> np.ndarray:
        """The frequencies of the spectrogram's columns, in Hz."""
        frequencies = np.fft.rfftfreq(self.frames.shape[1], 1 / self.sample_rate)
        return frequencies[frequencies <= HIGHEST_FREQUENCY]

    @cached_property
    def power(self) -> np.ndarray:
        """The spectrogram, [frames, frequencies]."""
        centred = self.frames - self.frames.mean(axis=1, keepdims=True)
        spectrum = np.fft.rfft(centred * np.hanning(centred.shape[1]))
        return np.abs(spectrum[:, : len(self.frequencies)]) ** 2

    @cached_property
    def levels(self) -> np.ndarray:
        """Each frame's level, in dB against the loudest."""
        power = self.power.sum(axis=1)
        if not power.max() > 1e-20:  # silence, but for rounding
            raise Unmeasurable
        return decibels(power / power.max(), FLOOR_DEPTH)

    @cached_property
    def sounding(self) -> np.ndarray:
        """True at the frames that are not pauses."""
        return self.levels > -PAUSE_DEPTH

    @cached_property
    def span(self) -> slice:
        """The frames from the first sound to the last, so that silence around them is ignored."""
        first, last = np.flatnonzero(self.sounding)[[0, -1]]
        return slice(first, last + 1)

    @cached_property
    def spectra(self) -> np.ndarray:
        """The sounding frames' spectra, each with a sum of 1."""
        power = self.power[self.sounding]
        return power / power.sum(axis=1, keepdims=True)

    def band(self, low: float, high: float) -> np.ndarray:
        """True at the spectrogram's columns from `low` up to `high` Hz."""
        if low >= self.frequencies[-1]:
            raise Unmeasurable
        return (low <= self.frequencies) & (self.frequencies < high)


def _lies_above(pitch: Any) -> bool:
    """Whether the voiced frames are as periodic at some pitch above the ceiling, of which the track
    then has only a fraction. A hiss can look so too, and so nearly all must, or most clearly."""
    voiced = pitch.selected_array["frequency"] > 0
    chosen = pitch.selected_array[voiced]
    candidates = pitch.to_array()[:, voiced]
    high = np.where(candidates["frequency"] > pitch.ceiling, candidates["strength"], 0).max(axis=0)
    above = high > chosen["strength"] - 0.02
    return above.sum() >= 5 and (above.mean() > 0.85 or (above & (high > 0.9)).mean() > 0.55)


def analysed(
    samples: np.ndarray, sample_rate: int, fit_range: bool, ceiling: float | None
) -> Analysis:
    """Return a cached `Analysis`, so that consecutive measures of the same samples share it."""
    return _analysed(np.asarray(samples, np.float64).tobytes(), sample_rate, fit_range, ceiling)


@lru_cache(maxsize=1)
def _analysed(samples: bytes, sample_rate: int, fit_range: bool, ceiling: float | None) -> Analysis:
    return Analysis(np.frombuffer(samples), sample_rate, fit_range, ceiling)


def decibels(ratio: Any, depth: float = 80.0) -> Any:
    """A ratio of powers in dB, no lower than -`depth`."""
    return 10 * np.log10(np.maximum(ratio, 10 ** (-depth / 10)))
