"""The default model on recordings unlike its training clips, on unknown sounds, and in `detect`.

python benchmarks/recordings.py [changes] [rejection] [calibration] [detection] [speed] [views]

Fold 1 is tested, unless PROTOS_FOLD names another.
"""

import os
from collections import deque
from pathlib import Path

import numpy as np
import soundfile
import torch
from common import data, hparams, model, race, rows, run_named, scratch
from sklearn.metrics import roc_auc_score

from speechbrain_protos import Classifier
from speechbrain_protos.audio import SAMPLE_RATE, load_audio
from speechbrain_protos.data import perturbations as change
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.scoring.metrics import scores
from speechbrain_protos.training.fit import fit_and_publish
from speechbrain_protos.training.recipe import train
from speechbrain_protos.training.run import Run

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
        models = {views: Classifier(model(corpus, FOLD, views=views)) for views in (0, 3)}
        for name, apply in trials.items():
            draw = np.random.default_rng(0)
            files, line = saved([apply(wav, draw) for wav, _ in tested]), f"{corpus}, {name}:"
            for views, classifier in models.items():
                pairs = zip(classifier.predict_files(files), tested, strict=True)
                line += (
                    f" {np.mean([a.label == label for a, (_, label) in pairs]):.1%} ({views} views)"
                )
            print(line, flush=True)


def rejection() -> None:
    """At a false-rejection rate of 5%: the 25 other words, and ESC-10's first seconds."""
    skipped = {row["label"] for row in rows(data("commands10.csv"))} | {"_background_noise_"}
    words = [p for p in data("speech_commands").glob("*/*") if p.parent.name not in skipped]
    sounds = saved([load_audio(data(r["path"]), 0, 1) for r in rows(data("esc10.csv"))[::2]])
    figures = []
    for fold in range(1, 6):
        classifier = Classifier(model("commands10", fold), false_rejection_rate=0.05)
        known = saved([wav for wav, _ in clips("commands10", fold)])
        answers = [list(classifier.predict_files(files)) for files in (known, words, sounds)]
        strangeness = [answer.strangeness for answer in answers[0] + answers[1]]
        auroc = roc_auc_score(np.arange(len(strangeness)) >= len(known), strangeness)
        figures.append([auroc, *(np.mean([a.rejected for a in part]) for part in answers)])
    for name, row in zip([1, 2, 3, 4, 5, "mean"], [*figures, np.mean(figures, 0)], strict=True):
        shares = "known {:.1%}, words {:.1%}, sounds {:.1%}".format(*row[1:])
        print(f"{name}: AUROC {row[0]:.3f}; rejected: {shares}")


def calibration() -> None:
    """Against a model whose probabilities are exactly right, on as many clips; five folds."""
    torch.manual_seed(0)
    for corpus, objective in [(c, "prototypes") for c in ("commands10", "esc10", "emodb")] + [
        ("emodb", "factors"),
        ("emodb", "joint"),
    ]:
        errors, shared = [], {}
        checked = Data(hparams(data(f"{corpus}.csv")).settings, progress=False)
        for fold in range(1, 6):
            chosen = hparams(data(f"{corpus}.csv"), objective=objective, test_fold=fold)
            fit_and_publish(Run(chosen, checked, shared), scores_only=True)
            answers = rows(chosen.settings.output_folder / "predictions.csv")
            sure = torch.tensor([float(row["probability"]) for row in answers])
            real = torch.tensor([int(row["correct"]) for row in answers])
            ideal = [torch.bernoulli(sure).long() for _ in range(200)]
            each = [
                scores(r, sure, torch.ones_like(r))["calibration_error"] for r in [real, *ideal]
            ]
            errors.append([each[0], np.mean(each[1:])])
        print(
            f"{corpus}, {objective}: {{:.1%}}, and if perfect {{:.1%}}".format(*np.mean(errors, 0)),
            flush=True,
        )


def scene(seed: int, room_db: float = -55) -> tuple[np.ndarray, list[tuple[float, float, str]]]:
    """Five minutes of pink noise, with 30 test words and 20 whole everyday sounds."""
    draw, words, sounds = np.random.default_rng(seed), clips("commands10"), clips("esc10")
    parts = [words[i] for i in draw.choice(len(words), 30, replace=False)]
    parts += [(sounds[i][0][:80_000], "") for i in draw.choice(len(sounds), 20, replace=False)]
    wav, truth = change.noise(300 * SAMPLE_RATE, 1, draw), []
    wav *= 10 ** (room_db / 20) / wav.std()
    for slot, index in enumerate(draw.permutation(50)):
        sound, label = parts[index]
        first = slot * 6 * SAMPLE_RATE + draw.integers(6 * SAMPLE_RATE - len(sound))
        wav[first : first + len(sound)] += sound
        truth += [(first / SAMPLE_RATE, (first + len(sound)) / SAMPLE_RATE, label)] * bool(label)
    return wav, truth


def detection() -> None:
    """A word is found if an event with its label overlaps it. Any other event is a false alarm."""
    classifier = Classifier(model("commands10", FOLD))
    for seed, room_db in enumerate([-55, -55, -55, -45, -45]):
        wav, truth = scene(seed, room_db)
        events = list(classifier.detect(*saved([wav])))
        found = sum(
            any(e.label == label and e.start < end and e.end > start for e in events)
            for start, end, label in truth
        )
        print(
            f"Noise at {room_db} dBFS: {found} found, {len(events) - found} false alarms",
            flush=True,
        )


def speed() -> None:
    """`detect` against `timeline`, on an hour."""
    classifier, (path,) = Classifier(model("commands10", FOLD)), saved([np.tile(scene(0)[0], 12)])
    sides = [lambda f=f: deque(f(path), maxlen=0) for f in (classifier.detect, classifier.timeline)]
    race("An hour", *sides, rounds=1, warm=False)


def views() -> None:
    """`train` on ESC-10 from an empty cache, against `--views 0`."""

    def run(**overrides: int) -> None:
        train(hparams(data("esc10.csv"), cache_folder=scratch(), **overrides))

    race("Training with views", run, lambda: run(views=0), rounds=1, warm=False)


if __name__ == "__main__":
    run_named([changes, rejection, calibration, detection, speed, views])
