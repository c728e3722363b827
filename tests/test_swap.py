import json
import re
import runpy
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, run_cli, run_ranks

SCRIPT, HPARAMS = ROOT / "tests/stock_recipe/train.py", ROOT / "tests/stock_recipe/hparams.yaml"
STYLES = [
    ("--style", "cosines"),
    ("--style", "augmenter"),
    ("--style", "doubled"),
    ("--style", "flat", "--head_name", "output_mlp"),
]


@pytest.fixture(autouse=True)
def interpreter_state(monkeypatch):
    """The launcher takes over the process, as `python train.py` would."""
    for name in ("argv", "path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)


def swap(folder, *arguments, options=()):
    return run_cli("swap", *options, SCRIPT, HPARAMS, "--output_folder", folder, *arguments)


def checkpoint(folder):
    (saved,) = folder.glob("save/CKPT*")
    tensors = {name: torch.load(saved / f"{name}.ckpt") for name in ("embedding_model", "head")}
    return sorted(path.name for path in saved.iterdir()), tensors


def final_distance(folder):
    last = (folder / "prototype_log.txt").read_text().splitlines()[-1]
    return float(
        re.fullmatch(r"swap: test, recipe loss: .*, prototype term: .*, distance: (.*)", last)[1]
    )


@pytest.mark.parametrize("style", STYLES, ids=lambda style: style[1])
def test_weight_zero_changes_nothing_and_the_default_pulls(tmp_path, style):
    sys.argv = [
        str(part) for part in (SCRIPT, HPARAMS, "--output_folder", tmp_path / "own", *style)
    ]
    runpy.run_path(str(SCRIPT), run_name="__main__")
    swap(tmp_path / "zero", *style, options=("--weight", 0)).succeeds()
    swap(tmp_path / "pulled", *style).succeeds()

    (own_files, own), (files, zero) = checkpoint(tmp_path / "own"), checkpoint(tmp_path / "zero")
    assert files == own_files
    torch.testing.assert_close(zero, own, rtol=0, atol=0)
    assert final_distance(tmp_path / "pulled") < 0.8 * final_distance(tmp_path / "zero")


def test_a_run_resumes_with_its_own_settings_only(tmp_path):
    options = ("--codebook", "simplex", "--scale", 2)
    swap(tmp_path, "--epochs", 1, options=options).succeeds()
    record = json.loads((tmp_path / "save/prototypes.json").read_text())
    assert torch.pdist(torch.tensor(record["prototypes"])).tolist() == pytest.approx([12**0.5] * 3)
    swap(tmp_path, "--epochs", 2).fails("codebook was simplex and is now auto", "scale was 2.0")
    for _ in range(2):  # the second time there is nothing left to train
        swap(tmp_path, "--epochs", 2, options=options).succeeds()
    assert (tmp_path / "prototype_log.txt").read_text().count("swap: train") == 2
    (tmp_path / "save/prototypes.json").unlink()
    swap(tmp_path, "--epochs", 3, options=options).fails("trained without the swap")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--style", "twice"), "may be stale"),
        (("--style", "direct"), "no fresh embedding"),
        (("--style", "frozen"), "never changed a weight"),
        (("--style", "own loop"), "never ran"),
        (("--jit",), "Drop --jit"),
        (("--test_only",), "never ran"),
        (("--output_keys", "[sig, word_encoded, one_hot]"), "one-hot"),
        (("--head_name", "top"), "--classifier"),
        (("--output_keys", "[sig, word_encoded, speaker_encoded]"), "--label_key"),
        (("--scale", 2), "go before the script"),
    ],
)
def test_a_swap_that_cannot_work_stops(tmp_path, arguments, message):
    swap(tmp_path, *arguments).fails(message)


def test_options_settle_what_is_ambiguous(tmp_path):
    arguments = ("--head_name", "top", "--output_keys", "[sig, word_encoded, speaker_encoded]")
    swap(
        tmp_path, *arguments, options=("--classifier", "top", "--label_key", "word_encoded")
    ).succeeds()
    record = json.loads((tmp_path / "save/prototypes.json").read_text())
    assert (record["settings"]["classifier"], record["label_key"]) == ("top", "word_encoded")


def test_a_script_without_a_brain_fails(tmp_path):
    (tmp_path / "plain.py").write_text("raise SystemExit(0)")
    run_cli("swap", tmp_path / "plain.py").fails("made no Brain")


def test_on_two_ranks(tmp_path):
    arguments = ["swap", SCRIPT, HPARAMS, "--output_folder", tmp_path, "--distributed_backend=gloo"]
    assert run_ranks(arguments, ranks=2) == [0, 0]
    assert (tmp_path / "prototype_log.txt").read_text().count("swap: train") == 8
    swap(tmp_path / "zero", options=("--weight", 0)).succeeds()
    assert final_distance(tmp_path) < 0.8 * final_distance(tmp_path / "zero")


def test_lines_in_the_yaml_do_the_same_as_the_launcher(tmp_path):
    hparams = tmp_path / "hparams.yaml"
    hparams.write_text(
        HPARAMS.read_text() + "swap: !new:speechbrain_protos.PrototypeSwap {scale: 2}"
    )
    subprocess.run(
        [sys.executable, SCRIPT, hparams, "--output_folder", tmp_path / "yaml"], check=True
    )
    swap(tmp_path / "launcher", options=("--scale", 2)).succeeds()
    first, second = checkpoint(tmp_path / "yaml")[1], checkpoint(tmp_path / "launcher")[1]
    torch.testing.assert_close(first, second, rtol=0, atol=0)
