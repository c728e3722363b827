"""None, one or several labels a clip, from a manifest to its predictions."""

import json
from itertools import cycle, islice

import numpy as np
import pytest
from helpers import TINY, buzz, read_csv, results, room, run_cli, write_audio
from sklearn.metrics import average_precision_score, f1_score

from speechbrain_protos import Classifier, InputError
from speechbrain_protos.files import write_csv

PITCHES = {"high": 2_900, "low": 300, "middle": 1_100, "top": 5_500}
NAMES = ["high", "low", "middle"]
CELLS = ["low", "middle", "high", "low;high", "middle|low", "['high', 'middle']", ""]
RIDGE = ("--tiny", "--objective", "ridge", "--views", 0)


def sound(cell, seed):
    time, draw = np.arange(8_000) / 16_000, np.random.default_rng(seed)
    pitches = [pitch * draw.uniform(0.97, 1.03) for name, pitch in PITCHES.items() if name in cell]
    tones = sum(0.1 * np.sin(2 * np.pi * pitch * time) for pitch in pitches)
    return tones + room(0.5, 0.01, seed)


def write_clips(folder, cells, count, first_seed=0):
    rows = [
        {"path": write_audio(folder / f"{n}.wav", sound(cell, n)), "label": cell, "speaker": n % 10}
        for n, cell in enumerate(islice(cycle(cells), count), first_seed)
    ]
    write_csv(folder / "clips.csv", rows)
    return folder / "clips.csv"


@pytest.fixture(scope="module")
def mixtures(tmp_path_factory):
    return write_clips(tmp_path_factory.mktemp("mixtures"), CELLS, 70)


