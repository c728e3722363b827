"""The CUDA paths. They run only where there is a GPU."""

import subprocess

import pytest
import torch
from helpers import TINY, free_port, read_csv, results, run_cli, torchrun, weights

from speechbrain_protos.config.objectives import OBJECTIVES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
AUGMENTED = ("--mixup", 0.5, "--time_mask", 5, "--frequency_mask", 5, "--time_shift", 3)
AUGMENTED += ("--noise", 0.01, "--freeze", "False", "--encoder_lr", 0.003)
STEPS = [("ecapa", objective, "bf16") for objective in OBJECTIVES if objective != "ridge"]
STEPS += [
    (encoder, "prototypes", p) for encoder in ("ast", "whisper", "ecapa") for p in ("fp32", "fp16")
]


@pytest.mark.parametrize(("encoder", "objective", "precision"), STEPS)
def test_mixed_precision_learns(manifest, tmp_path, encoder, objective, precision):
    choice = ("--encoder", encoder, "--objective", objective, "--precision", precision)
    run_cli("train", manifest, "--output_folder", tmp_path, *TINY, *AUGMENTED, *choice).succeeds()
    first, *_, last = results(tmp_path)["history"]
    assert last["train"]["loss"] < first["train"]["loss"]
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path).values())


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_ridge_on_a_frozen_encoder_in_half_precision(trained, precision):
    assert (
        results(trained("--objective", "ridge", "--precision", precision))["test"]["accuracy"] > 0.9
    )


@pytest.mark.parametrize("encoder", ["ast", "beats", "ecapa", "whisper", "wav2vec2"])
def test_a_model_from_the_gpu_answers_alike_on_the_cpu(trained, encoder):
    run = trained("--encoder", encoder, "--objective", "joint", "--precision", "bf16", *AUGMENTED)
    rows = read_csv(run / "predictions.csv")
    for device in ("cpu", "cuda"):
        again = run_cli(
            "predict", run / "model", *(r["path"] for r in rows), "--device", device
        ).rows
        found, expected = ([float(row["probability"]) for row in table] for table in (again, rows))
        assert found == pytest.approx(expected, abs=0.02)
    run_cli("explain", run / "model", rows[0]["path"], "--device", "cuda").succeeds()


@pytest.mark.parametrize(("ranks", "backend"), [(1, "nccl"), (2, "gloo")])
def test_ddp_on_one_gpu(manifest, tmp_path, ranks, backend):
    """NCCL refuses two ranks on one GPU, so those take gloo."""
    launch = ("--nproc_per_node", ranks, "--master_port", free_port(), "-m", "speechbrain_protos")
    train = ("train", manifest, "--output_folder", tmp_path, *TINY, "--encoder", "ecapa")
    options = ("--device", "cuda:0", "--distributed_backend", backend, "--precision", "bf16")
    subprocess.run(torchrun(*launch, *train, *options, "--grad_accumulation_factor", 2), check=True)
    assert results(tmp_path)["test"]["accuracy"] > 0.9


def test_the_step_compiles(trained):
    run = trained("--compile", "--encoder", "ast", *AUGMENTED)
    assert results(run)["test"]["accuracy"] > 0.9
