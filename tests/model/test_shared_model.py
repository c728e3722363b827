"""What a model folder tells of its training clips, and what it can do elsewhere."""

import shutil

import numpy as np
import pytest
import torch
from helpers import PITCHES, buzz, read_csv, results, run_cli, write_audio
from sklearn.metrics import roc_auc_score
from speechbrain.inference import EncoderClassifier

from speechbrain_protos import Classifier
from speechbrain_protos.encoders.ecapa import ECAPAEncoder
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import write_csv
from speechbrain_protos.pipeline.teach import teach

RIDGE = ("--views", 3, "--objective", "ridge")
SUMS = {"sums.ckpt", "detector_sums.ckpt"}


def files_in(folder):
    return {path.name for path in folder.iterdir()}


def write_lesson(folder, takes):
    for take in takes:
        write_audio(folder / f"shrill/{take}.wav", buzz(600 + 7 * take, seed=take))
    return folder


def assert_same_weights(first, second):
    torch.testing.assert_close(*(torch.load(m / "weights.ckpt") for m in (first, second)))


def test_the_sums_are_shared_only_when_asked_for(trained, tmp_path):
    run, lesson = trained(*RIDGE), write_lesson(tmp_path / "lesson", range(4))
    assert not SUMS & files_in(run / "model") and files_in(run / "model.sums") >= SUMS
    card = (run / "model/README.md").read_text()
    assert "No model hides its training data wholly" in card and "sums.ckpt" not in card
    shared = shutil.copytree(run / "model", tmp_path / "shared")
    run_cli("teach", shared, lesson, "--output_folder", tmp_path / "a").fails("without its sums")

    options = ("--output_folder", tmp_path / "open", "--keep_sums", "True")
    run_cli("teach", run / "model", lesson, *options).succeeds()
    shared = shutil.copytree(tmp_path / "open", tmp_path / "shared_with_sums")
    assert "sums.ckpt" in (shared / "README.md").read_text()
    teach(shared, write_lesson(tmp_path / "more", [5]), tmp_path / "b")
    assert not SUMS & files_in(tmp_path / "b")

    (tmp_path / "c.sums").mkdir()
    (tmp_path / "c.sums/notes.txt").write_text("mine")
    run_cli("teach", shared, lesson, "--output_folder", tmp_path / "c").fails("c.sums")


def test_clips_and_negatives_that_are_taught_again_count_once(trained, manifest, tmp_path):
    model, lesson = trained(*RIDGE) / "model", write_lesson(tmp_path / "lesson", range(4))
    shutil.copy(lesson / "shrill/0.wav", lesson / "shrill/copy.wav")
    negatives = write_audio(tmp_path / "hum.wav", buzz(270, 3))
    (first,) = teach(model, lesson, tmp_path / "once", negatives=negatives)
    assert first.clips == 4
    assert teach(tmp_path / "once", lesson, tmp_path / "twice", negatives=negatives) == []
    assert_same_weights(tmp_path / "once", tmp_path / "twice")
    (grown,) = teach(tmp_path / "twice", write_lesson(lesson, [4, 5]), tmp_path / "grown")
    assert grown.clips == 2
    assert teach(model, manifest, tmp_path / "trained_on", test_fold=1) == []


@pytest.mark.parametrize("score", ["distance", "strangeness"])
def test_rejection_scores_do_not_single_out_the_training_clips(trained, manifest, score):
    """The other clips are drawn as the corpus's were."""
    classifier, draw = Classifier(trained(*RIDGE) / "model"), np.random.default_rng(1)
    members = [manifest.parent / row["path"] for row in read_csv(manifest) if row["fold"] != "1"]
    answers = list(classifier.predict_files(members))
    for seed, pitch in enumerate([*PITCHES.values()] * 20, start=100):
        seconds, level = draw.choice([0.4, 0.5, 0.7]), draw.uniform(0.02, 0.3)
        wav = buzz(pitch * draw.uniform(0.93, 1.07), seconds, level=level, seed=seed)
        answers.append(classifier.predict(wav))
    scores = np.array([getattr(answer, score) for answer in answers])
    assert roc_auc_score(np.arange(len(scores)) >= len(members), scores) < 0.75
    assert np.isclose(scores, scores.min()).mean() > 0.4


