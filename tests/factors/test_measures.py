"""Each measure against a signal whose value follows from how it was made."""

import math
import re

import numpy as np
import pytest
from helpers import ROOT, buzz

from speechbrain_protos.factors.measures import (
    built_in_measures,
    measure,
    measure_all,
    pitch_contour,
)
from speechbrain_protos.factors.vocabulary import SETS, VOCABULARY, expand_sets

RATE = 16_000
TIME = np.arange(2 * RATE) / RATE
NOISE = np.random.default_rng(0).normal(size=len(TIME))


def tone(frequency):
    return np.sin(2 * np.pi * np.cumsum(np.broadcast_to(frequency, TIME.shape)) / RATE)


def at_level(decibels):
    return tone(1_000) * 10 ** (decibels / 20)


def cycles(periods, heights):
    """A voice whose periods (in samples) and heights alternate."""
    ring = np.exp(-np.arange(200) / 15) * np.sin(2 * np.pi * np.arange(200) / 25)
    return np.concatenate([h * ring[:p] for p, h in zip(periods, heights, strict=True)] * 100)


def takes_turns(seconds):
    return np.where(TIME // seconds % 2, tone(500), tone(3_000))


OCTAVE = tone(120 * 2 ** (TIME / 2))
BURSTS = tone(1_000) * (TIME % 0.5 < 0.25)  # four, with three pauses between them
FIVE_TONES = sum(tone(frequency) for frequency in (62.5, 156.25, 375, 750, 6_000))
SWELL = 1 + 0.1 * np.sin(2 * np.pi * 2 * TIME)

KNOWN = {
    "pitch_median": (OCTAVE, 120 * 2**0.5, 1),
    "pitch_std": (tone(150 + 30 * TIME), 60 / 12**0.5, 0.6),
    "pitch_floor": (OCTAVE, 120 * 2**0.05, 1.5),
    "pitch_range": (OCTAVE, 0.8 * 12, 0.3),
    "pitch_slope": (OCTAVE, 6, 0.05),
    "voiced_share": (np.where(TIME < 0.5, tone(200), NOISE / 2), 25, 2),
    "harmonicity": (2**0.5 * tone(200) + 0.1 * NOISE, 20, 1),
    "jitter": (cycles([149, 151], [1, 1]), 100 * 2 / 150, 0.1),
    "shimmer": (cycles([100, 100], [0.975, 1.025]), 5, 0.5),
    "breathiness": (tone(200) + tone(400) / 2, 6.02, 0.1),
    "loudness": (at_level(-20), -23.01, 0.3),
    "level_variation": (at_level(-10 * TIME), 20 / 12**0.5, 0.1),
    "level_slope": (at_level(-10 * TIME), -10, 0.05),
    "attack": (at_level((200 * (TIME - 1)).clip(-40, 0)), 200 * 0.03, 0.1),
    "decay": (at_level((300 * (1 - TIME)).clip(-40, 0)), 300 * 0.03, 0.1),
    "flutter": (tone(1_000) * (SWELL + 0.1 * np.sin(2 * np.pi * 10 * TIME)), -3.01, 0.4),
    "brightness": (tone(1_000) + 2 * tone(2_000), (1_000 + 4 * 2_000) / 5, 1),
    "alpha_ratio": (tone(500) + tone(2_000) / 10, -20, 0.1),
    "rumble": (FIVE_TONES, 10 * math.log10(1 / 5), 0.3),
    "bass": (FIVE_TONES, 10 * math.log10(2 / 5), 0.3),
    "low_mids": (FIVE_TONES + tone(375), 10 * math.log10(4 / 8), 0.3),
    "mids": (FIVE_TONES + 2 * tone(750), 10 * math.log10(9 / 13), 0.3),
    "hiss": (NOISE, -3.01, 0.2),
    # White noise's power is exponentially distributed, with a mean log of minus Euler's constant.
    "flatness": (NOISE, -10 * np.euler_gamma / math.log(10), 0.1),
    # Of each tone's power, a Hann window leaves two thirds in one column.
    "tonality": (sum(tone(250 * n) for n in range(1, 11)), 100 * 2 / 3, 0.5),
    "spikiness": (tone(250), 3.01, 0.05),
    # Seven times in two seconds, the spectrum moves to one with nothing in common.
    "spectral_drift": (takes_turns(0.25), 100 * 7 * 0.05 / 2, 3),
    # A chord whose power crosses from one note to the other at a steady angle, 0.1 a frame.
    "spectral_flux": (np.cos(10 * TIME) * tone(500) + np.sin(10 * TIME) * tone(3_000), 0.5, 0.1),
    "spectral_variety": (takes_turns(1), 100 * (1 - 0.5**0.5), 1),
    # A window that catches a burst's edge counts as sound: about 20 ms more for each burst.
    "pause_share": (BURSTS, 100 * 3 * 0.23 / 1.75, 2),
    "sounding_time": (BURSTS, 4 * 0.26, 0.04),
    "peak_rate": (tone(1_000) * (1.1 - np.cos(2 * np.pi * 4 * TIME)), 4, 0.2),
    "regularity": (BURSTS, 100 * 3 / 4, 3),  # shifted by one burst, three of four meet another
}


def everything(samples, rate=RATE):
    return measure_all(built_in_measures(True), samples, rate)


@pytest.mark.parametrize("name", VOCABULARY)
def test_a_known_value(name):
    samples, value, tolerance = KNOWN[name]
    assert measure(name, samples, RATE) == pytest.approx(value, abs=tolerance)


def test_only_loudness_follows_the_gain():
    voice = buzz(150, 2) * SWELL * (TIME % 0.5 < 0.4)
    loud, soft = everything(voice), everything(voice / 8)
    assert soft.pop("loudness") == pytest.approx(loud.pop("loudness") - 18.06, abs=0.01)
    assert soft == pytest.approx(loud, rel=1e-3)


@pytest.mark.parametrize("samples", [np.zeros(0), np.zeros(RATE), np.full(RATE, np.nan)], ids=len)
def test_nothing_is_measured_where_there_is_no_sound(samples):
    assert all(math.isnan(value) for value in everything(samples).values())


def test_noise_has_no_pitch_and_no_voice():
    values = everything(NOISE)
    missing = {name for name, value in values.items() if math.isnan(value)}
    needs_voice = {name for name, term in VOCABULARY.items() if term.group in ("pitch", "voice")}
    assert missing == needs_voice - {"voiced_share"}
    assert values["voiced_share"] == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rate", [8_000, 16_000, 44_100])
@pytest.mark.parametrize("seconds", [0.001, 0.035, 0.051, 0.07, 0.2])
def test_a_short_clip_gives_numbers_or_nan(seconds, rate):
    values = everything(buzz(150, seconds, rate), rate)
    assert not any(math.isinf(value) for value in values.values())
    assert math.isfinite(values["brightness"])
    assert math.isnan(values["hiss"]) == (rate == 8_000)


def test_the_contour_follows_the_pitch_and_breaks_at_a_pause():
    times, pitch = pitch_contour(OCTAVE * (abs(TIME - 1) > 0.2), RATE)
    assert np.isnan(pitch[abs(times - 1) < 0.15]).all()
    heard = abs(times - 1) > 0.25
    np.testing.assert_allclose(pitch[heard], 120 * 2 ** (times[heard] / 2), rtol=0.01)


@pytest.mark.parametrize("name", SETS)
def test_a_set_covers_every_group(name):
    groups = {VOCABULARY[member].group for member in expand_sets([name])}
    assert groups == {"pitch", "voice", "level", "timbre", "time"}
    assert expand_sets([name, "loudness", "sex"]) == [*SETS[name], "sex"]


def test_the_docs_list_the_vocabulary():
    page = (ROOT / "docs/explanations.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (\w+) \| `(\w+)` \| (.*?) \| (.*?) \| (.*?) ?\|", page, re.MULTILINE)
    assert rows == [
        (term.group, name, term.words, term.unit, ", ".join(s for s in SETS if name in SETS[s]))
        for name, term in VOCABULARY.items()
    ]
