"""Decode a clip once, to check that it can be trained on and to measure its properties."""

import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechbrain_protos.audio import SAMPLE_RATE, AudioError, Recording, duration, resample
from speechbrain_protos.corpora.manifest import SLACK_SECONDS, in_seconds
from speechbrain_protos.corpora.records import Clip, Stamp, stamp_of
from speechbrain_protos.files import file_digest
from speechbrain_protos.runtime import vad

MAX_CLIP_SECONDS = 600
_ROUNDING_SECONDS = 0.02  # a segment's end may overshoot its file by this much
_BAND_HZ, _RUMBLE_HZ = 250, 2_000
_NARROW_HZ, _CLIFF_DB = 4_000, 35
_STEPS = 8  # the time steps of a clip's outline, which is used to find copies

ROW = np.dtype(
    [
        ("listing", "V16"),  # a hash of the listed clip, and its file's size and times
        ("digest", "S64"),
        ("start", "f8"),
        ("end", "f8"),  # NaN means the end of the file
        ("channel", "i4"),  # 0 means the mix of all channels
        ("seconds", "f8"),
        ("sample_rate", "i4"),
        ("channels", "i4"),
        ("codec", "S24"),
        ("bandwidth", "i4"),  # in Hz, after resampling
        ("cut_off", "?"),
        ("unheard", "?"),  # most of its energy, any low rumble aside, is above 8 kHz
        ("sound", "f8", 5),
        ("outline", "f4", 3 * _STEPS + 1),
    ]
)


class Sound(NamedTuple):
    """Where the sound is in a clip, and what it is like."""

    start: float
    end: float
    level: float  # in dB
    is_steady: float  # 1 if nothing stands out
    is_noise: float


class Checked(NamedTuple):
    stamp: Stamp
    row: tuple  # the fields of `ROW`, without "listing"
    samples: np.ndarray | None


def check_clips(clips: Sequence[Clip], keep_samples: bool) -> list[Checked | str]:
    """Return each clip's properties, or the reason why it can't be used."""
    outcomes: list[Checked | str] = []
    for clip in clips:
        try:
            outcomes.append(_check(clip, keep_samples))
        except (AudioError, OSError) as error:
            outcomes.append(error.reason if isinstance(error, AudioError) else str(error))
    return outcomes


def _check(clip: Clip, keep_samples: bool) -> Checked:
    path = clip.path
    stamp = stamp_of(clip.path)
    clip = in_seconds(clip)
    with Recording(path, clip.channel) as recording:
        rate, stated_rate = recording.rate, recording.stated_rate
        start, end = _times(clip, recording, stamp)
        first = round(start * rate)
        stop = first + MAX_CLIP_SECONDS * rate + 1 if end is None else round(end * rate)
        samples = np.concatenate([np.empty(0, np.float32), *recording.blocks(first, stop)])
        cut_off = recording.seems_cut_off()
        encoding = (recording.channels, recording._codec)
    seconds = len(samples) / rate
    if end is None and seconds > MAX_CLIP_SECONDS:
        raise _too_long(path, f"over {MAX_CLIP_SECONDS}")
    if end is not None and seconds < end - start - SLACK_SECONDS:
        raise AudioError(path, f"the file is cut off before the segment's end, {end:g} s")
    if not len(samples):
        raise AudioError(path, "it is empty: no samples could be decoded")
    digest = _digest(path, stamp)  # only now, so that a refusal is quick
    if stamp_of(path) != stamp:
        raise AudioError(path, "the file changed while it was being read")

    wav = resample(samples, rate)
    unheard = stated_rate > SAMPLE_RATE and (
        wav.var() < samples.var() / 2 or _peaks_above_8_khz(samples, rate)
    )
    powers = vad.band_powers([wav])
    row = (
        *(digest, start, math.nan if end is None else end, clip.channel or 0),
        *(seconds, stated_rate, *encoding, _bandwidth(wav, stated_rate), cut_off, unheard),
        *(_sound(wav, powers, seconds), _outline(powers, seconds)),
    )
    return Checked(stamp, row, _compact(wav) if keep_samples else None)


