"""A SpeechBrain user's daily work: their own Brain, optimiser, scheduler and logger."""

import json
import shutil

import numpy as np
import pytest
import speechbrain as sb
import torch
from helpers import (
    assert_same_weights,
    buzz,
    read_csv,
    results,
    run_cli,
    weights,
    write_audio,
    write_corpus,
)
from speechbrain.nnet import schedulers

from speechbrain_protos import Classifier, PrototypeBrain, run_recipe
from speechbrain_protos.config import presets
from speechbrain_protos.data import examples
from speechbrain_protos.training import saving

SGD = "opt_class: !name:torch.optim.SGD {lr: 0.03, momentum: 0.9}\n"


class Recording(PrototypeBrain):
    """Notes the rate of each update, and can stop the run as a kill would."""

    rates, stop_at = None, None

    def on_fit_batch_start(self, batch, should_step):
        if (self.epoch_counter.current, self.step) == self.stop_at:
            raise KeyboardInterrupt
        Recording.rates.append(self.optimizer.param_groups[0]["lr"])


@pytest.fixture
def rates(monkeypatch):
    monkeypatch.setattr(Recording, "rates", [])
    return Recording.rates


def test_a_brain_of_ones_own_reads_its_own_keys(recipe, tmp_path, capsys):
    seen = []

    class Mine(PrototypeBrain):
        def compute_objectives(self, predictions, batch, stage):
            extra = self.modules.probe(predictions.embeddings).square().mean()
            self.terms["probe"] = self.hparams.sparsity * extra
            seen.append(self.hparams.sparsity)
            return super().compute_objectives(predictions, batch, stage) + self.terms["probe"]

    lines = "sparsity: 0.1\nmodules:\n    probe: !new:torch.nn.Linear [8, 1]\n"
    run_recipe(recipe(lines, "--sparsity", 0.5), brain_class=Mine)
    assert set(seen) == {0.5}
    first, *_, last = results(tmp_path / "run")["history"]
    assert last["train"]["probe"] < first["train"]["probe"]
    terms = [value for name, value in last["train"].items() if name != "loss"]
    assert last["train"]["loss"] == pytest.approx(sum(terms))

    for more, flags, message in [
        ("", ("--sparsity", 0.2), "sparsity: was 0.5, is now 0.2"),
        ("batch_sise: 4\n", (), "Did you mean 'batch_size'"),
        ("", ("--sparsty", 0.2), "Did you mean 'sparsity'"),
    ]:
        with pytest.raises(SystemExit):
            run_recipe(
                recipe(lines + more, *flags, name="run" if "was" in message else "new"),
                brain_class=Mine,
            )
        assert message in capsys.readouterr().err
    run_cli("train", *recipe(lines)).fails("Unknown hyperparameter 'sparsity'")


def test_a_brain_may_replace_fit_batch_and_evaluate_batch(recipe, tmp_path):
    stages = set()

    class Mine(PrototypeBrain):
        def fit_batch(self, batch):
            loss = self.evaluate_batch(batch, sb.Stage.TRAIN)
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            return loss.detach().cpu()

        def evaluate_batch(self, batch, stage):
            stages.add((stage, torch.is_grad_enabled()))
            return self.compute_objectives(self.compute_forward(batch, stage), batch, stage)

    run_recipe(recipe(SGD + "test_epoch: best\n", name="own"), brain_class=Mine)
    assert stages == {(stage, stage == sb.Stage.TRAIN) for stage in sb.Stage}
    run_recipe(recipe(SGD + "test_epoch: best\nmax_grad_norm: 1000\n"))
    own, ours = (results(tmp_path / name)["history"][-1]["valid"] for name in ("own", "run"))
    assert own["loss"] == pytest.approx(ours["loss"])


