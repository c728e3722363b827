import shutil

import numpy as np
import pytest
import torch
from helpers import (
    TINY,
    assert_same_weights,
    buzz,
    read_csv,
    results,
    run_cli,
    weights,
    write_audio,
)

from speechbrain_protos import ClassPrototypes
from speechbrain_protos.config.objectives import OBJECTIVES
from speechbrain_protos.data.augment import Mixup, SpecAugment
from speechbrain_protos.data.sampler import epoch_batches
from speechbrain_protos.encoders import Encoder, WhisperEncoder
from speechbrain_protos.files import write_csv
from speechbrain_protos.training.schedules import CosineSchedule, StepSchedule


def test_the_run_folder(trained):
    run = trained()
    names = {"results.json", "predictions.csv", "report.html", "hyperparams.yaml", "save", "model"}
    assert names <= {path.name for path in run.iterdir()}
    rows, scores = read_csv(run / "predictions.csv"), results(run)
    assert (scores["format"], scores["test"]["count"], len(rows)) == (2, 12, 12)
    assert scores["test"]["accuracy"] == np.mean([r["label"] == r["predicted"] for r in rows]) > 0.9
    *_, last, test = (run / "train_log.txt").read_text().splitlines()
    assert "test accuracy:" in test
    assert "train ce:" in last and "train prototype:" in last
    assert torch.equal(weights(run)["prototypes"], ClassPrototypes(3, 64, scale=8).codes)


def test_the_saved_hyperparameters_repeat_the_run(trained, tmp_path):
    run_cli("train", trained() / "hyperparams.yaml", "--output_folder", tmp_path).succeeds()
    assert_same_weights(trained(), tmp_path)


@pytest.mark.parametrize(
    "objective", [name for name in OBJECTIVES if name not in ("glvq", "grlvq")]
)
def test_every_loss_learns_under_mixup_and_reloads(trained, objective):
    run = trained("--objective", objective, "--mixup", 0.5, "--lr", 0.003)
    scores, rows = results(run), read_csv(run / "predictions.csv")
    assert scores["test"]["accuracy"] > 0.9
    if objective != "ridge":
        assert scores["history"][-1]["train"]["loss"] < scores["history"][0]["train"]["loss"]
    explained = run_cli("explain", run / "model", rows[0]["path"]).succeeds().out
    assert f"It sounds like {rows[0]['predicted']}" in explained


@pytest.mark.parametrize("encoder", ["whisper", "wav2vec2", "ast", "beats", "ecapa"])
def test_every_encoder_frozen_and_trained(manifest, tmp_path, encoder):
    short = (*TINY, "--encoder", encoder, "--number_of_epochs", 1, "--min_batches", 1)
    for freeze in ("True", "False"):
        folder = ("--output_folder", tmp_path / freeze)
        run_cli("train", manifest, *folder, *short, "--freeze", freeze).succeeds()
    frozen, tuned = weights(tmp_path / "True"), weights(tmp_path / "False")
    moved = [
        (frozen[k] - tuned[k]).abs().max()
        for k in frozen
        if k.endswith("weight") and "encoder" in k
    ]
    assert 0 < max(moved) < 0.1  # from the same start


@pytest.fixture
def encoded(monkeypatch):
    """The size of each batch that Whisper has encoded."""
    encoded, encode = [], WhisperEncoder.encode

    def counting(self, frames, counts):
        encoded.append(len(frames))
        return encode(self, frames, counts)

    monkeypatch.setattr(WhisperEncoder, "encode", counting)
    return encoded


def test_a_frozen_encoder_runs_once_a_clip_until_its_audio_changes(manifest, tmp_path, encoded):
    data = shutil.copytree(manifest.parent, tmp_path / "data")
    checks = 8  # a test clip under each change

    def clips_encoded(name):
        encoded.clear()
        folders = ("--output_folder", tmp_path / name, "--cache_folder", tmp_path / "cache")
        run_cli("train", data / manifest.name, *folders, *TINY, "--number_of_epochs", 2).succeeds()
        return sum(encoded) - checks

    assert clips_encoded("cold") == 48
    assert clips_encoded("warm") == 0
    edited = data / "class0/s1_0.wav"
    shutil.copystat(edited, original := shutil.copy(edited, tmp_path))
    content = edited.read_bytes()
    edited.write_bytes(content[:-2000] + bytes(2000))  # of the same size and date
    shutil.copystat(original, edited)
    assert clips_encoded("edited") == 1


