"""The default swap against none, over optimisers and the activation that ends the embedding.

    python benchmarks/optimisers.py [SEEDS]

A small x-vector and a linear classifier learn the ten commands for 14 epochs. Fold 1 is tested, and
folds 3 to 5 are trained on. The pull's rule was chosen on fold 2.
"""

import sys
from contextlib import redirect_stderr
from functools import partial
from io import StringIO

import numpy as np
import speechbrain as sb
import torch
from common import data, rows, scratch
from speechbrain.lobes.features import Fbank
from speechbrain.lobes.models.Xvector import Xvector
from torch import nn, optim

from speechbrain_protos import PrototypeSwap
from speechbrain_protos.audio import load_audio
from speechbrain_protos.files import read_json

EPOCHS, DIM = 14, 96
OPTIMISERS = {
    "SGD 0.1": partial(optim.SGD, lr=0.1, momentum=0.9),
    "SGD 0.01": partial(optim.SGD, lr=0.01, momentum=0.9),
    "Adam 0.001": partial(optim.Adam, lr=0.001),
    "Adam 0.01": partial(optim.Adam, lr=0.01),
    "RMSprop 0.001": partial(optim.RMSprop, lr=0.001),
}
PAIRS = [
    *(("SGD 0.1", kind) for kind in (nn.ReLU, nn.LeakyReLU, nn.Identity, nn.ReLU6, nn.Hardtanh)),
    *(("SGD 0.01", kind) for kind in (nn.Tanh, nn.ReLU6, nn.Hardtanh)),
    ("Adam 0.001", nn.Identity),
    ("Adam 0.001", nn.Sigmoid),
    ("Adam 0.01", nn.ReLU),
    ("RMSprop 0.001", nn.GELU),
]


class Recipe(sb.Brain):
    def compute_forward(self, batch, stage):
        return self.modules.classifier(self.modules.embedding_model(batch["features"]))[:, 0]

    def compute_objectives(self, logits, batch, stage):
        return nn.functional.cross_entropy(logits, batch["label"])

    def on_stage_start(self, stage, epoch=None):
        if stage == sb.Stage.TRAIN:  # down to a tenth, as in SpeechBrain's recipe
            rate = self.optimizer.defaults["lr"] * (1 - 0.9 * (epoch - 1) / (EPOCHS - 1))
            self.optimizer.param_groups[0]["lr"] = rate


def splits() -> tuple[list[dict], list[dict]]:
    table, train, test = rows(data("commands10.csv")), [], []
    names, fbank = sorted({row["label"] for row in table}), Fbank(n_mels=24, hop_length=20)
    for row in table:
        wav = np.pad(load_audio(data(row["path"])), (0, 16_000))[:16_000]
        features = fbank(torch.tensor(wav)[None])[0]
        item = {"features": features - features.mean(dim=0), "label": names.index(row["label"])}
        if row["fold"] != "2":
            (test if row["fold"] == "1" else train).append(item)
    return train, test


def scores(objective: str, optimiser: str, activation: type, seed: int) -> list[float]:
    sb.utils.seed_everything(seed, verbose=False)
    xvector = Xvector(in_channels=24, tdnn_channels=[48, 48, 48, 48, 128], lin_neurons=DIM)
    modules = {
        "embedding_model": nn.Sequential(xvector, activation()),
        "classifier": nn.Linear(DIM, 10),
    }
    folder, swap = scratch(), PrototypeSwap(objective=objective)
    with redirect_stderr(StringIO()):
        brain = Recipe(modules, OPTIMISERS[optimiser], {"output_folder": folder}, {"device": "cpu"})
        loader = {"batch_size": 32, "shuffle": True, "drop_last": True}
        brain.fit(range(1, EPOCHS + 1), TRAIN, None, False, loader)
        brain.evaluate(TEST, progressbar=False, test_loader_kwargs={"batch_size": 64})
    swap.remove()
    test = read_json(folder / "protos/results.json")["test"]
    return [100 * test["accuracy"], 100 * test["pair_eer"]]


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    TRAIN, TEST = splits()
    seeds = range(1, 1 + int([*sys.argv, 5][1]))
    for optimiser, activation in PAIRS:
        cells = []
        for objective in ("none", "prototypes"):
            figures = np.array([scores(objective, optimiser, activation, seed) for seed in seeds])
            means, deviations = figures.mean(axis=0), figures.std(axis=0, ddof=1)
            cells += [f"{m:.1f} ± {d:.1f}" for m, d in zip(means, deviations, strict=True)]
        print(f"| {optimiser} | {activation.__name__} | {' | '.join(cells)} |", flush=True)
