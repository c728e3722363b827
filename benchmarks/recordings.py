"""The default model on recordings unlike its training clips, and its calibration.

python benchmarks/recordings.py [changes] [calibration] [views]

Fold 1 is tested, unless PROTOS_FOLD names another.
"""

import os
from pathlib import Path

import numpy as np
import soundfile
import torch
from common import data, model, race, request, rows, run_for, run_named, scores_of, scratch

from speechbrain_protos import Classifier
from speechbrain_protos.audio import SAMPLE_RATE, load_audio
from speechbrain_protos.data import perturbations as change
from speechbrain_protos.pipeline.train import train
from speechbrain_protos.tasks.one_label import OneLabel

FOLD = int(os.environ.get("PROTOS_FOLD", 1))


def clips(corpus: str, fold: int = FOLD) -> list[tuple[np.ndarray, str]]:
    tested = [row for row in rows(data(f"{corpus}.csv")) if row["fold"] == str(fold)]
    return [(load_audio(data(row["path"])), row["label"]) for row in tested]


def saved(wavs: list[np.ndarray]) -> list[Path]:
    """As 16-bit files, the way that a recorder would leave them."""
    paths = [(folder / f"{n}.wav") for folder in [scratch()] for n in range(len(wavs))]
    for path, wav in zip(paths, wavs, strict=True):
        soundfile.write(path, wav / max(1, np.abs(wav).max()), SAMPLE_RATE)
    return paths


def changes() -> None:
    """Every test clip under each change. Views hold none of the last three."""
    tap = load_audio(data("speech_commands/_background_noise_/running_tap.flac"))
    trials = change.TEST_PERTURBATIONS | {
        "a running tap at 10 dB SNR": lambda wav, draw: change.mixed(
            wav, np.resize(np.roll(tap, draw.integers(len(tap))), len(wav)), 10
        )
    }
    for corpus in ("commands10", "esc10"):
        tested = clips(corpus)
        models = {views: Classifier(model(corpus, FOLD, views=views)) for views in (0, "auto")}
        for name, apply in trials.items():
            draw = np.random.default_rng(0)
            files, line = saved([apply(wav, draw) for wav, _ in tested]), f"{corpus}, {name}:"
            for views, classifier in models.items():
                pairs = zip(classifier.predict_files(files), tested, strict=True)
                line += (
                    f" {np.mean([a.label == label for a, (_, label) in pairs]):.1%} ({views} views)"
                )
            print(line, flush=True)


def calibration() -> None:
    """Against a model whose probabilities are exactly right, on as many clips; five folds."""
    torch.manual_seed(0)
    for corpus, objective in [(c, "prototypes") for c in ("commands10", "esc10", "emodb")] + [
        ("emodb", "factors"),
        ("emodb", "joint"),
    ]:
        errors, manifest = [], data(f"{corpus}.csv")
        for fold in range(1, 6):
            scores_of(run := run_for(manifest, objective=objective, test_fold=fold))
            answers = rows(run.settings.output_folder / "predictions.csv")
            sure = torch.tensor([float(row["probability"]) for row in answers])
            real = torch.tensor([int(row["correct"]) for row in answers])
            ideal = [torch.bernoulli(sure).long() for _ in range(200)]
            each = [
                OneLabel().scores(np.ones(len(r), int), np.c_[r, sure])["calibration_error"]
                for r in [real, *ideal]
            ]
            errors.append([each[0], np.mean(each[1:])])
        print(
            f"{corpus}, {objective}: {{:.1%}}, and if perfect {{:.1%}}".format(*np.mean(errors, 0)),
            flush=True,
        )


def views() -> None:
    """`train` on ESC-10 from an empty cache, against `--views 0`."""

    def run(**overrides: int) -> None:
        train(request(data("esc10.csv"), cache_folder=scratch(), **overrides))

    race("Training with views", run, lambda: run(views=0), rounds=1, warm=False)


if __name__ == "__main__":
    run_named([changes, calibration, views])
