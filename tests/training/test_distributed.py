import functools
import os
import subprocess
import sys
import time

import pytest
import torch
from helpers import (
    ROOT,
    TINY,
    assert_same_weights,
    free_port,
    mean_gradients,
    read_csv,
    results,
    run_cli,
    run_ranks,
    start_ranks,
    torchrun,
)

from speechbrain_protos import PrototypeBrain
from speechbrain_protos.distributed import process_group
from speechbrain_protos.errors import InputError
from speechbrain_protos.pipeline import experiment


def on_two_ranks_and_one(manifest, folder, objective):
    runs = folder / "two", folder / "one"
    arguments = ["train", manifest, *TINY, "--objective", objective, "--dropout", 0]
    arguments += ["--number_of_epochs", 1, "--lr", 0.001, "--output_folder"]
    assert run_ranks([*arguments, runs[0], "--batch_size", 4], ranks=2) == [0, 0]
    run_cli(*arguments, runs[1]).succeeds()
    return runs


@pytest.mark.parametrize("objective", ["prototypes", "center", "lgmlvq", "joint"])
def test_two_ranks_take_the_step_of_the_joint_batch(manifest, tmp_path, objective):
    runs = on_two_ranks_and_one(manifest, tmp_path, objective)
    torch.testing.assert_close(*map(mean_gradients, runs), atol=1e-5, rtol=1e-3)
    assert_same_weights(*runs, atol=2e-4, rtol=1e-3)


def test_two_ranks_agree_with_one_on_views_crops_and_a_scheduler(manifest, tmp_path):
    (tmp_path / "own.yaml").write_text(
        "hidden_dim: 0\ndropout: 0\nembedding_dim: 8\nsentence_len: 0.3\nnum_workers: 0\n"
        "opt_class: !name:torch.optim.SGD {lr: 0.03, momentum: 0.9}\n"
        "lr_annealing: !new:speechbrain.nnet.schedulers.NewBobScheduler [0.03, 0.5, 0.9]\n"
    )
    arguments = ["train", tmp_path / "own.yaml", "--data_folder", manifest, *TINY, "--views", 2]
    arguments += ["--number_of_epochs", 3, "--min_batches", 1, "--output_folder"]
    assert run_ranks([*arguments, tmp_path / "two", "--batch_size", 4], ranks=2) == [0, 0]
    run_cli(*arguments, tmp_path / "one").succeeds()
    assert "lr: 1.500e-02" in (tmp_path / "two/train_log.txt").read_text()
    assert_same_weights(tmp_path / "one", tmp_path / "two", atol=2e-4, rtol=1e-3)


def test_beats_drops_layers_on_two_ranks(manifest, tmp_path):
    options = "{config: {encoder_layerdrop: 0.5}}"
    arguments = ["train", manifest, "--output_folder", tmp_path, *TINY, "--encoder", "beats"]
    arguments += ["--freeze", "False", "--encoder_options", options, "--number_of_epochs", 1]
    assert run_ranks([*arguments, "--grad_accumulation_factor", 3], ranks=2) == [0, 0]
    assert '"encoder_layerdrop": 0.5' in (tmp_path / "model/model.json").read_text()


def plant_failure(place, errors):
    def fail(*arguments):
        raise torch.OutOfMemoryError("planted") if place == "step" else ZeroDivisionError("planted")

    sys.stderr = (errors / os.environ["RANK"]).open("w", buffering=1)
    torch.distributed.destroy_process_group = lambda: time.sleep(7_200)  # as NCCL's would
    if place == "publish":
        experiment.publish_run = fail
    elif os.environ["RANK"] == "1":
        PrototypeBrain.fit_batch = fail


@pytest.mark.parametrize(
    ("place", "said"),
    [("step", "on rank 1: The GPU ran out of memory"), ("publish", "process failed: planted")],
)
def test_a_failure_on_either_rank_is_printed_and_ends_both(manifest, tmp_path, place, said):
    arguments = ["train", manifest, "--output_folder", tmp_path / "run", *TINY, "--debug"]
    assert run_ranks(arguments, 2, functools.partial(plant_failure, place, tmp_path)) == [1, 1]
    assert said in (tmp_path / "1").read_text()


def test_one_named_gpu_is_refused_for_several_ranks(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(InputError, match="every process on one GPU"), process_group("cuda:0", None):
        pass


def test_two_runs_share_a_cache(manifest, tmp_path):
    shared = [*TINY, "--encoder", "ecapa", "--debug", "--cache_folder", tmp_path / "cache"]
    runs = [
        start_ranks(["train", manifest, "--output_folder", tmp_path / n, *shared])[0] for n in "ab"
    ]
    for run in runs:
        run.join(120)
    assert [run.exitcode for run in runs] == [0, 0]
    assert_same_weights(tmp_path / "a", tmp_path / "b")


def test_two_torchrun_nodes_count_five_test_clips_once(manifest, tmp_path):
    rows = read_csv(manifest)
    test = [row["path"] for row in rows[::11]]
    lines = [f"{r['path']},{r['label']},{'test' if r['path'] in test else 'train'}" for r in rows]
    (tmp_path / "m.csv").write_text("\n".join(["path,label,split", *lines]))
    recipe, port = ROOT / "recipes/AudioFolder", free_port()
    nodes = [
        subprocess.Popen(
            torchrun(
                *("--nnodes", 2, "--node_rank", node, "--master_port", port),
                *(recipe / "train.py", recipe / "hparams/ecapa.yaml", *TINY),
                *("--data_folder", tmp_path / "m.csv", "--data_root", manifest.parent),
                *("--output_folder", tmp_path / "run", "--cache_folder", tmp_path / f"cache{node}"),
                *("--number_of_epochs", 1, "--min_batches", 1, "--ckpt_interval_steps", 1),
            )
        )
        for node in (0, 1)
    ]
    assert [node.wait(240) for node in nodes] == [0, 0]
    assert results(tmp_path / "run")["test"]["count"] == 5
    listed = [row["path"] for row in read_csv(tmp_path / "run/predictions.csv")]
    assert listed == [str(manifest.parent / path) for path in test]
