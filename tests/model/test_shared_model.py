"""What a model folder tells of its training clips, and what `teach` finds beside it."""

import shutil

import numpy as np
import pytest
import torch
from helpers import PITCHES, buzz, read_csv, run_cli, write_audio
from sklearn.metrics import roc_auc_score

from speechbrain_protos import Classifier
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