def test_a_second_run_reads_its_detectors_windows_from_the_cache(manifest, tmp_path, encoded):
    counts = {}
    for name in ("cold", "warm"):
        encoded.clear()
        folders = ("--output_folder", tmp_path / name, "--cache_folder", tmp_path / "cache")
        run_cli("train", manifest, *folders, *TINY, "--views", 1).succeeds()
        counts[name] = sum(encoded)
    assert counts["warm"] < 20 and counts["cold"] > 400
    assert "detector.weight" in weights(tmp_path / "warm")
    assert_same_weights(tmp_path / "cold", tmp_path / "warm")


def test_accumulation_takes_the_step_of_the_larger_batch(trained):
    steady = ("--dropout", 0, "--number_of_epochs", 2)
    assert_same_weights(
        trained(*steady, "--batch_size", 36, "--min_batches", 1, "--valid_fraction", 0),
        trained(*steady, "--batch_size", 12, "--min_batches", 1, "--valid_fraction", 0,
                "--grad_accumulation_factor", 4),
        atol=1e-4,
    )  # fmt: skip


def test_the_best_epoch_is_chosen_on_validation(trained):
    scores = results(trained("--test_epoch", "best", "--lr", 0.3, "--schedule", "step"))
    merits = [(epoch["valid"]["accuracy"], -epoch["valid"]["loss"]) for epoch in scores["history"]]
    assert len(merits) == 6
    assert scores["epoch"] == 1 + merits.index(max(merits))
    assert scores["valid"]["accuracy"] == max(merits)[0]


def test_lvq_on_a_fixed_codebook(trained):
    run = trained("--objective", "gmlvq", "--learn_prototypes", "False")
    assert torch.equal(weights(run)["head.prototypes"], ClassPrototypes(3, 64, scale=8).codes)
    assert results(run)["test"]["accuracy"] > 0.9


def test_factors_are_cut_on_training_and_missing_ones_counted(manifest, tmp_path):
    data = shutil.copytree(manifest.parent, tmp_path / "data")
    write_audio(data / "class0/s1_0.wav", np.zeros(4_800))
    write_audio(data / "class0/s2_0.wav", buzz(110, 0.3))
    factors = ("--objective", "factors", "--factors", "size,loudness,pitch_median")

    def train(name):
        folder = ("--output_folder", tmp_path / name)
        return run_cli("train", data / manifest.name, *folder, *TINY, *factors).succeeds()

    assert "loudness is missing for 1 clips" in train("first").err
    figures = results(tmp_path / "first")["factors"]
    assert [row["missing"] for row in figures.values()] == [1, 1, 0]
    assert figures["loudness"]["readout"] > figures["loudness"]["label_only"] + 0.15
    assert figures["loudness"]["response"]["gain"] > 0.5
    assert figures["pitch_median"]["response"]["gain"] == 0

    write_audio(data / "class0/s0_0.wav", buzz(500, level=0.001))  # a test clip
    train("second")
    assert_same_weights(tmp_path / "first", tmp_path / "second")


def test_waveform_augmentation_may_enlarge_the_batch(manifest, tmp_path):
    (tmp_path / "own.yaml").write_text(
        """encoder: ecapa
wav_augment: !new:speechbrain.augment.augmenter.Augmenter
    concat_original: True
    augmentations: [!new:speechbrain.augment.time_domain.DoClip {}]
"""
    )
    folders = ("--data_folder", manifest, "--output_folder", tmp_path / "run")
    run_cli("train", tmp_path / "own.yaml", *folders, *TINY, "--number_of_epochs", 3).succeeds()
    assert results(tmp_path / "run")["history"][-1]["train"]["ce"] < 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--number_of_epoch", 3], "Did you mean 'number_of_epochs'"),
        (["--objective", "protos"], "Did you mean 'prototypes'"),
        (["--encoder", "wisper"], "Did you mean 'whisper'"),
        (["--encoder_options", "{frames: 3}"], "whisper option 'frames'"),
        (["--lr", "fast"], "lr cannot be 'fast'"),
        (["--batch_size", 0], "greater than 0"),
        (["--test_fold", 9], "its folds are 1, 2, 3, 4"),
        (["--embedding_dim", 2, "--codebook", "orthogonal"], "dim >= 3"),
        (["--objective", "factors", "--factors", "loudnes"], "Did you mean 'loudness'"),
        (["--objective", "factors", "--embedding_dim", 4], "raise embedding_dim"),
        (["--encoder", "ecapa", "--batch_size", 1], "at least 2"),
        (["--encoder", "ecapa", "--freeze", "--tiny", "False"], "would stay random"),
        (
            [
                "--objective",
                "glvq",
                "--learn_prototypes",
                "False",
                "--embedding_dim",
                "null",
                "--hidden_dim",
                0,
            ],
            "nothing to train",
        ),
        (["--device", "cuda:99"], "no device"),
        (["--loss", "!new:torch.nn.Identity"], "belong in the YAML"),
    ],
)
def test_mendable_errors(manifest, tmp_path, arguments, message):
    run_cli("train", manifest, "--output_folder", tmp_path, *TINY, *arguments).fails(message)


