"""Evaluate `detect` on long labelled recordings, at the model's threshold and at others."""

import logging
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from speechbrain_protos.audio import duration, read_blocks
from speechbrain_protos.corpora.cells import speller
from speechbrain_protos.corpora.spans import read_events
from speechbrain_protos.detection.events import Event, Guess
from speechbrain_protos.detection.finder import EventFinder
from speechbrain_protos.detection.scores import (
    Recording,
    event_based,
    event_scores,
    matched,
    segment_based,
)
from speechbrain_protos.errors import some
from speechbrain_protos.runtime.predictor import Predictor
from speechbrain_protos.training.stored_clips import recordings_trained_on

logger = logging.getLogger(__name__)

_TRIED = np.arange(10, 101) / 100  # thresholds


class Outcome(NamedTuple):
    path: Path
    event: Event  # a miss has the best score that its class got there, or 0
    kind: str  # "found", "missed", "false alarm", or "repeat" for a false alarm on a found event


class EventEvaluation(NamedTuple):
    results: dict[str, Any]
    outcomes: list[Outcome]  # at the model's own threshold


def evaluate_events(
    predictor: Predictor, source: Path, rate: float, run: Path, **reading: Any
) -> EventEvaluation:
    """Score detection, and find the threshold that gives `rate` false alarms an hour.

    `run` is the folder that the model lies in, which may say what it was trained on.
    """
    finder = EventFinder(predictor)
    labels = predictor.spec.labels
    recordings, channels, others = _labelled(source, labels, **reading)
    hours = sum(map(duration, recordings)) / 3_600
    tried = sorted({*_TRIED.tolist(), finder.threshold})
    counts = np.zeros((len(tried), len(labels), 3), int)  # as `event_scores` takes them
    outcomes, at_default = list[Outcome](), list[Recording]()
    for path, truth in tqdm(recordings.items(), "Detecting", unit="file", disable=None):
        guesses = [
            g
            for g in finder.guesses(read_blocks(path, channels.get(path)), tried[0])
            if isinstance(g, Guess)
        ]
        for row, threshold in zip(counts, tried, strict=True):
            events = list(finder.events(guesses, finder.thresholds(max(threshold, 1e-9))))
            matching = matched(truth, events)
            for event, is_found in zip(truth, matching.is_found, strict=True):
                row[labels.index(event.label), :2] += 1, is_found
            for event in events:
                row[labels.index(event.label), 2] += 1
            if threshold == finder.threshold:
                at_default.append((truth, events))
                kinds = np.select(matching[1:], ["found", "repeat"], "false alarm").tolist()
                outcomes += [Outcome(path, *pair) for pair in zip(events, kinds, strict=True)]
                missed = compress(truth, ~matching.is_found)
                outcomes += [Outcome(path, _scored(event, guesses), "missed") for event in missed]

    def scores(row: np.ndarray) -> dict[str, Any]:
        true, found, detected = row.tolist()
        return event_scores(true, found, detected, hours)

    curve = [
        {"threshold": t} | scores(row.sum(axis=0)) for t, row in zip(tried, counts, strict=True)
    ]
    allowed = [point for point in curve if point["false_alarms_an_hour"] <= rate]
    best_recall = max((point["recall"] or 0 for point in allowed), default=0)
    best = [point for point in allowed if (point["recall"] or 0) == best_recall]
    default = tried.index(finder.threshold)
    results = {
        "events": curve[default] | {"hours": hours, "recordings": len(recordings)},
        "event_based": event_based(at_default),
        "segment_based": segment_based(at_default),
        "classes": dict(zip(labels, map(scores, counts[default]), strict=True)),
        "for_rate": {"asked": rate} | (best[len(best) // 2] if best else {"threshold": None}),
        "curve": curve,
        "other_labels": others,
        "trained_on": len(recordings_trained_on(run, recordings)),
    }
    return EventEvaluation(results, sorted(outcomes, key=lambda o: (o.path, o.event.start)))


def _labelled(
    source: Path, labels: list[str], **reading: Any
) -> tuple[dict[Path, list[Event]], dict[Path, int | None], list[str]]:
    """Each recording's true events and their channel, and the labels that the model lacks."""
    spelt = speller(labels)
    recordings = {}
    others = set()
    channels = {}
    for path, clips in read_events(source, classes=labels, **reading).items():
        if len({clip.channel for clip in clips}) == 1:
            channels[path] = clips[0].channel
        events = [Event(clip.start, clip.end or 0.0, spelt(clip.label), 0.0) for clip in clips]
        recordings[path] = [event for event in events if event.label in labels]
        others |= {event.label for event in events if event.label not in labels}
    if others:
        logger.warning(
            "The model lacks %s, so an event there is a false alarm.", some(sorted(others))
        )
    return recordings, channels, sorted(others)


def _scored(missed: Event, guesses: list[Guess]) -> Event:
    near = (g for g in guesses if g.start < missed.end and g.end > missed.start)
    best = max((g.probability for g in near if g.label == missed.label), default=0.0)
    return Event(missed.start, missed.end, missed.label, best)
