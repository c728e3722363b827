import functools
import json
import os
import random
import re

import numpy as np
import pytest
import speechbrain as sb
import torch
from helpers import buzz, read_csv, results, run_ranks
from scipy.special import log_softmax
from speechbrain.dataio.batch import PaddedBatch
from speechbrain.dataio.dataset import DynamicItemDataset
from speechbrain.utils.checkpoints import Checkpointer
from swapping import HPARAMS, SCRIPT, checkpoint, interpreter_state, own, swap  # noqa: F401

from speechbrain_protos import InputError, PrototypeSwap, losses
from speechbrain_protos.factors import FactorCoder, coder
from speechbrain_protos.prototypes import codebooks
from speechbrain_protos.swap.loss import SwappedLoss
from speechbrain_protos.tasks.intervals import interval


def swapped(folder, objective, *arguments, options=()):
    return swap(folder, *arguments, options=("--objective", objective, *options))


def centres(folder):
    (path,) = folder.glob("save/CKPT*/protos_loss.ckpt")
    return torch.load(path)["centers"]


def test_watching_changes_nothing_and_every_objective_does(tmp_path):
    brief = ("--epochs", 2)
    own(tmp_path / "own", *brief)
    files, weights = checkpoint(tmp_path / "own")
    swapped(tmp_path / "none", "none", *brief).succeeds()
    assert checkpoint(tmp_path / "none")[0] == files
    torch.testing.assert_close(checkpoint(tmp_path / "none")[1], weights, rtol=0, atol=0)
    seen = {str(weights)}
    for name in ("prototypes", "center", "opl", "factors", "joint", "ce", "focal"):
        swapped(tmp_path / name, name, *brief, options=("--factors", "size")).succeeds()
        seen.add(str(checkpoint(tmp_path / name)[1]))
        assert results(tmp_path / name / "protos")["objective"] == name
    assert len(seen) == 8
    swapped(tmp_path / "opl", "center").fails("objective: was opl, is now center")
    swapped(tmp_path / "own", "none", "--test_only").succeeds()
    assert results(tmp_path / "own/protos")["test"] == results(tmp_path / "none/protos")["test"]


@pytest.mark.parametrize(
    ("style", "options", "scale"),
    [
        ("cosines", (), 5),
        ("flat", (), 1),
        ("probabilities", (), 3),
        ("scaled by hand", ("--cosine_scale", 5), 5),
    ],
)
def test_focal_takes_the_right_logits(tmp_path, monkeypatch, style, options, scale):
    term, pairs = SwappedLoss.terms, []

    def noting(self, seen, loss, training):
        cosines = self.tap.classifier.forward(seen.embeddings[:, None])[:, 0].numpy(force=True)
        log_p = log_softmax(scale * cosines, axis=1)[np.arange(8), seen.labels]
        found = term(self, seen, loss, training)
        pairs.append([found["focal"].item(), -np.mean((1 - np.exp(log_p)) ** 2 * log_p)])
        return found

    monkeypatch.setattr(SwappedLoss, "terms", noting)
    swapped(tmp_path, "focal", "--style", style, "--epochs", 1, options=options).succeeds()
    assert len(pairs) == 9
    np.testing.assert_allclose(*np.transpose(pairs), rtol=1e-3)


def test_ce_replaces_the_loss_and_refuses_what_it_cannot_read(tmp_path):
    own(tmp_path / "own", "--style", "scaled by hand", "--epochs", 2)
    swapped(tmp_path / "ce", "ce", "--epochs", 2).succeeds()  # AAM's scale, without its margin
    weights = [checkpoint(tmp_path / name)[1] for name in ("own", "ce")]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-4)
    swapped(tmp_path, "ce", "--style", "scaled by hand").fails("gives cosines", "--cosine_scale")
    swapped(tmp_path, "aam").fails("'aam' needs a network of its own")
    swapped(tmp_path, "centre").fails("Did you mean 'center'?")


def test_centres_are_learnt_and_resumed(tmp_path):
    steady = ("--dropout", 0)  # SpeechBrain does not checkpoint the random state
    swapped(tmp_path / "whole", "center", *steady, "--epochs", 4).succeeds()
    for epochs in (2, 4):
        swapped(tmp_path / "parts", "center", *steady, "--epochs", epochs).succeeds()
    assert centres(tmp_path / "whole").norm(dim=1).min() > 0.3
    torch.testing.assert_close(centres(tmp_path / "parts"), centres(tmp_path / "whole"))
    whole, parts = (results(tmp_path / name / "protos") for name in ("whole", "parts"))
    assert len(whole["history"]) == 4 and parts["history"] == whole["history"]


def keep_each_ranks_centres(folder):
    move = losses.CenterLoss._move

    def keeping(self, *arguments):
        move(self, *arguments)
        torch.save(self.centers, folder / f"rank{os.environ['RANK']}")

    losses.CenterLoss._move = keeping


