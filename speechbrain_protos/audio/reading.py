"""Read audio at 16 kHz: whole, in part, or streamed. Files and arrays give the same result."""

import logging
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from pathlib import Path

import numpy as np

from speechbrain_protos.audio.recording import AudioError, Recording
from speechbrain_protos.audio.resampling import resample, resample_blocks
from speechbrain_protos.audio.samples import Samples

logger = logging.getLogger(__name__)

CUT_OFF = "the file seems cut off or damaged"

Source = Path | Samples


def load_audio(
    source: Source, start: float = 0.0, end: float | None = None, channel: int | None = None
) -> np.ndarray:
    """A recording, or its segment from `start` to `end` seconds, as [samples] at 16 kHz."""
    with _opened(source, channel) as recording:
        rate = recording.rate
        blocks = _blocks(recording, round(start * rate), None if end is None else round(end * rate))
        return resample(np.concatenate(list(blocks)), rate)


def load_if_within(source: Source, seconds: float) -> np.ndarray | None:
    """What `load_audio` gives, or None for a recording that lasts more than `seconds`."""
    with _opened(source) as recording:
        blocks = []
        room = seconds * recording.rate
        for block in _blocks(recording):
            room -= len(block)
            if room < 0:
                return None
            blocks.append(block)
        return resample(np.concatenate(blocks), recording.rate)


def read_blocks(
    source: Source, channel: int | None = None, may_be_pipe: bool = False
) -> Iterator[np.ndarray]:
    """Yield what `load_audio` returns a few seconds at a time, or a pipe's audio as it comes."""
    with _opened(source, channel, may_be_pipe) as recording:
        yield from resample_blocks(_blocks(recording), recording.rate)


def read_windows(source: Source, seconds: float) -> Iterator[tuple[float, float, np.ndarray]]:
    """Yield (start, end, samples) through a recording of any length, a window at a time.

    The last window overlaps the one before it, so that it has the full length.
    """
    with _opened(source) as recording:
        rate = recording.rate
        position = 0
        window = np.empty(0, np.float32)
        for fresh in _in_pieces(_blocks(recording), max(1, round(seconds * rate))):
            position += len(fresh)
            window = np.concatenate([window[len(fresh) :], fresh])
            yield (position - len(window)) / rate, position / rate, resample(window, rate)


def duration(source: Source) -> float:
    """The length in seconds. A file is decoded only if its header doesn't say."""
    with _opened(source) as recording:
        return recording.seconds or recording.count() / recording.rate


def is_longer_than(path: Path, seconds: float) -> bool:
    """Whether a file lasts more than `seconds`. At most that much of it is decoded."""
    with Recording(path) as recording:
        if recording.seconds:
            return recording.seconds > seconds
        limit = math.floor(seconds * recording.rate)
        return recording.count(0, limit + 1) > limit


def _opened(
    source: Source, channel: int | None = None, may_be_pipe: bool = False
) -> AbstractContextManager[Recording | Samples]:
    if isinstance(source, Samples):
        return nullcontext(source)
    return Recording(source, channel, may_be_pipe)


def _blocks(
    recording: Recording | Samples, first: int = 0, last: int | None = None
) -> Iterator[np.ndarray]:
    blocks = recording.blocks(first, last)
    if isinstance(recording, Samples):
        yield from blocks
        return
    block = next(blocks, None)
    if block is None:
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
