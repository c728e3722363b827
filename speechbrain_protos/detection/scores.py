"""Score detected events against labelled ones. A detection can account for only one event.

The event-based and segment-based scores are those of Mesaros, Heittola and Virtanen (2016), as
sed_eval computes them, with the tolerances of DCASE's task 4.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import maximum_bipartite_matching

from speechbrain_protos.detection.events import Event

COLLAR, SHARE_OF_LENGTH = 0.2, 0.2  # an onset's tolerance in seconds; an offset's may be this share
SEGMENT = 1.0  # seconds

Recording = tuple[Sequence[Event], Sequence[Event]]
"""Its true events, and its detections."""


def overlaps(true: Event, detected: Event) -> bool:
    return true.start < detected.end and detected.start < true.end


def is_on_time(true: Event, detected: Event) -> bool:
    tolerance = max(COLLAR, SHARE_OF_LENGTH * (true.end - true.start))
    return abs(true.start - detected.start) <= COLLAR and abs(true.end - detected.end) <= tolerance


class Matching(NamedTuple):
    is_found: np.ndarray  # for each true event
    is_real: np.ndarray  # for each detection
    is_repeat: np.ndarray  # for each detection, whether it fits only events that others have taken


def matched(
    truth: Sequence[Event],
    detected: Sequence[Event],
    fits: Callable[[Event, Event], bool] = overlaps,
) -> Matching:
    """Make as many pairs as possible of a true event and a detection that has its label.

    >>> barks = [Event(0, 1, "dog", 1), Event(2, 3, "dog", 1)]
    >>> int(matched(barks, [Event(0.5, 2.5, "dog", 0.9)]).is_found.sum())
    1
    """
    near = _near(truth, detected)
    pairs = [(row, column) for row, column in near if fits(truth[column], detected[row])]
    rows, columns = np.array(pairs, np.int32).reshape(-1, 2).T
    graph = csr_matrix((np.ones(len(pairs)), (rows, columns)), (len(detected), len(truth)))
    partners = maximum_bipartite_matching(graph, perm_type="column")
    is_real = partners >= 0
    has_candidate = np.isin(np.arange(len(detected)), rows)
    return Matching(np.isin(np.arange(len(truth)), partners), is_real, has_candidate & ~is_real)


def _near(truth: Sequence[Event], detected: Sequence[Event]) -> Iterable[tuple[int, int]]:
    """The indices of each detection and of the true events of its class that it may fit."""
    by_label = defaultdict(list)
    for index in sorted(range(len(truth)), key=lambda index: truth[index].start):
        by_label[truth[index].label].append(index)
    starts = {label: np.array([truth[i].start for i in part]) for label, part in by_label.items()}
    reach = {  # the latest end so far
        label: np.maximum.accumulate([truth[i].end for i in part])
        for label, part in by_label.items()
    }
    for row, event in enumerate(detected):
        if event.label in by_label:
            first = reach[event.label].searchsorted(event.start - COLLAR)
            last = starts[event.label].searchsorted(event.end + COLLAR, "right")
            yield from ((row, column) for column in by_label[event.label][first:last])


def event_scores(true: int, found: int, detected: int, hours: float) -> dict[str, Any]:
    return {
        "count": true,
        "recall": found / true if true else None,
        "precision": found / detected if detected else None,
        "false_alarms": detected - found,
        "false_alarms_an_hour": (detected - found) / hours,
    }


def event_based(recordings: Iterable[Recording]) -> dict[str, Any]:
    """A detection counts only if it starts and ends on time."""
    true, detected, found = Counter[str](), Counter[str](), Counter[str]()
    for truth, events in recordings:
        true.update(event.label for event in truth)
        detected.update(event.label for event in events)
        pairs = zip(truth, matched(truth, events, is_on_time).is_found, strict=True)
        found.update(event.label for event, is_found in pairs if is_found)
    tolerances = {"t_collar": COLLAR, "percentage_of_length": SHARE_OF_LENGTH}
    return _f_scores(true, detected, found) | tolerances


def segment_based(recordings: Iterable[Recording]) -> dict[str, Any]:
    """Each class is present or absent in each second."""
    true = Counter[str]()
    detected = Counter[str]()
    found = Counter[str]()
    errors = 0
    for recording in recordings:
        present, said = map(_segments, recording)
        for counts, segments in ((true, present), (detected, said), (found, present & said)):
            counts.update(label for _, label in segments)
        # A miss and a false alarm in one segment are one error: a substitution.
        missed, false = (Counter(n for n, _ in part) for part in (present - said, said - present))
        errors += (missed | false).total()
    rate = errors / true.total() if true else None
    return _f_scores(true, detected, found) | {"error_rate": rate, "time_resolution": SEGMENT}


def _segments(events: Iterable[Event]) -> set[tuple[int, str]]:
    return {
        (number, event.label)
        for event in events
        for number in range(math.floor(event.start / SEGMENT), math.ceil(event.end / SEGMENT))
    }


def _f_scores(true: Counter[str], detected: Counter[str], found: Counter[str]) -> dict[str, Any]:
    """The macro F1 is over the classes that have true events. One that is never found scores 0."""
    by_class = [2 * found[label] / (true[label] + detected[label]) for label in true]
    return {
        "f1": 2 * found.total() / (true.total() + detected.total()) if true else None,
        "macro_f1": fmean(by_class) if true else None,
        "precision": found.total() / detected.total() if detected else None,
        "recall": found.total() / true.total() if true else None,
    }