def _spectrum(samples: np.ndarray, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """The frequency and the power of each band, over the whole clip."""
    size = rate // _BAND_HZ
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    spectra = np.fft.rfft(frames * np.hanning(size).astype(np.float32))
    return np.fft.rfftfreq(size, 1 / rate), np.square(np.abs(spectra)).sum(axis=0)


def _bandwidth(wav: np.ndarray, rate: int) -> int:
    """4 kHz if the sound ends there, as when it was once stored at 8 kHz, and otherwise 8 kHz.

    Only a sharp cutoff counts, since a gentle slope may belong to the class.
    """
    frequencies, power = _spectrum(wav, SAMPLE_RATE)
    below = np.median(power[(frequencies >= 2_500) & (frequencies <= 3_250)])
    above = np.median(power[(frequencies >= 4_750) & (frequencies <= 5_500)])
    if below > above * 10 ** (_CLIFF_DB / 10):
        return _NARROW_HZ
    return min(rate, SAMPLE_RATE) // 2


def _peaks_above_8_khz(samples: np.ndarray, rate: int) -> bool:
    """Whether the strongest sound, any low rumble aside, is above the 8 kHz that models hear."""
    frequencies, power = _spectrum(samples, rate)
    high = frequencies > SAMPLE_RATE / 2
    middle = ~high & (frequencies >= _RUMBLE_HZ)
    return bool(power[high].max(initial=0) > 10 * power[middle].max())


def _times(clip: Clip, recording: Recording, stamp: Stamp) -> tuple[float, float | None]:
    """The clip's start and end in seconds, unless its header shows that they can't be used."""
    start = clip.start
    end = clip.end
    length = recording.seconds or 0
    if start or end is not None:
        length = length or _duration(clip.path, stamp)
        if end is not None and length + _ROUNDING_SECONDS < end <= length + clip.overshoot:
            end = length
        last = length if end is None else end
        if not (0 <= start < min(last, length) and last <= length + _ROUNDING_SECONDS):
            raise AudioError(
                clip.path,
                f"the segment from {start:g} to {last:g} s is not inside the file's {length:g} s; "
                "if the file is already cut to it, remove the columns of times",
            )
    seconds = (length if end is None else end) - start
    if seconds > MAX_CLIP_SECONDS:
        raise _too_long(clip.path, f"{seconds:.0f}")
    return start, end


@lru_cache(maxsize=4)  # for the segments of one recording
def _digest(path: Path, stamp: Stamp) -> str:
    return file_digest(path)


@lru_cache(maxsize=4)
def _duration(path: Path, stamp: Stamp) -> float:
    return duration(path)


def _too_long(path: Path, seconds: str) -> AudioError:
    return AudioError(
        path,
        f"it lasts {seconds} s, and the limit for a training clip is {MAX_CLIP_SECONDS} s; "
        "cut it up with the columns start and end",
    )


def _outline(powers: np.ndarray, seconds: float) -> np.ndarray:
    """A signature for finding copies: the level over time in three bands, and the length."""
    places = np.linspace(0, _STEPS - 1, len(powers))
    shares = (1 - np.abs(places - np.arange(_STEPS)[:, None])).clip(min=0)
    energies = (shares @ powers[:, :3]).ravel()
    return np.append(np.sqrt(energies / (energies.sum() + 1e-20)), math.log(seconds + 1))


def _sound(wav: np.ndarray, powers: np.ndarray, seconds: float) -> Sound:
    (span,) = vad.sounds(powers) or [(0, seconds)]
    level = float(vad.decibels(powers.sum() / max(1, len(powers))))
    return Sound(*span, level, not vad.stands_out(powers), vad.is_noise(wav))


def _compact(wav: np.ndarray) -> np.ndarray:
    """Convert to 16-bit samples, if that loses nothing."""
    levels = wav * 2**15
    whole = levels.clip(-(2**15), 2**15 - 1).astype(np.int16)
    return whole if np.array_equal(whole, levels) else wav
