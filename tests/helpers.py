import contextlib
import csv
import gc
import io
import json
import multiprocessing
import os
import socket
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import torch
from matplotlib.figure import Figure

from speechbrain_protos.audit import robustness
from speechbrain_protos.cli import main
from speechbrain_protos.config.recipe import Request, compose
from speechbrain_protos.corpora import copies
from speechbrain_protos.data import perturbations
from speechbrain_protos.data.table import ClipTable

ROOT = Path(__file__).parents[1]
TINY = ("--tiny", "--number_of_epochs", 6, "--min_batches", 10, "--warmup_steps", 5, "--lr", 0.01)
TINY += ("--batch_size", 8, "--views", 0, "--noprogressbar")
PITCHES = {"low": 110, "middle": 200, "high": 360}


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def succeeds(self):
        assert self.status == 0, self.err
        return self

    def fails(self, *phrases):
        assert self.status != 0
        assert "Traceback" not in self.err, self.err
        for phrase in phrases:
            assert phrase in self.err, self.err
        return self

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))


def run_cli(*arguments):
    """Run the command in this process. An error that would be a traceback fails the test."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main(list(map(str, arguments)))
        except SystemExit as leaving:
            status = leaving.code or 0
    return Result(status, out.getvalue(), err.getvalue())


def make_quick(set_attribute=setattr):
    """Spare a tiny run the work that would take most of its time.

    Plots are still made, and `real_reports` renders them too. The buzzes are so alike that each
    run would compare a hundred pairs of them again.
    """
    sound_alike, known = copies._sound_alike, {}

    def remembered(*pair):
        key = tuple(clip.audio_id for clip in pair)
        if key not in known:
            known[key] = sound_alike(*pair)
        return known[key]

    set_attribute(copies, "_sound_alike", remembered)
    set_attribute(Figure, "savefig", lambda *arguments, **options: None)
    set_attribute(robustness, "MAX_CLIPS", 1)
    gc.set_threshold(50_000, 20, 100)  # torch has many objects


def start_ranks(arguments, ranks=1, prepare=None):
    """Start the command in processes set up as torchrun's are, with their imports already done.

    Each calls `prepare` first, which is where a test plants a fault.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["speechbrain_protos.pipeline.train", "torch._dynamo", "sklearn.metrics", "helpers"]
    )
    processes, port = [], free_port()
    for rank in range(ranks):
        environment = dict(os.environ)
        if ranks > 1:
            environment |= {"RANK": rank, "LOCAL_RANK": rank, "MASTER_PORT": port}
            environment |= {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
            environment |= {"MASTER_ADDR": "127.0.0.1"}
        task = (list(map(str, arguments)), environment, prepare)
        processes.append(context.Process(target=_rank, args=task))
        processes[-1].start()
    return processes


def _rank(arguments, environment, prepare):
    os.environ.update({name: str(value) for name, value in environment.items()})
    torch.set_num_threads(1)
    make_quick()
    if prepare:
        prepare()
    main(arguments)


def run_ranks(arguments, ranks=1, prepare=None):
    """The exit statuses, by rank."""
    processes = start_ranks(arguments, ranks, prepare)
    for process in processes:
        process.join(240)
        process.kill()
    return [process.exitcode for process in processes]


def torchrun(*arguments):
    address = ("--master_addr", "127.0.0.1", "--local_addr", "127.0.0.1")
    return [sys.executable, "-m", "torch.distributed.run", *address, *map(str, arguments)]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def buzz(pitch, seconds=0.5, rate=16_000, level=0.1, seed=0):
    time = np.arange(round(seconds * rate)) / rate
    harmonics = sum(np.sin(2 * np.pi * n * pitch * time) / n for n in range(1, 9))
    return level * (harmonics + 0.02 * np.random.default_rng(seed).normal(size=len(time)))


def room(seconds, level=1e-3, seed=0):
    noise = perturbations.noise(round(seconds * 16_000), 1, np.random.default_rng(seed))
    return level * noise / noise.std()


def placed(background, *sounds):
    wav = background.copy()
    for start, sound in sounds:
        wav[round(start * 16_000) :][: len(sound)] += sound
    return wav


def write_audio(path, samples=None, rate=16_000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, buzz(200, rate=rate) if samples is None else samples, rate, **options)
    return path


def write_corpus(folder, pitches=PITCHES, speakers=8, durations=(0.4, 0.5, 0.7)):
    draw, rows = np.random.default_rng(0), []
    for number, (label, pitch) in enumerate(pitches.items()):
        for speaker in range(speakers):
            for take in range(2):
                name = f"class{number}/s{speaker}_{take}.wav"
                seconds, level = draw.choice(durations), draw.uniform(0.02, 0.3)
                samples = buzz(
                    pitch * draw.uniform(0.93, 1.07), seconds, level=level, seed=len(rows)
                )
                write_audio(folder / name, samples)
                size = "big" if level > 0.16 else "small"
                rows.append([name, label, f"s{speaker}", speaker % 4 + 1, size])
    with (folder / "buzzes.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["path", "label", "speaker", "fold", "size"], *rows])
    return folder / "buzzes.csv"


def composed(path=None, **overrides):
    """The whole recipe that a file, or a preset, stands for with these overrides."""
    return compose(Request(path, {"data_folder": "d", "output_folder": "o"} | overrides))


def check_audio(corpus):
    table = ClipTable(corpus)
    return table.corpus, table.findings


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def results(run):
    return json.loads((run / "results.json").read_text(encoding="utf-8"))


def weights(run):
    return torch.load(run / "model/weights.ckpt")


def mean_gradients(run):
    """Adam's first moments. Unlike its steps, they show a gradient of the wrong size."""
    (path,) = run.glob("save/CKPT*/optimizer.ckpt")
    return [state["exp_avg"] for state in torch.load(path)["state"].values()]


def assert_same_weights(first, second, **tolerance):
    torch.testing.assert_close(
        weights(first), weights(second), **{"rtol": 0, "atol": 0, **tolerance}
    )
