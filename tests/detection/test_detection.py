"""`detect`: its events, its options, whole archives, and its scores on labelled recordings."""

import json
import shutil

import numpy as np
import pytest
from helpers import PITCHES, buzz, placed, read_csv, results, room, run_cli, write_audio
from hypothesis import given, settings
from hypothesis import strategies as st

from speechbrain_protos import Classifier, InputError
from speechbrain_protos.corpora import read_audio_folder

VIEWS = ("--views", 3)
EVENTS = [(1.0, "low"), (3.2, "high"), (4.4, "high"), (9.0, "middle")]


@pytest.fixture(scope="module")
def model(trained):
    return trained(*VIEWS) / "model"


@pytest.fixture(scope="module")
def classifier(model):
    return Classifier(model)


@pytest.fixture(scope="module")
def scene():
    return placed(room(10), *((start, buzz(PITCHES[name])) for start, name in EVENTS))


@pytest.fixture(scope="module")
def by_rules(model, tmp_path_factory):
    """As a model that has no detector finds events."""
    return changed(model, tmp_path_factory.mktemp("rules"), lambda stored: stored.pop("detection"))


def changed(model, folder, change):
    copy = shutil.copytree(model, folder / "model")
    change(description := json.loads((copy / "model.json").read_text()))
    (copy / "model.json").write_text(json.dumps(description))
    return copy


def labels_of(result):
    return [row["label"] for row in result.succeeds().rows]


@pytest.mark.parametrize("finder", ["model", "by_rules"])
def test_detect_finds_each_event_once(request, scene, finder):
    classifier = Classifier(request.getfixturevalue(finder))
    events = list(classifier.detect(scene))
    assert [event.label for event in events] == [name for _, name in EVENTS]
    for event, (start, _) in zip(events, EVENTS, strict=True):
        assert (event.start, event.end) == pytest.approx((start, start + 0.5), abs=0.1)
    assert not list(classifier.detect(np.zeros(48_000)))
    assert [event.label for event in classifier.detect(buzz(110, 0.45))] == ["low"]


@settings(max_examples=5)
@given(st.integers(200, 50_000))
def test_chunks_give_the_same_events_as_they_arrive(classifier, scene, size):
    given = []

    def microphone():
        for first in range(0, len(scene), size):
            given.append(first + size)
            yield scene[first : first + size]

    whole = list(classifier.detect(scene))
    for event, expected in zip(classifier.detect(microphone()), whole, strict=True):
        assert (event.start, event.end, event.label) == (
            expected.start,
            expected.end,
            expected.label,
        )
        assert given[-1] - size < (event.end + 1.6) * 16_000


@pytest.mark.parametrize("form", ["csv", "audacity", "raven"])
def test_what_detect_writes_can_be_trained_on(trained, scene, tmp_path, form):
    path = write_audio(tmp_path / "field, 1.wav", scene)
    command = ("detect", trained(*VIEWS) / "model", path, "--format", form)
    printed = run_cli(*command).succeeds().out
    run_cli(*command, "--output_folder", tmp_path).succeeds()
    (written,) = set(tmp_path.glob("[!.]*")) - {path}
    assert written.read_text() == printed
    clips = read_audio_folder(written if form == "csv" else tmp_path).clips
    assert [(round(clip.start, 1), clip.label) for clip in clips] == EVENTS
    written.write_text(printed + "\n")  # as if corrected by hand
    assert "Skipping 1 recording" in run_cli(*command, "--output_folder", tmp_path).succeeds().err
    assert written.read_text() == printed + "\n"
    if form == "csv":
        assert printed.startswith("path,start,end,label,probability\n")
        other, tables = write_audio(tmp_path / "other.wav", scene / 2), tmp_path / "tables"
        run_cli(*command, other, "--output_folder", tables).succeeds()
        assert {clip.path for clip in read_audio_folder(tables).clips} == {path, other}


def test_detect_says_when_it_cannot_keep_to_its_rate(trained, scene, tmp_path):
    path = write_audio(tmp_path / "a.wav", scene)
    said = run_cli("detect", trained() / "model", path, path).succeeds().err
    assert said.count("too few for a false-rejection rate of 5%") == 1
    with pytest.raises(InputError, match="one recording at a time"):
        list(Classifier(trained(*VIEWS) / "model").detect([path, path]))


def test_a_long_sound_is_one_event_and_muted_noise_is_none(classifier):
    (event,) = classifier.detect(placed(room(9), (2, buzz(200, 5))))
    assert (event.start, event.end) == pytest.approx((2, 7), abs=0.25)
    noise = 10 ** (-45 / 20) * np.random.default_rng(0).normal(size=(3, 5 * 16_000))
    noise[:, :24_000] = 0
    assert not list(classifier.detect(noise.ravel()))