def test_a_copied_model_is_never_scored_on_its_training_clips(trained, own, tmp_path):
    run, scores = trained("--test_fold", 3), tmp_path / "scores"
    model, rows = shutil.copytree(run / "model", tmp_path / "copied"), read_csv(own)

    def evaluate(rows, *flags, without=""):
        write_csv(own, ({k: v for k, v in row.items() if k != without} for row in rows))
        return run_cli("evaluate", model, own, "--output_folder", scores, *flags)

    def tested(folder):
        return sorted(row["path"][-15:] for row in read_csv(folder / "predictions.csv"))

    for same_test in [(rows, "fold"), (rows[::-1], ""), (rows[1:], "")]:
        evaluate(same_test[0], without=same_test[1]).succeeds()
        assert tested(scores) == tested(run)
    assert results(scores)["test"]["accuracy"] == results(run)["test"]["accuracy"]
    evaluate(rows[1:], without="fold").fails("was trained on some of these clips")
    evaluate(rows[1:], "--test_fold", 1).fails("Its test fold was 3")
    evaluate([row for row in rows if row["fold"] == "3"], without="fold").succeeds()
    resplit = [row | {"split": "train" if n % 5 else "test"} for n, row in enumerate(rows[1:])]
    evaluate(resplit, without="fold").fails("was trained on some of these clips")


@pytest.mark.parametrize("flags", [(), RIDGE], ids=["epochs", "ridge"])
def test_it_can_be_fine_tuned_as_speechbrains_models_can(trained, flags):
    source, wavs = (
        str(trained(*flags) / "model"),
        torch.tensor(np.stack([buzz(110), buzz(360)])).float(),
    )
    frozen = EncoderClassifier.from_hparams(source=source)
    assert not any(weight.requires_grad for weight in frozen.mods.parameters())
    model = EncoderClassifier.from_hparams(source=source, freeze_params=False)
    body, head = (list(model.mods[name].parameters()) for name in ("embedding_model", "classifier"))
    assert head and not set(body) & set(head)
    before = {name: value.clone() for name, value in model.mods.state_dict().items()}
    optimizer, wrong = torch.optim.Adam(body + head, 0.003), model.classify_batch(wavs)[2].flip(0)
    model.mods.train()
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.nll_loss(model.classify_batch(wavs)[0], wrong).backward()
        optimizer.step()
    changed = [k for k, v in model.mods.state_dict().items() if not torch.equal(v, before[k])]
    assert any(".encoder." in name for name in changed) and "classifier.head.weight" in changed
    assert torch.equal(model.eval().classify_batch(wavs)[2], wrong)


def test_a_mistyped_path_is_not_fetched_and_a_hub_name_says_so(trained, tmp_path, monkeypatch):
    fetched, clip = [], write_audio(tmp_path / "runs/clip.wav")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "speechbrain_protos.model.folder.snapshot_download",
        lambda name, **_: fetched.append(name) or trained() / "model",
    )
    run_cli("predict", "runs/model", clip).fails("runs/model does not exist", "hf://runs/model")
    run_cli("copy", "runs/recipe", "copy").fails("runs/recipe does not exist")
    with pytest.raises(InputError, match="runs/weights does not exist"):
        ECAPAEncoder(source="runs/weights")
    assert not fetched
    assert "from the Hugging Face Hub" in run_cli("predict", "nobody/model", clip).succeeds().err
    run_cli("predict", "hf://runs/model", clip).succeeds()
    assert fetched == ["nobody/model", "runs/model"]
