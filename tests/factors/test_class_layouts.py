"""Classes that a person has laid out on axes and in groups."""

import json

import numpy as np
import pytest
import torch
from helpers import PITCHES, ROOT, TINY, buzz, read_csv, results, run_cli, weights, write_corpus
from speechbrain.dataio.encoder import CategoricalEncoder
from swap.test_swap_defaults import edited, record
from swapping import interpreter_state, swap  # noqa: F401

from speechbrain_protos import Classifier, InputError, LayoutPrototypes, PrototypeTerm
from speechbrain_protos.factors.layout import Layout
from speechbrain_protos.files import write_csv
from speechbrain_protos.model.ridge import Ridge, SufficientStatistics
from speechbrain_protos.tasks.concordance import regression_scores

CLEAN = "label,register,height\nlow,chest,100\nmiddle,chest,200.5\nhigh,,400\n"
NAMES = sorted(PITCHES)
RIDGE = ("--tiny", "--views", 0, "--noprogressbar", "--objective", "ridge")


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    (path := tmp_path_factory.mktemp("layout") / "voices.csv").write_text(CLEAN)
    return path


def factors_of(folder, text):
    (folder / "mine.csv").write_text(text)
    return Layout(folder / "mine.csv").factors(NAMES)


def test_a_spreadsheets_habits_change_nothing(tmp_path):
    messy = (
        "My voices\n\n LABEL ;Register;Height;;\nLow;chest;100\n;;\nmiddle;Chest;200,5\nhigh;;400"
    )
    height, register = factors_of(tmp_path, CLEAN)
    assert factors_of(tmp_path, "\ufeff" + messy) == [height, register]
    assert height.by_class == {"low": 100, "middle": 200.5, "high": 400}
    np.testing.assert_equal(register.code(register.values_for(NAMES)), [[np.nan], [1], [1]])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("high,,400\n", "", "has no row for 'high'"),
        ("high,", "hihg,", "row 4: the data has no class 'hihg'. These have no row: 'high'"),
        ("high,", "Low,,3\nhigh,", "row 4 gives 'Low' a second time, after mine.csv, row 2"),
        ("200.5", "tall", "row 3: 'tall' is not a number, but other cells of the column height"),
        ("200.5\nhigh,,400", "100\nhigh,,", "the axis 'height' has only one value"),
        ("height", "Probability", "rename the axis 'probability'"),
        ("200.5", "200,5", "row 3 has a cell, '5', under no column's name"),
        ("high,", ",", "row 4 has no label"),
        ("label", "name", "needs a header with the column label"),
    ],
)
def test_a_bad_file_gets_its_row_or_column(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        factors_of(tmp_path, CLEAN.replace(old, new))


def test_the_examples_are_layouts():
    for path in ROOT.glob("recipes/layouts/*.csv"):
        factors = Layout(path).factors([row["label"] for row in read_csv(path)])
        assert sum(f.width for f in factors) == (2 if path.stem == "emotions" else 5)


@pytest.mark.parametrize(
    "more",
    [
        ("--mixup", 0.5),
        ("--objective", "ridge"),
        ("--objective", "joint", "--factors", "loudness"),
        ("--objective", "named", "--factors", "loudness"),
    ],
    ids=lambda more: str(more[1]),
)
def test_an_axis_comes_first_and_comes_back_in_its_units(trained, manifest, layout, more):
    run = trained("--layout", layout, *more)
    found, model = results(run), Classifier(run / "model")
    assert found["test"]["accuracy"] > 0.9 and found["groups"]["register"]["count"] == 8
    assert found["axes"]["height"]["r"] > 0.85 and found["axes"]["height"]["rmse"] < 70
    clip = manifest.parent / "class2/s0_0.wav"
    (row,), heard = run_cli("predict", run / "model", clip).succeeds().rows, model.predict(clip)
    assert float(row["height"]) == pytest.approx(heard.axes["height"]) == pytest.approx(400, abs=99)
    places = [100, 200.5, 400]
    first = (heard.axes["height"] - np.mean(places)) / np.std(places)
    assert heard.embedding[0] == pytest.approx(first, abs=1e-4)
    assert "where high lies at 400" in model.explain(clip)["sentence"]
    assert not model._model.network.head.calibrated_weight[:, :2].any()


def test_the_layout_travels(trained, manifest, layout, tmp_path):
    run = trained("--layout", layout, "--mixup", 0.5)
    assert "200.5" in (run / "model/README.md").read_text()
    assert "The groups" in (run / "report.html").read_text()
    kept = run / "recipe/hyperparams.yaml"
    assert str(layout) not in kept.read_text()
    brief = ("--number_of_epochs", 1, "--output_folder")
    run_cli("train", kept, "--data_folder", manifest, *brief, tmp_path / "again").succeeds()
    run_cli(
        "train", manifest, *TINY, "--init_from", run / "model", *brief, tmp_path / "on"
    ).succeeds()
    first, again, on = (
        json.loads((folder / "model/model.json").read_text())["factors"]
        for folder in (run, tmp_path / "again", tmp_path / "on")
    )
    assert first == again == on
    plain = ("train", manifest, *TINY, "--mixup", 0.5, "--output_folder", run)
    run_cli(*plain).fails("layout: was")
    small = ("--embedding_dim", 3, "--layout", layout, "--output_folder", tmp_path / "small")
    run_cli("train", manifest, *TINY, *small).fails("1 for height, 1 for register")


def test_a_clips_own_rating_is_its_target(manifest, layout, tmp_path):
    """The ratings contradict the layout for the middle class."""
    ratings = {"low": "", "middle": "330,5", "high": 400}
    write_csv(
        rated := tmp_path / "rated.csv",
        (r | {"Height": ratings[r["label"]]} for r in read_csv(manifest)),
    )
    reading = (rated, "--data_root", manifest.parent, "--output_folder")
    run_cli("train", *reading, tmp_path / "run", *RIDGE, "--layout", layout).succeeds()
    rows = read_csv(tmp_path / "run/predictions.csv")
    assert np.mean([float(r["height"]) for r in rows if r["label"] == "middle"]) > 280
    run_cli("evaluate", tmp_path / "run/model", *reading, tmp_path / "scored").succeeds()
    rows = read_csv(tmp_path / "scored/predictions.csv")
    errors = [
        float(r["height"]) - {"low": 100, "middle": 330.5, "high": 400}[r["label"]] for r in rows
    ]
    rmse = results(tmp_path / "scored")["axes"]["height"]["rmse"]
    assert rmse == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-4)
    with pytest.raises(InputError, match="Give them one scale"):
        Layout(layout).factors(NAMES, lambda name: [1.0, 5.0])


