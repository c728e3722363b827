"""Faults are planted in a real process, which then dies or gets its signal."""

import errno
import functools
import os
import shutil
import signal

import numpy as np
import pytest
import torch
from filelock import FileLock
from helpers import TINY, assert_same_weights, mean_gradients, results, run_cli, run_ranks, weights
from torch.utils.data import DataLoader

from speechbrain_protos.encoders import ECAPAEncoder
from speechbrain_protos.training import brain, checkpoints
from speechbrain_protos.training.batches import batches_of

NOISY = ("--encoder", "ecapa", "--dropout", 0.2, "--mixup", 0.5, "--noise", 0.1)
NOISY += ("--number_of_epochs", 3, "--min_batches", 4, "--ckpt_interval_steps", 3)
PLACES = {
    "step": (brain.PrototypeBrain, "fit_batch"),
    "validation": (brain.PrototypeBrain, "evaluate_batch"),
    "save": (checkpoints, "flush_to_disk"),
    "cache": (np.lib.format, "write_array"),
    "export": (shutil, "copyfile"),
}


def plant(place, call, number):
    """Send this process a signal right after the `call`-th time that it passes `place`."""
    owner, name = PLACES[place]
    original, calls = getattr(owner, name), []

    def faulty(*args, **kwargs):
        result = original(*args, **kwargs)
        calls.append(None)
        if len(calls) == call and os.environ.get("RANK", "0") == "0":
            os.kill(os.getpid(), number)
        return result

    setattr(owner, name, faulty)


def command(manifest, folder):
    return [
        "train",
        manifest,
        "--output_folder",
        folder,
        "--cache_folder",
        folder / "cache",
        *TINY,
        *NOISY,
    ]


@pytest.fixture(scope="module")
def unbroken(manifest, tmp_path_factory):
    @functools.cache
    def run(ranks):
        folder = tmp_path_factory.mktemp("unbroken")
        assert run_ranks(command(manifest, folder), ranks) == [0] * ranks
        return folder

    return run


@pytest.mark.parametrize(
    ("ranks", "place", "call", "number"),
    [
        (1, "step", 8, signal.SIGKILL),
        (1, "save", 3, signal.SIGKILL),
        (1, "cache", 60, signal.SIGKILL),
        (1, "export", 1, signal.SIGKILL),
        (1, "step", 5, signal.SIGINT),
        (1, "validation", 1, signal.SIGTERM),
        (2, "save", 3, signal.SIGKILL),
        (2, "step", 5, signal.SIGTERM),
    ],
)
def test_a_resumed_run_ends_with_the_same_weights(
    manifest, unbroken, tmp_path, ranks, place, call, number
):
    arguments = command(manifest, tmp_path)
    statuses = run_ranks(arguments, ranks, functools.partial(plant, place, call, number))
    if number == signal.SIGKILL:
        assert statuses[0] == -number
    else:
        assert statuses == [128 + number] * ranks
        # Ranks vote once a step, and this signal comes just after a vote.
        stopped_at = f"CKPT+epoch002+step{ranks}" if place == "step" else "CKPT+epoch001"
        assert [path.name for path in tmp_path.glob("save/*")] == [stopped_at]
    assert not (tmp_path / "results.json").exists() and not (tmp_path / "model").exists()

    assert run_ranks(arguments, ranks) == [0] * ranks
    assert_same_weights(tmp_path, unbroken(ranks))
    assert results(tmp_path)["history"] == results(unbroken(ranks))["history"]
    logs = [(run / "train_log.txt").read_text() for run in (tmp_path, unbroken(ranks))]
    assert logs[0] == logs[1] and logs[0].count("train loss") == 3


def test_a_full_disk_keeps_the_last_checkpoint(manifest, unbroken, tmp_path, monkeypatch):
    save = torch.save

    def filling(content, path):
        save(content, path)
        if "epoch002" in str(path):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", filling)
        run_cli(*command(manifest, tmp_path)).fails("No space left", "Earlier checkpoints are kept")
    assert [path.name[:13] for path in (tmp_path / "save").iterdir()] == ["CKPT+epoch001"]
    assert "Resuming" in run_cli(*command(manifest, tmp_path)).succeeds().err
    assert_same_weights(tmp_path, unbroken(1))


