"""A model's `detect` on long, labelled recordings, at its own threshold and at every other."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from speechbrain_protos.audio import duration, find_files, is_audio, read_blocks
from speechbrain_protos.corpora import read_audio_folder
from speechbrain_protos.corpora.label_files import pair_up
from speechbrain_protos.corpora.manifest import in_seconds
from speechbrain_protos.errors import InputError, some
from speechbrain_protos.runtime.detection import EventFinder
from speechbrain_protos.runtime.events import Event, Guess
from speechbrain_protos.runtime.predictor import Predictor
from speechbrain_protos.scoring.events import event_scores, matched

logger = logging.getLogger(__name__)

_TRIED = np.arange(10, 101) / 100  # thresholds


class Outcome(NamedTuple):
    path: Path
    event: Event  # a miss has the best score that its class got there, or 0
    kind: str  # "found", "false alarm" or "missed"


class EventEvaluation(NamedTuple):
    results: dict[str, Any]
    outcomes: list[Outcome]  # at the model's own threshold


def evaluate_events(
    predictor: Predictor, source: Path, rate: float, **reading: Any
) -> EventEvaluation:
    """`rate` is the false alarms an hour for which to find a threshold."""
    finder, labels = EventFinder(predictor), predictor.spec.labels
    recordings, others = _labelled(source, labels, **reading)
    hours = sum(map(duration, recordings)) / 3_600
    tried = sorted({*_TRIED.tolist(), own := finder.threshold})
    counts, outcomes = np.zeros((len(tried), len(labels), 4), int), []  # as `event_scores` takes
    for path, truth in tqdm(recordings.items(), "Detecting", unit="file", disable=None):
        guesses = [g for g in finder.guesses(read_blocks(path), tried[0]) if isinstance(g, Guess)]
        for row, threshold in zip(counts, tried, strict=True):
            events = list(finder.events(guesses, finder.thresholds(max(threshold, 1e-9))))
            found, real = matched(truth, events), matched(events, truth)
            for event, is_found in zip(truth, found, strict=True):
                row[labels.index(event.label), :2] += 1, is_found
            for event, is_real in zip(events, real, strict=True):
                row[labels.index(event.label), 2:] += 1, not is_real
            if threshold == own:
                kinds = ("found" if is_real else "false alarm" for is_real in real)
                outcomes += [Outcome(path, *pair) for pair in zip(events, kinds, strict=True)]
                missed = (
                    event for event, is_found in zip(truth, found, strict=True) if not is_found
                )
                outcomes += [Outcome(path, _scored(event, guesses), "missed") for event in missed]

    def scores(row: np.ndarray) -> dict[str, Any]:
        true, found, detected, false = row.tolist()
        return event_scores(true, found, detected, false, hours)

    curve = [
        {"threshold": t} | scores(row.sum(axis=0)) for t, row in zip(tried, counts, strict=True)
    ]
    allowed = [point for point in curve if point["false_alarms_an_hour"] <= rate]
    most = max((point["recall"] or 0 for point in allowed), default=0)
    best = [point for point in allowed if (point["recall"] or 0) == most]
    results = {
        "events": curve[at := tried.index(own)] | {"hours": hours, "recordings": len(recordings)},
        "classes": dict(zip(labels, map(scores, counts[at]), strict=True)),
        "for_rate": {"asked": rate} | (best[len(best) // 2] if best else {"threshold": None}),
        "curve": curve,
        "other_labels": others,
    }
    return EventEvaluation(results, sorted(outcomes, key=lambda o: (o.path, o.event.start)))


def _labelled(
    source: Path, labels: list[str], label_column: str = "label", data_root: Path | None = None
) -> tuple[dict[Path, list[Event]], list[str]]:
    """Each recording's true events, and the labels that are no class of the model."""
    corpus = read_audio_folder(source, label_column, data_root, one_class=True)
    if corpus.bad_rows:
        raise InputError(f"{source} has rows that can't be used: {some(corpus.bad_rows, 5)}.")
    spelt = {name.casefold(): name for name in labels} | {name: name for name in labels}
    recordings, others = defaultdict[Path, list[Event]](list), set()
    if source.is_dir():  # an empty label file says that there is nothing to find
        files = find_files(source.absolute())
        for owners in pair_up(files, list(filter(is_audio, files))).values():
            recordings[owners[0]] = []
    for clip in map(in_seconds, corpus.clips):
        own, length = recordings[clip.path], duration(clip.path) if clip.end is None else clip.end
        if not 0 <= clip.start < length:
            raise InputError(
                f"{clip.where}: the event must start at 0 or later, and before its end."
            )
        if label := spelt.get(clip.label) or spelt.get(clip.label.casefold()):
            own.append(Event(clip.start, length, label, 0.0))
        else:
            others.add(clip.label)
    if not recordings:
        raise InputError(f"{source} labels no recording.")
    for path, truth in recordings.items():
        if (last := max((e.start for e in truth), default=0)) >= (seconds := duration(path)):
            raise InputError(f"{path} lasts {seconds:g} s, and has an event at {last:g} s.")
    if others:
        logger.warning(
            "The model lacks %s, so an event there is a false alarm.", some(sorted(others))
        )
    return recordings, sorted(others)


def _scored(missed: Event, guesses: list[Guess]) -> Event:
    near = (g for g in guesses if g.start < missed.end and g.end > missed.start)
    best = max((g.probability for g in near if g.label == missed.label), default=0.0)
    return Event(missed.start, missed.end, missed.label, best)
