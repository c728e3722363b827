"""From what a user hands in to the samples that a model should hear."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos import audio as reader
from speechbrain_protos.audio import MAX_RATE, MAX_SAMPLE, MIN_RATE, SAMPLE_RATE
from speechbrain_protos.data import activity
from speechbrain_protos.errors import InputError
from speechbrain_protos.model.description import Description, Hearing

Audio = str | Path | np.ndarray | Tensor

_SHORTEST = 0.1  # seconds
_SILENT_PEAK = 1e-4


class Excerpt(NamedTuple):
    start: float
    end: float
    wav: Tensor | None  # None if it is too long to hold, and must be read in windows


def excerpts(audio: Audio, sample_rate: int, description: Description) -> list[Excerpt]:
    """The sound in a recording, or a few candidates for it."""
    hearing, most = description.hearing, description.whole_seconds
    if not isinstance(audio, str | Path):
        wav = reader.resample(torch.as_tensor(audio).float(), sample_rate)
    elif not reader.is_longer_than(path := Path(audio), most):
        wav = reader.load_audio(path)
    else:
        powers, seconds = activity.band_powers(reader.read_blocks(path)), reader.duration(path)
        spans = activity.candidates(powers, seconds, hearing)
        if len(spans) == 1 and spans[0][1] - spans[0][0] > most:
            return [Excerpt(*spans[0], None)]
        spans = [(start, min(end, start + most)) for start, end in spans]
        return [Excerpt(*span, reader.load_audio(path, *span)) for span in spans]
    spans = [(0.0, seconds := len(wav) / SAMPLE_RATE)]
    if activity.can_be_cut(seconds, hearing):
        spans = activity.candidates(activity.band_powers([wav]), seconds, hearing)
    return [Excerpt(*span, activity.cut(wav, span)) for span in spans]


def windows_of(path: Path, excerpt: Excerpt, seconds: float) -> Iterator[Excerpt]:
    for window in map(Excerpt._make, reader.read_windows(path, seconds)):
        if window.end > excerpt.start and window.start < excerpt.end:
            yield window


def checked_samples(audio: np.ndarray | Tensor, sample_rate: int) -> Tensor:
    try:
        samples = torch.as_tensor(audio).detach().cpu()
    except (TypeError, ValueError, RuntimeError):
        raise InputError("Give one recording at a time: a path, or an array of samples.") from None
    if samples.ndim == 2 and 1 in samples.shape:  # as torchaudio and sounddevice give it
        samples = samples.flatten()
    if samples.ndim != 1 or not len(samples) or not samples.is_floating_point():
        raise InputError("Give mono audio as a one-dimensional array of floats from -1 to 1.")
    if not (peak := samples.abs().max()) <= MAX_SAMPLE:
        raise InputError("The audio holds NaN or infinite samples, or huge ones.")
    if peak > 100 or (peak > 1 and samples.equal(samples.round())):
        raise InputError(
            f"Samples run from -1 to 1, and these reach {peak:.0f}. Divide 16-bit ones by 32768."
        )
    if not MIN_RATE <= sample_rate <= MAX_RATE:
        raise InputError(f"sample_rate must be {MIN_RATE} to {MAX_RATE} Hz, not {sample_rate}.")
    return samples.float()


def nothing_to_hear(wav: Tensor, hearing: Hearing) -> str | None:
    """Why no label for these samples would mean much, if that is so."""
    if (wav - wav.mean()).abs().max() < _SILENT_PEAK:
        return "it is silent"
    if len(wav) < SAMPLE_RATE * min(max(_SHORTEST, hearing.least / 8), hearing.least / 2):
        return f"it lasts only {len(wav) / SAMPLE_RATE:.2g} s"
    return "it is steady noise" if not hearing.noise and activity.is_noise(wav) else None
