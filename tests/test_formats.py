"""What a release stored still opens: models give their answers, and runs resume.

A fixture holds the real text files, the names and shapes of the tensors, and what the release gave
with the seeded values below. Never edit one: a change that fails here needs a migration.
"""

import json
import runpy
import sys
import zlib

import numpy as np
import pytest
import torch
from helpers import ROOT, buzz, read_csv, results, run_cli
from speechbrain.inference import EncoderClassifier

from speechbrain_protos import Classifier
from speechbrain_protos.corpora.manifest import Clip, as_first_release
from speechbrain_protos.files import file_digest, write_csv

FIXTURES = sorted(ROOT.glob("tests/formats/model-*.json"))
CLIP = buzz(170, 0.8).astype(np.float32)


def seeded_tensor(name, shape):
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if name.endswith(("running_var", "std", "spacings", "temperature", "tracked")):
        values = values + 2
    scale = np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 1
    return torch.tensor(scale * values, dtype=torch.float32)


def write_model(folder, fixture):
    tensors = {name: seeded_tensor(name, shape) for name, shape in fixture["tensors"].items()}
    torch.save(tensors, folder / "weights.ckpt")
    description = fixture["model.json"] | {"weights_sha256": file_digest(folder / "weights.ckpt")}
    for name in ("model.json", "description.ckpt"):
        (folder / name).write_text(json.dumps(description))
    (folder / "hyperparams.yaml").write_text(fixture["hyperparams.yaml"])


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


def stored(name):
    return json.loads((ROOT / f"tests/formats/{name}.json").read_text())


def write_run(folder, fixture):
    """A run that was stopped in its second epoch."""
    checkpoint = folder / fixture["checkpoint"]
    checkpoint.mkdir(parents=True)
    for name, text in fixture["files"].items():
        (folder / name).write_text(text)
    tensors = {name: seeded_tensor(name, shape) for name, shape in fixture["tensors"].items()}
    torch.save(tensors, checkpoint / "learner.ckpt")
    state = {
        int(index): {
            "step": torch.tensor(float(fixture["updates"])),
            "exp_avg": 0.01 * seeded_tensor(index, shape),
            "exp_avg_sq": torch.full(shape, 1e-4),
        }
        for index, shape in fixture["moments"].items()
    }
    optimizer = {"state": state, "param_groups": fixture["param_groups"]}
    torch.save(optimizer, checkpoint / "optimizer.ckpt")


@pytest.mark.parametrize("encoder", ["ecapa", "whisper"])
def test_a_stored_run_resumes_under_the_same_command(encoder, manifest, tmp_path):
    fixture = stored(f"run-1-{encoder}")
    write_run(tmp_path, fixture)
    run = run_cli("train", manifest, "--output_folder", tmp_path, *fixture["arguments"])
    assert "Resuming after 1 epochs and 2 batches" in run.succeeds().err
    assert fixture["data"].items() <= results(tmp_path)["data"].items()
    first, second = results(tmp_path)["history"]
    again = ("train", manifest, "--output_folder", tmp_path, *fixture["arguments"])
    run_cli(*again, "--views", 1).fails("views: was 0, is now 1")
    assert "Resuming after 2 epochs" in run_cli(*again).succeeds().err
    assert first == fixture["history"][0]
    if encoder == "ecapa":  # a random Whisper's frozen weights are transformers' own draws
        for stage, figures in fixture["history"][1].items():
            assert second[stage] == pytest.approx(figures, rel=2e-3)


def test_a_stored_run_goes_on_without_the_columns_that_it_never_read(manifest, tmp_path):
    fixture, table = stored("run-1-ecapa"), tmp_path / manifest.name
    write_run(tmp_path / "run", fixture)
    write_csv(table, (row | {"onset": 0.1, "offset": 0.3} for row in read_csv(manifest)))
    reading = (table, "--data_root", manifest.parent)
    assert "durations: 0.20 to 0.20 s" in run_cli("check", *reading).out
    run = run_cli("train", *reading, "--output_folder", tmp_path / "run", *fixture["arguments"])
    assert "Resuming after 1 epochs and 2 batches" in run.succeeds().err
    clip = Clip(table, "yes", group="a", columns={"client_id": "A"})
    assert as_first_release(clip).group is None


def test_a_stored_swap_resumes_with_its_prototypes(tmp_path, monkeypatch):
    fixture, recipe = stored("swap-1"), ROOT / "tests/stock_recipe"
    command = [recipe / "train.py", recipe / "hparams.yaml", "--output_folder", tmp_path]
    monkeypatch.setattr(sys, "argv", [*map(str, command), "--epochs", "1"])
    monkeypatch.setattr(sys, "path", list(sys.path))
    runpy.run_path(sys.argv[0], run_name="__main__")  # the checkpoints are the recipe's own
    record = tmp_path / "save/prototypes.json"
    record.write_text(json.dumps(fixture["prototypes.json"]))

    run_cli("swap", *command, "--epochs", 2).fails("codebook: was simplex")
    run_cli("swap", *fixture["options"], *command, "--epochs", 2).succeeds()
    assert json.loads(record.read_text())["prototypes"] == fixture["prototypes.json"]["prototypes"]
    assert "swap: train, epoch: 2" in (tmp_path / "prototype_log.txt").read_text()
