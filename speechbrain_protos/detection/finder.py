"""Events in a stream of audio: score windows, pick the peaks, and merge them."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.detection import by_classifier
from speechbrain_protos.detection.events import Event, Guess, Guesses, merged, merged_by_class
from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.runtime import vad
from speechbrain_protos.runtime.predictor import USUAL_FALSE_REJECTION_RATE, Predictor

HOPS = 5  # a window is this many hops long
_AROUND = 4  # windows of context on each side of the one that is scored
_MIDDLE = _AROUND - 1  # its row in the smoothed scores, which lack the outermost windows
_SMOOTHING = 0.2  # each neighbour's weight when a window's scores are smoothed
_REACH = 0.35  # a window scores the sound within this fraction of its length from its middle
_PAUSE = 0.15  # a pause longer than this fraction of a window separates two sounds
_LONGEST = 1.4  # the longest event, in windows, that takes its label from a single window
_SUSTAINED = 0.75  # a class is sustained if nearby windows keep this fraction of its score
_CUT_A_LEAD, _MAX_CUT = 2.0, 0.4  # cut a shared span by 2 × the sounds' offset, at most 40%
_MAX_RISE = 1.5  # a class's score is capped at this multiple of its score at a rival's peak
_SECOND_MARGIN = 0.1  # beside a stronger class, a class must pass its threshold by this much
_QUIET_DB = -45.0  # a quieter window is skipped, unless a sound stands out in it
_DEPTH_DB = 30  # a sound ends this far below its loudest frame

Threshold = float | Mapping[str, float] | None
"""One threshold for all classes, or some by class name. Other classes use the model's default."""


def checked_threshold(value: float) -> float:
    if not 0 < value <= 1:
        raise InputError(f"A threshold is above 0 and at most 1, and {value:g} is not.")
    return value


class _Window(NamedTuple):
    start: float
    wav: np.ndarray
    scores: np.ndarray  # [C]


