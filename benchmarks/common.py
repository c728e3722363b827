"""What the benchmarks share: the recordings, timing side by side, and a run without its report."""

import csv
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import torch
from scipy.io import wavfile

from speechbrain_protos.audit.findings import Audit
from speechbrain_protos.config.recipe import Request, compose
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.pipeline.experiment import Experiment
from speechbrain_protos.pipeline.publish import publish
from speechbrain_protos.pipeline.train import train
from speechbrain_protos.training.keys import UnreadKeys
from speechbrain_protos.training.run import Run

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SCRATCH = tempfile.TemporaryDirectory()
logging.disable(logging.WARNING)

# A small process starts the command, since a child inherits its parent's peak memory.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
if done.returncode:
    sys.exit(done.stdout or f"Status {done.returncode}")
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # at the peak


def cost_of(*arguments: object, python: object = sys.executable, **options: Any) -> Cost:
    """Run Python with these arguments. The options are those of `subprocess.run`."""
    command = [sys.executable, "-c", _MEASURE, *map(str, [python, *arguments])]
    return Cost(*map(float, subprocess.check_output(command, **options).split()))


def data(name: str) -> Path:
    if "PROTOS_DATA" not in os.environ:
        sys.exit("Set PROTOS_DATA to the folder of recordings (see docs/results.md).")
    return Path(os.environ["PROTOS_DATA"], name)


def rows(manifest: Path) -> list[dict[str, str]]:
    with manifest.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def scratch() -> Path:
    return Path(tempfile.mkdtemp(dir=SCRATCH.name))


def speech_commands(count: int) -> Path:
    """`count` clips in the release's layout: real ones, each shifted, scaled and with some noise.

    With PROTOS_RUNS set, they are kept there.
    """
    folder = Path(os.environ.get("PROTOS_RUNS", SCRATCH.name), f"commands-{count}")
    if (folder / "testing_list.txt").exists():
        return folder
    real = sorted(data("speech_commands").glob("[!_]*/*.flac"))
    wavs, draw = [soundfile.read(path, dtype="int16")[0] for path in real], np.random.default_rng(0)
    noise, names = draw.integers(-20, 21, 32_000), []
    for number in range(count):
        source = number * 997 % len(real)
        wav = np.roll(wavs[source], draw.integers(-800, 800)) * draw.uniform(0.4, 0.95)
        wav += noise[draw.integers(16_000) :][: len(wav)]
        names.append(f"{real[source].parent.name}/{number // 10:08x}_nohash_{number % 10}.wav")
        (folder / names[-1]).parent.mkdir(parents=True, exist_ok=True)
        wavfile.write(folder / names[-1], 16_000, wav.astype(np.int16))
    trained = {name.partition("/")[0]: name for name in names}.values()  # one of each word
    names = [name for name in names if name not in trained]
    valid, test = (round(count * part / 105_829) for part in (9_981, 11_005))
    (folder / "validation_list.txt").write_text("\n".join(names[:valid]))
    (folder / "testing_list.txt").write_text("\n".join(names[valid : valid + test]))
    return folder


def request(manifest: Path, encoder: str = "whisper", **overrides: Any) -> Request:
    """`train MANIFEST`, with these flags."""
    own = {"data_folder": manifest, "output_folder": scratch(), "noprogressbar": True}
    return Request(None, own | {"encoder": encoder} | overrides)


def checked(manifest: Path) -> Data:
    return Data(compose(request(manifest)).settings, progress=False)


def run_for(
    manifest: Path, encoder: str = "whisper", clips: Data | None = None, **overrides: Any
) -> Run:
    """`clips` stand in for the manifest's."""
    recipe = compose(request(manifest, encoder, **overrides))
    return Run(recipe, clips or Data(recipe.settings, progress=False))


def experiment_of(run: Run) -> Experiment:
    return Experiment(run, UnreadKeys(run.recipe, set()))


def scores_of(run: Run) -> dict[str, Any]:
    """Train, and write the scores with no model or report."""
    experiment = experiment_of(run)
    fit = experiment.fit_of(experiment.train())
    return publish(fit, Audit(), run.settings.output_folder, scores_only=True)


def model(corpus: str | Path, fold: int = 1, encoder: str = "whisper", **overrides: Any) -> Path:
    """A trained model's folder. With PROTOS_RUNS set, the runs are kept there for the next time."""
    manifest = corpus if isinstance(corpus, Path) else data(f"{corpus}.csv")
    name = [f"{key}={getattr(value, 'stem', value)}" for key, value in overrides.items()]
    runs = os.environ.get("PROTOS_RUNS", SCRATCH.name)
    folder = Path(runs, "_".join([manifest.stem, str(fold), encoder, *name]))
    if not (folder / "results.json").exists():
        train(request(manifest, encoder, test_fold=fold, output_folder=folder, **overrides))
    return folder / "model"


def experiment_for(manifest: Path, encoder: str, **overrides: Any) -> Experiment:
    """It gets its clips whole and unchanged, as its peers do."""
    plain = {"views": 0, "find_sound": False, "balance": False}
    return experiment_of(run_for(manifest, encoder, **plain, **overrides))


def seconds(work: Callable[[], object]) -> float:
    torch.get_device_module(DEVICE).synchronize()
    start = time.perf_counter()
    work()
    torch.get_device_module(DEVICE).synchronize()
    return time.perf_counter() - start


def race(
    name: str,
    ours: Callable[[], object],
    peer: Callable[[], object],
    rounds: int,
    warm: bool = True,
) -> None:
    """Time the two in turns, so that the machine's moods hit both, and print the median ratio."""
    if warm:
        ours(), peer()
    pairs = []
    for index in range(rounds):
        step = 1 if index % 2 else -1
        pairs.append([seconds(work) for work in (ours, peer)[::step]][::step])
    mine, theirs = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(a / b for a, b in pairs)
    verdict = f"{ratio:.3f} x its time, {1 / ratio:.2f} x faster"
    print(f"{name}: ours {mine:.4g} s, peer {theirs:.4g} s; {verdict}", flush=True)


def run_named(benchmarks: list[Callable[[], None]]) -> None:
    """Run the benchmarks named on the command line, or all of them."""
    by_name = {benchmark.__name__: benchmark for benchmark in benchmarks}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
