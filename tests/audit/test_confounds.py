"""Columns that go with the class."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import run_cli, write_audio
from scipy.signal import resample_poly
from scipy.stats import chi2_contingency

from speechbrain_protos.audit.confounds import _Table, confound_warnings, find_confounds
from speechbrain_protos.audit.findings import Audit
from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.splits import Splits
from speechbrain_protos.factors.space import Space
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.tasks import OneLabel


def clips_with(labels, **columns):
    return [
        Clip(Path("1.wav"), f"c{label}", columns={k: str(v[n]) for k, v in columns.items()})
        for n, label in enumerate(labels)
    ]


def warnings(labels, groups=None, nuisance=(), labelling=(), **columns):
    groups = range(len(labels)) if groups is None else groups
    found = find_confounds(clips_with(labels, **columns), groups, nuisance, labelling)
    return confound_warnings(found)


def paired(labels, rho, draw):
    return (labels + (draw.random(len(labels)) > rho)) % 2


def test_independent_clips_get_the_plain_test():
    draw = np.random.default_rng(0)
    labels = draw.integers(3, size=90)
    values = paired(labels, 0.7, draw)
    counts = np.histogram2d(labels, values, (3, 2))[0]
    expected = max(chi2_contingency(counts, lambda_=power).pvalue for power in (0, 1))
    table = _Table(list(map(str, labels)), list(map(str, values)))
    assert table.p_value(range(90)) == pytest.approx(expected)


def test_a_sex_that_goes_with_the_class_is_found_among_ten_speakers():
    draw, speakers = np.random.default_rng(0), np.arange(200) % 10
    labels = paired(speakers % 2, 0.9, draw) + 2 * draw.integers(2, size=200)
    (warning,) = warnings(labels, speakers, sex=speakers % 2, take=draw.integers(3, size=200))
    assert warning.endswith("pass --nuisance sex")
    assert not warnings(labels, speakers, ["sex"], sex=speakers % 2)


def test_speakers_who_favour_a_class_by_chance_seldom_raise_an_alarm():
    draw, speakers = np.random.default_rng(0), np.arange(240) % 12
    alarms = naive_alarms = 0
    for _ in range(40):
        tastes = draw.dirichlet([0.7] * 3, 12).cumsum(axis=1)
        labels = (draw.random((240, 1)) > tastes[speakers]).sum(axis=1)
        columns = {f"trait{n}": draw.integers(2, size=12)[speakers] for n in range(5)}
        alarms += bool(warnings(labels, speakers, **columns))
        naive_alarms += bool(warnings(labels, **columns))
    assert alarms <= 2 and naive_alarms >= 30


@pytest.mark.parametrize("recorders", ["abcd", "abbb"])
@pytest.mark.parametrize("nuisance", [[], ["recorder"]])
def test_a_class_with_its_own_recorder_cannot_be_helped(recorders, nuisance):
    labels = np.arange(80) % 4
    (warning,) = warnings(labels, None, nuisance, recorder=[recorders[c] for c in labels])
    assert "--nuisance recorder cannot mend" in warning and "record each class with" in warning


def test_ratings_and_other_labels_do_not_bury_the_finding():
    draw, labels = np.random.default_rng(0), np.arange(200) % 4
    rated = {n: labels + draw.normal(0, 0.5, 200) for n in ("valence", "bright", "warm", "tense")}
    others = {"breed": np.arange(200) % 8, "kingdom": labels // 2, "target": labels}
    first, rest = warnings(
        labels, labelling=["tense"], **rated, **others, box=paired(labels, 0.8, draw)
    )
    assert first.endswith("pass --nuisance box")
    named = [name for name in [*rated, *others] if repr(name) in rest]
    assert named == ["bright", "warm", "breed", "kingdom"]


def test_a_speakers_sex_rightly_goes_with_the_speaker():
    labels = np.arange(80) % 8
    assert warnings(labels, sex=labels % 2)
    assert not warnings(labels, sex=labels % 2, speaker=[f"c{label}" for label in labels])


@pytest.mark.parametrize("rate, column", [(8_000, "sample_rate"), (16_000, "bandwidth")])
def test_check_names_a_class_that_was_recorded_at_8_khz(tmp_path, rate, column):
    draw = np.random.default_rng(0)
    for label in "abc":
        for take in range(10):
            noise = draw.normal(0, 0.1, 3_200)
            narrow = resample_poly(resample_poly(noise, 1, 2), rate // 8_000, 1)
            sound = (narrow, rate) if label == "c" else (noise, 16_000)
            write_audio(tmp_path / f"{label}/{take}.wav", *sound)
    out = run_cli("check", tmp_path).succeeds().out
    assert f"--nuisance {column} cannot mend" in out and "1 warning" in out


def mixtures(draw, rho, classes=10):
    """Clips of up to three classes. Those that hold the first are mostly from one site."""
    cells = [draw.choice(classes, draw.integers(4), replace=False) for _ in range(400)]
    sites = paired(np.array([int(0 in cell) for cell in cells]), rho, draw)
    clips = clips_with(range(400), site=sites)
    return [
        clip.with_labels(f"c{n}" for n in cell) for clip, cell in zip(clips, cells, strict=True)
    ]


def test_one_class_among_several_labels_is_found_with_its_site():
    draw = np.random.default_rng(0)
    (warning,) = confound_warnings(find_confounds(mixtures(draw, 0.85), range(400)))
    assert "of the clips of 'c0'" in warning and warning.endswith("pass --nuisance site")
    assert sum(bool(find_confounds(mixtures(draw, 0.5), range(400))) for _ in range(40)) <= 1


@pytest.mark.parametrize(("confounded", "found"), [(range(60), ["site"]), (range(60, 400), [])])
def test_the_training_rows_decide(confounded, found):
    labels = np.arange(400) % 2
    sites = np.where(np.isin(np.arange(400), confounded), labels, np.arange(400) // 2 % 2)
    splits = Splits(list(range(60)), [], list(range(60, 400)))
    audit = Audit.of(clips_with(labels, site=sites), range(400), splits, Space())
    assert [confound.column for confound in audit.confounds] == found


@pytest.mark.parametrize(("test_sites", "score"), [([0, 1, 0, 1], 0.5), ([0, 0, 1, 1], None)])
def test_a_test_split_that_crosses_an_inseparable_confound_is_scored_by_pairing(test_sites, score):
    labels = np.array([0, 1] * 40 + [0, 0, 1, 1])
    clips = clips_with(labels, site=[*labels[:80], *test_sites])
    audit = Audit.of(clips, range(84), Splits(list(range(80)), [], [80, 81, 82, 83]), Space())
    task, by_site = OneLabel(["c0", "c1"]), torch.eye(2)[test_sites]
    answers = Answers(task, clips[80:], labels[80:], task.kept(by_site).numpy(), by_site)
    audit.add_to(results := answers.results(), answers)
    assert audit.confounds[0].inseparable and results["test"].get("pairing_accuracy") == score