class EventFinder:
    """Detects events. `guesses` runs the model once, and `events` applies any thresholds."""

    def __init__(self, predictor: Predictor):
        predictor.task.for_classes("detect")
        self.predictor = predictor
        self.spec = predictor.spec

    @property
    def threshold(self) -> float:
        """The model's threshold, or the one that gives the predictor's false-rejection rate."""
        detection, rate = self.spec.detection, self.predictor.rate
        if rate is None and self.spec.event_threshold:
            return self.spec.event_threshold
        if detection is None:
            return self.spec.rejection.min_probability(rate or USUAL_FALSE_REJECTION_RATE)
        return detection.threshold if rate is None else float(np.quantile(detection.scores, rate))

    def thresholds(self, given: Threshold, ignored: Collection[str] = ()) -> dict[str, float]:
        """Return each class's threshold. It is infinite for an `ignored` class."""
        labels = self.spec.labels
        if not isinstance(given, Mapping):
            given = {} if given is None else dict.fromkeys(labels, given)
        unknown = {*given, *ignored} - {*labels}
        if unknown:
            raise unknown_name("class", min(unknown), labels)
        given = {label: checked_threshold(value) for label, value in given.items()}
        detection = self.spec.detection
        uses_own = {*labels} - {*given, *ignored}
        if uses_own and detection and detection.problem and not self.spec.event_threshold:
            raise InputError(detection.why_no_threshold)
        return {**dict.fromkeys(labels, self.threshold), **given, **dict.fromkeys(ignored, np.inf)}

    def guesses(self, blocks: Iterable[np.ndarray], min_score: float) -> Guesses:
        """Yield candidates that reach `min_score`, however the audio is cut into blocks."""
        detection = self.spec.detection
        if detection is None:
            yield from by_classifier.guesses(blocks, self.predictor)
            return
        near = deque[_Window](maxlen=2 * _AROUND + 1)
        brief = {n for n, label in enumerate(self.spec.labels) if label in detection.brief}
        find = partial(_guesses_by_class, brief=brief) if detection.overlaps else _best_guess
        for window in self._scored(blocks, round(detection.window_seconds * SAMPLE_RATE)):
            near.append(window)
            if len(near) == near.maxlen:
                raw = np.array([each.scores for each in near])
                scores = (1 - 2 * _SMOOTHING) * raw[1:-1] + _SMOOTHING * (raw[:-2] + raw[2:])
                for label, score, span in find(near, scores, min_score):
                    yield Guess(*span, self.spec.labels[label], min(1.0, score), -score)
                yield near[1].start

    def events(self, guesses: Guesses, thresholds: Mapping[str, float]) -> Iterator[Event]:
        def passes(found: Guess | Event) -> bool:
            return found.probability >= thresholds[found.label]

        detection = self.spec.detection
        if detection:
            passed = (item for item in guesses if not isinstance(item, Guess) or passes(item))
            merge = merged_by_class if detection.overlaps else merged
            return merge(passed, gap=detection.window_seconds / 10)
        found = filter(passes, merged(guesses, gap=self.spec.window_seconds / 8))
        shortest = self.spec.input_policy.shortest_sound
        return (event for event in found if event.end - event.start >= shortest)

    def _scored(self, blocks: Iterable[np.ndarray], size: int) -> Iterator[_Window]:
        """Score each window. The audio is padded, so that its ends reach a window's middle."""
        hop = size // HOPS
        silence = np.zeros(size // 2 + _AROUND * (size // HOPS), np.float32)
        held = silence
        first = -len(silence)
        for block in chain(blocks, [silence]):
            held = np.concatenate([held, block])
            wavs = [held[start:][:size] for start in range(0, len(held) - size + 1, hop)]
            flags = list(map(self._has_sound, wavs))
            with_sound = list(compress(wavs, flags))
            backend = self.predictor.backend
            scores = iter(backend.encode_waveform(with_sound).presence if with_sound else ())
            for wav, flag in zip(wavs, flags, strict=True):
                presence = next(scores) if flag else np.zeros(len(self.spec.labels))
                yield _Window(first / SAMPLE_RATE, wav, presence)
                held = held[hop:]
                first = first + hop

    def _has_sound(self, wav: np.ndarray) -> bool:
        """Whether the window is worth encoding. Skipping quiet windows saves much time."""
        powers = vad.band_powers([wav])
        quiet = min(_QUIET_DB, self.spec.input_policy.room_db)
        return bool(vad.decibels(powers.sum() / len(powers)) > quiet) or vad.stands_out(powers)


_Found = Iterator[tuple[int, float, vad.Span]]
"""Classes in the middle window, each with its score and its span."""


def _best_guess(near: Sequence[_Window], scores: np.ndarray, min_score: float) -> _Found:
    """Yield the best class unless a nearby window beats it, for a detector without overlaps."""
    best = int(scores[_MIDDLE].argmax())
    score = _middle_score(scores[:, best], peak=scores[1:-1].max())
    if score >= min_score:
        yield best, score, _span(near)


def _guesses_by_class(
    near: Sequence[_Window], scores: np.ndarray, min_score: float, brief: Collection[int]
) -> _Found:
    """Yield every class whose score peaks, or stays high, in the middle window."""
    size = len(near[0].wav) / SAMPLE_RATE
    times = np.array([window.start + size / 2 for window in near])[1:-1]
    for label in np.flatnonzero(scores[_MIDDLE] >= min_score).tolist():
        track = scores[:, label]
        score = _middle_score(track, peak=track[1:-1].max())
        rivals = np.delete(scores, label, axis=1).max(axis=1, initial=0)
        strongest = 1 + int(rivals[1:-1].argmax())
        if rivals[_MIDDLE] > score and rivals.min() < _SUSTAINED * rivals[strongest]:
            # The edge of a stronger sound can pass for another class. A real second sound is
            # still there at the stronger one's peak.
            score = min(score, _MAX_RISE * float(track[strongest]))
        if rivals[_MIDDLE] > score:
            score -= _SECOND_MARGIN
        if score < min_score:
            continue
        start, end = _span(near)
        is_peak = track[_MIDDLE] >= track[1:-1].max()
        if label in brief and not is_peak and not start < times[_MIDDLE] < end:
            continue  # the window lies between two of its sounds
        if label not in brief and (not is_peak or track.min() > _SUSTAINED * score):
            # The span may belong to a louder sound, so extend it to keep this event in one piece.
            start = min(start, times[1])
            end = max(end, times[-2])
        elif track[[0, -1]].max() < _SUSTAINED * score < rivals.max():
            # Two brief sounds share the span. Give its start to the one that peaks first.
            lead = _centroid(times, rivals) - _centroid(times, track)
            cut = np.clip(_CUT_A_LEAD * lead, -_MAX_CUT * (end - start), _MAX_CUT * (end - start))
            start = start + max(0, -cut)
            end = end - max(0, cut)
        yield label, score, (round(float(max(0, start)), 2), round(float(end), 2))


def _middle_score(track: np.ndarray, peak: float) -> float:
    """The middle window's score at a peak, or else the lowest of the first, middle and last.

    So a brief sound counts only at its peak, and a long one in every window that it fills.
    """
    return float(track[_MIDDLE] if track[_MIDDLE] >= peak else track[[0, _MIDDLE, -1]].min())


def _centroid(times: np.ndarray, track: np.ndarray) -> float:
    return float(np.average(times, weights=np.square(track.clip(min=0)) + 1e-9))


def _span(near: Sequence[_Window]) -> vad.Span:
    """Where the sound in the middle of these windows starts and ends."""
    size = len(near[0].wav)
    first = near[0].start
    wav = np.concatenate([near[0].wav, *(each.wav[-(size // HOPS) :] for each in list(near)[1:])])
    seconds = size / SAMPLE_RATE
    middle = len(wav) / SAMPLE_RATE / 2
    low = middle - _REACH * seconds
    high = middle + _REACH * seconds
    sounds = vad.sounds(vad.band_powers([wav]), _PAUSE * seconds, _DEPTH_DB)
    sounds = [(start, end) for start, end in sounds if start < high and end > low]
    start, end = max(sounds, key=lambda s: min(s[1], high) - max(s[0], low), default=(low, high))
    if end - start > _LONGEST * seconds:
        # The sound may run into another one, so keep only the part that this window scores.
        start, end = max(start, low), min(end, high)
    return round(max(0, first + start), 2), round(max(0.01, first + end), 2)
