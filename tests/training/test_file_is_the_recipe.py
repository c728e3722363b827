"""A run does what its file and its script say, and reports what it did."""

import json
import shutil

import pytest
import speechbrain as sb
import torch
from helpers import (
    ROOT,
    assert_same_weights,
    composed,
    read_csv,
    results,
    run_cli,
    run_ranks,
)
from hyperpyyaml import load_hyperpyyaml
from speechbrain.lobes.models.Xvector import Xvector
from training.test_recipes import lay_out_esc50, lay_out_iemocap

from speechbrain_protos import Classifier, PrototypeBrain, open_experiment, run_recipe
from speechbrain_protos.config import presets
from speechbrain_protos.pipeline import publish

QUICK = ("--tiny", "--number_of_epochs", 1, "--num_workers", 0, "--noprogressbar")
XVECTOR = """\
compute_features: !new:speechbrain.lobes.features.Fbank {n_mels: 24}
embedding_model: !new:speechbrain.lobes.models.Xvector.Xvector
    in_channels: 24
    tdnn_channels: [8, 8, 8, 8, 8]
    lin_neurons: 8
"""


class Copy:
    """A user's copy of a paper's recipe, with its corpus."""

    def __init__(self, name, folder):
        self.folder, self.run = (
            shutil.copytree(ROOT / "recipes" / name, folder / name),
            folder / "run",
        )
        self.file, self.data = self.folder / "hparams/ecapa.yaml", folder / "data"
        {"ESC50": lay_out_esc50, "IEMOCAP": lay_out_iemocap}[name](self.data)

    def edit(self, old, new, name="hparams/ecapa.yaml"):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def arguments(self, *flags):
        return [self.file, "--data_folder", self.data, "--output_folder", self.run, *QUICK, *flags]

    def train(self, *flags):
        return run_cli("train", *self.arguments(*flags))


@pytest.fixture
def esc(tmp_path):
    return Copy("ESC50", tmp_path)


@pytest.fixture
def iemocap(tmp_path):
    return Copy("IEMOCAP", tmp_path)


def terms(run):
    return set(results(run)["history"][0]["train"]) - {"loss"}


def test_a_whole_file_refuses_a_key_that_would_do_nothing(esc):
    esc.edit("seed: 0  # open", "seed: 0\nobjective: ce")
    esc.train().fails("the key objective does nothing")


def test_an_edited_loss_trains_and_is_what_is_recorded(esc):
    esc.edit(
        "PrototypeLoss\n    prototypes: !ref <prototypes>\n    weight: !ref <weight>",
        "losses.FocalLoss",
    )
    said = esc.train().succeeds().err
    assert results(esc.run)["objective"] == "focal" and terms(esc.run) == {"focal"}
    assert "no effect: weight" in said and "no effect: prototypes" in said


def test_the_objective_may_name_the_folder(recipe, tmp_path):
    file, *flags = recipe("objective: ce\n")[:3]
    with open(file, "a") as text:
        text.write(f"output_folder: !ref {tmp_path}/<objective>\n")
    run_cli("train", file, *flags, "--objective", "focal").succeeds()
    assert results(tmp_path / "focal")["objective"] == "focal"
    assert terms(tmp_path / "focal") == {"focal"}


def test_the_scores_are_the_brains_own(recipe, tmp_path):
    class AlwaysRight(PrototypeBrain):
        def compute_forward(self, batch, stage):
            predictions = super().compute_forward(batch, stage)
            truth = torch.nn.functional.one_hot(batch.labels, 3)
            return predictions._replace(logits=predictions.logits + 100 * truth)

    run_recipe(recipe("number_of_epochs: 1\n"), AlwaysRight)
    assert results(tmp_path / "run")["test"]["accuracy"] == 1
    assert (tmp_path / "run/report.html").exists() and not (tmp_path / "run/model").exists()


def test_a_classifier_under_modules_trains(recipe):
    with open_experiment(recipe("modules:\n    classifier: !new:torch.nn.Linear [8, 3]\n")) as run:
        classifier = run.hparams["modules"]["classifier"]
        before = classifier.weight.clone()
        assert run.train().modules.classifier is classifier and type(classifier) is torch.nn.Linear
    assert not torch.equal(classifier.weight, before)


def test_objects_that_contradict_the_objective_are_refused(recipe):
    lines = "objective: factors\nprototypes: !new:speechbrain_protos.ClassPrototypes\n"
    run_cli("train", *recipe(lines)).fails("has a FactorPrototypes as prototypes")


def test_a_loss_that_needs_another_classifier_is_refused_before_training(iemocap):
    iemocap.edit(
        "compute_cost: !new:",
        "compute_cost: !new:speechbrain_protos.losses.AngularMarginLoss\nunused: !new:",
    )
    iemocap.train().fails("Your loss needs a CosineHead")
    assert not list(iemocap.run.glob("save/CKPT*"))


