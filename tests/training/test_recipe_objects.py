"""A SpeechBrain user's usual edits: the batch, and objects in the YAML file."""

import runpy
import shutil
import sys

import pytest
import speechbrain as sb
import torch
from helpers import ROOT, read_csv, results, run_cli
from speechbrain.dataio.batch import PaddedBatch
from training.test_recipes import lay_out_iemocap

from speechbrain_protos import Classifier, PrototypeBrain, run_recipe
from speechbrain_protos.config.document import Document
from speechbrain_protos.data.segments import Segment

DOUBLING = """!new:speechbrain.augment.augmenter.Augmenter
    concat_original: True
    augmentations: [!new:speechbrain.augment.{} {{}}]
"""
XVECTOR = """\
compute_features: !new:speechbrain.lobes.features.Fbank {n_mels: 24}
embedding_model: !new:speechbrain.lobes.models.Xvector.Xvector
    {in_channels: 24, tdnn_channels: [16, 16, 16, 16, 32], lin_neurons: 16}
"""


@pytest.mark.parametrize("lines", ["", "wav_augment: " + DOUBLING.format("time_domain.DoClip")])
def test_a_batch_is_speechbrains_in_every_stage(recipe, lines):
    stages = set()

    class Mine(PrototypeBrain):
        def compute_forward(self, batch, stage):
            stages.add(stage)
            assert isinstance(batch, PaddedBatch) and len(batch) == len(batch["id"])
            assert batch.id[0] == f"{batch.clips[0].path.parent.name}/{batch.clips[0].path.stem}"
            assert batch.label_encoded.data.shape == (len(batch), 1)
            with torch.no_grad():
                expected = self.compute_features(*batch.sig).data
            torch.testing.assert_close(batch.features.data, expected, atol=1e-3, rtol=1e-3)
            return super().compute_forward(batch, stage)

    run_recipe(recipe(lines, "--debug"), brain_class=Mine)
    assert stages == set(sb.Stage)


def test_waveforms_cost_nothing_unless_they_are_read(recipe, monkeypatch):
    class Mine(PrototypeBrain):
        def fit(self, *arguments):
            with monkeypatch.context() as patch:
                patch.delattr(Segment, "load")
                super().fit(*arguments)

    run_recipe(recipe("", "--debug"), brain_class=Mine)


@pytest.mark.parametrize(
    "cost",
    [
        "!name:speechbrain.nnet.losses.nll_loss\n"
        "classifier: !new:speechbrain.lobes.models.Xvector.Classifier\n"
        "    {input_shape: [null, null, 16], lin_neurons: 16, out_neurons: 3}",
        "!new:speechbrain.nnet.losses.LogSoftmaxWrapper\n"
        "    loss_fn: !new:speechbrain.nnet.losses.AdditiveAngularMargin {margin: 0.2, scale: 30}",
    ],
    ids=["nll", "aam"],
)
def test_speechbrains_own_modules_train_and_are_saved(manifest, tmp_path, cost):
    (tmp_path / "a.yaml").write_text(f"{XVECTOR}views: 0\nbatch_size: 8\ncompute_cost: {cost}\n")
    places = ("--data_folder", manifest, "--output_folder", tmp_path)
    run_cli("train", tmp_path / "a.yaml", *places, "--number_of_epochs", 6).succeeds()
    assert results(tmp_path)["test"]["accuracy"] > 0.9
    row = read_csv(tmp_path / "predictions.csv")[0]
    answer = Classifier(tmp_path / "model").predict(row["path"])
    assert answer.probability == pytest.approx(float(row["probability"]), abs=1e-3)


def test_the_usual_edits_to_a_recipe(tmp_path, monkeypatch):
    lay_out_iemocap(tmp_path / "data")
    script = (ROOT / "recipes/IEMOCAP/train.py").read_text()
    for old, new in [
        ("num_to_keep=1", "num_to_keep=3"),
        (
            "        return loss\n",
            '        self.terms["size"] = predictions.embeddings.norm() / 99\n'
            '        return loss + self.terms["size"]\n',
        ),
        (
            "        if self.ends_epoch",
            '        stats["mine"] = torch.tensor(0.25)\n        if self.ends_epoch',
        ),
        ("import sys\n", "import sys, torch\n"),
    ]:
        assert old in script
        script = script.replace(old, new)
    (tmp_path / "train.py").write_text(script)
    file = Document.read(ROOT / "recipes/IEMOCAP/hparams/ecapa.yaml")
    file.put(XVECTOR.replace("embedding_model", "xvector"))
    lobes = "[!ref <compute_features>, !ref <xvector>]"
    file.put(f"encoder: !new:speechbrain_protos.encoders.LobeEncoder {lobes}")
    file.put("wav_augment: " + DOUBLING.format("time_domain.DoClip"))
    file.put("fea_augment: " + DOUBLING.format("freq_domain.SpectrogramDrop"))
    (tmp_path / "a.yaml").write_text(str(file))
    shutil.copy(ROOT / "recipes/IEMOCAP/iemocap_prepare.py", tmp_path)

    run = tmp_path / "run"
    words = [tmp_path / "train.py", tmp_path / "a.yaml", "--data_folder", tmp_path / "data"]
    words += ["--output_folder", run, "--number_of_epochs", 5, "--batch_size", 8]
    monkeypatch.setattr(sys, "argv", list(map(str, words)))
    runpy.run_path(sys.argv[0], run_name="__main__")
    assert sorted(p.name[-1] for p in (run / "save").iterdir()) == ["3", "4", "5"]
    assert results(run)["history"][-1]["train"].keys() >= {"size", "mine", "prototype"}
    assert results(run)["test_stage"]["error"] == pytest.approx(
        1 - results(run)["test"]["accuracy"]
    )
    assert "<td>mine</td>" in (run / "report.html").read_text()


@pytest.mark.parametrize("objective", ["focal", "ridge"])
def test_a_short_setting_overrides_a_recipes_objects(tmp_path, monkeypatch, objective):
    lay_out_iemocap(tmp_path / "data")
    recipe = ROOT / "recipes/IEMOCAP"
    words = [recipe / "train.py", recipe / "hparams/ast.yaml", "--data_folder", tmp_path / "data"]
    words += ["--output_folder", tmp_path, "--tiny", "--freeze", "--debug", "--frames", 64]
    monkeypatch.setattr(sys, "argv", [*map(str, words), "--objective", objective])
    runpy.run_path(sys.argv[0], run_name="__main__")
    assert results(tmp_path)["objective"] == objective
    terms = [set(epoch["train"]) for epoch in results(tmp_path)["history"]]
    assert terms == ([{"loss", "focal"}] * 2 if objective == "focal" else [])


def test_a_metric_that_is_only_logged_reaches_the_results(recipe, tmp_path):
    class Mine(PrototypeBrain):
        def on_stage_end(self, stage, stage_loss, epoch=None):
            if stage == sb.Stage.VALID:
                self.hparams.train_logger.log_stats({}, valid_stats={"f1": 0.5, "note": "text"})

    run_recipe(recipe(), brain_class=Mine)
    assert [epoch["valid"]["f1"] for epoch in results(tmp_path / "run")["history"]] == [0.5] * 3


def test_the_best_epoch_of_a_finished_run_is_tested_or_its_absence_explained(recipe):
    run_cli("train", *recipe()).succeeds()
    run_cli("train", *recipe("", "--test_only", "--test_epoch", "best")).fails(
        "did not keep its best epoch", "Train with --test_epoch best"
    )