def test_thresholds_are_for_all_classes_or_by_name(model, classifier, scene, tmp_path):
    command = ("detect", model, write_audio(tmp_path / "a.wav", scene))
    found = list(classifier.detect(command[2]))
    between = sum(sorted(event.probability for event in found)[:2]) / 2
    expected = [event.label for event in found if event.probability > between]
    assert 0 < len(expected) < 4
    assert labels_of(run_cli(*command, "--threshold", between)) == expected
    weakest = min(found, key=lambda event: event.probability).label
    both = ("--threshold", f"{weakest}=0.3", "--threshold", between)
    assert len(labels_of(run_cli(*command, *both))) == 4
    assert labels_of(run_cli(*command, "--ignore", "high")) == ["low", "middle"]
    run_cli(*command, "--threshold", "hihg=0.5").fails("Did you mean 'high'")
    run_cli(*command, "--threshold", "0,5").fails("takes 0.5 or CLASS=0.5")
    assert not run_cli(*command, "--threshold", "50").fails("at most 1").out


def test_one_channel_is_picked(model, scene, tmp_path):
    path = write_audio(tmp_path / "a.wav", np.stack([placed(room(10), (6, buzz(110))), scene], 1))
    assert labels_of(run_cli("detect", model, path, "--channel", 1)) == ["low"]
    assert len(labels_of(run_cli("detect", model, path, "--channel", 2))) == 4
    run_cli("detect", model, path, "--channel", 3).fails("2 channels, so no channel 3")
    run_cli("detect", model, path, "--channel", 0).fails("count from 1")


def test_an_archive_is_mirrored_and_resumed(model, scene, tmp_path):
    for name in ("site1/a.wav", "site2/a.wav", "site2/a.flac", "site2/day.1/b.x.wav"):
        write_audio(tmp_path / "in" / name, scene[:40_000])
    (tmp_path / "in/site1/0.wav").write_bytes(b"no audio")
    command = ("detect", model, tmp_path / "in", "--output_folder", tmp_path / "out")
    run_cli(*command, "--format", "audacity").fails("0.wav")
    names = ["site1/a.txt", "site2/a.flac.txt", "site2/a.wav.txt", "site2/day.1/b.x.txt"]
    assert sorted((tmp_path / "out").rglob("*.txt")) == [tmp_path / "out" / n for n in names]
    (tmp_path / "out" / names[0]).unlink()
    write_audio(tmp_path / "in/site1/0.wav")
    assert "Skipping 3 recordings" in run_cli(*command, "--format", "audacity").succeeds().err
    assert (tmp_path / "out" / names[0]).read_text().endswith("low\n")
    sites = (tmp_path / "in/site1/a.wav", tmp_path / "in/site2/a.wav")
    run_cli("detect", model, *sites, "--output_folder", tmp_path / "two").succeeds()
    assert (tmp_path / "two/site1/a.csv").exists() and (tmp_path / "two/site2/a.csv").exists()


@pytest.mark.parametrize("form", ["csv", "audacity"])
def test_events_are_scored_against_corrected_labels(model, scene, tmp_path, form):
    """The labels lack the last event, and have one where there is nothing."""
    write_audio(tmp_path / "a.wav", scene)
    truth = [
        (1, 1.5, "Low"),
        (3.2, 3.7, "high"),
        (4.4, 4.9, "high"),
        (6, 6.5, "low"),
        (7, 8, "door"),
    ]
    lines = {
        "csv": ["path;start;end;label", *(f"a.wav;{a};{b};{label}" for a, b, label in truth)],
        "audacity": [f"{a}\t{b}\t{label}" for a, b, label in truth],
    }[form]
    labels = tmp_path / f"a.{'csv' if form == 'csv' else 'txt'}"
    labels.write_text(
        "\n".join(lines).replace("Low", "low" if form == "csv" else "LOW").replace("\tlow", "\tLOW")
    )
    options = ("--output_folder", tmp_path / "out", "--false_alarms_an_hour", 400)
    assert "lacks 'door'" in run_cli("evaluate", model, "--events", labels, *options).succeeds().err
    scores = results(tmp_path / "out")
    assert (scores["events"]["recall"], scores["events"]["precision"]) == (0.75, 0.75)
    assert scores["events"]["false_alarms_an_hour"] == pytest.approx(360)
    assert [scores["classes"][name]["recall"] for name in PITCHES] == [0.5, None, 1]
    chosen = run_cli(
        "detect", model, tmp_path / "a.wav", "--threshold", scores["for_rate"]["threshold"]
    )
    assert len(chosen.rows) == 4
    assert [row["label"] for row in read_csv(tmp_path / "out/false_alarms.csv")] == ["middle"]
    assert (tmp_path / "out/report.html").read_text().count("<audio") == 2
    labels.write_text(
        labels.read_text().replace("7", "70").replace("8", "80").replace("door", "high")
    )
    run_cli("evaluate", model, "--events", labels, *options).fails("lasts 10 s")
