"""The closed-form objective, and teaching it more."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import PITCHES, buzz, read_csv, results, run_cli, run_ranks, weights, write_audio

from speechbrain_protos import Classifier
from speechbrain_protos.audio import load_audio
from speechbrain_protos.model.folder import load_model
from speechbrain_protos.model.ridge import Ridge, SufficientStatistics
from speechbrain_protos.pipeline.teach import teach
from speechbrain_protos.prototypes.codebooks import more_prototypes

RIDGE = ("--objective", "ridge", "--tiny", "--noprogressbar")


def aimed(prototypes, labels):
    """The targets of a balanced solve."""
    counts = np.bincount(labels)
    return (
        np.float64(prototypes) * np.minimum((1 + 2 / counts) / (1 + 2 / counts.max()), 1.5)[:, None]
    )


def by_hand(vectors, labels, prototypes, penalty, size=None):
    """NumPy's least squares, with each class filled up to `size` by copies of its mean."""
    x, y = np.c_[np.float64(vectors), np.full(len(vectors), 10)], np.asarray(labels)
    for label in np.unique(labels) if size else ():
        copies = size - (y == label).sum()
        x, y = (
            np.vstack([x, *[x[y == label].mean(axis=0)] * copies]),
            np.r_[y, [label] * copies].astype(int),
        )
    solved = np.linalg.solve(
        x.T @ x + penalty * np.eye(x.shape[1]), x.T @ np.float64(prototypes)[y]
    )
    return solved[:-1].T, 10 * solved[-1]


