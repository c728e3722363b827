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


def test_an_objective_for_one_label_is_refused(tmp_path):
    arguments = "--style", "binary", "--output_keys", "[sig, multi_hot]"
    swap(tmp_path, *arguments, options=("--objective", "center")).fails("objective center")
