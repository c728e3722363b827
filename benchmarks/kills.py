"""Kill training at random moments, and check that each resumed run ends as the unbroken one.

    python benchmarks/kills.py [KILLS]

Each trial starts from an empty cache, with views, dropout, mixup, a SpeechBrain scheduler and a
loss that has parameters. It gets one `kill -9` at a uniformly random moment before its report ends.
"""

import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers import TINY, assert_same_weights, run_ranks, start_ranks, write_corpus

from speechbrain_protos.config.hparams import bundled_hparams

NOISY = ("--dropout", 0.2, "--mixup", 0.5, "--noise", 0.1, "--views", 2, "--objective", "center")
NOISY += ("--number_of_epochs", 4, "--min_batches", 4, "--ckpt_interval_steps", 1)
SCHEDULER = "lr_annealing: !new:speechbrain.nnet.schedulers.NewBobScheduler [0.01, 0.5, 0.3]\n"


def command(manifest: Path, run: Path) -> list:
    recipe = manifest.with_name("recipe.yaml")
    recipe.write_text(bundled_hparams("ecapa").read_text() + SCHEDULER)
    folders = ("--data_folder", manifest, "--output_folder", run, "--cache_folder", run / "cache")
    return ["train", recipe, *folders, *TINY, *NOISY]


def stage(run: Path) -> str:
    """Where a killed run was, from what it left."""
    if any(run.glob("save/.*")):
        return "saving"
    if (run / "predictions.csv").exists():
        return "exporting"
    return "training" if any(run.glob("save/CKPT*")) else "preparing"


def trials(folder: Path, manifest: Path, ranks: int, kills: int) -> None:
    for name in ("warm-up", "unbroken"):
        start = time.perf_counter()
        assert run_ranks(command(manifest, folder / name), ranks) == [0] * ranks
    duration, draw, stages = time.perf_counter() - start, random.Random(ranks), Counter()
    while stages.total() < kills:
        run = Path(tempfile.mkdtemp(dir=folder))
        processes = start_ranks(command(manifest, run), ranks)
        time.sleep(draw.uniform(0, duration))
        for process in draw.sample(processes, ranks):
            process.kill()
            process.join()
        if not (run / "results.json").exists():
            stages[stage(run)] += 1
            assert run_ranks(command(manifest, run), ranks) == [0] * ranks
            assert_same_weights(run, folder / "unbroken")
    print(f"{ranks} process(es): {kills} of {kills} identical; killed while {dict(stages)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        manifest = write_corpus(Path(scratch, "data"))
        for ranks in (1, 2):
            trials(Path(scratch, str(ranks)), manifest, ranks, int([*sys.argv, 30][1]))