@pytest.mark.parametrize("is_script_given", [False, True])
def test_compare_runs_the_edited_script(esc, is_script_given):
    esc.edit(
        "        # To log a term",
        '        self.terms["mine"] = loss.detach()\n        # ',
        "train.py",
    )
    options = "--objectives", "ce,prototypes", "--seeds", 1, "--output_folder", esc.run
    recipe = esc.file, "--data_folder", esc.data, *QUICK
    if is_script_given:
        run_cli("compare", *options, "--", esc.folder / "train.py", *recipe).succeeds()
    else:
        run_cli("compare", *recipe, *options, "--folds", 1).succeeds()
    runs = [path.parent for path in sorted(esc.run.glob("runs/**/results.json"))]
    assert list(map(terms, runs)) == [{"ce", "mine"}, {"ce", "prototype", "mine"}]


def test_a_runs_file_is_whole_and_repeats_it_with_no_preset(recipe, tmp_path, monkeypatch):
    run_cli("train", *recipe("# My note\nlr: 0.02  # after a sweep\n")).succeeds()
    file = tmp_path / "run/hyperparams.yaml"
    assert "# My note\nlr: 0.02  # after a sweep" in file.read_text()
    hparams = load_hyperpyyaml(file.read_text())
    assert hparams["prototypes"].codes.shape == (3, 8) and hparams["betas"] == [0.9, 0.999]

    monkeypatch.setattr(presets, "PRESETS", tmp_path / "none")
    run_cli("train", file, "--output_folder", tmp_path / "again").succeeds()
    assert_same_weights(tmp_path / "run", tmp_path / "again")


def test_speechbrains_model_trains_unwrapped_on_the_clips_as_they_are(manifest, tmp_path):
    (file := tmp_path / "xvector.yaml").write_text(XVECTOR)
    places = "--data_folder", manifest, "--output_folder", tmp_path / "run"
    with open_experiment(list(map(str, [file, *places, *QUICK[1:]]))) as experiment:
        brain = experiment.train()
        assert type(brain.modules.embedding_model) is Xvector and not brain.hparams.fea_augment
        assert not any(experiment.run.examples.views.values())


def test_each_rate_that_trains_is_in_the_file_and_the_log(recipe, tmp_path):
    run_cli("train", *recipe("encoder: ast\nfreeze: False\n", "--lr", 0.02)).succeeds()
    text = (tmp_path / "run/hyperparams.yaml").read_text()
    assert "lr: 0.02" in text and "encoder_lr: 0.00001" in text
    assert "lr 0.02" in (log := (tmp_path / "run/log.txt").read_text()) and "1e-05" in log


def test_a_pretrained_ecapa_is_fine_tuned_at_a_lower_rate():
    rates = [
        composed(encoder="ecapa", encoder_source=source).document.value("module_lrs")
        for source in (None, "weights")
    ]
    assert [rate["embedding_model.encoder"] for rate in rates] == [0.003, 0.0001]


def test_two_ranks_share_the_papers_batch(esc):
    assert run_ranks(["train", *esc.arguments("--total_batch_size", 8)], ranks=2) == [0, 0]
    (checkpoint,) = esc.run.glob("save/CKPT*")
    assert "optimizer_step: 2\n" in (checkpoint / "brain.ckpt").read_text()  # 16 clips
    assert (esc.run / "model/model.json").exists()


def test_a_key_that_holds_the_output_folders_name_must_not_change(recipe, tmp_path):
    class Noting(PrototypeBrain):
        def on_stage_start(self, stage, epoch=None):
            assert self.hparams.note

    run_recipe(recipe(f"note: {tmp_path / 'run'}/a\n"), Noting)
    with pytest.raises(SystemExit):
        run_recipe(recipe(f"note: {tmp_path / 'run'}/b\n"), Noting)


def test_a_resumed_run_still_knows_that_its_folds_are_official(esc):
    shutil.copy(esc.data / "audio/0.wav", esc.data / "audio/1.wav")  # one recording in two folds
    esc.train().succeeds()
    first = results(esc.run)["data"]
    esc.train("--number_of_epochs", 2).succeeds()
    assert results(esc.run)["data"] == first
    assert '"official_splits": true' in json.dumps(json.loads((esc.run / "clips.json").read_text()))


