"""The scores of numbers, against SciPy's and against simulated speakers."""

import numpy as np
import pytest
import torch
from scipy import stats

from speechbrain_protos import TargetLoss
from speechbrain_protos.corpora import Clip
from speechbrain_protos.tasks import Numbers
from speechbrain_protos.tasks.concordance import concordance_interval, concordance_parts
from speechbrain_protos.training.target_ridge import weigh_inputs


def lins_ccc(x, y):
    return (
        2 * stats.pearsonr(x, y)[0] * x.std() * y.std() / (x.var() + y.var() + (x - y).mean() ** 2)
    )


def fitted(values):
    clips = [Clip("", "", targets={"a": a, "b": b}) for a, b in values]
    task = Numbers("ab")
    task.fit_coding(clips)
    return task, task.encode(clips)


def test_the_scores_leave_out_what_is_missing():
    draw = np.random.default_rng(0)
    true = draw.normal([2_000, 0], [3, 1e-4], (50, 2))
    predicted = true + draw.normal([1, 0], [2, 1e-4], (50, 2))
    true[:10, 1] = np.nan
    task, labels = fitted(true)
    rows = task.breakdown(labels, predicted, np.arange(50))["targets"]
    pairs = {"a": (predicted[:, 0], true[:, 0]), "b": (predicted[10:, 1], true[10:, 1])}
    for name, pair in pairs.items():
        expected = lins_ccc(*pair), stats.spearmanr(*pair)[0], np.abs(pair[0] - pair[1]).mean()
        assert [rows[name][key] for key in ("ccc", "spearman", "mae")] == pytest.approx(
            expected, 1e-4
        )
    assert task.scores(labels, predicted)["ccc"] == pytest.approx(
        (rows["a"]["ccc"] + rows["b"]["ccc"]) / 2
    )


def test_a_clips_part_is_what_leaving_it_out_changes():
    true, noise = np.random.default_rng(0).normal(size=(2, 2_000))
    predicted = 0.6 * true + noise + 0.5
    parts, whole = concordance_parts(predicted, true), lins_ccc(predicted, true)
    jackknife = [
        1_999 * (whole - lins_ccc(np.delete(predicted, n), np.delete(true, n))) for n in range(9)
    ]
    assert parts[:9] - whole == pytest.approx(jackknife, abs=0.01)


@pytest.mark.parametrize("share_of_speaker", [0, 0.3, 1])
def test_the_interval_covers_the_ccc_of_new_speakers(share_of_speaker):
    draw, speakers, covered = np.random.default_rng(0), np.arange(200) // 20, []
    for _ in range(300):
        true, noise = (
            share_of_speaker**0.5 * draw.normal(size=10)[speakers]
            + (1 - share_of_speaker) ** 0.5 * draw.normal(size=200)
            for _ in range(2)
        )
        low, high = concordance_interval(true + noise, true, speakers)
        covered.append(low < 2 / 3 < high)
    assert 0.92 < np.mean(covered) < 1


def test_calibration_gives_the_spread_back_and_the_intervals_cover_90_percent():
    draw = np.random.default_rng(0)
    task, labels = fitted(draw.normal(3, 1, (4_000, 2)))
    logits = torch.tensor(labels / [2, 20] + draw.normal(0, [0.1, 0.3], labels.shape)).float()
    task.calibrate(logits[:2_000], torch.tensor(labels[:2_000]))
    scores = task.probabilities(logits).numpy()
    task.fit_thresholds(labels[:2_000], scores[:2_000])
    rows = task.breakdown(labels[2_000:], scores[2_000:], np.arange(2_000))["targets"]
    assert scores[:, 0].std() == pytest.approx(1, abs=0.03)
    assert rows["b"]["mae"] < 1.04 * rows["b"]["mae_of_mean"]  # a weak answer is not stretched
    assert [row["coverage"] for row in rows.values()] == pytest.approx([0.9, 0.9], abs=0.025)


def test_the_inputs_that_hold_a_target_get_the_weight():
    inputs = torch.randn(200, 64, generator=torch.Generator().manual_seed(0))
    weights, penalty = weigh_inputs(
        inputs[:, :56], (inputs[:, :7].sum(1) + inputs[:, -1])[:, None] / 8**0.5
    )
    assert weights[:7].min() > 5 * weights[7:].max()
    assert penalty / 56 == pytest.approx(1 / 8, rel=0.4)  # the noise's variance


def test_a_missing_target_has_no_gradient():
    predictions = torch.zeros(2, 1, 2, requires_grad=True)
    TargetLoss()(predictions, torch.tensor([[1, torch.nan], [-1, 1]])).backward()
    assert predictions.grad.flatten().tolist() == [-0.25, 0, 0.25, -0.25]