@pytest.mark.parametrize(("clips", "width"), [(30, 150), (30, 50), (1_500, 6)])
@pytest.mark.parametrize("balance", [False, True])
def test_the_solution_and_its_held_out_answers_are_numpys(clips, width, balance):
    torch.manual_seed(0)
    vectors, prototypes = torch.randn(clips, width), torch.randn(3, 4)
    labels = torch.tensor([0, 0, 0, 1, 1, 2]).repeat(clips // 6)
    sums = SufficientStatistics.empty(width).joined(
        zip(vectors.split(100), labels.split(100), strict=True), 3
    )
    assert len(sums.root) < 1_200
    ridge, size = Ridge(sums, prototypes, balance), clips // 2 if balance else None
    prototypes = aimed(prototypes, labels) if balance else prototypes
    for ours, expected in zip(
        ridge.solve(3.0), by_hand(vectors, labels, prototypes, 3, size), strict=True
    ):
        np.testing.assert_allclose(ours, expected, atol=1e-4)
    weight, bias = by_hand(vectors[7:], labels[7:], prototypes, 3, size)
    held_out = ridge.held_out(vectors[:7], labels[:7], [1.0, 3.0])[1]
    np.testing.assert_allclose(held_out, vectors[:7].numpy() @ weight.T + bias, atol=1e-3)


def test_new_prototypes_leave_the_old_ones_and_keep_away():
    grown = more_prototypes(2 * torch.eye(4)[:2], 4)
    torch.testing.assert_close(grown[:4] @ grown[:4].T, 4 * torch.eye(4), atol=1e-5, rtol=0)
    assert (grown[4:] @ grown[:4].T).max() < 1 and torch.equal(grown[:2], 2 * torch.eye(4)[:2])


@pytest.fixture(scope="module")
def solved(manifest, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ridge")
    run_cli("train", manifest, "--output_folder", folder, *RIDGE, "--views", 0).succeeds()
    return folder


def lesson(folder, pitches, takes=range(6)):
    for label, pitch in pitches.items():
        for take in takes:
            write_audio(folder / f"{label}/{take}.wav", buzz(pitch * (1 + take / 99), seed=take))
    return folder


def test_teaching_equals_a_solve_on_all_the_clips(solved, manifest, tmp_path):
    before = {path.name: path.read_bytes() for path in (solved / "model").iterdir()}
    first = lesson(tmp_path / "first", {"shrill": 700}, range(3))
    second = lesson(tmp_path / "second", {"shrill": 700, "low": 105}, range(3, 6))
    out = (
        run_cli("teach", solved / "model", first / "shrill", "--output_folder", tmp_path / "one")
        .succeeds()
        .out
    )
    assert (
        "shrill: new, from 3 clips" in out
        and f"It most resembles {Classifier(solved / 'model').predict(buzz(700)).label}" in out
    )
    lessons = teach(tmp_path / "one", second, tmp_path / "two", keep_sums=True)
    assert [(each.label, each.is_new, each.recall) for each in lessons] == [
        ("low", False, 1),
        ("shrill", False, 1),
    ]
    assert before == {path.name: path.read_bytes() for path in (solved / "model").iterdir()}

    model = load_model(tmp_path / "two")
    network, description = model.network, model.description
    files = [
        (manifest.parent / r["path"], r["label"]) for r in read_csv(manifest) if r["fold"] != "1"
    ]
    files += [(path, path.parent.name) for folder in (first, second) for path in folder.glob("*/*")]
    vectors = torch.cat(
        [
            network.projection.scaled(network.encoder(torch.tensor(load_audio(p))[None]))
            for p, _ in files
        ]
    )
    labels = [description.labels.index(label) for _, label in files]
    weight, _ = by_hand(
        vectors, labels, aimed(network.prototypes, labels), description.ridge.penalty, size=15
    )
    np.testing.assert_allclose(network.projection.embedding.weight, weight, atol=1e-4)
    assert torch.equal(network.prototypes[:3], weights(solved)["prototypes"])
    taught = Classifier(tmp_path / "two", false_rejection_rate=0.1)
    for label, pitch in (PITCHES | {"shrill": 712}).items():
        assert taught.predict(buzz(pitch)).likeliest == label
    untaught = Classifier(solved / "model", false_rejection_rate=0.1)
    assert untaught.predict(buzz(712)).rejected and not taught.predict(buzz(712)).rejected
    assert "sums.ckpt" in (tmp_path / "two/README.md").read_text()


def test_a_model_too_small_to_reject_can_be_taught(tmp_path):
    data = lesson(tmp_path / "data", {"low": 110, "high": 360}, range(2))
    run_cli("train", data, "--output_folder", tmp_path / "run", *RIDGE).succeeds()
    teach(tmp_path / "run/model", lesson(tmp_path / "new", {"shrill": 700}), tmp_path / "taught")
    assert Classifier(tmp_path / "taught").predict(buzz(712)).label == "shrill"


def test_what_cannot_be_taught_says_why(solved, trained, tmp_path):
    data, new = lesson(tmp_path / "data", {"shrill": 700}), ("--output_folder", tmp_path / "new")
    run_cli("teach", trained() / "model", data, *new).fails("--objective ridge")
    run_cli("teach", solved / "model", data, "--output_folder", solved / "model").fails(
        "new or empty"
    )
    run_cli("teach", solved / "model", lesson(tmp_path / "case", {"Low": 99}), *new).fails(
        "letter case"
    )
    run_cli("teach", solved / "model", data, *new).succeeds()
    shutil.rmtree(tmp_path / "new.sums")
    assert "sums" not in (tmp_path / "new/README.md").read_text()
    bare = shutil.copytree(solved / "model", tmp_path / "bare")
    for model in (tmp_path / "new", bare):
        assert Classifier(model).predict(buzz(110)).label == "low"
        run_cli("teach", model, data, "--output_folder", tmp_path / "again").fails(
            "without its sums"
        )


def test_ridge_gives_up_no_clips_and_needs_a_frozen_encoder(solved, manifest, tmp_path):
    scores = results(solved)
    assert (scores["data"]["train"], scores["valid"]["count"], scores["history"]) == (36, 36, [])
    assert scores["test"]["accuracy"] == 1
    assert json.loads((solved / "model/model.json").read_text())["format"] == 5
    unfrozen = ("--output_folder", tmp_path, *RIDGE, "--freeze", "False")
    run_cli("train", manifest, *unfrozen).fails("ridge", "--freeze True")


def test_a_run_that_is_killed_while_it_reports_finishes(solved, manifest, tmp_path):
    run = shutil.copytree(solved, tmp_path / "run", ignore=shutil.ignore_patterns("results.json"))
    run_cli("train", manifest, "--output_folder", run, *RIDGE, "--views", 0).succeeds()
    assert results(run) == results(solved)


def test_ridge_with_views_is_the_same_on_two_ranks(manifest, tmp_path):
    run_cli("train", manifest, "--output_folder", tmp_path / "one", *RIDGE).succeeds()
    arguments = ["train", manifest, "--output_folder", tmp_path / "two", *RIDGE]
    assert run_ranks([*arguments, "--cache_folder", tmp_path / "cache"], 2) == [0, 0]
    name = "projection.embedding.weight"
    torch.testing.assert_close(
        *(weights(tmp_path / run)[name] for run in ("one", "two")), atol=1e-3, rtol=0
    )


def test_check_shows_the_splits_that_ridge_trains_on(manifest, trained):
    out = run_cli("check", manifest, *RIDGE).succeeds().out
    rows = [line.split()[2:] for line in out.splitlines() if line.split(" ")[0] in PITCHES]
    data = results(trained("--objective", "ridge"))["data"]
    assert np.array(rows, int).sum(axis=0).tolist() == [data["train"], 0, data["test"]]
