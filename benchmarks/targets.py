"""Numbers as targets, on unseen speakers. Three numbers are set in each clip, and one is measured.

python benchmarks/targets.py [against_ridge_cv] [first_model]

Every fold is tested in turn, unless PROTOS_FOLDS lists some, as in 1,2.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import parselmouth
import soundfile
from common import data, experiment_of, race, request, rows, run_for, run_named, scratch
from detection import FOLDS, KEPT, manifest
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from speechbrain_protos.audio import SAMPLE_RATE, load_audio
from speechbrain_protos.data.perturbations import filtered, mixed, noise, reverberant
from speechbrain_protos.pipeline.train import train
from speechbrain_protos.tasks.concordance import regression_scores
from speechbrain_protos.training.run import Run

TARGETS = ["rt60", "snr", "tempo", "pitch"]


def with_numbers(corpus: str) -> Path:
    """Seconds of reverberation, dB over the noise, the change of tempo, and the median in Hz."""
    name = f"{corpus}_numbers"
    if (KEPT / f"{name}.csv").exists():
        return KEPT / f"{name}.csv"
    draw, listed = np.random.default_rng(0), []
    (KEPT / name).mkdir(exist_ok=True)
    for number, row in enumerate(rows(data(f"{corpus}.csv"))):
        rt60, snr, tempo = draw.uniform([0.1, 5, 0.7], [1.0, 40, 1.4]).round(2)
        sound = parselmouth.Sound(load_audio(data(row["path"])), SAMPLE_RATE)
        hz = sound.to_pitch().selected_array["frequency"]
        wav = sound.lengthen(factor=1 / tempo).values[0]
        wav = mixed(reverberant(wav, rt60, draw), noise(len(wav), draw.uniform(0, 2), draw), snr)
        path = KEPT / name / f"{number}.flac"
        soundfile.write(path, wav / np.abs(wav).max() * draw.uniform(0.2, 0.9), SAMPLE_RATE)
        pitch = round(np.median(hz[hz > 0])) if hz.any() else ""
        values = dict(zip(TARGETS, (rt60, snr, tempo, pitch), strict=True))
        listed.append({"path": path, "speaker": row["speaker"], "fold": row["fold"], **values})
    return manifest(name, listed)


def sounds_with_numbers() -> Path:
    """ESC-10, cut to a random length, and with a random bandwidth in kHz, level and noise."""
    name = "esc10_numbers"
    if (KEPT / f"{name}.csv").exists():
        return KEPT / f"{name}.csv"
    draw, listed = np.random.default_rng(0), []
    (KEPT / name).mkdir(exist_ok=True)
    for number, row in enumerate(rows(data("esc10.csv"))):
        seconds, khz, level, snr = draw.uniform([1, 2, -50, 0], [5, 8, -30, 30]).round(2)
        wav = load_audio(data(row["path"]))[: round(seconds * SAMPLE_RATE)]
        wav = filtered(mixed(wav, noise(len(wav), 1, draw), snr), 0, 1_000 * khz)
        path = KEPT / name / f"{number}.flac"
        soundfile.write(path, wav / max(wav.std(), 1e-9) * 10 ** (level / 20), SAMPLE_RATE)
        values = {"seconds": seconds, "bandwidth": khz, "level": level, "snr": snr}
        listed.append({"path": path, "group": row["group"], "fold": row["fold"], **values})
    return manifest(name, listed)


def against_ridge_cv() -> None:
    """The baseline has a penalty for each target, and the same standardised features."""
    for corpus in (with_numbers("emodb"), with_numbers("commands10"), sounds_with_numbers()):
        names, truth, answers = list(rows(corpus)[0])[3:], [], defaultdict(list)
        covered = defaultdict(list)
        for fold in FOLDS:
            for name, flags in {"epochs": {"objective": "prototypes"}, "default": {}}.items():
                run = run_for(corpus, test_fold=fold, targets=names, **flags)
                experiment = experiment_of(run)
                test = experiment.fit_of(experiment.train()).test
                errors = np.abs(test.scores - run.task.truth(test.labels))
                margins = np.array([scale.margin for scale in run.task.scales])
                answers[name].append(test.scores)
                covered[name].append(np.where(np.isnan(errors), np.nan, errors <= margins))
            answers["RidgeCV"].append(by_ridge_cv(run))
            truth.append(run.task.truth(test.labels))
        truth, baseline = np.vstack(truth), np.vstack(answers["RidgeCV"])
        print(f"{corpus.stem}: {', '.join(names)}")
        for name, by_fold in answers.items():
            predicted = np.vstack(by_fold)
            ccc = [
                regression_scores(*pair)["ccc"] for pair in zip(predicted.T, truth.T, strict=True)
            ]
            ratios = np.nanmean(abs(predicted - truth), 0) / np.nanmean(abs(baseline - truth), 0)
            print(f"  {name}: CCC {np.round(ccc, 3)}; MAE over RidgeCV's {ratios.round(2)}", end="")
            print(f", mean {ratios.mean():.3f}", end="")
            if name in covered:
                by_fold = np.round([np.nanmean(part) for part in covered[name]], 2)
                print(f"; coverage {np.nanmean(np.vstack(covered[name]), 0).round(3)}", end="")
                print(f", by fold {by_fold}", end="")
            print(flush=True)


def by_ridge_cv(run: Run) -> np.ndarray:
    train, tested = (
        run.vectors().plain(part).numpy() for part in (run.splits.train, run.splits.test)
    )
    columns = []
    for true in run.task.truth(run.data.labels[run.splits.train].numpy()).T:
        baseline = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-1, 5, 13)))
        columns.append(baseline.fit(train[~np.isnan(true)], true[~np.isnan(true)]).predict(tested))
    return np.stack(columns, axis=1)


def first_model() -> None:
    """From an empty cache, against a classifier of the same clips."""
    labels = [row["label"] for row in rows(data("emodb.csv"))]
    listed = [
        row | {"label": label}
        for row, label in zip(rows(with_numbers("emodb")), labels, strict=True)
    ]
    both = manifest("emodb_both", listed)
    race(
        "four targets",
        lambda: train(request(both, targets=TARGETS, cache_folder=scratch())),
        lambda: train(request(both, cache_folder=scratch())),
        rounds=1,
        warm=False,
    )


if __name__ == "__main__":
    run_named([against_ridge_cv, first_model])
