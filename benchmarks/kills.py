"""Kill training at random moments, and check that each resumed run ends as the unbroken one.

    python benchmarks/kills.py [KILLS]

Our trainer starts from an empty cache, with views, dropout, mixup, a SpeechBrain scheduler and a
loss that has parameters. A stock recipe is swapped to `center`. Each trial gets one `kill -9`, at a
uniformly random moment before its results are written.
"""

import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers import ROOT, TINY, run_ranks, start_ranks, weights, write_corpus

NOISY = ("--dropout", 0.2, "--mixup", 0.5, "--noise", 0.1, "--views", 2, "--objective", "center")
NOISY += ("--number_of_epochs", 4, "--min_batches", 4, "--ckpt_interval_steps", 1)
SCHEDULER = "lr_annealing: !new:speechbrain.nnet.schedulers.NewBobScheduler [0.01, 0.5, 0.3]\n"


def training(manifest: Path, run: Path) -> list:
    recipe = manifest.with_name("recipe.yaml")
    recipe.write_text("encoder: ecapa\n" + SCHEDULER)
    folders = ("--data_folder", manifest, "--output_folder", run, "--cache_folder", run / "cache")
    return ["train", recipe, *folders, *TINY, *NOISY]


def swapping(run: Path) -> list:
    # With no dropout, since SpeechBrain does not checkpoint the random state.
    own = ("--output_folder", run, "--dropout", 0, "--epochs", 60, "--noprogressbar")
    recipe = (ROOT / "tests/stock_recipe" / name for name in ("train.py", "hparams.yaml"))
    return ["swap", "--objective", "center", *recipe, *own]


def learnt(run: Path) -> list[dict]:
    if (run / "model").exists():
        return [weights(run)]
    last = max(run.glob("save/CKPT*"))
    return [
        torch.load(last / f"{name}.ckpt") for name in ("embedding_model", "head", "protos_loss")
    ]


def stage(run: Path) -> str:
    """Where a killed run was, from what it left."""
    if any(run.glob("save/.*")):
        return "saving"
    if any(run.rglob("predictions.csv")):
        return "exporting"
    return "training" if any(run.glob("save/CKPT*")) else "preparing"


def trials(name: str, command: Callable[[Path], list], folder: Path, ranks: int) -> None:
    for unbroken in (folder / name / "warm-up", folder / name / "unbroken"):
        start = time.perf_counter()
        assert run_ranks(command(unbroken), ranks) == [0] * ranks
    duration, draw, outcomes = time.perf_counter() - start, random.Random(ranks), Counter()
    while outcomes.total() < int([*sys.argv, 30][1]):
        run = Path(tempfile.mkdtemp(dir=folder))
        processes = start_ranks(command(run), ranks)
        time.sleep(draw.uniform(0, duration))
        for process in draw.sample(processes, ranks):
            process.kill()
            process.join()
        if not any(run.rglob("results.json")):
            when = stage(run)
            statuses = run_ranks(command(run), ranks)
            assert statuses == [0] * ranks and any(run.rglob("results.json"))
            torch.testing.assert_close(learnt(run), learnt(unbroken), rtol=0, atol=0)
            outcomes[when] += 1
    print(f"{name}: all identical; killed while {dict(outcomes)}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        ours = partial(training, write_corpus(Path(scratch, "data")))
        trials("a swapped recipe", swapping, Path(scratch), ranks=1)
        trials("one process", ours, Path(scratch), ranks=1)
        trials("two ranks", ours, Path(scratch), ranks=2)
