"""Time and peak memory of whole commands as their input grows, each under a cap of 3 GB.

python benchmarks/scaling.py [recording] [codebook] [comparison] [many_runs] [wide_table]
"""

import resource
import time

import numpy as np
import soundfile
from common import cost_of, data, model, run_named, scratch
from torch.nn.functional import normalize

from speechbrain_protos import ClassPrototypes

COMMAND = ["-m", "speechbrain_protos"]
MAX_BYTES = 3 << 30


def measure(name: str, *arguments: object) -> float:
    def cap_memory() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))

    cost = cost_of(*arguments, preexec_fn=cap_memory)
    print(f"{name}: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB", flush=True)
    return cost.seconds


def recording() -> None:
    """The default model on one minute, one hour and ten hours, at 44.1 kHz."""
    path, draw = scratch() / "long.wav", np.random.default_rng(0)
    for minutes in (1, 60, 600):
        with soundfile.SoundFile(path, "w", 44_100, 1) as file:
            for _ in range(6 * minutes):  # a second of noise in every ten
                file.write(draw.normal(0, 0.05, 441_000) * np.repeat([1] + [0.01] * 9, 44_100))
        for command in ["detect", "predict", "predict --timeline"][: 2 if minutes > 60 else 3]:
            measure(
                f"{command}, {minutes} min", *COMMAND, *command.split(), model("commands10"), path
            )


def codebook() -> None:
    """`spread` at the sizes of VoxCeleb's training sets, and just below where chirps take over."""
    for classes in (1_211, 3_999, 5_994, 7_205):
        start = time.process_time()
        codes = ClassPrototypes(classes, 192, "spread").codes
        seconds = time.process_time() - start
        codes = normalize(codes)
        cosine = (codes @ codes.T).fill_diagonal_(-1).max()
        print(f"{classes:,} classes at k = 192: {seconds:.2f} CPU s, largest cosine {cosine:.3f}")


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


def many_runs() -> None:
    """The peak memory of 3 and of 20 runs, with a frozen and with a trained encoder."""
    for name, flags in {
        "frozen": [],
        "trained": ["--freeze", False, "--debug", "--batch_size", 2],
    }.items():
        compare = [*COMMAND, "compare", data("emodb.csv"), "--objectives", "prototypes"]
        compare += ["--folds", 1, "--noprogressbar", "--cache_folder", scratch(), *flags]
        for runs in (1, 3, 20):  # the first fills the cache
            measure(f"{name}, {runs} runs", *compare, "--seeds", runs, "--output_folder", scratch())


def wide_table() -> None:
    """Reading a table with a column for each of AudioSet's 527 classes. No audio is opened."""
    path, draw = scratch() / "wide.csv", np.random.default_rng(0)
    script = "import sys; from speechbrain_protos.corpora import read_audio_folder as read\n"
    script += "assert len(read(sys.argv[1]).labels) == 527"
    marks = [",".join(np.where(row < 0.004, "1", "0")) for row in draw.random((5_000, 527))]
    for count in (5_000, 50_000, 500_000):
        with path.open("w") as file:
            print("path", *(f"class {number}" for number in range(527)), sep=",", file=file)
            file.writelines(f"{n}.wav,{marks[n % len(marks)]}\n" for n in range(count))
        measure(f"{count:,} rows", "-c", script, path)


if __name__ == "__main__":
    run_named([recording, codebook, comparison, many_runs, wide_table])
