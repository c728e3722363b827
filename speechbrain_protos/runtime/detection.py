"""Events in a stream of audio: score windows, pick the peaks, and merge them."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.runtime import detection_by_rules, vad
from speechbrain_protos.runtime.events import Event, Guess, Guesses, merged
from speechbrain_protos.runtime.predictor import USUAL_FALSE_REJECTION_RATE, Predictor

HOPS = 5  # in a window
_AROUND = 4  # the windows on each side that one is judged with
_BLUR = 0.2  # each neighbour's share of a window's score: a real sound is heard by them too
_REACH = 0.35  # of a window, on each side of its middle: where the sound that it scores lies
_PAUSE = 0.15  # of a window: a longer one parts two sounds
_LONGEST = 1.4  # windows: the longest sound that is taken whole on one window's word
_QUIET_DB = -45.0
_DEPTH_DB = 30  # a sound ends this far below its loudest frame

Threshold = float | Mapping[str, float] | None
"""For all classes, or for some by name. The others keep the model's own."""


class _Window(NamedTuple):
    start: float
    wav: np.ndarray
    scores: np.ndarray  # [C]


class EventFinder:
    """`guesses` does the listening, and `events` can then be tried at any threshold."""

    def __init__(self, predictor: Predictor):
        self.predictor, self.spec = predictor, predictor.spec

    @property
    def threshold(self) -> float:
        """The model's own, or the one that misses the predictor's share of held-out sounds."""
        detection, rate = self.spec.detection, self.predictor.rate
        if detection is None:
            return self.spec.rejection.least_probability(rate or USUAL_FALSE_REJECTION_RATE)
        return detection.threshold if rate is None else float(np.quantile(detection.scores, rate))

    def thresholds(self, given: Threshold, ignored: Collection[str] = ()) -> dict[str, float]:
        """Each class's."""
        labels = self.spec.labels
        if not isinstance(given, Mapping):
            given = {} if given is None else dict.fromkeys(labels, given)
        if unknown := {*given, *ignored} - {*labels}:
            raise unknown_name("class", min(unknown), labels)
        if wrong := [value for value in given.values() if not 0 < value <= 1]:
            raise InputError(f"A threshold is above 0 and at most 1, and {wrong[0]:g} is not.")
        return {**dict.fromkeys(labels, self.threshold), **given, **dict.fromkeys(ignored, np.inf)}

    def guesses(self, blocks: Iterable[np.ndarray], least: float) -> Guesses:
        """For thresholds from `least` up. How the audio is cut into `blocks` has no effect."""
        if self.spec.detection is None:
            yield from detection_by_rules.guesses(blocks, self.predictor)
            return
        near, middle = deque[_Window](maxlen=2 * _AROUND + 1), _AROUND - 1
        for window in self._scored(blocks, round(self.spec.detection.window_seconds * SAMPLE_RATE)):
            near.append(window)
            if len(near) < 2 * _AROUND + 1:
                continue
            raw = np.array([each.scores for each in near])
            scores = (1 - 2 * _BLUR) * raw[1:-1] + _BLUR * (raw[:-2] + raw[2:])
            best = scores[middle].argmax()
            # A brief sound is in several windows, and only its peak counts. A long one is also in
            # the first and the last of these, which don't overlap.
            is_peak = scores[middle, best] >= scores[1:-1].max()
            score = float(scores[[middle] if is_peak else [0, middle, -1], best].min())
            if score >= least:
                yield Guess(*_span(near), self.spec.labels[best], min(1.0, score), -score)
            yield near[1].start

    def events(self, guesses: Guesses, thresholds: Mapping[str, float]) -> Iterator[Event]:
        def passes(found: Guess | Event) -> bool:
            return found.probability >= thresholds[found.label]

        if detection := self.spec.detection:
            passed = (item for item in guesses if not isinstance(item, Guess) or passes(item))
            return merged(passed, gap=detection.window_seconds / 10)
        found = filter(passes, merged(guesses, gap=self.spec.window_seconds / 8))
        return (event for event in found if event.end - event.start >= self.spec.hearing.shortest)

    def _scored(self, blocks: Iterable[np.ndarray], size: int) -> Iterator[_Window]:
        """Silence is put around the audio, so that its ends come to the middle of a window too."""
        hop, silence = size // HOPS, np.zeros(size // 2 + _AROUND * (size // HOPS), np.float32)
        held, first = silence, -len(silence)
        for block in chain(blocks, [silence]):
            held = np.concatenate([held, block])
            wavs = [held[start:][:size] for start in range(0, len(held) - size + 1, hop)]
            flags = list(map(self._has_sound, wavs))
            heard = list(compress(wavs, flags))
            scores = iter(self.predictor.backend.hear(heard).presence if heard else ())
            for wav, flag in zip(wavs, flags, strict=True):
                own = next(scores) if flag else np.zeros(len(self.spec.labels))
                yield _Window(first / SAMPLE_RATE, wav, own)
                held, first = held[hop:], first + hop

    def _has_sound(self, wav: np.ndarray) -> bool:
        """A quiet room, which is most of many recordings, is not worth the encoder's time."""
        powers, quiet = vad.band_powers([wav]), min(_QUIET_DB, self.spec.hearing.room_db)
        return bool(vad.decibels(powers.sum() / len(powers)) > quiet) or vad.stands_out(powers)


def _span(near: Sequence[_Window]) -> vad.Span:
    """Where the sound in the middle of these windows starts and ends."""
    size, first = len(near[0].wav), near[0].start
    wav = np.concatenate([near[0].wav, *(each.wav[-(size // HOPS) :] for each in list(near)[1:])])
    seconds, middle = size / SAMPLE_RATE, len(wav) / SAMPLE_RATE / 2
    low, high = middle - _REACH * seconds, middle + _REACH * seconds
    sounds = vad.sounds(vad.band_powers([wav]), _PAUSE * seconds, _DEPTH_DB)
    sounds = [(start, end) for start, end in sounds if start < high and end > low]
    start, end = max(sounds, key=lambda s: min(s[1], high) - max(s[0], low), default=(low, high))
    if end - start > _LONGEST * seconds:
        # It runs on, perhaps into other sound, so the other windows' scores must say how far.
        start, end = max(start, low), min(end, high)
    return round(max(0, first + start), 2), round(max(0.01, first + end), 2)
