"""Event scores, against sed_eval's."""

import sys
from types import ModuleType

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speechbrain_protos.detection.events import Event
from speechbrain_protos.detection.scores import event_based, matched, segment_based

# Sixteenths of a second are exact, so that no edge is decided by rounding.
EVENT = st.builds(
    lambda start, length, label: Event(start / 16, (start + length) / 16, label, 1),
    *(st.integers(0, 40), st.integers(1, 30), st.sampled_from("ab")),
)
EVENTS = st.lists(EVENT, min_size=1, max_size=8)


@pytest.fixture(scope="module")
def reference():
    with pytest.MonkeyPatch.context() as patch:
        # It imports this for a check that we don't call, and setuptools no longer has it.
        patch.setitem(sys.modules, "pkg_resources", ModuleType("pkg_resources"))
        return pytest.importorskip("sed_eval").sound_event


@settings(max_examples=60)
@given(st.lists(st.tuples(EVENTS, EVENTS), min_size=1, max_size=2))
def test_the_scores_are_sed_evals(reference, recordings):
    theirs = {
        event_based: reference.EventBasedMetrics(["a", "b"], percentage_of_length=0.2),
        segment_based: reference.SegmentBasedMetrics(["a", "b"]),
    }
    for score, metrics in theirs.items():
        for recording in recordings:
            truth, detected = (
                [{"event_label": e.label, "onset": e.start, "offset": e.end} for e in events]
                for events in recording
            )
            metrics.evaluate(truth, detected)
        ours, overall = score(recordings), metrics.results_overall_metrics()
        assert (ours["f1"], ours["precision"], ours["recall"]) == pytest.approx(
            tuple(overall["f_measure"][key] for key in ("f_measure", "precision", "recall"))
        )
        if {e.label for e in recordings[0][0]} == {e.label for e in recordings[0][1]} == {"a", "b"}:
            by_class = metrics.results_class_wise_average_metrics()["f_measure"]
            assert ours["macro_f1"] == pytest.approx(by_class["f_measure"])
    assert ours["error_rate"] == pytest.approx(overall["error_rate"]["error_rate"])


def test_a_detection_finds_one_event_and_an_event_is_found_once():
    brief, long = [Event(n, n + 0.5, "dog", 1) for n in range(10)], [Event(0, 10, "dog", 1)]
    assert matched(brief, long).is_found.sum() == 1
    _, is_real, is_repeat = matched(long, [*brief, Event(1, 2, "rain", 1)])
    assert (is_real.sum(), is_repeat.sum()) == (1, 9)
