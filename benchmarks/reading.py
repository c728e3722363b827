"""`check` on a folder of Speech Commands' size, against another checkout of this project.

python benchmarks/reading.py OTHER_CHECKOUT [CLIPS]
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from common import race, scratch


def one_second_noises(count: int) -> Path:
    folder, draw = scratch(), np.random.default_rng(0)
    for index in range(count):
        path = folder / f"word{index % 35}/{index}.wav"
        path.parent.mkdir(exist_ok=True)
        soundfile.write(path, draw.integers(-999, 999, 16_000, dtype=np.int16), 16_000)
    return folder


def check(checkout: Path, folder: Path) -> None:
    # `-m` looks in the working directory first.
    command = [sys.executable, "-m", "speechbrain_protos", "check", str(folder), "--noprogressbar"]
    subprocess.run(command, cwd=checkout, stdout=subprocess.DEVNULL, check=True)


if __name__ == "__main__":
    if len(sys.argv) < 2 or not Path(sys.argv[1], "speechbrain_protos").is_dir():
        sys.exit(__doc__)
    count = int(sys.argv[2]) if len(sys.argv) > 2 else 105_829
    folder = one_second_noises(count)
    ours, other = (partial(check, at, folder) for at in (Path(__file__).parents[1], sys.argv[1]))
    race(f"check on {count:,} clips", ours, other, rounds=2, warm=False)