def test_a_recipes_epoch_counter_sets_the_epochs_and_may_stop_early(recipe, tmp_path):
    counter = "epoch_counter: !new:speechbrain.utils.epoch_loop.EpochCounter"
    run_cli("train", *recipe(f"{counter} [2]\n", name="plain")).succeeds()
    assert len(results(tmp_path / "plain")["history"]) == 2
    run_cli("train", *recipe("checkpointer: 1\n")).fails("Make checkpointer with !new:")

    class Stopping(PrototypeBrain):
        def on_stage_end(self, stage, stage_loss, epoch=None):
            assert self.hparams.output_folder + "/a" == f"{tmp_path}/run/a"
            if stage == sb.Stage.VALID:
                self.hparams.epoch_counter.update_metric(abs(epoch - 2))

    for _ in range(2):  # the second time, there is nothing left to do
        run_recipe(recipe(f"{counter}WithStopper [20, 2, 0, min]\n"), brain_class=Stopping)
        assert len(results(tmp_path / "run")["history"]) == results(tmp_path / "run")["epoch"] == 4


def test_a_runs_scores_are_those_of_the_saved_model(recipe, tmp_path):
    class Mine(PrototypeBrain):
        def compute_forward(self, batch, stage):
            predictions = super().compute_forward(batch, stage)
            return predictions._replace(embeddings=-predictions.embeddings)

    run_recipe(recipe(), brain_class=Mine)
    classifier = Classifier(tmp_path / "run/model")
    for row in read_csv(tmp_path / "run/predictions.csv"):
        assert classifier.predict(row["path"]).label == row["predicted"]


def test_a_step_before_the_classifier_is_scored_and_leaves_no_model(recipe, tmp_path, capsys):
    tested = {}

    class Mine(PrototypeBrain):
        def compute_forward(self, batch, stage):
            predictions = super().compute_forward(batch, stage)
            return predictions._replace(logits=self.modules.classifier(-predictions.embeddings))

        def on_stage_end(self, stage, stage_loss, epoch=None):
            tested.update(self.stats.get("test", {}))

    run_recipe(recipe(), brain_class=Mine)
    assert "No model is written" in capsys.readouterr().err
    assert not (tmp_path / "run/model").exists()
    assert results(tmp_path / "run")["test"]["accuracy"] == pytest.approx(tested["accuracy"])


def test_a_recipes_own_on_stage_end_picks_the_checkpoint(recipe, tmp_path):
    class Mine(PrototypeBrain):
        def on_stage_end(self, stage, stage_loss, epoch=None):
            if stage == sb.Stage.VALID:
                self.checkpointer.save_and_keep_only({"error": abs(epoch - 2)}, min_keys=["error"])

    run_recipe(recipe("test_epoch: best\n"), brain_class=Mine)
    assert results(tmp_path / "run")["epoch"] == 2


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("NewBobScheduler", {"initial_value": 0.03, "improvement_threshold": 0.99}),
        ("LinearScheduler", {"initial_value": 0.03, "final_value": 0.01, "epoch_count": 3}),
        ("NoamScheduler", {"lr_initial": 0.03, "n_warmup_steps": 3}),
        ("CyclicLRScheduler", {"base_lr": 0.01, "max_lr": 0.03, "step_size": 3}),
        ("InverseSquareRootScheduler", {"warmup_steps": 900}),
    ],
)
def test_a_scheduler_runs_as_in_speechbrain_and_resumes(
    recipe, tmp_path, rates, monkeypatch, name, arguments
):
    lines = f"{SGD}lr_annealing: !new:speechbrain.nnet.schedulers.{name} {json.dumps(arguments)}\n"
    run_recipe(recipe(lines), brain_class=Recording)

    scheduler, expected = getattr(schedulers, name)(**arguments), []
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.03)
    for number, epoch in enumerate(results(tmp_path / "run")["history"], 1):
        for _ in range(4):
            expected.append(optimizer.param_groups[0]["lr"])
            if name not in ("NewBobScheduler", "LinearScheduler"):
                getattr(scheduler, "on_batch_end", scheduler)(optimizer)
        if name in ("NewBobScheduler", "LinearScheduler"):
            _, rate = scheduler(epoch["valid"]["loss"] if name == "NewBobScheduler" else number)
            schedulers.update_learning_rate(optimizer, rate)
    assert rates == expected and len(set(rates)) > 1

    broken = recipe(lines, "--ckpt_interval_steps", 1, name="broken")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Recording, "stop_at", (2, 3))
        run_recipe(broken, brain_class=Recording)
    run_recipe(broken, brain_class=Recording)
    assert_same_weights(tmp_path / "run", tmp_path / "broken")


