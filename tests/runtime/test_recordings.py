"""Recordings as people make them: loosely cut, quiet, long, or of something else."""

import json
import logging
import shutil

import numpy as np
import pytest
import torch
from helpers import (
    PITCHES,
    TINY,
    buzz,
    composed,
    placed,
    read_csv,
    results,
    room,
    run_cli,
    write_audio,
)
from hypothesis import given
from hypothesis import strategies as st

from speechbrain_protos import Classifier, InputError
from speechbrain_protos.audio import load_audio
from speechbrain_protos.data import perturbations
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.explain.counterfactuals import edited
from speechbrain_protos.pipeline.teach import teach
from speechbrain_protos.runtime import vad
from speechbrain_protos.training.closed_form import solve_ridge
from speechbrain_protos.training.run import Run
from speechbrain_protos.training.views import views_for

VIEWS = ("--views", 3)


@pytest.fixture(scope="module")
def classifier(trained):
    return Classifier(trained(*VIEWS) / "model")


def run_for(manifest, folder, **overrides):
    places = {"data_folder": manifest, "output_folder": folder, "tiny": True, "noprogressbar": True}
    recipe = composed(**places | overrides)
    return Run(recipe, Data(recipe.settings, False))


@pytest.mark.parametrize("seconds", [3, 45])
@pytest.mark.parametrize("level", [0, 1e-3])
def test_the_sound_is_found_whatever_surrounds_it(trained, tmp_path, seconds, level):
    # The tiny encoder is not pretrained, and needs a second view with margins to bear silence.
    classifier = Classifier(trained("--views", 4) / "model")
    for label, pitch in PITCHES.items():
        wav = placed(room(seconds, level), (seconds - 1.3, buzz(pitch)))
        answer = classifier.predict(write_audio(tmp_path / "a.wav", wav))
        assert answer.label == label
        assert (answer.start, answer.end) == pytest.approx((seconds - 1.3, seconds - 0.8), abs=0.2)
    assert classifier.explain(tmp_path / "a.wav")["start"] == answer.start


def test_a_louder_unknown_sound_is_passed_over(classifier, trained, tmp_path):
    bang = 0.5 * np.random.default_rng(0).normal(size=4_000).clip(-2, 2)
    path = write_audio(tmp_path / "a.wav", placed(room(5), (0.5, bang), (3, buzz(110))))
    assert (classifier.predict(path).label, round(classifier.predict(path).start)) == ("low", 3)
    assert "heard 2.9" in run_cli("predict", trained(*VIEWS) / "model", path).succeeds().err
    assert float(run_cli("predict", trained(*VIEWS) / "model", path, "--span").rows[0]["end"]) > 3.5


def test_a_quiet_word_after_a_loud_click_is_heard(classifier):
    click = 0.9 * np.exp(-np.arange(400) / 80) * (-1) ** np.arange(400)
    answer = classifier.predict(placed(room(4, 2e-5), (1, click), (2.5, buzz(110, level=0.001))))
    assert answer.start < 2.55 and answer.end > 2.95


@given(st.floats(0.1, 20), st.floats(0, 1), st.floats(0, 1), st.floats(0.1, 5))
def test_a_widened_span_holds_its_sound(seconds, first, last, least):
    start, end = sorted([first * seconds, last * seconds])
    low, high = vad.widened((start, end), seconds, least)
    assert 0 <= low <= start and end <= high + 0.011 <= seconds + 0.012
    assert high - low >= min(least, seconds) - 1e-6


def test_loosely_cut_clips_are_trained_on_as_they_are_predicted(manifest, tmp_path):
    data = shutil.copytree(manifest.parent, tmp_path / "data")
    for number, row in enumerate(read_csv(manifest)):
        sound = buzz(PITCHES[row["label"]], seed=number)
        write_audio(data / row["path"], placed(room(4, seed=number), (number % 7 / 2, sound)))
    run_cli("train", data / manifest.name, "--output_folder", tmp_path / "run", *TINY).succeeds()
    assert json.loads((tmp_path / "run/model/model.json").read_text())["window_seconds"] < 1
    assert results(tmp_path / "run")["test"]["accuracy"] > 0.9
    for row in read_csv(tmp_path / "run/predictions.csv")[:3]:
        answer = Classifier(tmp_path / "run/model").predict(row["path"])
        assert answer.probability == pytest.approx(float(row["probability"]), abs=1e-4)


@pytest.mark.parametrize(
    ("wav", "warning"),
    [
        (np.zeros(8_000), "silent"),
        (np.zeros(40 * 16_000), "silent"),
        (room(0.5, 0.1), "steady noise"),
        (0.1 * np.random.default_rng(0).normal(size=48_000), "steady noise"),
        (buzz(200, 0.02), "lasts only"),
    ],
)
def test_nothing_to_hear_gives_a_warning(classifier, caplog, wav, warning):
    with caplog.at_level(logging.WARNING):
        assert warning in classifier.predict(wav).warning
    assert warning in caplog.text and warning in classifier.explain(wav)["warnings"][0]
    assert classifier.predict(buzz(200)).warning is None


