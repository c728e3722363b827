"""`detect` on sounds that overlap, and the detector's scores that allow it."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import PITCHES, buzz, placed, room

from speechbrain_protos import Classifier
from speechbrain_protos.detection.finder import EventFinder
from speechbrain_protos.model.detector import Detector
from speechbrain_protos.runtime.spec import Detection, InputPolicy
from speechbrain_protos.tasks import SeveralLabels

TONES = {"a": 500, "b": 2_000}


def test_two_sounds_that_overlap_are_two_events(trained):
    classifier = Classifier(trained("--views", 3) / "model")
    scene = placed(room(6), (1, buzz(PITCHES["low"], 2.5)), (2, buzz(PITCHES["high"], 2.5)))
    low, high = classifier.detect(scene)
    assert (low.label, high.label) == ("low", "high")
    assert low.start < high.start < low.end < high.end


class ToneBackend:
    """A class is present as far as its tone fills the middle of the window."""

    def encode_waveform(self, windows):
        middles = np.array(windows)[:, 4_800:-4_800]
        spectra = np.abs(np.fft.rfft(middles)) / (0.1 * middles.shape[1] / 2)
        bins = [round(hz * middles.shape[1] / 16_000) for hz in TONES.values()]
        return SimpleNamespace(presence=spectra[:, bins])


def tone(label, start, end):
    time = np.arange(round((end - start) * 16_000)) / 16_000
    return start, 0.1 * np.sin(2 * np.pi * TONES[label] * time)


def detected(*sounds, brief=()):
    detection = Detection(window_seconds=1, threshold=0.5, scores=[], overlaps=True, brief=brief)
    policy = InputPolicy(min_input=1, longest_sound=1)
    spec = SimpleNamespace(
        labels=list(TONES), input_policy=policy, detection=detection, event_threshold=None
    )
    finder = EventFinder(
        SimpleNamespace(spec=spec, backend=ToneBackend(), rate=None, task=SeveralLabels(TONES))
    )
    guesses = finder.guesses([placed(room(8), *sounds)], 0.5)
    return list(finder.events(guesses, finder.thresholds(None)))


def test_a_brief_sound_that_is_repeated_is_several_events():
    starts = [1, 1.75, 2.5, 3.25]
    events = detected(*(tone("a", start, start + 0.5) for start in starts), brief=["a"])
    assert [event.start for event in events] == pytest.approx(starts, abs=0.05)


@pytest.mark.parametrize(
    "spans",
    [
        {"a": (1, 5), "b": (3, 7)},
        {"a": (1, 7), "b": (3.5, 4)},  # a brief sound during a long one
        {"a": (2, 2.6), "b": (2.3, 2.9)},
    ],
)
def test_each_event_has_its_start_and_end(spans):
    events = detected(*(tone(label, *span) for label, span in spans.items()))
    assert sorted(event.label for event in events) == ["a", "b"]
    for event in events:
        assert (event.start, event.end) == pytest.approx(spans[event.label], abs=0.5)
    first, second = sorted(events, key=lambda event: event.label)
    assert first.start + 0.2 < second.start


@pytest.mark.parametrize(
    ("scores", "overlap", "expected"),
    [
        ([0.9, 0.3, 0.1], 0, [0.9, 0.3, 0.1]),
        ([0.9, 0.3, 0.1], 1, [0.9, 0.75, 0.1]),
        ([0.4, 0.3, 0.1], 1, [0.4, 0.4, 0.1]),  # an unknown sound is not made two known ones
        ([0.9, 0.05, 0.0], 1, [0.9, 0.15, 0.0]),
        ([0.3], 1, [0.3]),
    ],
)
def test_overlap_raises_only_the_second_class(scores, overlap, expected):
    detector = Detector(1, len(scores))
    detector.weight[0], detector.overlap_weight[0] = torch.tensor(scores), overlap
    assert detector(torch.ones(1, 1))[0].tolist() == pytest.approx(expected)
