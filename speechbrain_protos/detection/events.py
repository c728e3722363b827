"""Events, and merging the guesses of overlapping windows into them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple


@dataclass(frozen=True)
class Event:
    """A sound of a known class, from `start` to `end` seconds."""

    start: float
    end: float
    label: str
    probability: float  # the score that a threshold is compared with, from 0 to 1


class Guess(NamedTuple):
    """A candidate event: one window's label and scores, with the span of its sound."""

    start: float
    end: float
    label: str
    probability: float
    ood_score: float  # when two guesses cover one sound, the lower score wins


Guesses = Iterable[Guess | float]
"""Guesses in time order, mixed with floats. No later guess starts before such a float's time."""


def merged_by_class(guesses: Guesses, gap: float) -> Iterator[Event]:
    """As `merged`, but events of different classes may overlap. Each comes once it has ended.

    >>> both = [Guess(1, 2, "yes", 0.9, 0.1), Guess(1.1, 2, "no", 0.6, 0.4)]
    >>> [event.label for event in merged_by_class(both, gap=0.1)]
    ['yes', 'no']
    """
    ongoing: dict[str, Guess] = {}
    for item in chain(guesses, [math.inf]):
        if isinstance(item, Guess):
            event = ongoing.get(item.label)
            joined = event and _joined(event, item, gap)
            if event and not joined:
                yield Event(*event[:4])
            ongoing[item.label] = joined or item
        else:
            for event in sorted(e for e in ongoing.values() if item > e.end + gap):
                yield Event(*ongoing.pop(event.label)[:4])


def merged(guesses: Guesses, gap: float) -> Iterator[Event]:
    """Join the guesses of one sound, with one label. A pause of `gap` seconds does not end it.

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
    """Merge the two guesses, or return None if they are separate sounds."""
    best = min(event, guess, key=lambda g: g.ood_score)
    if event.label == guess.label and overlap(event, guess) >= -gap:
        return best._replace(start=min(event.start, guess.start), end=max(event.end, guess.end))
    lengths = event.end - event.start, guess.end - guess.start
    if overlap(event, guess) > 0.8 * min(lengths):  # two classes for one sound
        return best if lengths[1] > lengths[0] / 2 else event
    return None
