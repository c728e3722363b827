"""Time and peak memory of whole commands, as their input grows.

python benchmarks/scaling.py [corpus] [recording] [codebook] [comparison]
"""

import os
import subprocess
import sys
import time

import numpy as np
import soundfile
from common import data, run_named, scratch

COMMAND = ["-m", "speechbrain_protos"]


def measure(name: str, *arguments: object) -> float:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds = time.perf_counter() - start
    print(f"{name}: {seconds:.0f} s, {usage.ru_maxrss / 1024:.0f} MB", flush=True)
    return seconds


def corpus() -> None:
    """A cold run of one epoch with a tiny ECAPA, on a tenth of Speech Commands' count and all."""
    folder, draw = scratch(), np.random.default_rng(0)
    lines = ["path,label,speaker"]
    for index in range(105_829):
        samples = draw.integers(-999, 999, 16_000, dtype=np.int16)
        soundfile.write(folder / f"{index}.wav", samples, 16_000)
        lines.append(f"{index}.wav,word{index % 35},{index // 40}")
    times = []
    for count in (10_583, 105_829):
        (folder / "clips.csv").write_text("\n".join(lines[: count + 1]))
        run = ["train", folder / "clips.csv", "--output_folder", scratch(), "--noprogressbar"]
        run += ["--cache_folder", scratch(), "--encoder", "ecapa", "--tiny", "--batch_size", 128]
        times.append(measure(f"{count:,} clips", *COMMAND, *run, "--number_of_epochs", 1))
    print(f"{times[1] / times[0]:.1f} x the time")


def recording() -> None:
    """`predict` with the default model, on one minute and on one hour at 44.1 kHz."""
    run, draw = scratch(), np.random.default_rng(0)
    train = ["train", data("emodb.csv"), "--output_folder", run, "--debug", "--noprogressbar"]
    measure("training", *COMMAND, *train)
    for minutes in (1, 60):
        with soundfile.SoundFile(run / "long.wav", "w", 44_100, 1) as file:
            for _ in range(minutes):
                file.write(draw.normal(0, 0.05, 60 * 44_100))
        measure(f"{minutes} min", *COMMAND, "predict", run / "model", run / "long.wav")


def codebook() -> None:
    """`spread` at VoxCeleb's size."""
    script = (
        "import sys; from speechbrain_protos import ClassPrototypes\n"
        "codes = ClassPrototypes(7205, 192, 'spread').codes\n"
        "print('largest cosine', (codes @ codes.T).fill_diagonal_(-1).max(), file=sys.stderr)"
    )
    measure("7,205 classes at k = 192", "-c", script)


def comparison() -> None:
    """Two objectives × five folds × three seeds against one `train`, both from an empty cache."""
    times = [
        measure(
            command,
            *(*COMMAND, command, data("esc10.csv"), "--noprogressbar"),
            *("--output_folder", scratch(), "--cache_folder", scratch()),
        )
        for command in ("train", "compare")
    ]
    print(f"{times[1] / times[0]:.2f} x the time")


if __name__ == "__main__":
    run_named([corpus, recording, codebook, comparison])
