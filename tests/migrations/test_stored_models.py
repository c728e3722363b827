"""The models and exported folders that a release stored still give their answers.

Never edit a fixture: a change that fails here needs a migration.
"""

import copy
import json

import numpy as np
import pytest
import torch
from helpers import ROOT, buzz, run_cli
from speechbrain.inference import EncoderClassifier
from stored import (
    answers_of,
    stored,
    with_numbers,
    write_data,
    write_export,
    write_model,
    write_recordings,
)

from speechbrain_protos import Classifier
from speechbrain_protos.files import digest

FIXTURES = sorted(ROOT.glob("tests/formats/model-1-*.json"))
CLIP = buzz(170, 0.8).astype(np.float32)
MODELS = ["2-default", "2-ridge", "2-taught", "2-named"]
MODELS += ["3-default", "3-layout", "3-negatives", "3-ridge", "3-taught"]
MODELS += ["4-default", "4-several", "4-one-class", "4-nuisance", "4-layout"]


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_a_stored_model_gives_its_answers(path, tmp_path):
    fixture = json.loads(path.read_text())
    write_model(tmp_path, fixture)
    prediction = Classifier(tmp_path, device="cpu").predict(CLIP)
    np.testing.assert_allclose(prediction.embedding, fixture["embedding"], atol=1e-3, rtol=1e-3)
    assert prediction.probabilities == pytest.approx(fixture["probabilities"], abs=1e-3)
    scores = EncoderClassifier.from_hparams(source=str(tmp_path)).classify_batch(
        torch.tensor(CLIP)
    )[0]
    assert scores[0].exp().tolist() == pytest.approx(
        list(fixture["probabilities"].values()), abs=1e-3
    )


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return write_recordings(tmp_path_factory.mktemp("recordings"))


SILENT_CLIP = 6  # among the clips, by name


def assert_same_answers(found, expected):
    np.testing.assert_allclose(found["embed"], expected["embed"], atol=2e-3)
    expected["predict"][SILENT_CLIP]["label"] = "unknown"  # before format 4, it got a class
    for command in ("predict", "reject", "detect"):
        rows = [with_numbers(row) for row in expected[command]]
        assert found[command] == [pytest.approx(row, abs=2e-3) for row in rows]


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_predicts_rejects_detects_and_embeds_as_it_did(name, recordings, tmp_path):
    model = write_model(tmp_path / "model", fixture := stored(f"model-{name}"))
    assert_same_answers(answers_of(model, recordings), fixture["answers"])


def test_a_stored_model_is_taught_as_it_was(recordings, tmp_path):
    model, new = write_model(tmp_path / "old", fixture := stored("model-2-ridge")), tmp_path / "new"
    lesson = run_cli("teach", model, recordings / "lesson", "--output_folder", new).succeeds().out
    assert lesson.splitlines()[0] == fixture["lesson"]
    assert_same_answers(answers_of(new, recordings), stored("model-2-taught")["answers"])


def test_a_stored_model_with_a_detector_is_taught_as_it_was(recordings, tmp_path):
    """Teaching draws new windows for the detector, so only the classifier must be the same."""
    model, new = write_model(tmp_path / "old", fixture := stored("model-3-ridge")), tmp_path / "new"
    lesson = run_cli("teach", model, recordings / "lesson", "--output_folder", new).succeeds().out
    assert lesson.splitlines()[0] == fixture["lesson"]
    found, expected = answers_of(new, recordings), stored("model-3-taught")["answers"]
    expected["predict"][SILENT_CLIP]["label"] = "unknown"
    names = sorted(path.name for path in (recordings / "clips").iterdir())
    for row, name in enumerate(names):
        if name != "two.wav":  # the detector has a say in which of its sounds is classified
            assert found["embed"][row] == pytest.approx(expected["embed"][row], abs=2e-3)
            assert found["predict"][row] == pytest.approx(expected["predict"][row], abs=2e-3)


def test_a_stored_model_is_taught_from_the_sums_beside_it(recordings, tmp_path):
    model = write_model(tmp_path / "old", fixture := stored("model-4-default"))
    negatives, new = write_data(tmp_path / "data") / "others", tmp_path / "new"
    run_cli("teach", model, "--negatives", negatives, "--output_folder", new).succeeds()
    events = [pytest.approx(row, abs=2e-3) for row in fixture["detect after negatives"]]
    assert answers_of(new, recordings)["detect"] == events


@pytest.mark.parametrize("name", ["1", "2", "2-several"])
def test_a_stored_exported_folder_gives_its_answers(name, recordings, tmp_path):
    pytest.importorskip("onnx")
    fixture = stored(f"export-{name}")
    folder = write_export(tmp_path / "exported", fixture, stored(fixture["model"]))
    assert_same_answers(answers_of(folder, recordings), fixture["answers"])


def test_a_stored_model_keeps_the_fingerprint_that_detect_recorded(tmp_path):
    """0.3.0 digested the description that it had written."""
    model = write_model(tmp_path / "model", stored("model-4-default"))
    assert Classifier(model).fingerprint == digest(json.loads((model / "model.json").read_text()))


def test_a_stored_swap_of_several_labels_rejects_by_its_thresholds(recordings, tmp_path):
    fixture = copy.deepcopy(stored("model-4-several"))
    fixture["model.json"]["rejection"]["problem"] = "it comes from a swapped recipe"
    found = answers_of(write_model(tmp_path / "model", fixture), recordings)["reject"]
    assert [row["label"] for row in found] == [row["label"] for row in fixture["answers"]["reject"]]
