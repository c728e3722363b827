"""Running the stock recipe, with and without a swap."""

import runpy
import sys

import pytest
import torch
from helpers import ROOT, run_cli

SCRIPT, HPARAMS = ROOT / "tests/stock_recipe/train.py", ROOT / "tests/stock_recipe/hparams.yaml"


@pytest.fixture(autouse=True)
def interpreter_state(monkeypatch):
    """The launcher takes over the process, as `python train.py` would."""
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setenv("SB_GLOBAL_SEED", "0")
    # Drawing takes most of such a run's time.
    for plot in ("plots.learning_curves", "plots.heat_maps", "scatter.around_prototypes"):
        monkeypatch.setattr(f"speechbrain_protos.reporting.{plot}", lambda *_: b"")


def own(folder, *arguments, hparams=HPARAMS):
    sys.argv = [str(part) for part in (SCRIPT, hparams, "--output_folder", folder, *arguments)]
    runpy.run_path(str(SCRIPT), run_name="__main__")


def swap(folder, *arguments, options=(), hparams=HPARAMS):
    return run_cli("swap", *options, SCRIPT, hparams, "--output_folder", folder, *arguments)


def checkpoint(folder):
    (saved,) = folder.glob("save/CKPT*")
    tensors = {name: torch.load(saved / f"{name}.ckpt") for name in ("embedding_model", "head")}
    return sorted(path.name for path in saved.iterdir()), tensors


def launch_here(arguments, log, ranks):
    """Stands in for a comparison's subprocess, which would import torch for each run."""
    result = run_cli(*arguments)
    log.write_text(result.out + result.err)
    return result.status