def test_ranks_share_their_centres(tmp_path):
    arguments = ["swap", "--objective", "center", SCRIPT, HPARAMS, "--output_folder", tmp_path]
    arguments += ["--epochs", 2, "--distributed_backend=gloo"]
    assert run_ranks(arguments, 2, functools.partial(keep_each_ranks_centres, tmp_path)) == [0, 0]
    first, second = (torch.load(tmp_path / f"rank{rank}") for rank in (0, 1))
    assert first.any() and torch.equal(first, second) and torch.equal(first, centres(tmp_path))


def test_levels_come_from_the_training_clips_and_are_learnt(tmp_path):
    options = ("--factors", "size", "--factor_levels", 2)
    arguments = ("--style", "augmenter", "--epochs", 15)
    swapped(tmp_path, "factors", *arguments, options=options).succeeds()
    (factor,) = json.loads((tmp_path / "save/prototypes.json").read_text())["factors"]
    assert factor["cuts"] == pytest.approx([np.median(np.arange(24) / 24)])
    size = results(tmp_path / "protos")["factors"]["size"]
    assert size["readout"] > 0.75 and size["label_only"] == 0.5
    swapped(tmp_path / "typo", "factors", options=("--factors", "sise")).fails("mean 'size'?")


class Listening(sb.Brain):
    def compute_forward(self, batch, stage):
        loudness = batch.sig.data.std(dim=1, keepdim=True)
        batch.sig.data.mul_(0.01)  # an augmentation, in place
        return self.modules.classifier(self.modules.body(loudness))

    def compute_objectives(self, predictions, batch, stage):
        return torch.nn.functional.cross_entropy(predictions, batch.label)


def fit_on_crops(folder, classes=2, **options):
    """On random crops, which show whether the swap drew random numbers."""
    random.seed(0)
    torch.manual_seed(0)
    rows = {str(n): {"level": 0.02 * (n + 1), "label": n % 2} for n in range(6)}
    data = DynamicItemDataset(rows)

    def crop(level):
        return torch.tensor(buzz(200, level=level)[random.randrange(99) :][:7_000]).float()

    data.add_dynamic_item(crop, "level", "sig")
    data.set_output_keys(["id", "sig", "label"])
    modules = {"body": torch.nn.Linear(1, 4), "classifier": torch.nn.Linear(4, classes)}
    hook = PrototypeSwap(cache_folder=folder / "cache", **options)
    try:
        brain = Listening(modules, torch.optim.Adam, {"output_folder": folder})
    finally:
        hook.remove()
    brain.fit(range(1, 4), data, None, False, {"batch_size": 3})
    return brain.modules.state_dict()


def test_a_clip_is_measured_once_and_the_run_is_undisturbed(tmp_path, monkeypatch):
    measure, heard = coder.measure_all, []
    monkeypatch.setattr(coder, "measure_all", lambda *a: heard.append(a[1].std()) or measure(*a))
    options = {"objective": "factors", "factors": ["loudness"], "weight": 0}
    measured = fit_on_crops(tmp_path, **options)
    torch.testing.assert_close(measured, fit_on_crops(tmp_path, objective="none"), rtol=0, atol=0)
    fit_on_crops(tmp_path, **options)
    assert len(heard) == 6 and min(heard) > 0.01


def test_a_large_codebook_is_built_once(tmp_path, monkeypatch):
    built = []
    monkeypatch.setattr(codebooks, "spread", lambda *a: built.append(a) or codebooks.jlt(*a))
    first, second = (fit_on_crops(tmp_path, classes=300, scale=2) for _ in range(2))
    assert len(built) == 1
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_the_coder_cuts_padding_reads_columns_and_is_checkpointed(tmp_path):
    clips = [
        {"id": str(n), "sig": torch.ones(10 * n), "sex": "FM"[n % 2], "age": age}
        for n, age in enumerate(["20", "n/a", "40", "60"], 1)
    ]
    options = {"levels": 2, "measures": {"samples": lambda samples, rate: len(samples)}}
    names = ["samples", "sex", "age"]
    Checkpointer(tmp_path, {"coder": FactorCoder(names, **options).fit(clips)}).save_checkpoint()
    recovered = FactorCoder(names, **options)
    with pytest.raises(InputError, match="no levels yet"):
        recovered(PaddedBatch(clips), sb.Stage.TEST)
    Checkpointer(tmp_path, {"coder": recovered}).recover_if_possible()
    expected = [[1, 0, 1, 0, np.nan, np.nan], [0, 1, 1, 0, 0, 1]]
    np.testing.assert_equal(recovered(PaddedBatch(clips[1::2]), sb.Stage.TEST).numpy(), expected)
    with pytest.raises(InputError, match="'old' is not a number"):
        FactorCoder(["age"]).fit([*clips, {"age": "old"}])


