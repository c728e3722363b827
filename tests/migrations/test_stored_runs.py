"""The runs and swaps that a release stored still resume.

Never edit a fixture: a change that fails here needs a migration.
"""

import json
import runpy
import shutil
import sys

import pytest
import torch
import transformers
from helpers import ROOT, read_csv, results, run_cli
from stored import stored, write_data, write_run, write_swap, write_texts

from speechbrain_protos.files import write_csv

# transformers 4 draws other weights for a random Whisper than the stored runs had.
TOLERANCES = {
    "ecapa": 2e-3,
    "named": 2e-3,
    "whisper": 0.1 if transformers.__version__ < "5" else 2e-3,
}


@pytest.mark.parametrize("name", ["2-ecapa", "2-whisper", "2-named", "3-ecapa", "3-whisper"])
def test_a_stored_run_resumes_to_the_same_figures(name, manifest, tmp_path):
    write_run(tmp_path, fixture := stored(f"run-{name}"))
    tolerance = TOLERANCES[name.partition("-")[2]]
    run = run_cli("train", manifest, "--output_folder", tmp_path, *fixture["arguments"])
    assert "Resuming after 1 epochs and 2 batches" in run.succeeds().err
    assert fixture["data"].items() <= results(tmp_path)["data"].items()
    for found, expected in zip(results(tmp_path)["history"], fixture["history"], strict=True):
        assert found["train"] == pytest.approx(expected["train"], rel=tolerance)
        assert found["valid"]["loss"] == pytest.approx(expected["valid"]["loss"], rel=tolerance)


