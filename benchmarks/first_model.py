"""The default `train` from an empty cache, in plain fp32 passes of its encoder over the corpus.

python benchmarks/first_model.py [commands] [esc10] [wall_time]

The ratios compare CPU seconds on one thread, and `train` includes starting Python.
"""

import os
import time

import torch
from common import Cost, cost_of, data, rows, run_named, scratch

from speechbrain_protos.audio import load_audio
from speechbrain_protos.encoders.batching import padded
from speechbrain_protos.encoders.whisper import WhisperEncoder

BATCH_SIZE = 32
AS_IF_NO_BF16 = """
import runpy, torch
torch.cpu._is_avx512_bf16_supported = lambda: False
runpy.run_module("speechbrain_protos", run_name="__main__")
"""


def train_cost(corpus: str, *flags: str, threads: int = 1, allow_bf16: bool = True) -> Cost:
    program = ["-m", "speechbrain_protos"] if allow_bf16 else ["-c", AS_IF_NO_BF16]
    command = [*program, "train", data(f"{corpus}.csv"), *flags, "--noprogressbar"]
    command += ["--output_folder", scratch(), "--cache_folder", scratch(), "--device", "cpu"]
    return cost_of(*command, env=os.environ | {"OMP_NUM_THREADS": str(threads)})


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
    costs = {"the default": train_cost(corpus), "ridge": train_cost(corpus, "--objective", "ridge")}
    if torch.cpu._is_avx512_bf16_supported():
        costs["the default, without bf16"] = train_cost(corpus, allow_bf16=False)
    print(f"{corpus}: one pass takes {one_pass:.1f} CPU s")
    for name, (_, seconds, _) in costs.items():
        print(f"  {name}: {seconds:.0f} CPU s, {seconds / one_pass:.2f} passes", flush=True)


def commands() -> None:
    in_passes("commands10")


def esc10() -> None:
    in_passes("esc10")


def wall_time() -> None:
    for corpus in ("commands10", "esc10"):
        print(f"{corpus}: {train_cost(corpus, threads=2).seconds:.0f} s on two threads")


if __name__ == "__main__":
    run_named([commands, esc10, wall_time])
