"""Files that change, and disks that fill, under a run."""

import errno
import os
import resource
import shutil
import sys

import pytest
from data.test_cache import TEST_CLIP, TRAINING_CLIP, command
from helpers import (
    assert_same_weights,
    buzz,
    read_csv,
    results,
    run_cli,
    write_audio,
)

from speechbrain_protos import PrototypeBrain
from speechbrain_protos.data import table
from speechbrain_protos.pipeline import experiment

CROPS = ("--encoder", "ecapa", "--sentence_len", 0.3, "--num_workers", 0)


def in_second_epoch(monkeypatch, act):
    def on_stage_start(self, stage, epoch):
        if epoch == 2 and stage.name == "TRAIN":
            act()

    monkeypatch.setattr(PrototypeBrain, "on_stage_start", on_stage_start)


def test_a_cache_that_is_cleared_under_the_workers_is_filled_again(own, tmp_path, monkeypatch):
    def clear():
        for shard in tmp_path.glob("cache/**/*.npy"):
            os.truncate(shard, 0)
        shutil.rmtree(tmp_path / "cache")

    monkeypatch.setattr("speechbrain_protos.data.cache.MEMORY_BYTES", 0)
    run_cli(*command(own, tmp_path, "--encoder", "ecapa", name="calm")).succeeds()
    in_second_epoch(monkeypatch, clear)
    run_cli(*command(own, tmp_path, "--encoder", "ecapa")).succeeds()
    assert_same_weights(tmp_path / "run", tmp_path / "calm")


def test_a_run_outlives_its_files_and_names_them(own, tmp_path, monkeypatch):
    def tamper():
        write_audio(own.parent / TRAINING_CLIP, buzz(999))
        for clip in own.parent.glob("*/s[04]_*.wav"):  # the whole test fold
            clip.unlink()

    run_cli(*command(own, tmp_path, *CROPS, name="calm")).succeeds()
    in_second_epoch(monkeypatch, tamper)
    said = run_cli(*command(own, tmp_path, *CROPS)).succeeds().err
    assert "13 files" in said and TRAINING_CLIP in said and TEST_CLIP in said
    assert_same_weights(tmp_path / "run", tmp_path / "calm")
    assert results(tmp_path / "run")["test"] == results(tmp_path / "calm")["test"]


def test_with_no_room_for_samples_a_lost_clip_pauses_the_run(own, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_SHARE_OF_DISK", 0)
    calm = run_cli(*command(own, tmp_path, *CROPS, name="calm")).succeeds()
    assert "no room for the decoded audio" in calm.err
    arguments = command(own, tmp_path, *CROPS, "--num_workers", 1, "--valid_fraction", 0.15)
    with monkeypatch.context() as patch:
        in_second_epoch(patch, lambda: (own.parent / "class0").rename(tmp_path / "away"))
        run_cli(*arguments).fails("class0/s", "the file is missing", "Put it back")
    (tmp_path / "away").rename(own.parent / "class0")
    assert "Resuming" in run_cli(*arguments).succeeds().err
    assert_same_weights(tmp_path / "run", tmp_path / "calm")


@pytest.mark.parametrize("layout", ["manifest", "folders"])
def test_a_run_resumes_without_a_test_clip_and_not_without_another(
    own, tmp_path, monkeypatch, layout
):
    data = own if layout == "manifest" else own.parent
    run_cli(*command(data, tmp_path, name="calm")).succeeds()
    tested = [row["path"] for row in read_csv(tmp_path / "calm/predictions.csv")]
    with monkeypatch.context() as patch:
        in_second_epoch(patch, sys.exit)
        run_cli(*command(data, tmp_path))
    os.remove(tested[0])
    again = command(data, tmp_path, "--skip_bad_files")
    assert "1 are gone or have changed" in run_cli(*again).succeeds().err
    assert_same_weights(tmp_path / "run", tmp_path / "calm")
    assert [row["path"] for row in read_csv(tmp_path / "run/predictions.csv")] == tested[1:]
    next(path for path in own.parent.glob("*/*.wav") if str(path) not in tested).unlink()
    run_cli(*again).fails("data: was 48 clips")


@pytest.mark.parametrize("place", ["cache", "run"])
def test_a_limit_on_file_size_names_the_folder(manifest, tmp_path, monkeypatch, place):
    usual, publish = resource.getrlimit(resource.RLIMIT_FSIZE), experiment.publish_run

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, usual[1]))

    try:
        with monkeypatch.context() as patch:
            patch.setattr(experiment, "publish_run", lambda *given: (limit(), publish(*given))[1])
            if place == "cache":
                limit()
            failed = run_cli(*command(manifest, tmp_path))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    failed.fails(f"Cannot write in {tmp_path / place}", os.strerror(errno.EFBIG))
    assert not list(tmp_path.glob("run/*model*"))
    assert ("Resuming" in run_cli(*command(manifest, tmp_path)).succeeds().err) == (place == "run")


def test_features_that_will_not_fit_are_refused_at_once(manifest, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    run_cli(*command(manifest, tmp_path, "--encoder", "ecapa")).fails("features will take 0.00")
    assert not list(tmp_path.glob("cache/features/*/*"))


def test_a_test_clip_that_is_lost_with_its_samples_is_left_out(own, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_SHARE_OF_DISK", 0)
    in_second_epoch(monkeypatch, (own.parent / TEST_CLIP).unlink)
    said = run_cli(*command(own, tmp_path)).succeeds().err
    assert "Testing without 1 test clip" in said and TEST_CLIP in said
    assert results(tmp_path / "run")["test"]["count"] == 11 and (tmp_path / "run/model").exists()
