"""Events, and merging the guesses of overlapping windows into them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Event:
    """A sound of a known class, from `start` to `end` seconds."""

    start: float
    end: float
    label: str
    probability: float  # the score that a threshold is compared with, from 0 to 1


class Guess(NamedTuple):
    """What one window says, of the span of its sound."""

    start: float
    end: float
    label: str
    probability: float
    doubt: float  # of two guesses about one sound, the one with less wins


Guesses = Iterable[Guess | float]
"""Guesses in order, and between them the time before which no later one can start."""


def merged(guesses: Guesses, gap: float) -> Iterator[Event]:
    """Join the guesses that are of one sound. A pause of up to `gap` seconds does not end it.

    >>> list(merged([Guess(1, 2, "yes", 0.6, 0.4), Guess(1.5, 2.1, "yes", 0.9, 0.1)], gap=0.1))
    [Event(start=1, end=2.1, label='yes', probability=0.9)]
    """
    event = None
    for item in guesses:
        if isinstance(item, Guess):
            joined = event and _joined(event, item, gap)
            if event and not joined:
                yield Event(*event[:4])
            event = joined or item
        elif event and item > event.end + gap:
            yield Event(*event[:4])
            event = None
    if event:
        yield Event(*event[:4])


def overlap(first: Guess, second: Guess) -> float:
    return min(first.end, second.end) - max(first.start, second.start)


def _joined(event: Guess, guess: Guess, gap: float) -> Guess | None:
    """The two as one, or None if they are two sounds."""
    best = min(event, guess, key=lambda g: g.doubt)
    if event.label == guess.label and overlap(event, guess) >= -gap:
        return best._replace(start=min(event.start, guess.start), end=max(event.end, guess.end))
    lengths = event.end - event.start, guess.end - guess.start
    if overlap(event, guess) > 0.8 * min(lengths):  # two classes for one sound
        return best if lengths[1] > lengths[0] / 2 else event
    return None
