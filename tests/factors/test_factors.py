import math

import numpy as np
import pytest
from helpers import buzz

from speechbrain_protos import InputError
from speechbrain_protos.explain.factor_scores import probe
from speechbrain_protos.factors.fitted_space import joint_probability
from speechbrain_protos.factors.measures import loudness, pitch_median, pitch_std
from speechbrain_protos.files import code_digest
from speechbrain_protos.runtime.factor_coding import Factor
from speechbrain_protos.scoring import readout


@pytest.mark.parametrize("fit_range", [False, True])
@pytest.mark.parametrize("rate", [8_000, 16_000, 48_000])
def test_known_pitch(rate, fit_range):
    glide = np.linspace(150, 210, 2 * rate)
    samples = sum(np.sin(2 * np.pi * n * np.cumsum(glide) / rate) / n for n in (1, 2, 3)) / 5
    assert pitch_median(samples, rate, fit_range) == pytest.approx(180, abs=1)
    assert pitch_std(samples, rate, fit_range) == pytest.approx(60 / 12**0.5, abs=1)


@pytest.mark.parametrize("seconds", [0.1, 0.3, 2.0])
@pytest.mark.parametrize("rate", [8_000, 16_000, 48_000])
def test_known_loudness(rate, seconds):
    # ITU-R BS.1770: a full-scale sine at 1 kHz reads -3.01 LUFS.
    sine = 0.1 * np.sin(2 * np.pi * 1_000 * np.arange(round(seconds * rate)) / rate)
    assert loudness(sine, rate) == pytest.approx(-23.01, abs=0.3)


def test_what_cannot_be_measured_is_nan():
    silence, noise = np.zeros(8_000), np.random.default_rng(0).normal(0, 0.1, 8_000)
    assert math.isnan(loudness(silence, 16_000))
    for samples in (silence, noise, buzz(150, 0.02)):
        assert math.isnan(pitch_median(samples, 16_000))
        assert math.isnan(pitch_std(samples, 16_000))


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("levels", [2, 3, 4])
def test_codes_read_back_as_their_levels(levels, continuous):
    values = np.random.default_rng(0).lognormal(size=120).tolist()
    factor = Factor.fit("x", [*values, None, math.nan], levels, continuous)
    np.testing.assert_allclose(factor.cuts, np.quantile(values, np.arange(1, levels) / levels))
    assert np.bincount(factor.level_of(values)).tolist() == [120 // levels] * levels
    assert (factor.read(factor.code(values)) == factor.level_of(values)).all()
    assert factor.read(factor.level_codes()).tolist() == list(range(levels))
    assert np.isnan(factor.code([None, math.nan])).all()


def test_categories_and_few_numbers():
    sex = Factor.fit("sex", ["M", "F", "m", None], levels=3)
    assert sex.levels == ["F", "M"]
    assert sex.level_of(["f", "M", "other", None]).tolist() == [0, 1, -1, -1]
    assert Factor.fit("flag", [0.0] * 9 + [1.0], levels=3).level_of([0.0, 1.0]).tolist() == [0, 1]
    ratings = Factor.fit("rating", [1.0, 2.0, 3.0, 4.0] + [5.0] * 10, levels=3)
    assert ratings.level_of([4.0, 5.0]).tolist() == [0, 1]
    with pytest.raises(InputError, match="missing or constant"):
        Factor.fit("x", [1.0, 1.0, None], levels=3)


def test_readout_leaves_missing_levels_out():
    levels = np.array([0, 1, -1, 1])
    assert readout.agreement(np.array([0, 0, 0, 1]), levels) == pytest.approx(2 / 3)
    joint = joint_probability(np.array([0, 0, 1, 1]), levels, (2, 2))
    np.testing.assert_allclose(joint, np.array([[1, 1], [0, 1]]) / 3)


def test_the_probe_finds_a_leak_only_where_there_is_one():
    draw = np.random.default_rng(0)
    levels, noise = draw.integers(3, size=600), draw.normal(size=(600, 4))
    for free, expected in ((noise, 1 / 3), (noise + 9 * levels[:, None], 1)):
        guessed = probe(free[:300], levels[:300], free[300:])
        assert readout.agreement(guessed, levels[300:]) == pytest.approx(expected, abs=0.08)


def test_measures_that_differ_only_in_what_they_captured_are_cached_apart():
    def above(level):
        return lambda samples, rate: np.mean(samples > level)

    assert code_digest(above(0.1)) == code_digest(above(0.1)) != code_digest(above(0.2))
