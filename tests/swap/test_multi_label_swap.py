"""A recipe that trains with binary cross-entropy."""

import pytest
from helpers import read_csv, results
from swapping import interpreter_state, swap  # noqa: F401


@pytest.mark.parametrize(("key", "labels"), [("multi_hot", 6), ("one_hot", 3)])
def test_it_is_scored_by_map(tmp_path, key, labels):
    swap(tmp_path, "--style", "binary", "--output_keys", f"[id, sig, {key}]").succeeds()
    assert results(tmp_path / "protos")["test"]["map"] > 0.8
    assert len({row["label"] for row in read_csv(tmp_path / "protos/predictions.csv")}) == labels
    assert "prototype term" in (tmp_path / "prototype_log.txt").read_text()


BINARY = "--style", "binary", "--output_keys", "[id, sig, multi_hot]"


@pytest.mark.parametrize("objective", ["center", "opl", "focal", "ce", "joint"])
def test_the_other_objectives_and_a_nuisance_work_too(tmp_path, objective):
    factors = ("--factors", "size") if objective == "joint" else ()
    swap(
        tmp_path, *BINARY, options=("--objective", objective, "--nuisance", "spk_id", *factors)
    ).succeeds()
    test = results(tmp_path / "protos")["test"]
    assert test["ci_low"] > test["chance"]


def test_what_needs_one_label_is_refused(tmp_path):
    swap(tmp_path, *BINARY, options=("--codebook", "simplex")).fails("simplex needs one label")
