"""A codebook of one's own, or another run's, in `train`."""

import pytest
import torch
from helpers import TINY, read_csv, run_cli, weights

from speechbrain_protos.files import write_csv
from speechbrain_protos.prototypes.codebooks import CODEBOOKS
from speechbrain_protos.reporting import scatter

ROWS = "{middle: [0, 1], high: [1, 0], low: [-1, -0.5]}"
BRIEF = (*TINY, "--number_of_epochs", 1)


@pytest.fixture
def renamed(manifest, tmp_path):
    """The corpus, with `low` called `bass`."""
    rows = (row | {"label": row["label"].replace("low", "bass")} for row in read_csv(manifest))
    write_csv(tmp_path / "renamed.csv", rows)
    return tmp_path / "renamed.csv", "--data_root", manifest.parent


def test_own_rows_go_by_name_set_the_width_and_are_shown_as_given(manifest, tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(scatter, "_scatter", lambda *arguments: drawn.append(arguments[3]))
    run = run_cli(
        "train",
        manifest,
        "--output_folder",
        tmp_path,
        *BRIEF,
        "--codebook",
        ROWS,
        "--scale",
        "sqrt_k",
    )
    assert "multiplied by 1.41" in run.succeeds().err
    given = torch.tensor([[1, 0], [-1, -0.5], [0, 1]])
    torch.testing.assert_close(weights(tmp_path)["prototypes"], 2**0.5 * given)
    torch.testing.assert_close(torch.tensor(drawn[0]), given)


@pytest.mark.parametrize("option", ["--codebook", "--init_from"])
def test_classes_that_remain_keep_their_prototypes(trained, renamed, tmp_path, option):
    first = trained("--number_of_epochs", 1, "--codebook", ROWS)
    source = first / "model" if option == "--init_from" else first
    run = run_cli("train", *renamed, "--output_folder", tmp_path / "run", *BRIEF, option, source)
    assert "'bass' got new ones" in run.succeeds().err
    assert torch.equal(
        weights(tmp_path / "run")["prototypes"][1:], weights(first)["prototypes"][::2]
    )


@pytest.mark.parametrize(
    "loss", ["", "compute_cost: !new:speechbrain_protos.PrototypeLoss [!ref <prototypes>]"]
)
def test_an_extractor_that_is_used_gets_no_warning(recipe, loss):
    lines = "embedding_dim: 8\nprototypes: !new:speechbrain_protos.ClassPrototypes [3, 8]\n"
    assert "no effect" not in run_cli("train", *recipe(lines + loss)).succeeds().err


def test_a_resumed_run_keeps_its_codebook_when_the_built_in_one_changes(
    recipe, tmp_path, monkeypatch
):
    run_cli("train", *recipe("", "--number_of_epochs", 1)).succeeds()
    before = weights(tmp_path / "run")["prototypes"]
    monkeypatch.setitem(CODEBOOKS, "auto", CODEBOOKS["jlt"])
    run_cli("train", *recipe("", "--number_of_epochs", 2)).succeeds()
    assert torch.equal(weights(tmp_path / "run")["prototypes"], before)