def test_a_long_file_and_its_samples_get_one_answer(classifier, tmp_path):
    wav = np.concatenate([buzz(110, 20), buzz(360, 15)])
    path = write_audio(tmp_path / "a.wav", wav, subtype="FLOAT")
    assert classifier.predict(path).probabilities == classifier.predict(wav).probabilities


def test_a_class_of_noise_is_not_turned_away_as_noise(manifest, trained, tmp_path):
    for number in range(12):
        write_audio(tmp_path / f"hiss/{number}.wav", room(0.5, 0.05, number))
    shutil.copytree(manifest.parent / "class0", tmp_path / "low")
    shutil.copytree(tmp_path / "hiss", tmp_path / "both/hiss")
    shutil.move(tmp_path / "low", tmp_path / "both")
    options = ("--output_folder", tmp_path / "run", *TINY, "--objective", "ridge")
    run_cli("train", tmp_path / "both", *options, "--find_sound", False).succeeds()
    teach(trained("--objective", "ridge") / "model", tmp_path / "hiss", tmp_path / "taught")
    for model in (tmp_path / "run/model", tmp_path / "taught"):
        answer = Classifier(model, false_rejection_rate=0.2).predict(room(0.5, 0.05, seed=3))
        assert (answer.label, answer.warning) == ("hiss", None)


def test_sixteen_bit_samples_cast_to_float_are_refused(classifier):
    for level in (0.1, 0.001):
        with pytest.raises(InputError, match="from -1 to 1"):
            classifier.predict((buzz(200, level=level) * 2**15).round())


def test_the_changes_are_what_they_are_called():
    draw, wav = np.random.default_rng(0), buzz(200, 2)

    def decibels(part, whole):
        return 10 * np.log10(np.mean(part**2) / np.mean(whole**2))

    assert decibels(
        perturbations.TEST_PERTURBATIONS["white noise at 10 dB SNR"](wav, draw) - wav, wav
    ) == pytest.approx(-10)
    assert decibels(
        perturbations.TEST_PERTURBATIONS["30 dB quieter"](wav, draw), wav
    ) == pytest.approx(-30)
    echo = perturbations.reverberant(np.eye(1, 16_000)[0], 0.5, draw)
    assert decibels(echo[4_100:4_900], echo[100:900]) == pytest.approx(-30, abs=1.5)
    spectrum = np.abs(np.fft.rfft(perturbations.filtered(draw.normal(size=16_000), 300, 3_400)))
    assert max(spectrum[:50].max(), spectrum[4_000:].max()) < 0.01 * spectrum[1_000:3_000].mean()
    assert len(perturbations.compressed(wav)) == len(wav)


def test_views_are_of_training_clips_and_follow_from_the_split_seed(manifest, tmp_path):
    run = run_for(manifest, tmp_path / "a")
    examples = run.examples
    assert sorted(examples.views) == sorted(run.splits.train)
    assert run_for(manifest, tmp_path / "b", seed=1).examples.views == examples.views
    segment = run.segments[run.splits.train[0]]
    first, second = (view.load() for view in segment.views(2, 0, None))
    assert np.array_equal(first, segment.views(3, 0, None)[0].load())
    assert len(first) == len(segment.load()) < len(second)
    assert not np.array_equal(first, segment.views(2, 1, None)[0].load())
    index = run.splits.train[0]
    drawn = torch.cat([examples.features(index, draw) for draw in (0.1, 0.3, 0.6, 0.9)])
    assert torch.equal(drawn, run.vectors().with_views(index)) and len(drawn.unique(dim=0)) == 4


@pytest.mark.parametrize("level", [0, 0.1])
@pytest.mark.parametrize("samples", [1, 200, 1_074, 4_000, 15_495, 16_001])
def test_every_change_and_edit_takes_a_clip_of_any_length(samples, level):
    draw = np.random.default_rng(samples)
    wav = draw.normal(0, level, samples).astype(np.float32)
    results = [change(wav, draw) for change in perturbations.TEST_PERTURBATIONS.values()]
    results += [perturbations.random_view(wav, samples, draw, None) for _ in range(8)]
    results += edited(wav).values()
    assert all(len(result) and np.isfinite(result).all() for result in results)
    assert len(perturbations.compressed(wav)) == samples