@pytest.mark.parametrize(("tests", "stage"), [(True, "test"), (False, "valid")])
def test_the_results_are_the_recipes_own(tmp_path, tests, stage):
    out = swapped(tmp_path, "center", "--tests", tests, "--noise", 0.6).succeeds().out
    *_, last_valid = re.findall(r"VALID error (.*)", out)
    found, rows = results(tmp_path / "protos"), read_csv(tmp_path / "protos/predictions.csv")
    error = float(re.findall(rf"{stage.upper()} error (.*)", out)[-1])
    assert found["stage"] == stage and found["epoch"] == 8 and error > 0
    assert found["test"]["accuracy"] == pytest.approx(1 - error)
    columns = (np.array([row[name] for row in rows]) for name in ("correct", "group"))
    assert interval(next(columns) == "1", next(columns)).items() <= found["test"].items()
    assert np.mean([int(row["correct"]) for row in rows]) == pytest.approx(1 - error)
    assert {row["id"]: row["label"] for row in rows} == {
        f"0-{n}": ["yes", "no", "'=stop"][n % 3] for n in range(24)
    }
    if tests:
        assert found["valid"]["accuracy"] == pytest.approx(1 - float(last_valid))
    page = (tmp_path / "protos/report.html").read_text()
    assert ("ran no test stage" in page) != tests and "swap --objective center" in page


def test_a_hidden_layer_as_classifier_still_scores_the_predictions(tmp_path):
    out = swapped(tmp_path, "none", options=("--classifier", "embedding_model.1")).succeeds().out
    found = results(tmp_path / "protos")
    assert "TEST error 0.0" in out and found["test"]["accuracy"] == 1
    assert found["data"]["labels"] == ["yes", "no", "=stop"]


def test_a_run_killed_after_its_last_checkpoint_still_reports(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("speechbrain_protos.swap.results.Results.publish", lambda *_: exit(9))
        assert swapped(tmp_path, "none", "--tests", False, "--epochs", 1).status == 9
    swapped(tmp_path, "none", "--tests", False, "--epochs", 1).succeeds()
    assert results(tmp_path / "protos")["test"]["count"] == 24


def test_a_loss_of_predictions_takes_speechbrains_call():
    torch.manual_seed(0)
    cosines, labels, lengths = (
        torch.rand(4, 1, 3),
        torch.tensor([[0], [2], [1], [1]]),
        torch.ones(4),
    )
    nll, log_p = sb.nnet.losses.nll_loss, (5 * cosines).log_softmax(-1)
    aam = sb.nnet.losses.LogSoftmaxWrapper(sb.nnet.losses.AdditiveAngularMargin(0.2, 15))
    for ours, theirs in [
        (losses.CrossEntropyLoss()(log_p, labels, lengths), nll(log_p, labels, lengths)),
        (losses.FocalLoss(gamma=0)(log_p[:, 0], labels[:, 0]), nll(log_p, labels)),
        (losses.FocalLoss(gamma=0, scale=5)(cosines, labels, length=lengths), nll(log_p, labels)),
        (losses.AngularMarginLoss(scale=15)(cosines, labels, lengths), aam(cosines, labels)),
    ]:
        torch.testing.assert_close(ours, theirs)
    for loss, predictions, message in [
        (losses.CenterLoss(3, 6), cosines, "swap --objective"),
        (losses.AngularMarginLoss(), log_p, "takes cosines"),
        (losses.RelativeDistanceLoss(), cosines, "LVQHead"),
    ]:
        with pytest.raises(InputError, match=message):
            loss(predictions, labels, lengths)
    with pytest.warns(UserWarning, match="log-probabilities"):
        losses.RelativeDistanceLoss()(log_p, labels)


def test_gmlvq_is_two_entries_of_yaml(tmp_path):
    entries = (
        "head: !new:speechbrain_protos.lvq.LVQHead {num_classes: 3, dim: 6}\n"
        "compute_cost: !new:speechbrain_protos.losses.RelativeDistanceLoss\n"
    )
    hparams = tmp_path / "gmlvq.yaml"
    hparams.write_text(re.sub(r"(?ms)^head:.*?(?=^# Only)", entries, HPARAMS.read_text()))
    out = swap(tmp_path, options=("--objective", "none"), hparams=hparams).succeeds().out
    assert "TEST error 0.0" in out and results(tmp_path / "protos")["test"]["accuracy"] == 1


def test_centres_that_no_optimiser_holds_follow_wens_rule():
    embeddings, labels = torch.tensor([[2.0, 0], [4, 0], [0, 6]]), torch.tensor([0, 0, 1])
    moving = losses.CenterLoss(3, 2)
    moving(embeddings, torch.zeros(3, 3), labels)
    moving.eval()(embeddings, torch.zeros(3, 3), labels)
    assert moving.centers.tolist() == [[0.5 * 6 / 3, 0], [0, 0.5 * 6 / 2], [0, 0]]
