"""What `detect` writes is read back unchanged, and is never taken for another recording's."""

import contextlib
import csv
import io
import os
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import buzz, placed, results, room, run_cli, write_audio
from hypothesis import given, settings
from hypothesis import strategies as st

from speechbrain_protos import Classifier
from speechbrain_protos.cli import detect
from speechbrain_protos.corpora import read_audio_folder
from speechbrain_protos.corpora.spans import read_events
from speechbrain_protos.data.negatives import read_negatives
from speechbrain_protos.detection.events import Event
from speechbrain_protos.detection.finder import EventFinder

FORMATS = ["csv", "audacity", "raven"]
SOUND = placed(room(3), (1, buzz(110)))
ODD = ["=1+1", "'=x", "-5", "@a", "a\nb", "a\tc", '"a"', '"a', "a,b", "a;b", "NA", "007", "1.5"]
ODD += ["path", "label", "file", "\\", "a\\nb", "two words", "é", "犬"]
NAMES = ["a.wav", "a.flac", "a.x.wav", "train.wav", "metadata.wav", "=b, c.wav", "x/a.wav"]
NAMES += ["y/a.wav", "y/z/0600.wav", "train/a.wav", "test/a.wav"]
EVENTS = st.lists(
    st.tuples(st.integers(0, 150), st.integers(1, 50), st.sampled_from(ODD)),
    max_size=3,
    unique_by=lambda event: event[0],
)


@pytest.fixture(scope="module")
def model(trained):
    return trained("--views", 3) / "model"


@contextlib.contextmanager
def detecting(events):
    """In place of a model, one that finds these events in each recording."""
    classifier = SimpleNamespace(labels=ODD, fingerprint="")
    classifier.detect = lambda path, **_: iter(events[path.absolute()] if path else [])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(detect, "load_classifier", lambda *_: classifier)
        yield patch


def span_of(clip):
    return clip.path, clip.start, clip.end


def spans(clips):
    return sorted((clip.path, clip.start, clip.end, clip.label) for clip in clips)


@settings(max_examples=60)
@given(
    tree=st.dictionaries(st.sampled_from(NAMES), EVENTS, min_size=1, max_size=4),
    form=st.sampled_from(FORMATS),
    output=st.sampled_from(["audio", "labels", "audio/labels"]),
)
def test_whatever_detect_writes_is_read_back(tmp_path_factory, tree, form, output):
    root = tmp_path_factory.mktemp("tree")
    events = {
        write_audio(root / "audio" / name, SOUND[:32_000]): [
            Event(start / 100, (start + length) / 100, label, 0.9) for start, length, label in found
        ]
        for name, found in tree.items()
    }
    with detecting(events) as patch:
        patch.chdir(root)
        run_cli("detect", ".", "audio", "--format", form, "--output_folder", output).succeeds()
    expected = sorted((p, e.start, e.end, e.label) for p in events for e in events[p])

    for_evaluate = read_events(root / output, classes=ODD)
    assert set(for_evaluate) == set(events)
    assert spans(clip for clips in for_evaluate.values() for clip in clips) == expected
    for_train = sorted(read_audio_folder(root / output).accepted_clips(), key=span_of)
    assert list(map(span_of, for_train)) == [event[:3] for event in expected]
    for clip, (path, start, end, label) in zip(for_train, expected, strict=True):
        # In training a `;` separates labels, and a span also gets those of the spans it overlaps.
        during = [e[3] for e in expected if e[0] == path and e[1] < end and e[2] > start]
        assert {*label.split(";")} <= {*clip.classes} <= {*";".join(during).split(";")}
    if expected:
        for_teach = spans(read_negatives(root / output))
        assert [span[:3] for span in for_teach] == [span[:3] for span in expected]


