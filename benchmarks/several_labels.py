"""Several labels a clip, and one class with negatives, on unseen sources and speakers.

python benchmarks/several_labels.py [mixtures] [detected] [one_word]

Every fold is tested in turn, unless PROTOS_FOLDS lists some, as in 1,2.
"""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import soundfile
import torch
from common import data, experiment_of, model, rows, run_for, run_named
from detection import FOLDS, KEPT, PAIRS, in_room, manifest, others, report, scenes, tally, trimmed
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from speechbrain_protos import Classifier
from speechbrain_protos.audio import SAMPLE_RATE, load_audio

MIXTURES_A_FOLD, WORD_MIXTURES_A_FOLD = 100, 160
WORD = "yes"


def mixed_corpus() -> Path:
    """One to three ESC-10 sounds of one fold, within 6 dB of each other. No source is in two."""
    if (KEPT / "mixtures.csv").exists():
        return KEPT / "mixtures.csv"
    draw, listed, sources = np.random.default_rng(0), [], rows(data("esc10.csv"))
    names = sorted({row["label"] for row in sources})
    for number in range(5 * MIXTURES_A_FOLD):
        fold, wav = str(1 + number % 5), np.zeros(5 * SAMPLE_RATE)
        labels = draw.choice(names, draw.integers(1, 4), replace=False)
        for label in labels:
            row = draw.choice([r for r in sources if (r["fold"], r["label"]) == (fold, label)])
            sound = np.resize(load_audio(data(row["path"])), len(wav))
            wav += sound / sound.std() * 0.03 * 10 ** (draw.uniform(-3, 3) / 20)
        path = KEPT / f"mixture_{number}.flac"
        soundfile.write(path, wav / max(1, np.abs(wav).max()), SAMPLE_RATE)
        listed.append({"path": path, "label": ";".join(labels), "fold": fold})
    return manifest("mixtures", listed)


def mixed_words(seconds: int) -> Path:
    """One to three command words of one fold, each at a random moment. In 1 s, they overlap."""
    name = f"words_in_{seconds}_s"
    if (KEPT / f"{name}.csv").exists():
        return KEPT / f"{name}.csv"
    draw, listed, sources = np.random.default_rng(0), [], rows(data("commands10.csv"))
    names = sorted({row["label"] for row in sources})
    (KEPT / name).mkdir(exist_ok=True)
    for number in range(5 * WORD_MIXTURES_A_FOLD):
        fold, wav = str(1 + number % 5), np.zeros(seconds * SAMPLE_RATE)
        labels = draw.choice(names, draw.integers(1, 4), replace=False)
        for label in labels:
            row = draw.choice([r for r in sources if (r["fold"], r["label"]) == (fold, label)])
            word = trimmed(load_audio(data(row["path"])))
            start = draw.integers(len(wav) - len(word) + 1)
            wav[start : start + len(word)] += word / word.std() * 0.05 * draw.uniform(0.7, 1.4)
        soundfile.write(
            path := KEPT / name / f"{number}.flac", in_room(wav).clip(-1, 1), SAMPLE_RATE
        )
        listed.append({"path": path, "label": ";".join(labels), "fold": fold})
    return manifest(name, listed)


def mixtures() -> None:
    for corpus in (mixed_corpus(), mixed_words(1), mixed_words(3)):
        print(corpus.stem)
        against_logistic(corpus)


def against_logistic(corpus: Path) -> None:
    """The regressions get the validation clips to train on too, and are cut at 0.5."""
    figures = defaultdict(list)

    def note(name: str, labels: np.ndarray, scores: np.ndarray, guesses: np.ndarray) -> None:
        f1 = f1_score(labels, guesses, average="micro")
        figures[name].append([average_precision_score(labels, scores), f1])

    for fold in FOLDS:
        for objective in ("prototypes", "ce", "ridge"):
            run = run_for(corpus, test_fold=fold, objective=objective)
            experiment = experiment_of(run)
            test = experiment.fit_of(experiment.train()).test
            note(objective, test.labels, test.scores, test.task.guesses(test.scores))

        train, vectors = run.splits.train, run.vectors().with_views  # ridge holds none out
        tested = torch.cat([vectors(index) for index in run.splits.test]).numpy()
        for name, copies in (("logistic", 1), ("logistic with views", len(vectors(train[0])))):
            features = torch.cat([vectors(index)[:copies] for index in train]).numpy()
            regressions = OneVsRestClassifier(LogisticRegression(max_iter=1_000))
            baseline = make_pipeline(StandardScaler(), regressions)
            baseline.fit(features, run.data.labels[train].numpy().repeat(copies, axis=0))
            scores = baseline.predict_proba(tested)
            note(name, test.labels, scores, scores >= 0.5)
    for name, by_fold in figures.items():
        mean_ap, f1 = 100 * np.mean(by_fold, axis=0)
        print(f"  {name}: mAP {mean_ap:.1f}, micro F1 {f1:.1f}", flush=True)


def detected() -> None:
    """Single words in long recordings, by a model of the mixed words and by one of single words."""
    for corpus in ("commands10", mixed_words(3), mixed_words(1)):
        total = Counter()
        for fold in FOLDS:
            made = {n: s for n, s in scenes(fold).items() if n not in ("sounds", "a quiet room")}
            total.update(tally(Classifier(model(corpus, fold)), made))
        report(Path(corpus).stem, total)


def one_word() -> None:
    """The negatives are the 34 other words, sentences and everyday sounds, of the other folds."""
    commands = [
        {"path": data(r["path"]), "label": r["label"], "group": r["speaker"], "fold": r["fold"]}
        for r in rows(data("commands10.csv"))
    ]
    word = manifest(WORD, [row for row in commands if row["label"] == WORD])
    rest = [row | {"kind": "words"} for row in commands if row["label"] != WORD]
    negatives, total = manifest(f"all_but_{WORD}", others() + rest), Counter()
    for fold in FOLDS:
        made = {
            name: (wav, [event for event in truth if event.label == WORD])
            for name, (wav, truth) in scenes(fold).items()
            if name not in (PAIRS, "a quiet room")
        }
        total.update(tally(Classifier(model(word, fold, negatives=negatives)), made))
        report(f"up to fold {fold}", total)
        false, hours = (sum(total[name, key] for name in made) for key in ("false", "hours"))
        print(f"  false alarms an hour in all of it: {false / hours:.1f}", flush=True)


if __name__ == "__main__":
    run_named([mixtures, detected, one_word])
