"""Keeping decoded frames at the times that their container gives them, as a player does."""

from collections.abc import Iterator

from av import AudioFrame

Mark = tuple[int | None, int | None]
"""A packet's timestamp and its place in the file."""

Frames = Iterator[tuple[Mark, AudioFrame]]

SILENCE: Mark = None, None
_JITTER = 0.1  # seconds; timestamps are rounded, and tracks seldom start quite together
_LONGEST_GAP = 3_600  # seconds; a longer gap means that the clock was reset


def lead(first: AudioFrame, start: float | None) -> int:
    """How many samples a track's first frame comes after its container's `start`."""
    seconds = 0 if start is None or first.time is None else first.time - start
    return round(seconds * first.sample_rate) if _JITTER < seconds < _LONGEST_GAP else 0


def silence(samples: int, like: AudioFrame) -> Frames:
    rate = like.sample_rate
    for first in range(0, samples, rate):
        frame = AudioFrame("flt", like.layout, min(rate, samples - first))
        frame.planes[0].update(bytes(frame.planes[0].buffer_size))
        frame.sample_rate = rate
        yield SILENCE, frame


def without_gaps(frames: Frames) -> Frames:
    """With silence for the packets that were lost. A clock that goes back, as in joined files, is
    taken to start again."""
    due = None  # the time at which the samples so far end
    for mark, frame in frames:
        ready = [(mark, frame)]
        time = frame.time
        gap = 0.0 if due is None or time is None else time - due
        if time is not None and abs(gap) > _JITTER:
            # One timestamp may be wrong, so the next must confirm it.
            ready += filter(None, [next(frames, None)])
            if abs((ready[-1][1].time or 0) - _seconds(frame) - time) < _JITTER:
                if gap < _LONGEST_GAP:
                    yield from silence(round(gap * frame.sample_rate), frame)
                due = time
        due = time if due is None else due
        for item in ready:
            due = None if due is None else due + _seconds(item[1])
            yield item


def _seconds(frame: AudioFrame) -> float:
    return frame.samples / frame.sample_rate