@pytest.fixture(scope="module")
def ridge(mixtures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ridge")
    run_cli("train", mixtures, "--output_folder", folder, *RIDGE).succeeds()
    return folder


def test_check_says_how_it_took_the_labels(mixtures):
    printed = run_cli("check", mixtures).succeeds().out
    assert "70 usable clips in 3 classes" in printed
    assert "30 clips have several, 30 have one and 10 have none" in printed


@pytest.mark.parametrize(
    "options",
    [("--views", 1), ("--encoder", "ecapa", "--views", 0, "--test_epoch", "best")],
)
def test_the_scores_are_those_of_the_predictions(mixtures, tmp_path, options):
    run_cli("train", mixtures, "--output_folder", tmp_path, *TINY, *options).succeeds()
    rows, test = read_csv(tmp_path / "predictions.csv"), results(tmp_path)["test"]
    true, said = (
        [[name in row[column].split(";") for name in NAMES] for row in rows]
        for column in ("label", "predicted")
    )
    probabilities = [[float(row[f"probability_{name}"]) for name in NAMES] for row in rows]
    assert test["map"] == pytest.approx(average_precision_score(true, probabilities), abs=0.02)
    assert test["f1"] == pytest.approx(f1_score(true, said, average="micro"))
    assert test["map"] > 0.85
    answers = Classifier(tmp_path / "model").predict_files([row["path"] for row in rows])
    assert [answer.label for answer in answers] == [row["predicted"] for row in rows]
    assert "average precision" in (tmp_path / "report.html").read_text()


def test_predict_and_detect(ridge):
    long = np.concatenate([*[sound("", 1)] * 70, *[sound("middle", 2)] * 2, *[sound("", 3)] * 4])
    classifier = Classifier(ridge / "model")
    labels = [classifier.predict(sound(cell, 99)).label for cell in ("low;high", "middle", "")]
    assert labels == ["high;low", "middle", ""]
    assert sum(classifier.predict(sound("low;high", 99)).probabilities.values()) > 1.5
    assert classifier.predict(np.zeros(8_000)).label == "unknown"
    assert classifier.predict(long).label == "middle"
    events = classifier.detect(np.concatenate([sound(c, 5) for c in ("", "", "low;high", "", "")]))
    assert {event.label for event in events} >= {"high", "low"}


def test_explain_gives_each_class_against_its_threshold(ridge, tmp_path):
    classifier = Classifier(ridge / "model")
    both, neither = (classifier.explain(sound(cell, 0)) for cell in ("low;high", ""))
    assert (both["label"], neither["label"]) == ("high;low", "none")
    assert (
        both["sentence"].count("its threshold is") == 3
        and "falls short is middle" in both["sentence"]
    )
    assert neither["sentence"].startswith("It sounds like none of the classes.")
    # Only the second half of this clip holds the class.
    path = write_audio(
        tmp_path / "late.wav", np.append(sound("", 1)[:4_000], sound("low", 1)[:4_000])
    )
    moments = [moment["support"] for moment in classifier.explain(path)["moments"]]
    assert max(moments[:2]) < max(moments[3:])
    run_cli("explain", ridge / "model", path, "--html", tmp_path / "page.html").succeeds()


def test_evaluate_takes_an_empty_cell_for_none(ridge, tmp_path):
    clips = write_clips(tmp_path, ["low", "high", ""], 9, first_seed=100)
    run_cli("evaluate", ridge / "model", clips, "--output_folder", tmp_path / "out").succeeds()
    test = results(tmp_path / "out")["test"]
    assert (test["count"], test["map"]) == (9, pytest.approx(1))


def test_teaching_a_class(ridge, tmp_path):
    clips = write_clips(tmp_path, ["top", "top;low", "top;high"], 24, first_seed=200)
    run_cli("teach", ridge / "model", clips, "--output_folder", tmp_path / "new").succeeds()
    assert Classifier(tmp_path / "new").predict(sound("low;top", 99)).label == "low;top"


def test_a_model_with_one_label_a_clip_refuses_such_data(trained, mixtures):
    with pytest.raises(InputError, match="one label a clip"):
        Classifier(trained() / "model").evaluate(mixtures)


def test_prototypes_that_cancel_in_a_sum_are_refused(mixtures, tmp_path):
    refused = run_cli("train", mixtures, "--output_folder", tmp_path, "--codebook", "simplex")
    refused.fails("The codebook simplex needs one label a clip", "multi-label")


def test_compare_goes_by_map(mixtures, tmp_path):
    how = ("--objectives", "logistic,ridge", "--seeds", 1, "--num_folds", 2, "--views", 0, "--tiny")
    printed = run_cli("compare", mixtures, "--output_folder", tmp_path, *how).succeeds().out
    assert "difference in mAP" in printed
    maps = [float(r["map"]) for r in read_csv(tmp_path / "runs.csv") if r["objective"] == "ridge"]
    row = read_csv(tmp_path / "comparison.csv")[1]
    assert min(maps) - 1e-3 <= float(row["map"]) <= max(maps) + 1e-3


def test_one_class_and_negatives(tmp_path):
    for number in range(16):
        write_audio(tmp_path / f"high/{number}.wav", sound("high", number))
    others = [buzz(100 + 9 * number, seed=number) + sound("", number) for number in range(24)]
    write_audio(tmp_path / "others/long.wav", np.concatenate(others))
    write_audio(tmp_path / "others/short.wav", sound("low", 0))
    arguments = ("train", tmp_path / "high", "--output_folder", tmp_path / "run", *RIDGE)
    run_cli(*arguments).fails("--negatives")
    run_cli(*arguments, "--negatives", tmp_path / "others").succeeds()

    tested = read_csv(tmp_path / "run/predictions.csv")
    assert {row["label"] for row in tested} == {"high", ""}
    assert json.loads((tmp_path / "run/model/model.json").read_text())["architecture"]["detector"]
    classifier = Classifier(tmp_path / "run/model")
    assert [classifier.predict(wav).label for wav in (sound("high", 99), others[3])] == ["high", ""]
    recording = np.concatenate([*others[:3], sound("high", 99), *others[3:6]])
    (event,) = classifier.detect(recording, threshold=0.4)
    assert event.label == "high" and event.start < 1.75 < event.end

    command = ("evaluate", tmp_path / "run/model", tmp_path / "new", "--output_folder", tmp_path)
    for number, cell in enumerate(["high", "high", "high", "low"]):
        write_audio(tmp_path / f"new/high/{number}.wav", sound(cell, 50 + number))
    assert "Test recall 75.0%" in run_cli(*command).succeeds().out
    scores = results(tmp_path)
    assert (
        scores["test"]["map"]
        is scores["test"]["f1"]
        is scores["classes"]["high"]["precision"]
        is None
    )
