"""The loop: detect, correct the detections, train again, and save a threshold."""

import json
import shutil

import numpy as np
import pytest
from helpers import (
    PITCHES,
    TINY,
    buzz,
    composed,
    placed,
    read_csv,
    results,
    room,
    run_cli,
    write_audio,
)

from speechbrain_protos import Classifier, InputError
from speechbrain_protos.corpora.provenance import read_provenance
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.data.negatives import negatives_for
from speechbrain_protos.detection.fitting import folds_for
from speechbrain_protos.detection.windows import FOLDS
from speechbrain_protos.files import read_json, write_csv

VIEWS = ("--views", 3)
LURE = 235  # Hz: near the middle class, and not of it
SOUNDS = [*PITCHES.items(), ("", LURE), ("", LURE)] * 4


def place(seed):
    sounds = ((1 + 2 * n, buzz(pitch, seed=seed + n)) for n, (_, pitch) in enumerate(SOUNDS))
    return placed(room(1 + 2 * len(SOUNDS), seed=seed), *sounds)


def heard(model, **options):
    """What was detected where each sound lies."""
    found = {int(e.start / 2): e.label for e in Classifier(model).detect(place(99), **options)}
    return [found.get(n, "") for n in range(len(SOUNDS))]


@pytest.fixture(scope="module")
def corrected(trained, tmp_path_factory):
    """`detect`'s output, without the rows that were lures."""
    folder = tmp_path_factory.mktemp("place")
    recording, model = write_audio(folder / "day.wav", place(0)), trained(*VIEWS) / "model"
    run_cli("detect", model, recording, "--output_folder", folder / "found").succeeds()
    rows = read_csv(folder / "found/day.csv")
    write_csv(folder / "found/day.csv", (r for r in rows if SOUNDS[int(float(r["start"]) / 2)][0]))
    return folder / "found"


def test_one_round_ends_the_false_alarms_and_keeps_the_events(
    manifest, trained, corrected, tmp_path
):
    first, truth = trained(*VIEWS), [label for label, _ in SOUNDS]
    assert all(heard(first / "model"))
    run_cli("train", manifest, corrected, "--output_folder", tmp_path, *TINY, *VIEWS).succeeds()
    assert heard(tmp_path / "model") == truth
    tested = [[row["path"] for row in read_csv(r / "predictions.csv")] for r in (first, tmp_path)]
    assert tested[0] == tested[1]
    assert results(tmp_path)["data"]["train"] == results(first)["data"]["train"] + 12
    events = ("--events", corrected, "--output_folder", tmp_path.with_name("scores"))
    for run, was_trained in ((first, False), (tmp_path, True)):
        said = run_cli("evaluate", run / "model", *events).succeeds().out
        assert ("was trained on 1 of these" in said) == was_trained
    assert not any(str(corrected) in path.read_text() for path in (tmp_path / "recipe").iterdir())


def test_events_that_were_missed_and_not_added_do_no_harm(manifest, trained, tmp_path):
    """The first detections had no class "high", so all of those stand unlabelled."""
    day, found = write_audio(tmp_path / "day.wav", place(0)), tmp_path / "found"
    options = ("--output_folder", found, "--ignore", "high")
    run_cli("detect", trained(*VIEWS) / "model", day, *options).succeeds()
    run_cli("train", manifest, found, "--output_folder", tmp_path / "run", *TINY, *VIEWS).succeeds()
    assert heard(tmp_path / "run/model").count("high") == 4


def test_corrections_alone_give_a_detector(corrected, tmp_path):
    run_cli("train", corrected, "--output_folder", tmp_path, *TINY).succeeds()
    assert heard(tmp_path / "model") == [label for label, _ in SOUNDS]


def test_corrections_keep_their_channel_and_the_kind_of_label(manifest, trained, tmp_path):
    day = write_audio(tmp_path / "day.wav", np.stack([room(41), place(0)], axis=1))
    flags = ("--channel", 2, "--output_folder", found := tmp_path / "found")
    run_cli("detect", trained(*VIEWS) / "model", day, *flags).succeeds()
    with (found / "day.csv").open("a") as file:
        file.write(",1,1.5,high,\nday.wav,40,40.5,low,\n")  # the first overlaps a detection
    data = Data(composed(data_folder=manifest, more_data=found).settings, False)
    assert data.task.name == "one label"
    assert {clip.channel for clip in data.clips if clip.path == day} == {2}
    assert {(c.channel, c.label) for c in negatives_for(data, data.splits()).stretches} == {(2, "")}


