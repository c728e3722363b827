"""A recording as tensors at 16 kHz: whole, in part, or streamed."""

import logging
import math
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.audio.recording import AudioError, Recording
from speechbrain_protos.audio.samples import resample, resample_blocks

logger = logging.getLogger(__name__)

CUT_OFF = "the file seems cut off or damaged"


def load_audio(path: Path, start: float = 0.0, end: float | None = None) -> Tensor:
    """A file, or its segment from `start` to `end` seconds, as [samples] at 16 kHz."""
    with Recording(path) as recording:
        rate = recording.rate
        blocks = _blocks(recording, round(start * rate), None if end is None else round(end * rate))
        return resample(torch.from_numpy(np.concatenate(list(blocks))), rate)


def read_blocks(path: Path) -> Iterator[Tensor]:
    """Yield what `load_audio(path)` returns a few seconds at a time, in bounded memory."""
    with Recording(path) as recording:
        yield from resample_blocks(map(torch.from_numpy, _blocks(recording)), recording.rate)


def read_windows(path: Path, seconds: float) -> Iterator[tuple[float, float, Tensor]]:
    """Yield (start, end, samples) through a recording of any length, a window at a time.

    The last window overlaps the one before it, so that it has the full length.
    """
    with Recording(path) as recording:
        rate, position = recording.rate, 0
        window = np.empty(0, np.float32)
        for fresh in _in_pieces(_blocks(recording), max(1, round(seconds * rate))):
            position += len(fresh)
            window = np.concatenate([window[len(fresh) :], fresh])
            samples = resample(torch.from_numpy(window), rate)
            yield (position - len(window)) / rate, position / rate, samples


def duration(path: Path) -> float:
    """A file's length in seconds. It is decoded only if its header doesn't say."""
    with Recording(path) as recording:
        return recording.seconds or recording.count() / recording.rate


def is_longer_than(path: Path, seconds: float) -> bool:
    """Whether a file lasts more than `seconds`. At most that much of it is decoded."""
    with Recording(path) as recording:
        if recording.seconds:
            return recording.seconds > seconds
        limit = math.floor(seconds * recording.rate)
        return recording.count(0, limit + 1) > limit


def _blocks(recording: Recording, first: int = 0, last: int | None = None) -> Iterator[np.ndarray]:
    blocks = recording.blocks(first, last)
    if (block := next(blocks, None)) is None:
        raise AudioError(recording.path, "the file is empty: no samples could be decoded")
    yield block
    yield from blocks
    if last is None and recording.seems_cut_off():
        _warn_once(f"{recording.path}: {CUT_OFF}; what can be decoded is used.")


@lru_cache(maxsize=4_096)
def _warn_once(message: str) -> None:
    logger.warning(message)


def _in_pieces(blocks: Iterator[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """The same samples in pieces of `size`, of which the last may be shorter."""
    held = np.empty(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) >= size:
            yield held[:size]
            held = held[size:]
    if len(held):
        yield held
