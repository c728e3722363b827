"""A marker is in every cell, file name and folder name of the data. Nothing shared may hold it."""

import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, TINY, read_csv, results, run_cli
from swapping import interpreter_state  # noqa: F401

from speechbrain_protos import Classifier, PrototypeSwap
from speechbrain_protos.files import read_json, write_csv

MARK = "zqxj"
PLAIN = ROOT / "recipes/PlainSpeechBrain"


@pytest.fixture(scope="module")
def home(manifest, tmp_path_factory):
    """Sites go with the class, a speaker is in two folds, and a file is missing."""
    home, rows = tmp_path_factory.mktemp(MARK), []
    for number, row in enumerate(read_csv(manifest)):
        path = Path(f"{MARK}_clips", f"{MARK}{number}.wav")
        (home / f"{MARK}_data" / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(manifest.parent / row["path"], home / f"{MARK}_data" / path)
        site = (row["label"] == "low") != (number % 7 == 0)
        cells = {
            "speaker": row["speaker"] if number else "s1",
            "site": site,
            "sex": number // 2 % 2,
        }
        marked = {name: f"{MARK}{cell}" for name, cell in cells.items()}
        rows.append({"path": path, "label": row["label"], "fold": row["fold"], **marked})
    write_csv(home / f"{MARK}_data/{MARK}.csv", [*rows, rows[0] | {"path": f"{MARK}_gone.wav"}])
    return home


def holding_the_marker(files):
    files = [path for path in files if path.is_file()]
    assert files
    return [path for path in files if MARK.encode() in path.read_bytes().lower()]


def pushed(run):
    subprocess.run(["git", "init", "-q", run], check=True)
    subprocess.run(["git", "-C", run, "add", "."], check=True)
    listed = subprocess.run(["git", "-C", run, "ls-files"], capture_output=True, text=True).stdout
    assert MARK not in listed
    return [run / name for name in listed.splitlines()]


def train(run, *flags):
    data = f"{MARK}_data/{MARK}.csv"  # relative, as users type it
    run_cli("train", data, "--output_folder", run, *TINY, "--skip_bad_files", *flags).succeeds()


@pytest.mark.parametrize(
    "flags",
    [
        ("--nuisance", "speaker,site"),
        ("--objective", "joint", "--factors", "loudness", "--encoder", "ecapa"),
        ("--objective", "ridge", "--label_separator", ";", "--keep_sums", "True"),
    ],
    ids=lambda flags: flags[1],
)
def test_a_run_through_git_and_copy(home, tmp_path, monkeypatch, flags):
    monkeypatch.chdir(home)
    train(run := tmp_path / "run", *flags)
    (run / f"notes of {MARK}.txt").touch()
    shared = pushed(run)
    assert {"weights.ckpt", "recipe.json", "scores.json"} <= {path.name for path in shared}
    assert not holding_the_marker(shared)
    assert read_json(run / "scores.json")["test"] == results(run)["test"]
    assert f"{MARK}s0" in (run / "report.html").read_text()
    run_cli("copy", run, tmp_path / "copy").succeeds()
    assert not holding_the_marker((tmp_path / "copy").rglob("*"))
    shutil.copy(home / f"{MARK}_data/{MARK}.csv", tmp_path / "copy/clips.csv")
    run_cli("copy", tmp_path / "copy", tmp_path / "again").succeeds()
    assert not holding_the_marker((tmp_path / "again").rglob("*"))


def test_a_model_that_is_taught_continued_or_exported(home, tmp_path, monkeypatch):
    monkeypatch.chdir(home)
    run, taught, data = tmp_path / "run", tmp_path / "taught", f"{MARK}_data/{MARK}.csv"
    train(run, "--objective", "ridge", "--nuisance", "speaker", "--views", 1)
    flags = ("--test_fold", 2, "--skip_bad_files", "--output_folder", taught)
    run_cli("teach", run / "model", data, *flags).succeeds()
    run_cli("export", taught, "--output_folder", exported := tmp_path / "exported").succeeds()
    train(tmp_path / "next", "--init_from", run / "model", "--objective", "prototypes")
    assert not holding_the_marker(
        [*taught.iterdir(), *exported.iterdir(), *pushed(tmp_path / "next")]
    )

    clip = f"{MARK}_data/{MARK}_clips/{MARK}9.wav"
    for model in (run / "model", taught, exported):
        assert Classifier(model).predict(clip).readings["speaker"].startswith(MARK)
    elsewhere = shutil.copytree(taught, tmp_path / "elsewhere")
    assert Classifier(elsewhere).predict(clip).readings["speaker"].startswith("value ")


def test_a_swapped_run_is_shared_as_a_recipe_that_runs(home, tmp_path, monkeypatch):
    monkeypatch.chdir(home)
    data, run, copy = Path(f"{MARK}_data"), tmp_path / "run", tmp_path / "copy"
    rows = read_csv(data / f"{MARK}.csv")[:-1]
    rows = [r | {"ID": Path(r["path"]).stem, "wav": r["path"]} for r in rows]
    for split, folds in {"train": "34", "valid": "2", "test": "1"}.items():
        write_csv(data / f"{split}.csv", (row for row in rows if row["fold"] in folds))
    (script := tmp_path / "own/fit.py").parent.mkdir()
    script.write_text("import their_helper\n" + (PLAIN / "train.py").read_text())
    script.with_name("their_helper.py").write_text("")
    sizes = ("--n_classes", 3, "--channels", 8, "--number_of_epochs", 1, "--weight", 0)
    places = ("--data_folder", data, "--output_folder", run, "--max_grad_norm", 0.1)
    recipe = script, PLAIN / "hparams/xvector.yaml", *places, *sizes
    run_cli("swap", "--nuisance", "site", *recipe, "--compute_features", "{n_fft: 512}").succeeds()
    shared = pushed(run)
    assert run / "protos/model/weights.ckpt" in shared and not holding_the_marker(shared)

    out = run_cli("copy", run, copy).succeeds().out
    assert not holding_the_marker(copy.rglob("*")) and (copy / "their_helper.py").exists()
    mine = {"DATA": str(data), "RUN": str(tmp_path / "again")}
    sys.argv = [mine.get(word, word) for word in shlex.split(out.splitlines()[-1])[1:]]
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        PrototypeSwap._active.remove()
        del sys.modules["their_helper"]
    weights = (torch.load(f / "protos/model/weights.ckpt") for f in (run, tmp_path / "again"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