def test_one_class_keeps_its_test_clips_and_takes_no_missed_event(manifest, trained, tmp_path):
    day, found = write_audio(tmp_path / "day.wav", place(0)), tmp_path / "found"
    run_cli("detect", trained(*VIEWS) / "model", day, "--output_folder", found).succeeds()
    rows = [
        row | {"label": "class0"} for row in read_csv(found / "day.csv") if float(row["start"]) < 2
    ]
    write_csv(found / "day.csv", rows)
    places = {"data_folder": manifest.parent / "class0", "negatives": manifest.parent / "class2"}
    first, second = (
        Data(composed(**places | more).settings, False) for more in ({}, {"more_data": found})
    )
    tested = [[data.clips[n].audio_id for n in data.splits().test] for data in (first, second)]
    assert tested[0] == tested[1]
    deleted = np.array(read_provenance(found / "day.csv").spans).mean(axis=1)
    added = [clip for clip in second.clips if clip.path == day and not clip.classes]
    assert added and all(np.abs(deleted - clip.start).min() < 1.1 for clip in added)


def test_a_record_of_format_1_still_names_its_recording(corrected, tmp_path):
    folder = shutil.copytree(corrected, tmp_path / "found")
    record = read_json(folder / ".day.csv.json")
    assert len(record.pop("spans")) >= len(SOUNDS) and record.pop("channel") is None
    (folder / ".day.csv.json").write_text(json.dumps(record | {"format": 1}))
    assert read_provenance(folder / "day.csv").is_for(corrected.with_name("day.wav"))


def test_a_further_source_keeps_its_speakers_out_of_training_if_they_are_tested(manifest, tmp_path):
    speakers = {"0.wav": "s0", "1.wav": "s1", "2.wav": "new"}  # s0 speaks in the test fold
    for number, name in enumerate(speakers):
        write_audio(tmp_path / name, buzz(130 + 40 * number, seed=number))
    rows = (
        {"path": name, "label": "LOW", "speaker": speaker} for name, speaker in speakers.items()
    )
    write_csv(tmp_path / "more.csv", rows)
    data = Data(composed(data_folder=manifest, more_data=tmp_path / "more.csv").settings, False)
    train, valid, test = ({data.clips[index].group for index in part} for part in data.splits())
    assert "new" in train and not train & (valid | test)
    assert sorted(data.names) == sorted(PITCHES)


def test_a_threshold_is_saved_in_the_model(trained, tmp_path):
    model = trained(*VIEWS) / "model"
    threshold = sorted(event.probability for event in Classifier(model).detect(place(99)))[10]
    alone = shutil.copytree(model, tmp_path / "alone")  # it has no sums
    run_cli(
        "teach", alone, "--threshold", threshold, "--output_folder", tmp_path / "new"
    ).succeeds()
    assert heard(tmp_path / "new") == heard(model, threshold=threshold) != heard(model)
    assert (tmp_path / "new/README.md").read_text() == (model / "README.md").read_text()
    run_cli("teach", model, "--threshold", 50, "--output_folder", tmp_path / "b").fails("at most 1")


def test_a_threshold_that_cannot_be_fitted_is_never_used(tmp_path):
    for number in range(4):
        write_audio(tmp_path / f"word/{number}.wav", buzz(200 + 5 * number, seed=number))
        write_audio(tmp_path / f"rest/{number}.wav", buzz(400 + 50 * number, seed=number))
    options = ("--negatives", tmp_path / "rest", "--output_folder", tmp_path / "run", *TINY)
    assert (
        "No threshold could be fitted"
        in run_cli("train", tmp_path / "word", *options).succeeds().err
    )
    with pytest.raises(InputError, match="No threshold could be fitted"):
        heard(tmp_path / "run/model")
    day = write_audio(tmp_path / "day.wav", place(0))
    day.with_suffix(".txt").write_text("3\t3.5\tword\n")
    events = ("--events", day.with_suffix(".txt"), "--output_folder", tmp_path / "scores")
    assert "--threshold" in run_cli("evaluate", tmp_path / "run/model", *events).succeeds().out
    run_cli("detect", tmp_path / "run/model", day, "--threshold", 0.5).succeeds()


def test_a_model_says_that_it_has_no_detector(manifest, tmp_path):
    flags = ("--output_folder", tmp_path, *TINY, "--objective", "ridge")
    assert "has no detector" in run_cli("train", manifest, *flags).succeeds().err


def test_speakers_with_twenty_clips_each_fill_every_fold():
    """A group's number is that of its first clip, so these are all multiples of the folds."""
    groups = [20 * (number // 20) for number in range(160)]
    folds = folds_for([0] * 160, groups)
    assert [folds.count(fold) for fold in range(FOLDS)] == [40] * FOLDS
    assert len({*zip(groups, folds, strict=True)}) == 8