@pytest.mark.parametrize("bad_steps", [{2}, set(range(5, 99))])
def test_nothing_non_finite_reaches_the_weights(manifest, tmp_path, monkeypatch, bad_steps):
    encode, steps = ECAPAEncoder.encode, []

    def poisoned(self, frames, counts):
        steps.extend([None] * self.training)
        bad = self.training and len(steps) in bad_steps
        return encode(self, frames * torch.nan if bad else frames, counts)

    monkeypatch.setattr(ECAPAEncoder, "encode", poisoned)
    run = run_cli(*command(manifest, tmp_path))
    if len(bad_steps) == 1:
        assert "Skipped 1 updates" in run.succeeds().err
        assert all(tensor.isfinite().all() for tensor in weights(tmp_path).values())
    else:
        run.fails("not finite in 4 updates")
    (saved,) = tmp_path.glob("save/CKPT*")
    assert all(
        tensor.isfinite().all() for tensor in torch.load(saved / "embedding_model.ckpt").values()
    )
    assert all(moment.isfinite().all() for moment in mean_gradients(tmp_path))


def test_a_used_folder_takes_more_epochs_and_nothing_else(trained, manifest, tmp_path):
    run = shutil.copytree(trained(), tmp_path / "run")
    data = shutil.copytree(manifest.parent, tmp_path / "moved") / manifest.name
    again = ("train", data, "--output_folder", run, *TINY)
    before = (run / "hyperparams.yaml").read_text()
    run_cli(*again, "--lr", 0.5, "--seed", 3).fails("lr: was 0.01, is now 0.5", "seed: was 0")
    assert (run / "hyperparams.yaml").read_text() == before
    run_cli(*again, "--number_of_epochs", 2).fails("past epoch 2")
    run_cli(*again).succeeds()
    assert_same_weights(run, trained())

    run_cli(*again, "--number_of_epochs", 8).succeeds()
    assert len(results(run)["history"]) == 8
    data.write_text(data.read_text().replace("s3_0.wav,low", "s3_0.wav,high"))
    run_cli(*again, "--number_of_epochs", 8).fails("data: was 48 clips")


def test_two_runs_cannot_share_an_output_folder(manifest, tmp_path):
    with FileLock(tmp_path / ".lock"):
        run_cli("train", manifest, "--output_folder", tmp_path, *TINY).fails("Another run is using")


def test_a_damaged_checkpoint_is_named_and_a_damaged_cache_mended(manifest, tmp_path):
    arguments = (*command(manifest, tmp_path), "--number_of_epochs", 1)
    run_cli(*arguments).succeeds()
    before = weights(tmp_path)
    for name in ("classifier.ckpt", "CKPT.yaml"):
        next(tmp_path.glob(f"save/*/{name}")).write_bytes(b"")
        run_cli(*arguments).fails("is damaged", "Delete it")
    shutil.rmtree(tmp_path / "save")
    for shard in tmp_path.glob("cache/**/*.npy"):
        shard.write_bytes(shard.read_bytes()[:400] + bytes(400) + shard.read_bytes()[800:-9_000])
    run_cli(*arguments).succeeds()
    torch.testing.assert_close(weights(tmp_path), before, rtol=0, atol=0)


def test_a_sound_checkpoint_is_never_called_damaged(trained, manifest, tmp_path, monkeypatch):
    def fail(*arguments, **options):
        raise error

    run = shutil.copytree(trained(), tmp_path / "run")
    again = ("train", manifest, "--output_folder", run, *TINY)
    with monkeypatch.context() as patch:
        patch.setattr(torch.optim.AdamW, "load_state_dict", fail)
        error = torch.OutOfMemoryError("CUDA out of memory")
        assert "damaged" not in run_cli(*again).fails("ran out of memory").err
        error = RuntimeError("NCCL error: unhandled system error")
        with pytest.raises(RuntimeError, match="NCCL"):
            run_cli(*again)
    next(run.glob("save/*/optimizer.ckpt")).unlink()
    run_cli(*again).fails("is damaged: optimizer.ckpt is missing")


def test_spawned_workers_outlive_a_ctrl_c_as_they_start():
    loader = DataLoader(range(3), num_workers=1, multiprocessing_context="spawn")
    batches = batches_of(loader)
    os.kill(batches._workers[0].pid, signal.SIGINT)
    assert torch.cat(list(batches)).tolist() == [0, 1, 2]


def test_a_changed_codebook_file_is_refused(manifest, tmp_path):
    arguments = ("train", manifest, "--output_folder", tmp_path / "run", *TINY, "--debug")
    np.save(codebook := tmp_path / "codes.npy", np.eye(3, 64))
    run_cli(*arguments, "--codebook", codebook).succeeds()
    np.save(codebook, -np.eye(3, 64))
    run_cli(*arguments, "--codebook", codebook).fails("codebook: was")
