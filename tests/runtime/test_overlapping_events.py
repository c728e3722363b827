"""`detect` on sounds that overlap, and the detector's scores that allow it."""

import pytest
import torch
from helpers import PITCHES, buzz, placed, room

from speechbrain_protos import Classifier
from speechbrain_protos.model.detector import Detector


def test_two_sounds_that_overlap_are_two_events(trained):
    classifier = Classifier(trained("--views", 3) / "model")
    scene = placed(room(6), (1, buzz(PITCHES["low"], 2.5)), (2, buzz(PITCHES["high"], 2.5)))
    low, high = classifier.detect(scene)
    assert (low.label, high.label) == ("low", "high")
    assert low.start + 0.3 < high.start < low.end < high.end - 0.3
    assert (low.start, low.end, high.end) == pytest.approx((1, 3.5, 4.5), abs=0.3)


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