@pytest.mark.parametrize(
    ("repeats", "overrides", "expected"),
    [(1, {}, 3), (50, {}, 1), (50, {"objective": "ridge"}, 1), (50, {"freeze": False}, 3)],
)
def test_large_classes_get_fewer_views(manifest, tmp_path, repeats, overrides, expected):
    run = run_for(manifest, tmp_path, **overrides)
    run.splits = run.splits._replace(train=run.splits.train * repeats)
    assert views_for(run, "auto") == expected


@pytest.mark.parametrize(("asked", "taught"), [("auto", 3), (1, 1), (0, 0)])
def test_taught_clips_get_all_views_though_large_classes_got_one(
    manifest, tmp_path, monkeypatch, asked, taught
):
    monkeypatch.setattr("speechbrain_protos.training.views._VIEWS_PER_CLASS", 1)
    run = run_for(manifest, tmp_path, objective="ridge", views=asked)
    assert solve_ridge(run).model.description.ridge.views == taught
    assert max(map(len, run.examples.views.values()), default=0) == min(taught, 1)


def test_half_of_the_single_views_have_margins(manifest, tmp_path):
    """With none, the threshold of `--reject` would let most unknown sounds in."""
    run = run_for(manifest, tmp_path, views=1)
    views = run.examples.views
    is_longer = [view.seconds > run.segments[index].seconds for index, (view,) in views.items()]
    assert 0.2 < np.mean(is_longer) < 0.8


def test_no_view_changes_a_factor_that_is_trained(manifest, tmp_path):
    run = run_for(manifest, tmp_path / "branch", objective="factors")
    examples, index = run.examples, run.splits.train[0]
    main = [examples.features(index, draw) for draw in (0.1, 0.9)]
    branch = [examples.branch_features(index, draw) for draw in (0.1, 0.9)]
    assert torch.equal(*branch) and not torch.equal(*main)
    examples = run_for(
        manifest, tmp_path / "none", objective="factors", prosody_branch=False
    ).examples
    assert not any(examples.views.values())


@pytest.mark.parametrize("encoder", ["whisper", "ecapa"])
def test_views_are_dropped_when_the_classes_differ_in_level(tmp_path, encoder):
    for number in range(80):
        level = 0.1 if number % 2 else 0.04
        write_audio(
            tmp_path / f"data/{level}/{number}.wav", buzz(150 + number, level=level, seed=number)
        )
    options = ("--output_folder", tmp_path / "run", *TINY, *VIEWS, "--encoder", encoder)
    err = run_cli("train", tmp_path / "data", *options).succeeds().err
    assert "Using no views" in err
    assert results(tmp_path / "run")["test"]["accuracy"] > 0.9


def test_backgrounds_reach_the_views(manifest, tmp_path):
    hum = write_audio(tmp_path / "rooms/hum.wav", 0.1 * np.sin(np.arange(48_000) * np.pi / 4))
    run = run_for(manifest, tmp_path / "run", backgrounds=hum.parent)
    views = run.segments[0].views(12, 0, run.backgrounds)
    spectra = [np.abs(np.fft.rfft(view.load(), 16_000)) for view in views]
    assert 2 <= sum(s[2_000] > 10 * np.median(s[2_100:2_300]) for s in spectra) < 12
    with pytest.raises(InputError, match="backgrounds must be"):
        run_for(manifest, tmp_path / "other", backgrounds=tmp_path / "gone")


def test_calibration_changes_no_answer_and_improves_the_probabilities(trained):
    run = trained("--objective", "joint")
    assert torch.load(run / "model/weights.ckpt")["head.temperature"] != 1
    history, valid = results(run)["history"], results(run)["valid"]
    assert valid["accuracy"] == history[-1]["valid"]["accuracy"]
    assert valid["calibration_error"] < 0.15


def test_a_real_word_in_silence_and_a_dog(real_data, tmp_path):
    words = ("stop", "left", "up")
    rows = [row for row in read_csv(real_data / "commands10.csv") if row["label"] in words]
    lines = [f"{real_data / row['path']},{row['label']},{row['speaker']}\n" for row in rows[::3]]
    (tmp_path / "words.csv").write_text("path,label,speaker\n" + "".join(lines))
    options = ("--output_folder", tmp_path / "run", "--objective", "ridge")
    run_cli("train", tmp_path / "words.csv", *options).succeeds()
    classifier = Classifier(tmp_path / "run/model", false_rejection_rate=0.1)
    stop = load_audio(real_data / "speech_commands/stop/022cd682_nohash_0.flac")
    assert classifier.predict(np.pad(stop, 16_000)).label == "stop"
    dogs = [load_audio(path, 0, 1) for path in sorted((real_data / "esc10/dog").iterdir())[:9]]
    assert sum(classifier.predict(dog).label == "unknown" for dog in dogs) > 5
    events = Classifier(tmp_path / "run/model").detect(placed(room(9), (1, dogs[0]), (5, stop)))
    assert [(event.label, int(event.start)) for event in events] == [("stop", 5)]