def test_ridge_solves_a_layout_as_least_squares_would():
    """Class 0 has ratings, class 1 a place, and class 2 is free: its target is an unknown."""
    draw = np.random.default_rng(0)
    points, labels = draw.normal(size=(30, 4)), np.arange(30) % 3
    codes = np.choose(labels, [draw.normal(size=30), 2.0, np.nan])
    vectors, classes = torch.tensor(points), torch.tensor(labels)
    sums = SufficientStatistics.empty(4).joined([(vectors, classes)], 3)
    sums = sums.placed(lambda row: vectors[row : row + 1], classes, torch.tensor(codes)[:, None])
    weight, _ = Ridge(sums, torch.eye(3), balance=False).solve_layout(penalty=3.0)
    rows = np.column_stack([points, np.full(30, 10), -1.0 * (labels == 2)])
    system = np.vstack([rows, 3**0.5 * np.eye(6)[:5]])
    expected = np.linalg.lstsq(system, np.append(np.nan_to_num(codes), np.zeros(5)))[0]
    np.testing.assert_allclose(weight[0], expected[:4], atol=1e-4)


def test_teach_takes_a_row_for_the_new_class(trained, layout, tmp_path):
    old = trained("--layout", layout, "--objective", "ridge") / "model"
    lesson = write_corpus(tmp_path / "lesson", {"shrill": 600}, speakers=4)
    (row := tmp_path / "row.csv").write_text("label,height,register\nshrill,700,whistle\n")
    run_cli(
        "teach", old, lesson, "--layout", row, "--output_folder", tmp_path / "new/model"
    ).succeeds()
    heard = Classifier(tmp_path / "new/model").predict(buzz(600).astype(np.float32))
    assert heard.label == "shrill" and heard.axes["height"] == pytest.approx(700, abs=120)
    assert torch.equal(
        weights(tmp_path / "new")["prototypes"][:3], weights(old.parent)["prototypes"]
    )
    row.write_text("label,height\nshrill,700\nlow,90\n")
    again = run_cli("teach", old, lesson, "--layout", row, "--output_folder", tmp_path / "other")
    again.fails("row 3 changes the height")


