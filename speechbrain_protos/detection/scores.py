"""Score detected events against labelled ones."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from speechbrain_protos.detection.events import Event


def matched(events: Sequence[Event], others: Iterable[Event]) -> list[bool]:
    """For each event, whether one of the `others` has its label and overlaps it.

    So a true event is found if it is matched, and a detected one is a false alarm if it is not.

    >>> matched([Event(0, 1, "yes", 1), Event(2, 3, "no", 1)], [Event(0.5, 2.5, "yes", 1)])
    [True, False]
    """
    spans = defaultdict(list)
    for other in others:
        spans[other.label].append((other.start, other.end))
    starts, reach = {}, {}  # by label: in order, with the latest end so far
    for label, times in spans.items():
        starts[label], ends = np.array(sorted(times)).T
        reach[label] = np.maximum.accumulate(ends)

    def is_matched(event: Event) -> bool:
        before = np.searchsorted(starts.get(event.label, []), event.end)
        return bool(before and reach[event.label][before - 1] > event.start)

    return list(map(is_matched, events))


def event_scores(true: int, found: int, detected: int, false: int, hours: float) -> dict:
    return {
        "count": true,
        "recall": found / true if true else None,
        "precision": 1 - false / detected if detected else None,
        "false_alarms": false,
        "false_alarms_an_hour": false / hours,
    }
