"""Throughput of full-size encoders on a GPU, with the ESC-50 recipes' batches and augmentation.

    python benchmarks/gpu.py

The weights are random, and the clips are 1,920 five-second noises, read from the disk cache.
"""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import soundfile
import speechbrain as sb
from common import experiment_for, scratch, seconds
from torch.utils.data import DataLoader

from speechbrain_protos.data import cache
from speechbrain_protos.data.batch import ClipBatch

BEATS = {"deep_norm": True, "relative_position_embedding": True, "gru_rel_pos": True}
ENCODERS = {"ast": ({"source": None, "frames": 512}, 48), "beats": ({"config": BEATS}, 128)}
waits: list[float] = []


def timed(loader: DataLoader) -> Iterator[ClipBatch]:
    """Note how long the loop waits for each batch. The GPU may be busy meanwhile."""
    start = time.perf_counter()
    for batch in loader:
        waits.append(time.perf_counter() - start)
        yield batch
        start = time.perf_counter()


if __name__ == "__main__":
    cache.MEMORY_BYTES = 0
    folder, draw = scratch(), np.random.default_rng(0)
    for index in range(2_400):
        (folder / str(index % 50)).mkdir(exist_ok=True)
        soundfile.write(folder / f"{index % 50}/{index}.wav", draw.normal(0, 0.1, 80_000), 16_000)

    for encoder, (options, size) in ENCODERS.items():
        for precision in ("fp32", "bf16"):
            experiment = experiment_for(
                folder,
                encoder,
                **{"encoder_options": options, "encoder_source": None, "freeze": False},
                **{"embedding_dim": None, "hidden_dim": 0, "min_batches": 1, "valid_fraction": 0},
                **{"frequency_mask": 24, "time_mask": 96, "number_of_epochs": 1},
                batch_size=size,
                precision=precision,
            )
            brain = experiment.train()  # warms up
            waits.clear()
            loader = brain.make_dataloader(experiment.datasets["train"], sb.Stage.TRAIN)
            next(iter(loader))  # starts the workers
            elapsed = seconds(partial(brain._train_stage, timed(loader)))
            loader.close()
            print(
                f"{encoder}, {precision}: {len(waits) * size / elapsed:.0f} clips a second, "
                f"{sum(waits) / elapsed:.1%} of the time waiting for data",
                flush=True,
            )
