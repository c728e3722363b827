"""The default `train` from an empty cache, in plain fp32 passes of its encoder over the corpus.

python benchmarks/first_model.py [commands] [esc10] [wall_time]

The ratios compare CPU seconds on one thread, and `train` includes starting Python.
"""

import os
import resource
import subprocess
import sys
import time

import torch
from common import data, rows, run_named, scratch

from speechbrain_protos.audio import load_audio
from speechbrain_protos.encoders.batching import padded
from speechbrain_protos.encoders.whisper import WhisperEncoder

BATCH_SIZE = 32
AS_IF_NO_BF16 = """
import runpy, torch
torch.cpu._is_avx512_bf16_supported = lambda: False
runpy.run_module("speechbrain_protos", run_name="__main__")
"""


def train_seconds(corpus: str, threads: int, allow_bf16: bool = True) -> tuple[float, float]:
    """CPU seconds, and wall seconds."""
    program = ["-m", "speechbrain_protos"] if allow_bf16 else ["-c", AS_IF_NO_BF16]
    command = [sys.executable, *program, "train", data(f"{corpus}.csv")]
    command += ["--output_folder", scratch(), "--cache_folder", scratch(), "--device", "cpu"]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    cpu_before, start = children_cpu_seconds(), time.perf_counter()
    subprocess.run([*command, "--noprogressbar"], env=environment, check=True)
    return children_cpu_seconds() - cpu_before, time.perf_counter() - start


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def pass_seconds(encoder: WhisperEncoder, corpus: str) -> float:
    """CPU seconds to encode every clip, once it is in memory."""
    paths = [data(row["path"]) for row in rows(data(f"{corpus}.csv"))]
    wavs = sorted((torch.from_numpy(load_audio(path)) for path in paths), key=len)
    start = time.process_time()
    for first in range(0, len(wavs), BATCH_SIZE):
        encoder(*padded(wavs[first : first + BATCH_SIZE]))
    return time.process_time() - start


def in_passes(corpus: str) -> None:
    torch.set_num_threads(1)
    encoder = WhisperEncoder().freeze()
    one_pass = pass_seconds(encoder, corpus)
    for allow_bf16 in (True, False) if torch.cpu._is_avx512_bf16_supported() else (False,):
        training, _ = train_seconds(corpus, threads=1, allow_bf16=allow_bf16)
        print(
            f"{corpus}: train {training:.0f} CPU s, one pass {one_pass:.1f} s: "
            f"{training / one_pass:.2f} passes, {'with' if allow_bf16 else 'without'} bf16",
            flush=True,
        )


def commands() -> None:
    in_passes("commands10")


def esc10() -> None:
    in_passes("esc10")


def wall_time() -> None:
    for corpus in ("commands10", "esc10"):
        print(f"{corpus}: {train_seconds(corpus, threads=2)[1]:.0f} s on two threads", flush=True)


if __name__ == "__main__":
    run_named([commands, esc10, wall_time])