FROZEN_WHISPER = ["4-default", "4-several", "4-one-class", "4-nuisance", "4-layout", "4-joint"]
FROZEN_WHISPER += ["4-variational", "4-mine", "4-factors-and-classes"]
PAPER = [f"{number}-{corpus}" for number in (1, 3, 4) for corpus in ("esc50", "iemocap")]
PAPER += ["4-esc50-ce"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"))


def type_command(words, monkeypatch):
    """Run `speechbrain-protos ...`, or `python recipes/...` with today's recipes."""
    program, *arguments = words
    if program == "speechbrain-protos":
        run_cli(*arguments).succeeds()
        return
    arguments = [str(ROOT / word) if word.startswith("recipes/") else word for word in arguments]
    monkeypatch.setattr(sys, "argv", arguments)
    monkeypatch.setattr(sys, "path", list(sys.path))
    runpy.run_path(arguments[0], run_name="__main__")


def assert_same_epoch(found, expected):
    """A later release may log more figures."""
    for stage in ("train", "valid"):
        figures = {name: found[stage][name] for name in expected[stage]}
        assert figures == pytest.approx(expected[stage], rel=2e-3)


@pytest.mark.parametrize("name", [*FROZEN_WHISPER, "4-nuisance-ecapa", "4-xvector", *PAPER])
def test_a_stored_run_resumes_as_its_user_would_resume_it(name, data, tmp_path, monkeypatch):
    fixture, work = stored(f"run-{name}"), shutil.copytree(data, tmp_path / "work")
    write_texts(work, fixture.get("inputs", {}))
    write_run(run := work / "run", fixture)
    monkeypatch.chdir(work)
    type_command(fixture["command"], monkeypatch)

    assert "Resuming after 1 epochs and 2 batches" in (run / "log.txt").read_text("utf-8")
    assert fixture["data"].items() <= results(run)["data"].items()
    assert (run / "model/model.json").is_file()
    first, second = results(run)["history"]
    assert_same_epoch(first, fixture["history"][0])
    # transformers 4 also orders AST's parameters otherwise, so Adam starts afresh there.
    if not (name in FROZEN_WHISPER or name.endswith("esc50")) or transformers.__version__ >= "5":
        assert_same_epoch(second, fixture["history"][1])


def dropout_of_the_first_release(self, values):
    """It drew its masks otherwise, so only this gives that release's figures."""
    if not (self.training and self.p):
        return values
    draws = torch.randint(-(2**63), 2**63 - 1, ((values.numel() + 7) // 8,)).view(torch.uint8)
    dropped = round(256 * self.p)
    return values * (draws[: values.numel()].view(values.shape) >= dropped) * 256 / (256 - dropped)


@pytest.mark.parametrize("encoder", ["ecapa", "whisper"])
def test_a_stored_run_resumes_under_the_same_command(encoder, manifest, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.nn.Dropout, "forward", dropout_of_the_first_release)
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
    for stage, figures in fixture["history"][1].items():
        assert {name: second[stage][name] for name in figures} == pytest.approx(
            figures, rel=TOLERANCES[encoder]
        )


def test_a_stored_run_goes_on_without_the_columns_that_it_never_read(manifest, tmp_path):
    fixture, table = stored("run-1-ecapa"), tmp_path / manifest.name
    write_run(tmp_path / "run", fixture)
    write_csv(table, (row | {"onset": 0.1, "offset": 0.3} for row in read_csv(manifest)))
    reading = (table, "--data_root", manifest.parent)
    assert "durations: 0.20 to 0.20 s" in run_cli("check", *reading).out
    run = run_cli("train", *reading, "--output_folder", tmp_path / "run", *fixture["arguments"])
    assert "Resuming after 1 epochs and 2 batches" in run.succeeds().err


@pytest.mark.parametrize("name", ["1", "2-default", "2-center", "2-joint", "3-default", "3-center"])
def test_a_stored_swap_resumes_with_its_prototypes(name, tmp_path, monkeypatch):
    fixture, recipe = stored(f"swap-{name}"), ROOT / "tests/stock_recipe"
    command = [recipe / "train.py", recipe / "hparams.yaml", "--output_folder", tmp_path]
    if name == "1":  # the checkpoints are the recipe's own
        monkeypatch.setattr(sys, "argv", [*map(str, command), "--epochs", "1"])
        monkeypatch.setattr(sys, "path", list(sys.path))
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        run_cli("swap", *fixture["options"], *command, "--epochs", 1).succeeds()
        (tmp_path / "protos/history.json").write_text(json.dumps(fixture["history.json"]))
    record = tmp_path / "save/prototypes.json"
    record.write_text(json.dumps(fixture["prototypes.json"]))

    if name == "1":
        run_cli("swap", *command, "--epochs", 2).fails("codebook: was simplex")
    run_cli("swap", *fixture["options"], *command, "--epochs", 2).succeeds()
    assert json.loads(record.read_text())["prototypes"] == fixture["prototypes.json"]["prototypes"]
    assert "swap: train, epoch: 2" in (tmp_path / "prototype_log.txt").read_text()
    if name != "1":
        first, _ = results(tmp_path / "protos")["history"]
        assert first["train"] == fixture["history.json"]["epochs"]["1"]["train"]


@pytest.mark.parametrize("name", ["4-default", "4-center"])
def test_a_stored_swap_resumes_to_the_same_figures(name, tmp_path):
    write_swap(tmp_path, fixture := stored(f"swap-{name}"))
    recipe = ROOT / "tests/stock_recipe"
    command = [recipe / "train.py", recipe / "hparams.yaml", "--output_folder", tmp_path]
    run_cli("swap", *fixture["options"], *command, "--epochs", 2).succeeds()

    record = json.loads((tmp_path / "save/prototypes.json").read_text())
    began_with = json.loads(fixture["files"]["save/prototypes.json"])
    assert record["prototypes"] == began_with["prototypes"]
    assert (tmp_path / "prototype_log.txt").read_text().count("swap: train, epoch: 1") == 1
    history = results(tmp_path / "protos")["history"]
    for found, expected in zip(history, fixture["history"], strict=True):
        assert_same_epoch(found, expected)