def test_opt_class_alone_keeps_its_rate(recipe, tmp_path, rates, capsys):
    run_recipe(recipe(SGD, "--warmup_steps", 7), brain_class=Recording)
    assert set(rates) == {0.03}
    assert "they have no effect: warmup_steps" in capsys.readouterr().err
    (saved,) = (tmp_path / "run").glob("save/*/optimizer.ckpt")
    assert "momentum_buffer" in torch.load(saved)["state"][0]


def test_settings_that_cannot_work_together_are_named(recipe):
    new_bob = "lr_annealing: !new:speechbrain.nnet.schedulers.NewBobScheduler [0.03]\n"
    run_cli("train", *recipe(new_bob, "--valid_fraction", 0)).fails(
        "lr_annealing", "valid_fraction"
    )
    run_cli("train", *recipe("lr_annealing: 3\n")).fails("lr_annealing must be")
    run_cli("train", *recipe("opt_class: adam\n")).fails("opt_class gives no optimiser")
    run_cli("train", *recipe("", "--test_only")).fails("test_only needs a checkpoint")
    loss = "objective: aam\ncompute_cost: !new:speechbrain_protos.losses.RelativeDistanceLoss\n"
    run_cli("train", *recipe(loss)).fails("The objective aam has", "RelativeDistanceLoss")


def test_slips_are_named_before_any_work(recipe, trained, tmp_path, monkeypatch):
    run_cli("train", *recipe("lr: 0.1\nlr: 0.2\n")).fails("sets lr a second time")
    blocked = tmp_path / "run.yaml/folder"  # even root can't write under a file
    for option in ("output_folder", "cache_folder"):
        run_cli("train", *recipe("", f"--{option}", blocked)).fails(
            "Cannot write in", f"--{option}"
        )
    run_cli("export", trained() / "model", "--onnx", blocked / "a.onnx").fails("Cannot write in")

    def not_on_the_hub(name, **options):
        raise OSError("404")

    monkeypatch.setattr("speechbrain_protos.model.folder.snapshot_download", not_on_the_hub)
    clip = write_audio(tmp_path / "a.wav", buzz(110))
    run_cli("predict", "txrun/model", clip).fails("As a path", "As a Hub name: 404")


