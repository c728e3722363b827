import functools
import json
import os
import re
import subprocess
import sys

import pytest
import speechbrain as sb
import torch
from helpers import run_cli, run_ranks
from swapping import HPARAMS, SCRIPT, checkpoint, interpreter_state, own, swap  # noqa: F401

from speechbrain_protos import InputError, PrototypeSwap

STYLES = [
    ("--style", "cosines"),
    ("--style", "augmenter"),
    ("--style", "doubled"),
    ("--style", "flat", "--head_name", "output_mlp"),
]


def final_distance(folder):
    log = (folder / "prototype_log.txt").read_text()
    distances = re.findall(r"swap: test, recipe loss: .*, prototype term: .*, distance: (.*)", log)
    return float(distances[-1])


@pytest.mark.parametrize("style", STYLES, ids=lambda style: style[1])
def test_weight_zero_changes_nothing_and_the_default_pulls(tmp_path, style):
    own(tmp_path / "own", *style)
    swap(tmp_path / "zero", *style, options=("--weight", 0)).succeeds()
    swap(tmp_path / "pulled", *style).succeeds()

    (own_files, plain), (files, zero) = checkpoint(tmp_path / "own"), checkpoint(tmp_path / "zero")
    assert files == own_files
    torch.testing.assert_close(zero, plain, rtol=0, atol=0)
    assert final_distance(tmp_path / "pulled") < 0.8 * final_distance(tmp_path / "zero")


def test_a_run_resumes_with_its_own_settings_only(tmp_path):
    options = ("--codebook", "simplex", "--scale", 2)
    swap(tmp_path, "--epochs", 1, options=options).succeeds()
    record = json.loads((tmp_path / "save/prototypes.json").read_text())
    assert torch.pdist(torch.tensor(record["prototypes"])).tolist() == pytest.approx([12**0.5] * 3)
    swap(tmp_path, "--epochs", 2).fails("codebook: was simplex, is now auto", "scale: was 2.0")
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
        (("--data_parallel_backend",), "Drop --data_parallel_backend"),
        (("--test_only",), "never ran"),
        (("--head_name", "top"), "--classifier"),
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
    assert (record["identity"]["classifier"], record["label_key"]) == ("top", "word_encoded")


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


def test_a_refusal_ends_a_plain_script_with_one_message(tmp_path):
    (tmp_path / "loop.py").write_text(
        "import torch, speechbrain_protos\n"
        "speechbrain_protos.PrototypeSwap()\n"
        "torch.optim.SGD([torch.zeros(1)]).step()\n"
    )
    ended = subprocess.run([sys.executable, tmp_path / "loop.py"], capture_output=True, text=True)
    assert ended.returncode == 1 and "Traceback" not in ended.stderr
    assert ended.stderr.splitlines()[-1].startswith("error: The swap never ran")


def test_a_refusal_is_still_an_input_error():
    with pytest.raises(InputError, match=r"^The objective 'gmlvq' needs a network of its own"):
        PrototypeSwap(objective="gmlvq")
    assert PrototypeSwap._active is None


def test_speechbrains_copy_of_the_yaml_repeats_the_run(tmp_path):
    first, again = tmp_path / "first", tmp_path / "again"
    first.mkdir()
    (first / "hyperparams.yaml").write_text("# Generated today\n" + HPARAMS.read_text())
    swap(first, options=("--objective", "joint", "--factors", "size", "--scale", 2)).succeeds()
    try:
        own(again, hparams=first / "hyperparams.yaml")
    finally:
        PrototypeSwap._active.remove()
    torch.testing.assert_close(checkpoint(again)[1], checkpoint(first)[1], rtol=0, atol=0)


def fail_on_the_second_rank(errors):
    fit_batch = sb.Brain.fit_batch

    def failing(self, batch):
        if os.environ["RANK"] == "1" and self.optimizer_step == 2:
            raise MemoryError("out of memory")
        return fit_batch(self, batch)

    sb.Brain.fit_batch, sys.stderr = failing, errors.open("a", buffering=1)


def test_a_failure_on_one_rank_is_printed_and_ends_both(tmp_path):
    fault = functools.partial(fail_on_the_second_rank, tmp_path / "errors")
    arguments = ["swap", SCRIPT, HPARAMS, "--output_folder", tmp_path, "--distributed_backend=gloo"]
    assert run_ranks(arguments, 2, fault) == [1, 1]
    assert "out of memory" in (tmp_path / "errors").read_text()
