"""Few clips: teaching new classes, the closed form's speed, and where fixed prototypes help.

python benchmarks/small_data.py [teaching] [solving] [study]
"""

import copy
import random
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import (
    checked,
    data,
    experiment_of,
    race,
    request,
    rows,
    run_for,
    run_named,
    scores_of,
    scratch,
)

from speechbrain_protos.audit.robustness import robustness
from speechbrain_protos.compare.logistic import fit_logistic
from speechbrain_protos.corpora.splits import Splits
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.files import write_csv
from speechbrain_protos.model.folder import load_model
from speechbrain_protos.pipeline.teach import teach
from speechbrain_protos.pipeline.train import train
from speechbrain_protos.training.closed_form import solve_ridge

CORPORA = ("esc10", "emodb", "commands10")


def manifest(lines: list[dict[str, str]]) -> Path:
    write_csv(path := scratch() / "clips.csv", [r | {"path": data(r["path"])} for r in lines])
    return path


def teaching() -> None:
    """In each fold another two classes are taught to a model of the other eight."""
    robustness.MAX_CLIPS = 1  # the reports are not read
    for corpus in ("esc10", "commands10"):
        lines, figures = rows(data(f"{corpus}.csv")), []
        names = sorted({row["label"] for row in lines})
        run = run_for(data(f"{corpus}.csv"))
        cache = run.examples.caches[0]

        def accuracy(folder: Path, fold: int, labels: list[str], run=run, cache=cache) -> float:
            model = load_model(folder)
            network, description = model.network, model.description
            segments = [t for t in run.segments if t.clip.fold == fold and t.clip.label in labels]
            guesses = (
                network(torch.cat([cache[segment] for segment in segments]))
                .logits.argmax(dim=1)
                .tolist()
            )
            return np.mean(
                [
                    description.labels[g] == t.clip.label
                    for g, t in zip(guesses, segments, strict=True)
                ]
            )

        for fold in range(1, 6):
            new, old = names[2 * fold - 2 : 2 * fold], names[: 2 * fold - 2] + names[2 * fold :]
            base = request(
                manifest([r for r in lines if r["label"] in old]), objective="ridge", test_fold=fold
            )
            train(base)
            eight = base.output_folder / "model"
            figures.append([accuracy(eight, fold, old)])
            pools = [[r for r in lines if r["label"] == n and r["fold"] != str(fold)] for n in new]
            for count in (5, 10):
                shots = [r for pool in pools for r in random.Random(fold).sample(pool, count)]
                # With a column of folds, `teach` would leave one of them out for testing.
                shots = [{"path": r["path"], "label": r["label"]} for r in shots]
                teach(eight, manifest(shots), ten := scratch())
                figures[-1] += [accuracy(ten, fold, old), accuracy(ten, fold, new)]
        text = "eight {:.1%}; 5 clips: old {:.1%}, new {:.1%}; 10 clips: old {:.1%}, new {:.1%}"
        print(f"{corpus}: {text.format(*np.mean(figures, 0))}", flush=True)


def solving() -> None:
    """From cached features to a calibrated network: ridge against `prototypes`."""
    for corpus in CORPORA:
        for views in (0, 3):
            runs = [
                run_for(data(f"{corpus}.csv"), objective=objective, views=views)
                for objective in ("ridge", *["prototypes"] * 3)
            ]
            experiments = [experiment_of(run) for run in runs[1:]]
            ours = partial(solve_ridge, runs[0])
            _ = runs[0].examples
            race(
                f"{corpus}, {views} views",
                ours,
                lambda ready=experiments: ready.pop().train(),
                3,
                warm=False,
            )


# Clips a class, for the even and the odd classes, and the share of wrong labels.
CONDITIONS = {
    "2 clips": (2, 2, 0),
    "5 clips": (5, 5, 0),
    "20 clips": (20, 20, 0),
    "20 clips, 20% wrong": (20, 20, 0.2),
    "20 to 1": (20, 1, 0),
}


def study() -> None:
    """Test UAR over five folds. Every objective gets the same clips and views, and no tuning."""
    objectives = ("ce", "prototypes", "center", "ridge", "logistic")
    for corpus in CORPORA:
        whole = checked(data(f"{corpus}.csv"))
        for name, condition in CONDITIONS.items():
            scores = [
                [
                    uar(corpus, objective, subset(whole, fold, *condition))
                    for objective in objectives
                ]
                for fold in range(1, 6)
            ]
            cells = [
                f"{o} {100 * s:.1f}" for o, s in zip(objectives, np.mean(scores, 0), strict=True)
            ]
            print(f"{corpus}, {name}: {', '.join(cells)}", flush=True)


def subset(whole: Data, fold: int, even: int, odd: int, wrong: float) -> Data:
    draw, part, classes = random.Random(fold), copy.copy(whole), len(whole.names)
    part.labels, kept = whole.labels.clone(), []
    for label in range(classes):
        pool = [i for i, c in enumerate(whole.clips) if c.fold != fold and whole.labels[i] == label]
        kept += draw.sample(pool, odd if (label + fold) % 2 else even)
    for index in draw.sample(kept, round(wrong * len(kept))):
        part.labels[index] = (part.labels[index] + draw.randrange(1, classes)) % classes
    test = [index for index, clip in enumerate(whole.clips) if clip.fold == fold]
    part.splits = lambda *_, **__: Splits(sorted(kept), [], test)
    return part


def uar(corpus: str, objective: str, part: Data) -> float:
    own = {"ridge": {"objective": "ridge", "penalty": 1_000}, "logistic": {"objective": "ce"}}
    run = run_for(data(f"{corpus}.csv"), clips=part, **own.get(objective, {"objective": objective}))
    if objective == "logistic":
        return fit_logistic(run).test.figures()["uar"]
    return scores_of(run)["test"]["uar"]


if __name__ == "__main__":
    run_named([teaching, solving, study])