def test_a_continuous_factor_is_scored_and_explained_as_a_number(trained, manifest):
    run = trained("--objective", "joint", "--factors", "fold", "--factor_coding", "continuous")
    rows = read_csv(run / "predictions.csv")
    rmse = np.sqrt(np.mean([(float(row["fold"]) - 1) ** 2 for row in rows]))
    assert results(run)["factors"]["fold"]["rmse"] == pytest.approx(rmse, rel=1e-4)
    explained = Classifier(run / "model").explain(manifest.parent / "class0/s0_0.wav")
    assert explained["factors"]["fold"]["value"] == pytest.approx(explained["axes"]["fold"])


def test_a_swap_matches_the_layout_by_name_and_learns_ratings(tmp_path):
    (layout := tmp_path / "words.csv").write_text("label,size,mood\nno,0.2,1\n=stop,0.8,\nyes,,5\n")
    swap(tmp_path, "--epochs", 20, "--dropout", 0, options=("--layout", layout)).succeeds()
    axes, rows = results(tmp_path / "protos")["axes"], read_csv(tmp_path / "protos/predictions.csv")
    assert axes["size"]["r"] > 0.7 and (axes["size"]["count"], axes["mood"]["count"]) == (24, 16)
    for label, mood in (("no", 1), ("yes", 5)):
        own = [float(row["mood"]) for row in rows if row["label"] == label]
        assert np.mean(own) == pytest.approx(mood, abs=0.7)
    swap(tmp_path).fails("layout: was")
    layout.write_text("label,mood\nno,1\nyes,5\n")
    swap(tmp_path / "short", options=("--layout", layout)).fails("no row for '=stop'")


def test_the_yaml_part_follows_an_encoder_and_mixes(layout):
    encoder = CategoricalEncoder()
    prototypes = LayoutPrototypes(layout, encoder, dim=6, scale=2)
    encoder.update_from_iterable(["middle", "high", "low"])
    targets = prototypes(shares := torch.tensor([[0.5, 0, 0.5], [0.5, 0.5, 0]]))
    assert prototypes.read(targets)["height"].tolist() == pytest.approx([150.25, 300.25])
    assert targets.isnan().nonzero().tolist() == [[1, 1]]
    assert PrototypeTerm(prototypes, "1/k")(targets.nan_to_num(9.0), shares) == 0


def test_the_concordance_is_lins():
    read, true = np.random.default_rng(0).normal(1, size=(2, 50)).cumsum(axis=0)
    r = np.corrcoef(read, true)[0, 1]
    ccc = 2 * r * read.std() * true.std() / (read.var() + true.var() + (read - true).mean() ** 2)
    scores = regression_scores(read, true)
    assert (scores["r"], scores["ccc"]) == pytest.approx((r, ccc))


@pytest.mark.parametrize("last", ["ReLU", "RMSNorm [6]"])
def test_a_swaps_layout_lies_where_the_embedding_can_go(tmp_path, last):
    (layout := tmp_path / "words.csv").write_text("label,mood\nno,1\n=stop,2\nyes,5\n")
    hparams = edited(tmp_path, f"    - !new:torch.nn.{last}\n")
    swap(tmp_path, "--epochs", 1, options=("--layout", layout), hparams=hparams).succeeds()
    (axis,) = record(tmp_path)["factors"]
    targets = (np.array([5, 1, 2]) - axis["mean"]) / axis["std"]
    if last == "ReLU":
        assert targets.min() >= 0
    else:
        assert targets.std() == pytest.approx(6**0.5 / 2, abs=0.01)
