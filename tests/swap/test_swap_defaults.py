"""What the swap chooses by itself, and prototypes that belong to class names."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from helpers import results
from swapping import HPARAMS, checkpoint, interpreter_state, own, swap  # noqa: F401

from speechbrain_protos import ClassPrototypes, PrototypeSwap

BRIEF = ("--epochs", 1)
OWN_PARTS = """
import torch

class Corners(torch.nn.Module):
    def forward(self, targets, *, factors=None):
        return 2 * torch.eye(6)[targets]

class Learnt(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.sharpness = torch.nn.Parameter(torch.ones(1))

    def forward(self, embeddings, logits, targets, *, factors=None):
        return torch.nn.functional.cross_entropy(self.sharpness * logits, targets)
"""


def record(folder):
    return json.loads((folder / "save/prototypes.json").read_text())


def by_name(folder):
    return dict(zip(record(folder)["labels"], record(folder)["prototypes"], strict=True))


def edited(folder, last_layers):
    path, old = folder / "edited.yaml", "    - !new:torch.nn.Linear [12, 6]\n"
    path.write_text(HPARAMS.read_text().replace(old, old + last_layers))
    return path


def distance(folder):
    return results(folder / "protos")["test"]["prototype_distance"]


def cosine(folder):
    return results(folder / "protos")["history"][-1]["valid"]["cosine"]


def test_the_default_brings_embeddings_to_their_prototypes_and_a_weak_pull_is_flagged(tmp_path):
    said = swap(tmp_path / "default").succeeds().err
    assert distance(tmp_path / "default") < 0.4 and "did not do its work" not in said
    expected = ClassPrototypes(3, 6, labels=record(tmp_path / "default")["labels"]).codes
    assert record(tmp_path / "default")["prototypes"] == expected.tolist()

    said = swap(tmp_path / "weak", "--epochs", 1, options=("--weight", 0.001)).succeeds().err
    assert "Raise --weight" in said
    assert "Raise --weight" in (tmp_path / "weak/protos/report.html").read_text()


@pytest.mark.parametrize(("layer", "least"), [("RMSNorm [6]", 0.95), ("ReLU", 0.5)])
def test_an_embedding_that_cannot_reach_its_prototype_turns_to_it(tmp_path, layer, least):
    swap(tmp_path, hparams=edited(tmp_path, f"    - !new:torch.nn.{layer}\n")).succeeds()
    assert cosine(tmp_path) > least and results(tmp_path / "protos")["test"]["accuracy"] == 1


def test_a_collapsed_embedding_stops_the_run(tmp_path):
    hparams = edited(tmp_path, "    - !new:torch.nn.Threshold [100.0, 0.0]\n")
    swap(tmp_path, hparams=hparams).fails("The embedding has collapsed: 6 of its 6 units")
    assert not list(tmp_path.glob("save/CKPT*"))


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        ({"format": 2}, ("--scale", 1)),
        ({"format": 3, "weight": 7.0}, ("--scale", 1.5, "--weight", 7)),
    ],
)
def test_a_run_of_an_earlier_release_keeps_its_strength(tmp_path, stored, options):
    steady = ("--dropout", 0)
    swap(tmp_path / "whole", *steady, "--epochs", 2, options=options).succeeds()
    swap(old := tmp_path / "old", *steady, *BRIEF, options=options).succeeds()
    kept = {name: record(old)[name] for name in ("label_key", "prototypes")}
    kept["settings"] = record(old)["identity"]
    if "weight" in stored:
        kept["settings"] |= {"scale": "chosen", "weight": "chosen"}
    (old / "save/prototypes.json").write_text(json.dumps(stored | kept))
    swap(old, *steady, "--epochs", 2).succeeds()
    torch.testing.assert_close(checkpoint(old)[1], checkpoint(tmp_path / "whole")[1])


def test_a_format_4_run_of_several_labels_keeps_its_stronger_pull(tmp_path):
    binary = ("--style", "binary", "--output_keys", "[id, sig, multi_hot]", "--dropout", 0)
    pulls = {}
    for name, stored in {"today": {}, "old": {"format": 4, "multi_label": True}}.items():
        swap(folder := tmp_path / name, *binary, *BRIEF).succeeds()
        (folder / "save/prototypes.json").write_text(json.dumps(record(folder) | stored))
        swap(folder, *binary, "--epochs", 2).succeeds()
        log = (folder / "prototype_log.txt").read_text()
        pulls[name] = float(re.findall(r"train, .*prototype term: (\S+),", log)[-1])
    assert 5 < pulls["old"] / pulls["today"] < 11  # ten times the weight, at a shorter distance


def test_training_on_without_the_swap_is_noticed(tmp_path):
    swap(tmp_path, *BRIEF).succeeds()
    own(tmp_path, "--epochs", 2)
    swap(tmp_path, "--epochs", 3).fails("trained on without the swap")
    assert not (tmp_path / "protos/results.json").exists()


def test_a_class_has_its_prototype_whatever_its_number(tmp_path):
    first, second, third = (tmp_path / name for name in "abc")
    swap(first, *BRIEF, "--names", "[go, left, up]").succeeds()
    swap(second, *BRIEF, "--names", "[up, go, left]", "--seed", 1).succeeds()
    assert by_name(first) == by_name(second) and record(second)["labels"][0] == "up"
    taken = swap(third, *BRIEF, "--names", "[up, down, go]", options=("--codebook", first))
    assert "2 classes keep their rows of the codebook, by name, and 'down'" in taken.succeeds().err
    assert all(by_name(third)[name] == by_name(first)[name] for name in ("up", "go"))
    assert np.dot(record(first)["prototypes"], by_name(third)["down"]) == pytest.approx(0, abs=1e-5)


def test_rows_without_names_are_said_to_go_in_order(tmp_path):
    np.save(tmp_path / "mine.npy", np.eye(6)[:3])
    said = (
        swap(tmp_path / "a", *BRIEF, options=("--codebook", tmp_path / "mine.npy")).succeeds().err
    )
    assert "row 0 to 'yes', row 1 to 'no', row 2 to '=stop'" in said
    said = swap(tmp_path / "b", *BRIEF, "--names", "[]").succeeds().err
    assert "the order is all that there is" in said


def test_an_extractor_or_a_loss_of_ones_own_trains(tmp_path, monkeypatch):
    (tmp_path / "swapped_parts.py").write_text(OWN_PARTS)
    monkeypatch.syspath_prepend(tmp_path)
    for name, part in (("prototypes", "Corners"), ("loss", "Learnt")):
        entry = (
            f"swap: !new:speechbrain_protos.PrototypeSwap\n    {name}: !new:swapped_parts.{part}"
        )
        (hparams := tmp_path / f"{name}.yaml").write_text(HPARAMS.read_text() + entry)
        try:
            own(tmp_path / name, hparams=hparams)
        finally:
            PrototypeSwap._active.remove()
    assert record(tmp_path / "prototypes")["prototypes"] == (2 * np.eye(6)[:3]).tolist()
    assert distance(tmp_path / "prototypes") < 0.4
    (saved,) = tmp_path.glob("loss/save/CKPT*/protos_loss.ckpt")
    assert torch.load(saved)["sharpness"] != 1


@pytest.mark.parametrize(
    ("file", "kept"), [("CKPT.yaml", 0), ("head.ckpt", 99), ("head.ckpt", None)]
)
def test_a_torn_checkpoint_is_passed_over_and_kept(tmp_path, file, kept):
    swap(tmp_path, *BRIEF).succeeds()
    (whole,) = tmp_path.glob("save/CKPT*")
    torn = shutil.copytree(whole, whole.with_name("CKPT+9999"))
    meta = (whole / "CKPT.yaml").read_text()
    (torn / "CKPT.yaml").write_text(re.sub(r"unixtime: .*", "unixtime: 9.0e+9", meta))
    (torn / file).unlink()
    if kept is not None:
        (torn / file).write_bytes((whole / file).read_bytes()[:kept])
    files = sorted(torn.iterdir())
    assert "CKPT+9999 was not saved whole" in swap(tmp_path, "--epochs", 2).succeeds().err
    assert (tmp_path / "prototype_log.txt").read_text().count("swap: train") == 2
    assert sorted(torn.iterdir()) == files


def test_a_newer_history_is_refused(tmp_path):
    (tmp_path / "protos").mkdir()
    (tmp_path / "protos/history.json").write_text('{"format": 99, "epochs": {}}')
    swap(tmp_path).fails("history.json is in a newer format")
