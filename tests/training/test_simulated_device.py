"""Every objective, encoder and command on a simulated GPU, where each wait for it is counted."""

import multiprocessing
from itertools import pairwise

import pytest
import torch
from helpers import TINY, assert_same_weights, read_csv, results, run_cli
from simulated_gpu import simulated_gpu

from speechbrain_protos import distributed
from speechbrain_protos.config.objectives import OBJECTIVES
from speechbrain_protos.encoders import ENCODERS
from speechbrain_protos.training.saving import Saving

SHORT = (*TINY, "--number_of_epochs", 1, "--min_batches", 1, "--num_workers", 0)
AUGMENTED = ("--mixup", 0.5, "--time_mask", 5, "--frequency_mask", 5, "--time_shift", 3)
AUGMENTED += ("--noise", 0.01, "--freeze", False)


@pytest.fixture
def gpu():
    with simulated_gpu() as device:
        yield device


@pytest.fixture
def train(gpu, manifest, tmp_path, monkeypatch):
    """Trains, and gives the waits from the end of each step to the end of the next."""
    marks, end_of_step = [], Saving.after_batch

    def marking(self):
        end_of_step(self)
        marks.append(len(gpu.waits))

    def run(*options):
        run_cli("train", manifest, "--output_folder", tmp_path, *SHORT, *options).succeeds()
        assert "Running on cuda:0" in (tmp_path / "log.txt").read_text()
        return [gpu.waits[first:last] for first, last in pairwise(marks)]

    monkeypatch.setattr(Saving, "after_batch", marking)
    return run


def test_the_simulation_refuses_and_counts_what_cuda_would(gpu):
    there, here = torch.ones(3, device="cuda"), torch.ones(3)
    for wrong in (
        lambda: there + here,
        lambda: here[there.long()],
        lambda: torch.cat([here, there]),
    ):
        with pytest.raises(RuntimeError, match="one device"):
            wrong()
    gpu.waits.clear()
    assert (there * here.sum() + here.to("cuda", non_blocking=True)).is_cuda and not gpu.waits
    there.sum().item(), there.cpu(), here.to("cuda"), there[[0, 1]], there[there > 0]
    assert len(gpu.waits) == 5


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_waits_once_a_step(train, objective):
    steps = train("--objective", objective, "--mixup", 0.5)
    assert [len(waits) for waits in steps] == [1] * 3 * (objective != "ridge"), steps


@pytest.mark.parametrize("objective", ["prototypes", "ridge"])
def test_a_layout_adds_no_wait(train, objective):
    layout = "{low: {height: 1, voice: chest}, middle: {height: 2}, high: {voice: head}}"
    steps = train("--objective", objective, "--mixup", 0.5, "--layout", layout)
    assert [len(waits) for waits in steps] == [1] * 3 * (objective != "ridge"), steps


@pytest.mark.parametrize("options", [(), ("--sentence_len", 0.6, "--mixup_waveforms")], ids=len)
@pytest.mark.parametrize("encoder", ENCODERS)
def test_every_encoder_waits_once_a_step(train, encoder, options):
    steps = train("--encoder", encoder, *AUGMENTED, *options, "--precision", "fp16")
    # transformers asks whether a mask hides anything, and only wav2vec2 gives it one.
    steps = [[wait for wait in waits if "masking_utils" not in wait] for waits in steps]
    assert [len(waits) for waits in steps] == [1] * 3, steps


def test_accumulated_steps_wait_only_for_their_update_and_batches_are_pinned(train, gpu):
    assert list(map(len, train("--grad_accumulation_factor", 2))) == [1, 0, 1]
    assert gpu.pinned == 5 * (4 + 1 + 2)  # each tensor of each batch, in the three stages


def test_fp16_that_never_updates_is_an_error(gpu, manifest, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.GradScaler, "scale", overflowing(torch.GradScaler.scale))
    arguments = ("train", manifest, "--output_folder", tmp_path, *SHORT, "--precision", "fp16")
    run_cli(*arguments).fails("overflowed fp16 in 4 updates", "--precision bf16")
    said = run_cli(*arguments, "--number_of_epochs", 50).fails("overflowed fp16").err
    assert "After epoch 4 " in said and "After epoch 5 " not in said


def overflowing(scale):
    return lambda scaler, loss: scale(scaler, loss) * torch.inf


def test_every_command(train, manifest, tmp_path, gpu):
    train("--objective", "ridge", "--views", 1, "--precision", "bf16")
    model, rows = tmp_path / "model", read_csv(tmp_path / "predictions.csv")
    clip, data = rows[0]["path"], manifest.parent
    for command in [
        ("predict", model, clip, "--reject", "--false_rejection_rate", 0.2),
        ("detect", model, clip),
        ("explain", model, clip),
        ("embed", model, clip, "--output", tmp_path / "embeddings.npz"),
        ("evaluate", model, manifest, "--test_fold", 1, "--output_folder", tmp_path / "scores"),
        ("teach", model, data, "--output_folder", tmp_path / "taught"),
        ("teach", model, "--negatives", clip, "--output_folder", tmp_path / "warned"),
        (
            "compare",
            manifest,
            *SHORT,
            "--test_fold",
            1,
            "--seeds",
            1,
            "--output_folder",
            tmp_path / "c",
        ),
    ]:
        before = gpu.operations
        run_cli(*command).succeeds()
        assert gpu.operations > before, command
    assert results(tmp_path / "scores")["test"]["accuracy"] == results(tmp_path)["test"]["accuracy"]


def test_fp16_on_a_cpu_is_refused(manifest, tmp_path):
    arguments = ("train", manifest, "--output_folder", tmp_path, *SHORT, "--device", "cpu")
    run_cli(*arguments, "--eval_precision", "fp16").fails("fp16 needs a GPU")


def test_only_contiguous_buffers_are_broadcast(monkeypatch):
    def as_nccl(tensor, source):
        assert tensor.is_contiguous()
        tensor.fill_(7)

    monkeypatch.setattr(distributed, "world_size", lambda: 2)
    monkeypatch.setattr(torch.distributed, "broadcast", as_nccl)
    (module := torch.nn.Module()).register_buffer("codes", torch.zeros(2, 3).T)
    distributed.share_buffers(module)
    assert (module.codes == 7).all()


def test_spawned_workers_start_once_whatever_the_logger(recipe, tmp_path, monkeypatch):
    spawn, started = multiprocessing.get_context("spawn"), []
    start = spawn.Process.start
    monkeypatch.setattr(spawn.Process, "start", lambda self: (started.append(self), start(self)))
    logger = "train_logger: !new:speechbrain.utils.train_logger.TensorboardLogger"
    lines = f"{logger} [{tmp_path / 'board'}]\nsentence_len: 0.3\n"
    run_cli("train", *recipe(lines, name="alone")).succeeds()
    lines += "dataloader_options: {multiprocessing_context: spawn}\n"
    run_cli("train", *recipe(lines, "--num_workers", 1)).succeeds()
    assert len(started) == 1 and not started[0].is_alive()  # evaluation reads only the cache
    assert_same_weights(tmp_path / "run", tmp_path / "alone")