def test_tensorboard_goes_on_where_it_stopped(recipe, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    lines = f"train_logger: !new:speechbrain.utils.train_logger.TensorboardLogger [{tmp_path}/tb]\n"
    loggers = []

    class Closing(PrototypeBrain):
        def on_stage_start(self, stage, epoch=None):
            loggers.append(self.hparams.train_logger)

    for epochs in (2, 3):
        run_recipe(recipe(lines, "--number_of_epochs", epochs), brain_class=Closing)
        loggers[-1].writer.close()
    points = EventAccumulator(str(tmp_path / "tb")).Reload().Scalars("loss/valid")
    losses = [epoch["valid"]["loss"] for epoch in results(tmp_path / "run")["history"]]
    assert [point.step for point in points] == [1, 2, 3]
    assert [point.value for point in points] == pytest.approx(losses)


def test_test_only_trains_nothing(recipe, tmp_path, rates):
    run_recipe(recipe(), brain_class=Recording)
    before, settings = results(tmp_path / "run"), (tmp_path / "run/hyperparams.yaml").read_text()
    (tmp_path / "run/results.json").unlink()
    run_recipe(recipe("", "--test_only", "--number_of_epochs", 9), brain_class=Recording)
    assert len(rates) == 12 and results(tmp_path / "run") == before
    assert (tmp_path / "run/hyperparams.yaml").read_text() == settings


def test_init_from_with_the_same_classes_and_with_others(trained, manifest, tmp_path):
    first = trained("--encoder", "ecapa", "--number_of_epochs", 2)
    still = ("--init_from", first / "model", "--lr", 1e-12, "--debug", "--batch_size", 8)
    other = write_corpus(tmp_path / "data", {"deep": 90, "shrill": 400})
    for data, kept in (
        (manifest, ("head", "projection", "encoder")),
        (other, ("projection", "encoder")),
    ):
        run_cli("train", data, "--output_folder", tmp_path / kept[0], *still).succeeds()
        before, now = weights(first), weights(tmp_path / kept[0])
        for name in now:
            if name.startswith(kept) and name.endswith("weight"):
                torch.testing.assert_close(now[name], before[name])
    assert Classifier(tmp_path / "projection/model").labels == ["deep", "shrill"]
    wrong = ("--output_folder", tmp_path / "wrong", "--encoder", "ast")
    run_cli("train", manifest, *wrong, *still).fails("init_from has a ecapa encoder", "ast")


def test_aam_takes_its_margin_and_scale(recipe, tmp_path):
    run_cli("train", *recipe("objective: aam\n", "--margin", 0.3, "--cosine_scale", 15)).succeeds()
    loss = "!new:speechbrain_protos.losses.AngularMarginLoss {margin: 0.3, scale: 15}\n"
    run_cli("train", *recipe(f"loss: {loss}", name="own")).fails("Rename loss")
    run_cli("train", *recipe(f"compute_cost: {loss}", name="own")).succeeds()
    assert_same_weights(tmp_path / "run", tmp_path / "own")
    shape = json.loads((tmp_path / "own/model/model.json").read_text())["architecture"]
    assert (shape["head"], shape["cosine_scale"]) == ("cosine", 15)
    assert results(tmp_path / "own")["objective"] == "aam"
    ignored = run_cli("train", *recipe("objective: aam\n", "--scale", 15, name="third")).err
    assert "they have no effect: scale" in ignored


def test_sentence_len_crops_training_clips_alone(recipe, tmp_path, monkeypatch):
    crops, crop = [], examples._cut

    def noted(whole, size, chance):
        crops.append((whole, crop(whole, size, chance)))
        return crops[-1][1]

    monkeypatch.setattr(examples, "_cut", noted)
    run_cli("train", *recipe("", "--sentence_len", 0.3)).succeeds()
    assert len(crops) == 3 * 4 * 8 and {len(wav) for _, wav in crops} == {4_800}
    starts = {int(np.flatnonzero(whole == wav[0])[0]) for whole, wav in crops}
    assert len(starts) > 50
    row = read_csv(tmp_path / "run/predictions.csv")[0]
    whole = Classifier(tmp_path / "run/model").predict(row["path"])
    assert whole.probability == pytest.approx(float(row["probability"]), abs=1e-4)


def test_more_epochs_unmark_a_finished_run(recipe, tmp_path, rates, monkeypatch):
    run_recipe(recipe(), brain_class=Recording)
    monkeypatch.setattr(Recording, "stop_at", (4, 1))
    with pytest.raises(SystemExit):
        run_recipe(recipe("", "--number_of_epochs", 5), brain_class=Recording)
    assert not (tmp_path / "run/results.json").exists()


def test_a_run_keeps_the_defaults_that_it_began_with(recipe, tmp_path, monkeypatch):
    run_cli("train", *recipe()).succeeds()
    before = weights(tmp_path / "run")
    later = shutil.copytree(presets.PRESETS, tmp_path / "presets") / "whisper.yaml"
    later.write_text(later.read_text().replace("lr: 0.001", "lr: 0.5"))
    monkeypatch.setattr(presets, "PRESETS", later.parent)
    run_cli("train", *recipe()).succeeds()
    run_cli("train", *recipe("label_smoothing: 0.1\n")).fails(
        "label_smoothing: was 0.0, is now 0.1"
    )
    for name in ("hyperparams.yaml", "recipe/hyperparams.yaml"):
        again = tmp_path / name.replace("/", "_")
        run_cli(
            "train", tmp_path / "run" / name, *recipe()[1:3], "--output_folder", again
        ).succeeds()
        torch.testing.assert_close(weights(again), before, rtol=0, atol=0)


def test_a_nan_validation_loss_is_logged_and_never_best(recipe, tmp_path, monkeypatch):
    class Unlucky(PrototypeBrain):
        def compute_objectives(self, predictions, batch, stage):
            loss = super().compute_objectives(predictions, batch, stage)
            return (
                loss * torch.nan
                if stage == sb.Stage.VALID and self.epoch_counter.current > 1
                else loss
            )

    monkeypatch.setattr(saving, "_SECONDS_BETWEEN_SAVES", 0)
    run_recipe(recipe("test_epoch: best\n"), brain_class=Unlucky)
    assert results(tmp_path / "run")["epoch"] == 1
    assert (tmp_path / "run/train_log.txt").read_text().count("valid loss: nan") == 2