@pytest.mark.parametrize("form", FORMATS)
def test_a_recording_whose_rows_were_all_deleted_still_counts(model, tmp_path, form):
    for name in ("site1/a.wav", "site2/a.wav"):
        write_audio(tmp_path / "in" / name, SOUND)
    found, scores = tmp_path / "found", tmp_path / "scores"
    run_cli("detect", model, tmp_path / "in", "--format", form, "--output_folder", found).succeeds()
    (corrected,) = found.glob("site2/a.*")
    header = "" if form == "audacity" else corrected.read_text().splitlines()[0]
    corrected.write_text(header)
    command = ("evaluate", model, "--events", found, "--output_folder", scores)
    run_cli(*command).succeeds()
    assert results(scores)["events"]["false_alarms_an_hour"] == pytest.approx(600)

    for record in found.rglob(".*"):  # as when only the visible files are copied
        record.unlink()
    run_cli(*command).fails(corrected.name, "has no recording of its name")
    run_cli(*command, "--data_root", tmp_path / "in").succeeds()
    assert results(scores)["events"]["false_alarms_an_hour"] == pytest.approx(600)


def test_only_the_same_work_is_skipped(model, trained, tmp_path):
    first = write_audio(tmp_path / "site1/0600.wav", SOUND)
    second = write_audio(tmp_path / "site2/0600.wav", SOUND[::-1])
    out, written = ("--output_folder", tmp_path / "out"), tmp_path / "out/0600.csv"
    run_cli("detect", model, first, *out).succeeds()
    written.write_text("corrected")
    run_cli("detect", model, second, *out).fails("is for other audio", "site1")
    run_cli("detect", model, first, *out, "--threshold", 0.9).fails("other options")
    run_cli("detect", trained() / "model", first, *out).fails("another model")
    moved = shutil.copytree(model, tmp_path / "model"), shutil.copy(first, tmp_path)
    assert "Skipping 1 recording" in run_cli("detect", *moved, *out).succeeds().err
    (tmp_path / "out/.0600.csv.json").unlink()
    run_cli("detect", model, first, *out).fails("has no record")
    assert written.read_text() == "corrected"


def test_ravens_times_count_from_the_first_file(tmp_path):
    paths = [write_audio(tmp_path / f"{n}.wav", SOUND) for n in range(3)]
    event = Event(1.0, 1.5, "=1+1", 0.9)
    with detecting(dict(zip(paths, [[event], [], [event]], strict=True))):
        table = run_cli("detect", ".", *paths, "--format", "raven").succeeds().out
    rows = csv.DictReader(io.StringIO(table), delimiter="\t")
    columns = ("Begin Time (s)", "End Time (s)", "File Offset (s)", "Annotation")
    assert [[row[name] for name in columns] for row in rows] == [
        ["1", "1.5", "1", "'=1+1"],
        ["7", "7.5", "1", "'=1+1"],
    ]
    (tmp_path / "all.txt").write_text(table)
    clips = read_audio_folder(tmp_path / "all.txt").clips
    assert spans(clips) == [(paths[0], 1, 1.5, "=1+1"), (paths[2], 1, 1.5, "=1+1")]


def test_an_event_ends_within_its_recording(model, monkeypatch):
    def events(self, guesses, thresholds):
        list(guesses)
        yield from [Event(2.5, 3.2, "low", 1), Event(3.1, 3.3, "low", 1)]

    monkeypatch.setattr(EventFinder, "events", events)
    assert list(Classifier(model).detect(room(3.005))) == [Event(2.5, 3.0, "low", 1)]


def test_a_pipe_is_heard_past_the_length_in_its_header(model, tmp_path):
    wav = bytearray(write_audio(tmp_path / "a.wav", SOUND).read_bytes())
    wav[40:44] = (8_000).to_bytes(4, "little")  # as sox's 2 GiB, but sooner
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=Path.write_bytes, args=(pipe, wav), daemon=True).start()
    (row,) = run_cli("detect", model, pipe).succeeds().rows
    assert row["label"] == "low" and float(row["start"]) == pytest.approx(1, abs=0.1)
    run_cli("predict", model, pipe).fails("it is a pipe")
