"""Numbers as targets, from a table to each command."""

import shutil

import numpy as np
import pytest
import torch
from helpers import (
    TINY,
    assert_same_weights,
    buzz,
    placed,
    read_csv,
    results,
    room,
    run_cli,
    run_ranks,
    write_audio,
)
from speechbrain.inference import EncoderClassifier

from speechbrain_protos import Classifier
from speechbrain_protos.audio import load_audio
from speechbrain_protos.files import read_json, write_csv
from speechbrain_protos.runtime.exported import session

TARGETS = ("--targets", "Pitch,level")
DEFAULT = (*TARGETS, "--tiny", "--noprogressbar")


def sound(pitch, level, seed=0):
    return buzz(pitch, 0.4, level=10 ** (level / 20), seed=seed)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """`chance` has nothing to do with the sound, and every ninth `level` is missing."""
    folder, draw, rows = tmp_path_factory.mktemp("numbers"), np.random.default_rng(0), []
    for number in range(80):
        pitch, level, chance = draw.uniform([100, -40, 0], [300, -15, 1]).round(3)
        path = write_audio(folder / f"{number}.wav", sound(pitch, level, number))
        row = {"path": path, "speaker": f"s{number % 10}", "pitch": pitch, "chance": chance}
        rows.append(row | {"level": level if number % 9 else ""})
    write_csv(folder / "clips.csv", rows)
    return folder / "clips.csv"


def train(table, folder, *flags):
    return run_cli("train", table, "--output_folder", folder, *flags)


def edited(table, folder, change):
    write_csv(folder / "clips.csv", (row | change(n, row) for n, row in enumerate(read_csv(table))))
    return folder / "clips.csv"


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    train(table, folder := tmp_path_factory.mktemp("run"), *DEFAULT).succeeds()
    return folder


def test_the_default_is_scored_on_other_speakers_and_predicts_in_the_users_units(table, run):
    scores, tested = results(run), read_csv(run / "predictions.csv")
    assert scores["objective"] == "ridge" and scores["test"]["ccc"] > 0.9
    assert len({row["speaker"] for row in tested}) == 2 and len(tested) == 16
    assert scores["targets"]["level"]["count"] == sum(bool(row["level"]) for row in tested) < 16
    assert {(r["path"], r["Pitch"]) for r in tested} <= {
        (r["path"], r["pitch"]) for r in read_csv(table)
    }
    (said,) = run_cli("predict", run / "model", tested[0]["path"]).succeeds().rows
    assert list(said) == [
        "path",
        "Pitch",
        "Pitch_low",
        "Pitch_high",
        "level",
        "level_low",
        "level_high",
    ]
    assert float(said["Pitch"]) == pytest.approx(float(tested[0]["predicted_Pitch"]), abs=0.05)
    assert float(said["level_low"]) == pytest.approx(float(tested[0]["level_low"]), abs=0.01)
    assert Classifier(run / "model").predict(sound(200, -30)).values["level"] == pytest.approx(
        -30, abs=2
    )
    page = (run / "report.html").read_text()
    assert "Predicted against true" in page and "<audio" in page and "no better" not in page


def test_no_clip_is_changed_or_trimmed(run):
    recipe = (run / "hyperparams.yaml").read_text()
    assert "views: 0" in recipe and "find_sound: False" in recipe
    answer = Classifier(run / "model").predict(placed(room(6), (3, sound(200, -20))))
    assert (answer.start, answer.end) == (0, 6)


def test_what_is_shared_holds_no_cell_of_the_table(table, run):
    cells = {float(row["pitch"]) for row in read_csv(table)}
    scale = read_json(run / "model/model.json")["scales"][0]
    assert not cells & set(scale.values()) and scale["low"] < min(cells) < scale["low"] + 50


