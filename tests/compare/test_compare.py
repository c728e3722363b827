import functools
import os
import signal
import sys

import numpy as np
import pytest
import torch
from helpers import TINY, read_csv, results, run_cli, run_ranks
from scipy import stats
from scipy.special import expit
from sklearn.metrics import balanced_accuracy_score
from training.test_crashes import plant

from speechbrain_protos.compare import runner
from speechbrain_protos.compare.significance import paired_difference
from speechbrain_protos.scoring import metrics
from speechbrain_protos.tasks.one_label import OneLabel
from speechbrain_protos.training.brain import PrototypeBrain

# Trained too briefly to be right everywhere, so that the tables have something to differ in.
BRIEF = (*TINY, "--number_of_epochs", 1, "--min_batches", 1, "--lr", 0.0003, "--seeds", 2)
FILES = ["runs.csv", "comparison.csv", "table.md", "table.tex"]


def simulated_p_value(draw, speakers, seed_effect, speaker_effect, advantage):
    """Two systems on five folds and three seeds. Each has its own luck with speakers and seeds."""
    groups = np.repeat(np.arange(speakers), draw.integers(200, 600, speakers) // speakers + 1)
    folds, difficulty = groups % 5, draw.normal(1.5, 1, len(groups))

    def correct(skill):
        luck = speaker_effect * draw.normal(size=speakers)[groups]
        luck = luck + seed_effect * (draw.normal(size=(3, 1)) + draw.normal(size=(3, 5))[:, folds])
        return (draw.random(luck.shape) < expit(skill + difficulty + luck)).astype(int)

    return paired_difference(correct(advantage) - correct(0), groups, folds).p_value


@pytest.mark.parametrize("speakers", [10, 200])
@pytest.mark.parametrize(("seed_effect", "speaker_effect"), [(0, 0), (0.2, 0), (0, 1), (0.2, 0.5)])
def test_equal_systems_are_rarely_called_different(speakers, seed_effect, speaker_effect):
    draw = np.random.default_rng(0)
    p_values = [
        simulated_p_value(draw, speakers, seed_effect, speaker_effect, 0) for _ in range(1_000)
    ]
    assert np.mean(np.array(p_values) < 0.05) <= 0.06


def test_a_large_difference_is_found():
    draw = np.random.default_rng(0)
    assert np.mean([simulated_p_value(draw, 10, 0.1, 0.3, -1.5) < 0.05 for _ in range(200)]) > 0.9


def test_one_seed_and_equal_speakers_give_the_paired_t_test():
    differences = np.random.default_rng(0).integers(-1, 2, size=(1, 60))
    reference = stats.ttest_1samp(differences.reshape(12, 5).mean(axis=1), 0)
    groups = np.arange(60) // 5
    test = paired_difference(differences, groups, np.zeros(60))
    assert test.p_value == pytest.approx(reference.pvalue)
    assert (test.low, test.high) == pytest.approx(reference.confidence_interval())
    corrected = paired_difference(differences, groups, np.zeros(60), comparisons=5)
    assert (corrected.low, corrected.high) == pytest.approx(reference.confidence_interval(0.99))


def test_identical_answers_still_leave_an_interval():
    test = paired_difference(np.zeros((3, 100)), np.arange(100), np.zeros(100))
    assert test.p_value == 1 and test.low == -test.high == pytest.approx(-0.036, abs=0.001)


def test_a_difference_in_pair_eer_gets_an_honest_interval():
    """Two equal systems, each with its own luck with each of 20 speakers."""
    draw, groups = np.random.default_rng(0), np.arange(120) // 6
    labels = torch.arange(120) % 3

    def errors(skill):
        luck = draw.uniform(0.7, 1.3, 20)[groups, None] * draw.normal(size=(120, 3))
        points = torch.tensor(skill * np.eye(3)[labels] + luck)
        parts = metrics.pair_errors(points, labels)
        assert parts.mean() == pytest.approx(metrics.pair_eer(points, labels))
        return parts[None]

    def share_found(skill, trials):
        tests = (
            paired_difference(errors(skill) - errors(2), groups, 0 * groups) for _ in range(trials)
        )
        return np.mean([test.p_value < 0.05 for test in tests])

    assert share_found(2, 200) <= 0.07 and share_found(3, 20) > 0.7


def test_scores_and_geometry():
    torch.manual_seed(0)
    probabilities = (2 * torch.randn(20_000, 3) + torch.tensor([2, 0, 0])).softmax(dim=1)
    labels = probabilities.multinomial(1)[:, 0]
    scores = OneLabel().scores(labels.numpy(), OneLabel().kept(probabilities).numpy())
    assert scores["uar"] == pytest.approx(balanced_accuracy_score(labels, probabilities.argmax(1)))
    assert scores["calibration_error"] < 0.01
    embeddings = torch.tensor([[3.0, 1], [3, -1], [1, 4], [-1, 4]])
    assert metrics.geometry(
        embeddings, torch.tensor([0, 0, 1, 1]), 3 * torch.eye(2)
    ) == pytest.approx(
        {"within_spread": 1 / 5, "between_angle": 90, "prototype_distance": (1 + 2**0.5) / 6}
    )


def compare(manifest, folder, *arguments):
    return ["compare", manifest, "--output_folder", folder, "--folds", "1,2", *BRIEF, *arguments]


@pytest.fixture(scope="module")
def unbroken(manifest, tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparison")
    assert "no detectable difference" in run_cli(*compare(manifest, folder)).succeeds().out
    return folder


def assert_same_tables(first, second):
    assert [(first / f).read_text() for f in FILES] == [(second / f).read_text() for f in FILES]


def test_the_tables_hold_the_runs(unbroken):
    runs, (ce, prototypes) = read_csv(unbroken / "runs.csv"), read_csv(unbroken / "comparison.csv")
    assert len(runs) == 8 and len({row["accuracy"] for row in runs}) > 1
    for row in (ce, prototypes):
        own = [float(r["accuracy"]) for r in runs if r["objective"] == row["objective"]]
        assert float(row["accuracy"]) == pytest.approx(np.mean(own), abs=1e-5)
    gap = float(prototypes["accuracy"]) - float(ce["accuracy"])
    assert float(prototypes["difference"]) == pytest.approx(gap, abs=1e-5)
    assert float(prototypes["ci_low"]) < gap < float(prototypes["ci_high"])
    assert "Bonferroni" in (unbroken / "report.html").read_text()


def test_everything_else_is_equal(manifest, tmp_path):
    arguments = ("--encoder", "ecapa", "--weight", 0, "--mixup", 0.5, "--seeds", 1, "--folds", 1)
    run_cli(*compare(manifest, tmp_path, *arguments)).succeeds()
    ce, prototypes = (read_csv(path) for path in tmp_path.glob("runs/*/predictions.csv"))
    assert ce == prototypes


def test_a_killed_comparison_gives_the_same_tables(manifest, unbroken, tmp_path):
    arguments = compare(manifest, tmp_path)
    assert run_ranks(arguments, prepare=functools.partial(plant, "step", 14, signal.SIGKILL)) == [
        -9
    ]
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/results.json")}
    assert len(finished) == 3
    run_cli(*arguments).succeeds()
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert_same_tables(tmp_path, unbroken)
    run_cli(*arguments, "--lr", 0.1).fails("lr: was")


def test_shards_share_the_work(manifest, unbroken, tmp_path):
    assert "4 runs of other shares" in run_cli(*compare(manifest, tmp_path, "--shard", "1/2")).out
    run_cli(*compare(manifest, tmp_path, "--shard", "3/1")).succeeds()  # a resubmitted Slurm task
    assert_same_tables(tmp_path, unbroken)


def fail_on_the_second_rank(errors):
    fit_batch = PrototypeBrain.fit_batch

    def failing(self, batch):
        if os.environ["RANK"] == "1":
            raise MemoryError("out of memory")
        return fit_batch(self, batch)

    PrototypeBrain.fit_batch, sys.stderr = failing, errors.open("a", buffering=1)


def test_a_failure_on_one_rank_is_printed_and_ends_both(manifest, tmp_path):
    fault = functools.partial(fail_on_the_second_rank, tmp_path / "errors")
    assert run_ranks(compare(manifest, tmp_path), 2, fault) == [1, 1]
    assert "out of memory" in (tmp_path / "errors").read_text()


def test_a_failed_run_spares_the_rest(manifest, unbroken, tmp_path, monkeypatch):
    fit = runner.train

    def failing(request):
        if request.output_folder.name == "ce_fold1_seed1":
            raise MemoryError("out of memory")
        return fit(request)

    with monkeypatch.context() as patch:
        patch.setattr(runner, "train", failing)
        run_cli(*compare(manifest, tmp_path)).fails("1 of 8 runs", "ce_fold1_seed1: out of memory")
    assert len(read_csv(tmp_path / "runs.csv")) == 7
    run_cli(*compare(manifest, tmp_path)).succeeds()
    assert_same_tables(tmp_path, unbroken)


def test_a_varied_setting_is_chosen_on_validation(manifest, tmp_path):
    arguments = ("--objectives", "logistic,prototypes", "--vary", "lr=1e-9,0.003", "--seeds", 1)
    run_cli(*compare(manifest, tmp_path, *arguments, "--min_batches", 30)).succeeds()
    logistic, prototypes = read_csv(tmp_path / "comparison.csv")
    assert float(logistic["accuracy"]) > 0.9 and prototypes["chosen"] == "0.003 0.003"
    assert logistic["chosen"] == "any" and len(list(tmp_path.glob("runs/logistic*"))) == 2
    chosen = [results(run)["test"]["accuracy"] for run in tmp_path.glob("runs/proto*lr=0.003")]
    assert float(prototypes["accuracy"]) == pytest.approx(np.mean(chosen), abs=1e-5)
    run_cli(*compare(manifest, tmp_path, "--vary", "test_fold=1,2")).fails("cannot be varied")


def test_a_prosody_branch_does_not_change_the_batches(manifest, tmp_path, monkeypatch):
    fit_batch, seen = PrototypeBrain.fit_batch, {"ce": [], "factors": []}

    def noting(self, batch):
        seen["factors" if hasattr(self.hparams, "space") else "ce"].append(batch.clips)
        return fit_batch(self, batch)

    monkeypatch.setattr(PrototypeBrain, "fit_batch", noting)
    arguments = ("--objectives", "ce,factors", "--seeds", 1, "--folds", 1)
    run_cli(*compare(manifest, tmp_path, *arguments)).succeeds()
    assert seen["ce"] == seen["factors"] != []
    readout = results(tmp_path / "runs/factors_fold1_seed0")["factors"]["loudness"]["readout"]
    listed = float(read_csv(tmp_path / "runs.csv")[1]["readout_loudness"])
    assert listed == pytest.approx(readout, abs=1e-5)


def test_data_without_folds_gets_them_by_speaker(manifest, tmp_path):
    plain = tmp_path / "plain.csv"
    plain.write_text(manifest.read_text().replace(",fold,", ",other,"))
    arguments = ("compare", plain, "--data_root", manifest.parent, *BRIEF, "--seeds", 1)
    arguments += ("--objectives", "ce,logistic")
    out = run_cli(*arguments, "--output_folder", tmp_path / "folds").succeeds().out
    assert "48 clips (speakers or groups: 8), in 5 splits" in out
    tested = [
        {row["path"].rpartition("/")[2][:2] for row in read_csv(path)}
        for path in tmp_path.glob("folds/runs/ce_*/predictions.csv")
    ]
    assert sorted(speaker for fold in tested for speaker in fold) == [f"s{n}" for n in range(8)]
    one = run_cli(*arguments, "--output_folder", tmp_path / "one", "--test_fraction", 0.25)
    assert "12 clips (speakers or groups: 2), in 1 split" in one.succeeds().out
    run_cli(*compare(manifest, tmp_path / "own", "--num_folds", 3)).fails("of its own")
