"""Every built-in measure, and the sets that name several at once.

Stored models measure new clips by these names, so a measure's definition never changes.
"""

import math
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import NamedTuple

from speechbrain_protos.factors import envelope, timbre, voice
from speechbrain_protos.factors.analysis import Analysis


class Term(NamedTuple):
    """A measure. `log` marks one whose ratios matter, so that a model should see its logarithm."""

    group: str
    words: str
    unit: str
    compute: Callable[[Analysis], float]
    log: bool = False


def _band(words: str, low: float, high: float) -> Term:
    return Term("timbre", words, "dB", partial(timbre.band_share, low, high))


def _change(words: str, seconds: float) -> Term:
    return Term("timbre", words, "%", partial(timbre.spectral_change, seconds), log=True)


VOCABULARY = {
    "pitch_median": Term("pitch", "typical pitch", "Hz", voice.pitch_median, log=True),
    "pitch_std": Term("pitch", "pitch variation", "Hz", voice.pitch_std, log=True),
    "pitch_floor": Term("pitch", "lowest pitch", "Hz", voice.pitch_floor, log=True),
    "pitch_range": Term("pitch", "pitch range", "semitones", voice.pitch_range),
    "pitch_slope": Term("pitch", "pitch slope", "semitones/s", voice.pitch_slope),
    "voiced_share": Term("voice", "share of voiced sound", "%", voice.voiced_share),
    "harmonicity": Term("voice", "clarity of the voice", "dB", voice.harmonicity),
    "jitter": Term("voice", "unsteadiness of pitch", "%", voice.jitter, log=True),
    "shimmer": Term("voice", "unsteadiness of amplitude", "%", voice.shimmer, log=True),
    "breathiness": Term("voice", "breathiness", "dB", voice.breathiness),
    "loudness": Term("level", "loudness", "LUFS", envelope.loudness),
    "level_variation": Term("level", "variation in level", "dB", envelope.level_variation),
    "level_slope": Term("level", "level slope", "dB/s", envelope.level_slope),
    "attack": Term("level", "sharpest attack", "dB", envelope.attack),
    "decay": Term("level", "sharpest decay", "dB", envelope.decay),
    "flutter": Term("level", "flutter in level", "dB", envelope.flutter),
    "brightness": Term("timbre", "brightness", "Hz", timbre.brightness, log=True),
    "alpha_ratio": Term("timbre", "treble against bass", "dB", timbre.alpha_ratio),
    "rumble": _band("rumble", 0, 100),
    "bass": _band("bass", 0, 250),
    "low_mids": _band("lower midrange", 250, 500),
    "mids": _band("midrange", 500, 1_000),
    "hiss": _band("hiss", 4_000, math.inf),
    "flatness": Term("timbre", "likeness to white noise", "dB", timbre.flatness),
    "tonality": Term("timbre", "likeness to a few pure tones", "%", timbre.tonality),
    "spikiness": Term("timbre", "spikiness of the waveform", "dB", timbre.spikiness),
    "spectral_flux": _change("quick change in timbre", 0.01),
    "spectral_drift": _change("slow change in timbre", 0.05),
    "spectral_variety": Term("timbre", "variety of timbre", "%", timbre.spectral_variety, log=True),
    "pause_share": Term("time", "share of pauses", "%", envelope.pause_share),
    "sounding_time": Term("time", "length without pauses", "s", envelope.sounding_time, log=True),
    "peak_rate": Term("time", "rate of syllables or beats", "per second", envelope.peak_rate),
    "regularity": Term("time", "regularity of the rhythm", "%", envelope.regularity),
}

SETS = {
    "speech": (
        *("pitch_median", "pitch_floor", "pitch_range", "pitch_slope"),
        *("voiced_share", "harmonicity", "jitter", "shimmer", "breathiness"),
        *("loudness", "level_slope", "attack"),
        *("brightness", "alpha_ratio", "bass", "flatness", "tonality", "spikiness"),
        *("spectral_flux", "spectral_drift"),
        *("pause_share", "peak_rate"),
    ),
    "sound": (
        "pitch_median",
        *("voiced_share", "harmonicity"),
        *("loudness", "level_variation", "attack", "decay", "flutter"),
        *("brightness", "rumble", "bass", "low_mids", "mids", "hiss", "flatness", "spikiness"),
        *("spectral_flux", "spectral_variety"),
        *("pause_share", "sounding_time", "peak_rate", "regularity"),
    ),
}


def in_figures(*values: float, unit: str | None = None) -> str:
    """Format a value or a range, with as many digits as a reader needs.

    >>> in_figures(1234.5, unit="Hz"), in_figures(-0.12345, 2.0, unit="%")
    ('1,234 Hz', '−0.12 to 2%')
    """
    numbers = [f"{v:,.0f}" if abs(v) >= 9.95 else f"{round(v, 3) + 0:.2g}" for v in values]
    text = " to ".join(dict.fromkeys(numbers)).replace("-", "−")
    return f"{text}%" if unit == "%" else f"{text} {unit or ''}".strip()


def expand_sets(names: Iterable[str], user_names: Collection[str] = ()) -> list[str]:
    """Replace each set by its measures, and keep each name once.

    `user_names` are the user's columns and measures, which come before a set's name.

    >>> expand_sets(["sex", "speech", "loudness"])[:3]
    ['sex', 'pitch_median', 'pitch_floor']
    >>> expand_sets(["sound"], user_names=["sound"])
    ['sound']
    """
    groups = (SETS[name] if name in SETS and name not in user_names else [name] for name in names)
    return list(dict.fromkeys(name for group in groups for name in group))