def test_the_other_commands(table, run, tmp_path):
    model, clip = shutil.copytree(run / "model", tmp_path / "alone"), read_csv(table)[0]["path"]
    run_cli("evaluate", model, table, "--output_folder", tmp_path / "scores").succeeds()
    assert results(tmp_path / "scores")["test"] == pytest.approx(results(run)["test"], abs=1e-3)
    run_cli("embed", model, table, "--output", tmp_path / "e.npz").succeeds()
    assert np.load(tmp_path / "e.npz")["embeddings"].shape == (80, 2)
    ours = Classifier(model).predict(clip)
    theirs = EncoderClassifier.from_hparams(source=str(model)).classify_file(clip)[0]
    torch.testing.assert_close(
        theirs.flatten(), torch.tensor([*ours.values.values()]), atol=0.05, rtol=0
    )
    run_cli("export", model, "--output_folder", tmp_path / "exported").succeeds()
    assert Classifier(tmp_path / "exported").predict(clip).readings == pytest.approx(
        ours.readings, abs=0.05
    )
    run_cli("export", model, "--onnx", tmp_path / "bare.onnx").succeeds()
    (values,) = session(tmp_path / "bare.onnx").run(["values"], {"waveform": [load_audio(clip)]})
    assert values[0] == pytest.approx([*ours.values.values()], abs=0.05)
    for command in (("detect",), ("explain",), ("predict", "--reject")):
        run_cli(*command, model, clip).fails("needs classes, but the targets are numbers")
    run_cli("teach", model, table, "--output_folder", tmp_path / "b").fails("needs classes")


def test_a_trained_encoder_resumes_exactly_and_runs_on_two_ranks(table, tmp_path):
    flags = (
        *TARGETS,
        *TINY,
        "--freeze",
        False,
        "--schedule",
        "constant",
        "--dropout",
        0,
        "--lr",
        0.001,
    )
    flags += ("--test_epoch", "best", "--min_batches", 4, "--number_of_epochs")
    train(table, tmp_path / "whole", *flags, 2).succeeds()
    for epochs in (1, 2):
        train(table, tmp_path / "resumed", *flags, epochs).succeeds()
    assert_same_weights(tmp_path / "whole", tmp_path / "resumed")
    two = ["train", table, "--output_folder", tmp_path / "two", *flags, 2, "--batch_size", 4]
    assert run_ranks(two, ranks=2) == [0, 0]
    whole, on_two = (results(tmp_path / name) for name in ("whole", "two"))
    assert on_two["test"] == pytest.approx(whole["test"], abs=0.01)
    assert whole["history"][1]["train"]["prototype"] < whole["history"][0]["train"]["prototype"]

    changed = edited(table, tmp_path, lambda n, row: {"pitch": 101} if n == 3 else {})
    train(changed, tmp_path / "resumed", *flags, 3).fails("other settings or data")


def test_compare_goes_by_ccc(table, tmp_path):
    flags = ("--output_folder", tmp_path, "--seeds", 1, "--folds", "1,2", *DEFAULT)
    out = run_cli("compare", table, *flags, "--number_of_epochs", 2).succeeds().out
    ridge, epochs = read_csv(tmp_path / "comparison.csv")
    assert "difference in CCC" in out and f"| {float(ridge['ccc']):.3f} " in out
    by_fold = [results(folder)["test"]["ccc"] for folder in tmp_path.glob("runs/ridge*")]
    assert float(ridge["ccc"]) == pytest.approx(np.mean(by_fold), abs=1e-4)
    assert float(epochs["difference"]) == pytest.approx(
        float(epochs["ccc"]) - np.mean(by_fold), abs=1e-4
    )


def test_a_large_offset_and_data_that_lacks_a_target(table, run, tmp_path):
    shifted = edited(table, tmp_path, lambda n, row: {"pitch": f"{1.7e9 + float(row['pitch'])}"})
    train(shifted, tmp_path / "run", *DEFAULT).succeeds()
    assert results(tmp_path / "run")["test"]["ccc"] == pytest.approx(
        results(run)["test"]["ccc"], abs=0.01
    )
    write_csv(
        shifted, ({"path": r["path"], "mos": 1, "pitch": r["pitch"]} for r in read_csv(table))
    )
    scores = Classifier(run / "model").evaluate(shifted)["targets"]
    assert scores["level"]["count"] == 0 and scores["Pitch"]["ccc"] > 0.8
    run_cli("embed", run / "model", shifted, "--output", tmp_path / "e.npz").succeeds()


