import subprocess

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


def test_beats_drops_layers_on_two_ranks(manifest, tmp_path):
    options = "{config: {encoder_layerdrop: 0.5}}"
    arguments = ["train", manifest, "--output_folder", tmp_path, *TINY, "--encoder", "beats"]
    arguments += ["--freeze", "False", "--encoder_options", options, "--number_of_epochs", 1]
    assert run_ranks([*arguments, "--grad_accumulation_factor", 3], ranks=2) == [0, 0]
    assert '"encoder_layerdrop": 0.5' in (tmp_path / "model/model.json").read_text()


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
