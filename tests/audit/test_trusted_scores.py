"""What stands beside a score: its columns, confounds, leaks and advice."""

import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import read_csv, results, run_cli
from sklearn.metrics import balanced_accuracy_score

from speechbrain_protos.audit.confounds import find_confounds
from speechbrain_protos.audit.findings import Audit
from speechbrain_protos.audit.label_scores import rank_labels
from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.splits import Splits
from speechbrain_protos.data.dataset import data_for
from speechbrain_protos.data.segments import Segment
from speechbrain_protos.factors.space import Space
from speechbrain_protos.files import write_csv
from speechbrain_protos.model.ridge import SufficientStatistics
from speechbrain_protos.pipeline.publish import publish
from speechbrain_protos.pipeline.report import summary
from speechbrain_protos.reporting.results import write_predictions
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.scoring.readout import agreement
from speechbrain_protos.swap.splits import RecipeSplit, audit_of
from speechbrain_protos.tasks.one_label import OneLabel
from speechbrain_protos.training.fit import Fit
from speechbrain_protos.training.new_clips import clips_to_teach

LABELS = np.arange(200) % 2
SITES = np.where(np.arange(200) < 20, 1 - LABELS, LABELS)


def scored(guesses, **columns):
    clips = [
        Clip(
            Path(f"{n}.wav"),
            "ab"[label],
            digest=str(n),
            columns={name: f"{name}{values[n]}" for name, values in columns.items()},
        )
        for n, label in enumerate(LABELS)
    ]
    scores = np.c_[guesses, np.ones(200)]
    return Answers(OneLabel("ab"), clips, LABELS, scores, torch.eye(2)[LABELS])


def published(table, audit=None, folder=None):
    return publish(Fit(None, table, about={"data": {}}), audit or Audit(), folder)


def test_a_model_that_goes_by_the_site_scores_chance_over_the_pairings():
    table = scored(SITES, site=SITES)
    found = published(table, Audit(find_confounds(table.clips, range(200))))
    pairings = 2 * LABELS + SITES
    expected = balanced_accuracy_score(pairings, np.where(SITES == LABELS, pairings, 3 - pairings))
    assert (found["test"]["accuracy"], found["test"]["pairing_accuracy"]) == (0.9, expected)
    assert "--nuisance site" in found["advice"][0]
    assert "site weighted alike, the accuracy is 50.0%" in summary(found)[1]

    told = published(table, Audit(nuisance=["site"]))
    assert told["pairings"] == found["pairings"] and not told["advice"]


def test_the_speaker_that_a_model_fails_on_is_named(tmp_path):
    speakers = np.arange(200) // 40
    table = scored(np.where(speakers == 3, 1 - LABELS, LABELS), actor=speakers, correct=speakers)
    found = published(table)
    worst = next(iter(found["columns"]["actor"].items()))
    assert worst == ("actor3", {"count": 40, "accuracy": 0, "uar": 0})
    assert "actor is 'actor3'" in found["advice"][0]
    write_predictions(tmp_path, table)
    row = read_csv(tmp_path / "predictions.csv")[120]
    assert (row["actor"], row["correct"], row["manifest_correct"]) == ("actor3", "0", "correct3")


def test_a_factor_that_the_test_clips_do_not_vary_gets_no_figure():
    assert agreement(np.array([0, 0, 1]), np.array([1, 1, -1])) is None
    assert agreement(np.array([0, 0, 1]), np.array([0, 1, -1])) == 0.5


def test_wrong_labels_come_first_in_a_ranking_of_every_clip():
    torch.manual_seed(0)
    true = torch.arange(700) % 4
    vectors, labels = 4 * torch.eye(20)[true] + torch.randn(700, 20), true.clone()
    labels[::30] = (labels[::30] + 1) % 4
    clips = [Clip(Path(str(n)), "abcd"[label]) for n, label in enumerate(labels)]
    segments, groups = [Segment(clip, None) for clip in clips], np.arange(700) // 7
    examples = SimpleNamespace(
        labels=labels, task=OneLabel("abcd"), segments=segments, groups=groups
    )
    table = SimpleNamespace(examples=examples, plain_to_fit=vectors.__getitem__)
    splits = Splits(list(range(600)), [], list(range(600, 700)))
    order = [int(row.clip.path.name) for row in rank_labels(table, splits)]
    assert sorted(order) == list(range(700))
    assert sum(number % 30 == 0 for number in order[:24]) >= 22


def test_a_recipes_manifests_show_their_confound_and_their_leak():
    rows = {
        n: {"wav": f"{n}.wav", "kind": "ab"[LABELS[n]], "Site": SITES[n].item(), "spk_id": n // 8}
        for n in range(200)
    }
    train, test = (
        RecipeSplit(SimpleNamespace(data={n: rows[n] for n in part}))
        for part in (range(180), range(180, 200))
    )
    audit = audit_of(train, [test.clip(n, rows[n]["kind"], 1) for n in test.rows], Space(), 1)
    assert [confound.column for confound in audit.confounds] == ["site"]
    assert audit.leaks == ["1 speakers or groups are in both training and test: '22'"]


@pytest.mark.parametrize("fold, leaks", [((), 0), (("--test_fold", 2), 1)])
def test_evaluate_never_scores_training_clips_unnoticed(trained, manifest, tmp_path, fold, leaks):
    command = ("evaluate", trained() / "model", manifest, "--output_folder", tmp_path, *fold)
    said = run_cli(*command).succeeds().out + (tmp_path / "report.html").read_text()
    assert (results(tmp_path)["test"]["count"], len(results(tmp_path)["leaks"])) == (12, leaks)
    assert said.count("The model was trained on 12 of these 12 clips") == 2 * leaks


def test_teach_leaves_out_the_fold_that_train_tests_on(manifest):
    data = data_for(OneLabel(), manifest, {})
    taught = clips_to_teach(data.clips, data.test_fold, SufficientStatistics.empty(1))
    assert {clip.fold for clip in taught} == {2, 3, 4}


def test_a_model_that_has_learnt_nothing_is_told_so_first(tmp_path):
    found = published(scored(np.arange(200) // 2 % 2), folder=tmp_path)
    assert summary(found)[0].startswith("The model is no better than guessing")
    text = re.sub("<[^>]*>", "", (tmp_path / "report.html").read_text().partition("<body>")[2])
    assert text.strip().startswith("The model is no better than guessing")
    assert "guessing" not in " ".join(summary(published(scored(SITES))))


def test_random_answers_seldom_pass_for_learning_and_finding_a_rare_class_does():
    draw, labels = np.random.default_rng(0), (np.arange(200) < 16).astype(int)

    def is_told(guesses):
        table = replace(scored(guesses), labels=labels, groups=np.arange(200))
        return "guessing" in summary(published(table))[0]

    assert sum(is_told(draw.integers(2, size=200)) for _ in range(50)) >= 48
    assert not is_told((np.arange(200) < 40).astype(int))  # less accurate than a constant


def test_the_report_says_that_the_clips_are_few_and_what_was_ignored(manifest, tmp_path):
    rows = [row for row in read_csv(manifest) if row["path"].endswith("_0.wav")]
    write_csv(tmp_path / "few.csv", rows)
    how = ("--data_root", manifest.parent, "--tiny", "--objective", "ridge", "--views", 0)
    assert "the score means little" in run_cli("check", tmp_path / "few.csv", *how).out
    run_cli(
        "train", tmp_path / "few.csv", *how, "--nuisance", "size", "--output_folder", tmp_path
    ).succeeds()
    page = (tmp_path / "report.html").read_text()
    assert "the score means little" in page and "trained with --nuisance size" in page