def test_a_classifier_with_a_softmax_is_refused(table, tmp_path):
    (tmp_path / "own.yaml").write_text(
        "compute_cost: !new:speechbrain_protos.TargetLoss\nembedding_dim: 8\n"
        "classifier: !new:torch.nn.Sequential\n"
        "    - !new:torch.nn.Linear [8, 2]\n    - !new:torch.nn.LogSoftmax [-1]\n"
    )
    train(tmp_path / "own.yaml", tmp_path / "run", "--data_folder", table, *DEFAULT).fails(
        "softmax"
    )


def test_a_model_that_learns_nothing_says_so_first(table, tmp_path):
    said = train(table, tmp_path, *DEFAULT, "--targets", "chance").succeeds().err
    assert said.index("no better than always answering the mean") < said.index("Test CCC")
    page = (tmp_path / "report.html").read_text()
    assert page.index("no better than always") < page.index("test CCC")


def test_a_nuisance_is_warned_of_and_taken_out(tmp_path):
    """The louder site goes with a high rating in training, and with a low one in the test."""
    draw, rows = np.random.default_rng(0), []
    for number in range(160):
        rating, is_test = draw.normal(), number >= 120
        is_loud = (rating + draw.normal(0, 0.5) > 0) != is_test
        wav = sound(200 + 25 * (rating + draw.normal(0, 0.7)), -30 + 10 * is_loud, number)
        row = {"path": write_audio(tmp_path / f"{number}.wav", wav), "speaker": number}
        split = "test" if is_test else "train"
        rows.append(row | {"rating": rating, "split": split, "site": "ab"[int(is_loud)]})
    write_csv(table := tmp_path / "clips.csv", rows)
    flags = (*DEFAULT, "--targets", "rating")
    said = train(table, tmp_path / "plain", *flags).succeeds().err
    assert "'site' goes with 'rating'" in said and "--nuisance site" in said
    train(table, tmp_path / "run", *flags, "--nuisance", "site").succeeds()
    plain, corrected = (results(tmp_path / name)["test"]["ccc"] for name in ("plain", "run"))
    assert plain < 0.4 and corrected > 0.6


def test_a_table_as_a_spreadsheet_saves_it(table, tmp_path):
    (tmp_path / "clips.csv").write_text(
        "My ratings\n\nPath;Speaker;PITCH;Level\n"
        + "".join(
            f"{r['path']};{r['speaker']};"
            + f"{r['pitch']};{r['level'] or 'n/a'}\n".replace(".", ",")
            for r in read_csv(table)
        )
    )
    clean, saved = (
        run_cli("check", t, *TARGETS).succeeds().out for t in (table, tmp_path / "clips.csv")
    )
    assert clean == saved and "is missing for 9 clips" in saved


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({4: "high"}, TARGETS, "row 6: 'high' is not a number"),
        (dict.fromkeys(range(80), 7), TARGETS, "'Pitch' is 7 throughout"),
        ({4: -99_999}, TARGETS, "row 6"),
        ({}, ("--targets", "pich"), "Did you mean 'pitch'"),
        ({}, ("--targets", "speaker"), "speaker holds no numbers"),
        ({}, ("--label_column", "pitch"), "--targets"),
        ({}, (*TARGETS, "--objective", "ce"), "needs classes"),
        ({}, (*TARGETS, "--objective", "joint"), "needs classes"),
        ({}, (*TARGETS, "--objective", "gmlvq"), "the targets are numbers"),
        ({}, (*TARGETS, "--nuisance", "speaker", "--freeze", False), "--freeze True"),
    ],
    ids=range(10),
)
def test_train_and_check_name_what_is_wrong(table, tmp_path, change, flags, message):
    table = edited(table, tmp_path, lambda n, row: {"pitch": change.get(n, row["pitch"])})
    train(table, tmp_path / "run", "--tiny", *flags).fails(message)
    checked = run_cli("check", table, *flags)
    assert checked.status and message in checked.out + checked.err
