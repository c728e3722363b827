"""Training on corpora of Speech Commands' size, which `common.speech_commands` builds.

    python benchmarks/corpus.py [two_ranks] [resume] [mixing] [memory] [whole]

`mixing` races the checkout that PROTOS_PEER names. Linux only.
"""

import itertools
import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from common import run_named, scratch, speech_commands

ROOT = Path(__file__).parents[1]
RECIPE = "recipes/SpeechCommands/hparams/{}.yaml"
TINY = ["--tiny", "--noprogressbar", "--number_of_epochs", 1]
PORTS = itertools.count(29_517)  # a killed rank's workers hold its port for some seconds
PREPARE = """
import sys, time
from pathlib import Path
import speechbrain_protos
from speechbrain_protos import open_experiment
recipe, data, folder = sys.argv[1:]
sys.path.append(str(Path(recipe).parents[1]))
from train import prepare_data
places = ["--data_folder", data, "--output_folder", f"{folder}/run", "--cache_folder", folder]
flags = [*places, "--tiny", "--noprogressbar", "--num_workers", "0"]
wall, cpu = time.perf_counter(), time.process_time()
with open_experiment([recipe, *flags], prepare_data=prepare_data) as experiment:
    figures = time.perf_counter() - wall, time.process_time() - cpu
WORK
print(*figures)
"""
MIX = """
    import itertools, speechbrain
    hparams = experiment.hparams
    brain = speechbrain_protos.PrototypeBrain(hparams["modules"], None, hparams)
    loader = brain.make_dataloader(experiment.datasets["train"], speechbrain.Stage.TRAIN)
    start, clips = time.process_time(), 0
    for batch in itertools.islice(loader, 60):
        clips += len(brain.compute_features(*brain.hparams.wav_augment(*batch.sig)).data)
    figures = [clips / (time.process_time() - start)]
"""


class Cost(NamedTuple):
    cpu_seconds: float
    megabytes: float


def start(*arguments: object, checkout: Path = ROOT, **environment: object) -> subprocess.Popen:
    environment |= {"PYTHONPATH": checkout, "OMP_NUM_THREADS": 1}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        **{"cwd": checkout, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True},
    )


def ranks(count: int, *arguments: object) -> list[subprocess.Popen]:
    """Each on a core of its own."""
    world = {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count, "MASTER_ADDR": "127.0.0.1"}
    world["MASTER_PORT"] = next(PORTS)
    processes = [start(*arguments, **world, RANK=n, LOCAL_RANK=n) for n in range(count)]
    for process, core in zip(processes, sorted(os.sched_getaffinity(0)), strict=False):
        os.sched_setaffinity(process.pid, {core})
    return processes


def cost(process: subprocess.Popen, until: str | None = None) -> Cost:
    """Of a process and its workers, to its end or until it prints `until`."""
    lines = []
    for line in process.stdout:
        lines.append(line)
        if until and until in line:
            os.kill(process.pid, signal.SIGKILL)
            break
    _, status, usage = os.wait4(process.pid, 0)
    assert until in lines[-1] if until else status == 0, "".join(lines)
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def figures(process: subprocess.Popen) -> list[float]:
    output, _ = process.communicate()
    assert process.returncode == 0, output
    return list(map(float, output.splitlines()[-1].split()))


def train(*arguments: object, folder: Path) -> list[object]:
    places = ["--output_folder", folder / "run", "--cache_folder", folder / "cache"]
    return ["-m", "speechbrain_protos", "train", *arguments, *places]


def two_ranks() -> None:
    """From listing the clips to a full cache."""
    arguments = "-c", PREPARE.replace("WORK", ""), RECIPE.format("ecapa"), speech_commands(10_583)
    one, two = (list(map(figures, ranks(count, *arguments, scratch()))) for count in (1, 2))
    for column, clock in enumerate(["on the clock", "in the busiest rank's CPU time"]):
        alone, shared = one[0][column], max(own[column] for own in two)
        print(f"{alone:.1f} s against {shared:.1f} s {clock}: {alone / shared:.2f} x faster")


def resume() -> None:
    """From the command to "Resuming", for a run that was killed after its first epoch."""
    commands = []
    for count in (200, 20_000):
        options = RECIPE.format("ecapa"), *TINY, "--debug"  # which shortens only the epochs
        commands.append(
            train(*options, "--data_folder", speech_commands(count), folder=(folder := scratch()))
        )
        cost(start(*commands[-1]), until="After epoch 2")
    rounds = [[cost(start(*c), "Resuming").cpu_seconds for c in commands] for _ in range(3)]
    print(f"{rounds}: {statistics.median(large / small for small, large in rounds):.2f} x the time")
    print(sum(path.is_file() for path in (folder / "cache").rglob("*")), "files in the cache")


def mixing() -> None:
    """The input of the AST recipe, which mixes waveforms."""
    arguments = "-c", PREPARE.replace("WORK", MIX), RECIPE.format("ast"), speech_commands(10_583)
    checkouts = ROOT, Path(os.environ["PROTOS_PEER"])
    (ours,), (theirs,) = (figures(start(*arguments, scratch(), checkout=c)) for c in checkouts)
    print(f"{ours:.0f} clips a CPU second against {theirs:.0f}: {ours / theirs:.1f} x faster")


def whole(count: int = 105_829) -> None:
    """An epoch of the ECAPA recipe on two ranks, killed at its first checkpoint, to its report."""
    recipe = RECIPE.format("ecapa"), "--data_folder", speech_commands(count), *TINY
    command = train(*recipe, "--ckpt_interval_steps", count // 2_000, folder=(folder := scratch()))
    processes = ranks(2, *command)
    while not any(folder.glob("run/save/CKPT*")):
        time.sleep(0.1)
        assert Path(f"/proc/{processes[0].pid}/stat").read_text().split()[2] != "Z", "it has ended"
    for process in processes:
        os.kill(process.pid, signal.SIGKILL)
    usages = [os.wait4(process.pid, 0)[2] for process in processes]
    before = [Cost(own.ru_utime + own.ru_stime, own.ru_maxrss / 1024) for own in usages]
    after = list(map(cost, ranks(2, *command)))
    files = [path.stat().st_size for path in (folder / "cache").rglob("*") if path.is_file()]
    print(f"{count:,} clips: {before} until the kill, then {after}")
    print(f"{len(files)} files of {sum(files) / 1e9:.1f} GB in the cache")
    print((folder / "run/log.txt").read_text(), flush=True)
    assert (folder / "run/report.html").exists()


def memory() -> None:
    """`whole` at a tenth of its size."""
    whole(10_583)


if __name__ == "__main__":
    run_named([two_ranks, resume, mixing, memory, whole])
