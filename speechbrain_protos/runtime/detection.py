"""Events in a stream of audio: overlapping windows, unknown sounds dropped, neighbours merged."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from speechbrain_protos.runtime import vad
from speechbrain_protos.runtime.listener import Excerpt
from speechbrain_protos.runtime.predictor import USUAL_FALSE_REJECTION_RATE, Predictor
from speechbrain_protos.runtime.spec import ModelSpec
from speechbrain_protos.runtime.vad import FRAME, FRAME_SECONDS

_HOPS = 4  # in a window
_FLOOR_SECONDS = 10  # the noise floor is that of the recent past
_WEIGHT_OF_SURROUNDINGS = 0.75
_DEPTH_DB = 25  # an event ends this far below its loudest frame


@dataclass(frozen=True)
class Event:
    """A sound of a known class, from `start` to `end` seconds."""

    start: float
    end: float
    label: str
    probability: float


class _Guess(NamedTuple):
    start: float
    end: float
    label: str
    probability: float
    strangeness: float


_Stream = Iterator[_Guess | float]
"""Guesses in order, and between them the time before which no later one can start."""


def events(blocks: Iterable[np.ndarray], predictor: Predictor) -> Iterator[Event]:
    """The events, in order. They do not depend on how the audio is cut into `blocks`."""
    spec = predictor.spec
    gap = spec.window_seconds / _HOPS / 2

    def guesses() -> _Stream:
        for settled, windows in _windows(blocks, spec):
            for a in predictor.in_batches(iter(windows), spec.window_seconds):
                yield _Guess(a.start, a.end, a.likeliest, a.probability, a.strangeness)
            yield settled

    smoothed = _smoothed(guesses(), reach=spec.window_seconds)
    merged = _merged(smoothed, predictor.usual_threshold, gap)
    least = spec.rejection.least_probability(predictor.rate or USUAL_FALSE_REJECTION_RATE)
    shortest = spec.hearing.shortest
    return (Event(*g[:4]) for g in merged if g.probability >= least and g.end - g.start >= shortest)


def _windows(
    blocks: Iterable[np.ndarray], spec: ModelSpec
) -> Iterator[tuple[float, list[Excerpt]]]:
    """For each block, the windows worth hearing. Each is marked with the span of its sound."""
    size, past = (round(s / FRAME_SECONDS) for s in (spec.window_seconds, _FLOOR_SECONDS))
    hop = max(1, size // _HOPS)
    hearing = spec.hearing
    steady = spec.window_seconds >= 2 if hearing.steady is None else hearing.steady
    room_db = hearing.room_db if steady else np.inf
    wav, origin, first = np.empty(0, np.float32), 0, 0  # `wav` starts at the frame `origin`
    powers = vad.band_powers([])

    def window(first: int, at_edge: bool) -> list[Excerpt]:
        last = first + size - origin
        context = powers[max(0, last - size - past) : last]
        own = context[-size:].sum(axis=1)
        if not len(own) or vad.decibels(own.max()) < vad.SILENT_DB:
            return []
        active = vad.contrast(context)[-size:] > vad.CONTRAST_DB
        if active.any():
            active &= own > own[active].max() / 10 ** (_DEPTH_DB / 10)
            # A sound that is cut off by the window's edge is heard better by a neighbour.
            centre = np.average(np.flatnonzero(active), weights=own[active] ** 0.5) / size
            if abs(centre - 0.5) > 0.25 and not at_edge:
                return []
            start, end = _around(active, int(np.argmax(own * active)), 0.3 * size)
        elif vad.decibels(own.mean()) > room_db and (at_edge or first % (_HOPS * hop) == 0):
            start, end = 0, len(own)
        else:
            return []
        times = (round((first + frame) * FRAME_SECONDS, 2) for frame in (start, end))
        return [Excerpt(next(times), next(times), wav[(last - size) * FRAME : last * FRAME])]

    for block in blocks:
        wav = np.concatenate([wav, block])
        powers = np.concatenate([powers, vad.band_powers([wav[len(powers) * FRAME :]])])
        found = []
        while first + size <= origin + len(powers):
            found += window(first, at_edge=first == 0)
            first += hop
        yield (first - hop) * FRAME_SECONDS, found
        drop = max(0, first - hop - past - origin)
        wav, powers, origin = wav[drop * FRAME :], powers[drop:], origin + drop
    yield np.inf, window(max(0, origin + len(powers) - size), at_edge=True)


def _around(active: np.ndarray, frame: int, gap: float) -> tuple[int, int]:
    """The stretch of active frames, with no pause over `gap`, that holds `frame`."""
    frames = np.flatnonzero(active)
    parts = np.split(frames, np.flatnonzero(np.diff(frames) > gap) + 1)
    own = next(part for part in parts if frame in part)
    return int(own[0]), int(own[-1]) + 1


def _smoothed(stream: _Stream, reach: float) -> _Stream:
    """Judge each window with the others that are within `reach` seconds of it."""
    held: list[_Guess] = []
    done = 0
    for item in stream:
        if isinstance(item, _Guess):
            held.append(item)
            continue
        while done < len(held) and item > held[done].end + reach:
            yield _in_context(held, done, reach)
            done += 1
        yield (settled := min([item, *(guess.start for guess in held[done:])]))
        while done and held[0].end < settled - reach:
            held, done = held[1:], done - 1


def _in_context(guesses: list[_Guess], index: int, reach: float) -> _Guess:
    """A long or repeated unknown sound has many windows, and one may look familiar by chance. So
    a window shares its scores with the two beside it, and strange surroundings count against it."""
    own = guesses[index]
    beside = [g for g in guesses[max(0, index - 1) : index + 2] if _overlap(g, own) > 0]
    probability, strangeness = np.mean([g[3:] for g in beside], axis=0).tolist()
    around = np.mean([g.strangeness for g in guesses if _overlap(g, own) > -reach])
    strangeness += _WEIGHT_OF_SURROUNDINGS * max(0.0, float(around) - strangeness)
    return own._replace(probability=probability, strangeness=strangeness)


def _merged(stream: _Stream, threshold: float, gap: float) -> Iterator[_Guess]:
    """Join the familiar guesses that are of one sound."""
    event = None
    for item in stream:
        if not isinstance(item, _Guess):
            if event and item > event.end + gap:
                yield event
                event = None
        elif item.strangeness <= threshold:
            joined = event and _joined(event, item, gap)
            if event and not joined:
                yield event
            event = joined or item


def _joined(event: _Guess, guess: _Guess, gap: float) -> _Guess | None:
    """The two as one, or None if they are two sounds."""
    best = min(event, guess, key=lambda g: g.strangeness)
    if event.label == guess.label and _overlap(event, guess) >= -gap:
        return best._replace(start=min(event.start, guess.start), end=max(event.end, guess.end))
    lengths = event.end - event.start, guess.end - guess.start
    if _overlap(event, guess) > 0.8 * min(lengths):  # two classes for one sound
        return best if lengths[1] > lengths[0] / 2 else event
    return None


def _overlap(first: _Guess, second: _Guess) -> float:
    return min(first.end, second.end) - max(first.start, second.start)