@pytest.mark.parametrize("step", ["OpenSet", "robustness", "rank_labels", "write_report"])
def test_the_model_is_saved_before_whatever_else_may_fail(recipe, tmp_path, monkeypatch, step):
    monkeypatch.setattr(publish, step, lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_cli("train", *recipe())
    row = read_csv(tmp_path / "run/predictions.csv")[0]
    answer = Classifier(tmp_path / "run/model").predict(row["path"])
    assert answer.probability == pytest.approx(float(row["probability"]), abs=1e-3)


def test_the_papers_figures_are_files(iemocap):
    iemocap.train().succeeds()
    for name in ("figure1_joint_probability.svg", "figure2_relevance.svg"):
        assert (iemocap.run / name).exists() and name in (iemocap.folder / "README.md").read_text()


def test_a_copy_of_an_earlier_recipe_is_sent_to_the_changelog(recipe):
    lines = "objective: prototypes\ncompute_cost: null\nembedding_model: null\ncheckpointer: null\n"
    run_cli("train", *recipe(lines)).fails("version 0.3.0", "CHANGELOG.md")


def test_manifests_of_ones_own_are_used_and_left_alone(esc, tmp_path):
    flags = ["--label_column", "class_string"]
    for split, numbers in {"train": [*range(2, 10), *range(12, 20)], "test": [0, 1, 10]}.items():
        rows = {
            f"u{n}": {"wav": f"{{data_root}}/audio/{n}.wav", "class_string": "ab"[n // 10]}
            for n in numbers
        }
        (tmp_path / f"{split}.json").write_text(json.dumps(rows))
        flags += [f"--{split}_annotation", tmp_path / f"{split}.json"]
    before = (tmp_path / "test.json").read_text()
    esc.train(*flags).succeeds()
    assert [row["label"] for row in read_csv(esc.run / "predictions.csv")] == ["a", "a", "b"]
    assert (tmp_path / "test.json").read_text() == before


def test_speechbrain_reads_the_prepared_manifests(esc):
    esc.train("--test_fold", 2).succeeds()
    dataset = sb.dataio.dataset.DynamicItemDataset.from_json(
        esc.run / "manifests/test.json", replacements={"data_root": str(esc.data)}
    )
    dataset.add_dynamic_item(sb.dataio.dataio.read_audio, takes="wav", provides="sig")
    dataset.set_output_keys(["sig", "fold", "duration"])
    assert [(i["fold"], len(i["sig"]), i["duration"]) for i in dataset] == [(2, 22_050, 0.5)] * 4


@pytest.mark.parametrize("lines", ["", "objective: ridge\n"])
def test_weights_that_come_after_a_frozen_encoders_cache_are_refused(recipe, capsys, lines):
    with pytest.raises(SystemExit), open_experiment(recipe(lines)) as experiment:
        next(experiment.hparams["encoder"].parameters()).add_(1)
        experiment.publish(experiment.train())
    assert "weights have changed since its vectors were cached" in capsys.readouterr().err


def test_another_objective_replaces_ridge_or_is_refused(recipe, tmp_path):
    run_cli("train", *recipe("objective: ridge\n", "--objective", "ce", name="ce")).succeeds()
    assert terms(tmp_path / "ce") == {"ce"}
    run_cli("train", *recipe("objective: ridge\n")).succeeds()
    flags = "--output_folder", tmp_path / "other", "--objective", "prototypes"
    run_cli("train", tmp_path / "run/hyperparams.yaml", *flags).fails("has a solver")


def test_the_papers_weight_comes_back_with_its_loss(esc):
    arguments = "\n    prototypes: !ref <prototypes>\n    weight: !ref <weight>"
    esc.edit(f"PrototypeLoss{arguments}", "losses.FocalLoss")
    assert composed(esc.file, objective="prototypes").document.value("weight") == "1/k"
    assert composed(esc.file, objective="opl").document.value("weight") is None


def test_a_manifest_that_is_not_there_is_named(esc, tmp_path):
    esc.train("--train_annotation", tmp_path / "trian.csv").fails("trian.csv does not exist")
    (tmp_path / "train.json").write_text("{}")
    flags = "--train_annotation", tmp_path / "train.json", "--valid_annotation", "dev.json"
    esc.train(*flags).fails("dev.json does not exist")


def test_a_refused_command_leaves_the_runs_manifests(iemocap):
    iemocap.train("--scores_only").succeeds()
    before = (iemocap.run / "manifests/test.json").read_text()
    for flags in (("--test_fold", 2), ("--women_only", False)):
        iemocap.train(*flags).fails("other settings or data", flags[0][2:])
        assert (iemocap.run / "manifests/test.json").read_text() == before


def test_a_flag_that_is_left_out_gives_way_to_the_file(recipe, tmp_path):
    run_cli("train", *recipe("", "--number_of_epochs", 1)).succeeds()
    run_cli("train", *recipe("")).succeeds()
    assert len(results(tmp_path / "run")["history"]) == 3


@pytest.mark.parametrize("schedule", ["constant", "cosine"])
def test_a_scheduler_may_be_among_the_recoverables(esc, schedule):
    esc.edit("        counter:", "        scheduler: !ref <lr_annealing>\n        counter:")
    for epochs in (1, 2):
        esc.train("--schedule", schedule, "--scores_only", "--number_of_epochs", epochs).succeeds()


def test_torchs_cross_entropy_is_ours(recipe, tmp_path):
    theirs = "compute_cost: !new:torch.nn.CrossEntropyLoss\n"
    run_cli("train", *recipe(theirs, name="theirs")).succeeds()
    run_cli("train", *recipe("objective: ce\n")).succeeds()
    assert_same_weights(tmp_path / "run", tmp_path / "theirs", atol=1e-4)
    run_cli("train", *recipe(f"objective: prototypes\n{theirs}")).fails("Leave out one of the two")