def test_a_missing_output_folder_is_asked_for(manifest):
    run_cli("train", manifest).fails("Pass --output_folder")


@pytest.mark.parametrize("name", ["007", "a=b #c", "(old)", "<seed>", "!apply:os.getcwd"])
def test_a_folder_name_stays_text(manifest, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    run_cli("train", manifest, "--output_folder", name, *TINY, "--debug").succeeds()
    assert len(results(tmp_path / name)["history"]) == 2


def test_an_epoch_holds_every_clip_in_full_batches_of_like_lengths():
    lengths = np.random.default_rng(0).uniform(1, 9, 100)
    batches = epoch_batches(range(100), lengths, joint_size=16, count=7, seed=[0, 1])
    assert batches.shape == (7, 16) and set(batches.flat) == set(range(100))
    assert lengths[batches].max(axis=1).mean() < 1.35 * lengths.mean()
    assert (batches != epoch_batches(range(100), lengths, 16, 7, seed=[0, 2])).any()


def rate_after(updates, schedule):
    optimizer = torch.optim.SGD([torch.ones(1)], lr=1.0)
    schedule(optimizer, updates, updates_per_epoch=10, epochs=3)
    return optimizer.param_groups[0]["lr"]


def test_schedules():
    step = StepSchedule(factor=0.5, first_epoch=2)
    assert [rate_after(updates, step) for updates in (0, 19, 20, 30)] == [1, 1, 0.5, 0.25]
    cosine = CosineSchedule(warmup_steps=10)
    assert [rate_after(u, cosine) for u in (4, 10, 20)] == pytest.approx([0.5, 1, 0.5])


def test_mixup_spreads_a_missing_factor_only_to_the_clips_it_mixes():
    torch.manual_seed(0)
    mixup = Mixup(probability=0.6, alpha=10)
    mixup(torch.zeros(2_000), torch.ones(2_000))
    mixed = mixup.shares < 1
    assert mixed.float().mean() == pytest.approx(0.6, abs=0.04)
    assert mixup.shares[mixed].std() == pytest.approx(84**-0.5, abs=0.01)  # of Beta(10, 10)
    missing = torch.arange(2_000) % 2 == 0
    codes = mixup.replicate_labels(torch.where(missing, torch.nan, 1.0))
    assert torch.equal(codes.isnan(), missing | (mixed & missing[mixup.partners]))


def test_masks_shift_and_noise():
    torch.manual_seed(0)
    frames, lengths = torch.rand(64, 50, 20) + 1, torch.full((64,), 0.8)
    masked, _ = SpecAugment(time_mask=9, frequency_mask=4)(frames, None)
    assert (masked == 0).all(dim=2).sum(dim=1).max() == 9
    assert (masked == 0).all(dim=1).sum(dim=1).max() == 4
    shifted, _ = SpecAugment(time_shift=3)(frames, lengths)
    assert torch.equal(shifted[:, 40:], frames[:, 40:]) and not torch.equal(shifted, frames)
    for before, after in zip(frames[:, :40], shifted[:, :40], strict=True):
        assert any(torch.equal(before.roll(shift, 0), after) for shift in range(-3, 4))
    noisy, _ = SpecAugment(noise=0.1)(frames, None)
    assert 0.09 < (noisy - frames).max() <= 0.1


def test_real_recordings_with_the_default_encoder(real_data, tmp_path):
    write_csv(tmp_path / "half.csv", read_csv(real_data / "emodb.csv")[::2])
    places = "--data_root", real_data, "--output_folder", tmp_path / "run"
    run_cli("train", tmp_path / "half.csv", *places, "--views", 0).succeeds()
    assert results(tmp_path / "run")["test"]["accuracy"] > 0.85


class Louder(Encoder):
    dim = 1

    def __init__(self, gain=1.0):
        super().__init__()


def test_an_own_encoder_must_give_all_its_arguments(recipe):
    lines = f"encoder: !new:{__name__}.Louder [100.0]\n"
    run_cli("train", *recipe(lines)).fails("arguments() must return gain")
