"""Reading audio: any format that libsndfile knows, mixed down and resampled to 16 kHz."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch import Tensor
from torchaudio.transforms import Resample

from speechbrain_protos.errors import InputError

SAMPLE_RATE = 16_000
MIN_RATE, MAX_RATE = 1_000, 768_000
MAX_SAMPLE = 2.0**31  # float files may hold integer levels; past this, power overflows
EXTENSIONS = {".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff"}
# Found like the others, so that they are reported as undecodable and not passed over.
EXTENSIONS |= {".m4a", ".aac", ".wma", ".webm", ".amr", ".3gp", ".caf", ".au", ".sph"}

_BLOCK_FRAMES = 1 << 18
_TRUNCATION_NOTES = re.compile(r"data : \d+ \(should be|lacks an end-of-stream|ended unexpectedly")


class AudioError(InputError):
    """A file that holds no usable audio."""

    def __init__(self, path: Path, reason: str):
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


def find_audio(folder: Path) -> list[Path]:
    """Every audio file below `folder`, sorted, without hidden files and archive debris."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:  # a link that leads back up
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(path for path in found if path.suffix.lower() in EXTENSIONS)


def _raise(error: OSError) -> None:
    raise error


@contextmanager
def open_audio(path: Path) -> Iterator[soundfile.SoundFile]:
    """Open a file whose header promises usable audio."""
    if not os.path.isfile(path):
        raise AudioError(path, "the file is missing")
    if path.stat().st_size == 0:
        raise AudioError(path, "the file is empty")
    try:
        with soundfile.SoundFile(os.fsencode(path)) as file:
            if not MIN_RATE <= file.samplerate <= MAX_RATE:
                limits = f"{MIN_RATE} to {MAX_RATE} Hz"
                raise AudioError(path, f"its sample rate, {file.samplerate} Hz, is not {limits}")
            if file.frames == 0:
                raise AudioError(path, "the file is empty: it has no samples")
            yield file
    except soundfile.LibsndfileError as error:
        raise AudioError(path, f"it cannot be decoded ({error.error_string})") from None


def looks_truncated(file: soundfile.SoundFile) -> bool:
    """Whether libsndfile, which reads a cut-off file without complaint, noticed the cut."""
    return bool(_TRUNCATION_NOTES.search(file.extra_info))


def read_mono(file: soundfile.SoundFile, frames: int) -> np.ndarray:
    """Up to `frames` more frames, mixed down block by block: a header may overstate them."""
    blocks = [np.empty(0, np.float32)]
    while frames > 0:
        block = file.read(min(frames, _BLOCK_FRAMES), dtype="float32", always_2d=True)
        if not len(block):
            break
        if not np.abs(block).max() <= MAX_SAMPLE:  # NaN fails this too
            raise AudioError(
                Path(os.fsdecode(file.name)), "it holds NaN or infinite samples, or huge ones"
            )
        blocks.append(block[:, 0] if file.channels == 1 else block.mean(axis=1))
        frames -= len(block)
    return np.concatenate(blocks)


def load_audio(path: Path, start: float = 0.0, end: float | None = None) -> Tensor:
    """A file, or its segment from `start` to `end` seconds, as [samples] at 16 kHz."""
    with open_audio(path) as file:
        first = round(start * file.samplerate)
        last = file.frames if end is None else round(end * file.samplerate)
        if first:
            file.seek(first)
        samples = read_mono(file, last - first)
        if not len(samples):
            raise AudioError(path, "the file is empty: no samples could be decoded")
        return resample(torch.from_numpy(samples), file.samplerate)


def read_windows(path: Path, seconds: float) -> Iterator[tuple[float, float, Tensor]]:
    """Yield (start, end, samples) through a recording of any length, a window at a time.

    The last window reaches back into the one before it, so that it is not a scrap.
    """
    with open_audio(path) as file:
        rate, position = file.samplerate, 0
        size = max(1, round(seconds * rate))
        window = np.empty(0, np.float32)
        while len(fresh := read_mono(file, size)):
            position += len(fresh)
            window = np.concatenate([window[len(fresh) :], fresh])
            samples = resample(torch.from_numpy(window), rate)
            yield (position - len(window)) / rate, position / rate, samples
        if not position:
            raise AudioError(path, "the file is empty: no samples could be decoded")


def resample(samples: Tensor, rate: int) -> Tensor:
    """Bring samples at `rate` to 16 kHz.

    >>> resample(torch.zeros(44_100), 44_100).shape
    torch.Size([16000])
    """
    return samples if rate == SAMPLE_RATE else _resampler(rate)(samples)


@lru_cache(maxsize=16)
def _resampler(rate: int) -> Resample:
    # The filter grows with the terms of the ratio: 44,101 Hz, taken exactly, needs gigabytes.
    ratio = Fraction(rate, SAMPLE_RATE).limit_denominator(640)
    return Resample(ratio.numerator, ratio.denominator)
