"""`--nuisance` with several labels, with `detect`, and with `teach`. The sites are simulated.

python benchmarks/nuisance_together.py [mixtures] [detected] [taught]

Every fold is tested in turn, unless PROTOS_FOLDS lists some, as in 1,2.
"""

import random
from collections import Counter, defaultdict
from itertools import product

import numpy as np
from common import data, experiment_of, model, rows, run_for, run_named, scratch
from detection import FOLDS, joined, manifest, tally
from recorders import confounded, path_at, recorded, table
from several_labels import mixed_corpus
from sklearn.metrics import average_precision_score

from speechbrain_protos import Classifier
from speechbrain_protos.audio import load_audio
from speechbrain_protos.pipeline.teach import teach

WAYS = {"default": {}, "--nuisance": {"nuisance": "site"}}


def mixtures() -> None:
    """In each fold two other classes go with site 1. Each test clip is heard at both sites."""
    listed, figures = rows(mixed_corpus()), defaultdict(list)
    names = sorted({name for row in listed for name in row["label"].split(";")})
    for fold in FOLDS:
        tied = names[2 * fold - 2 : 2 * fold]
        for share, way in [*product((0.9, 0.97), WAYS), (0.5, "default")]:
            clips = []
            for number, row in enumerate(listed):
                usual, is_test = (
                    bool({*tied} & {*row["label"].split(";")}),
                    row["fold"] == str(fold),
                )
                drawn = usual == (random.Random(number).random() < share)
                for site in (0, 1) if is_test else (int(drawn),):
                    path = path_at("mixtures", number, site, row["path"])
                    split = "test" if is_test else "train"
                    clips.append(
                        {
                            "path": path,
                            "label": row["label"],
                            "split": split,
                            "site": f"site {site}",
                        }
                    )
            for objective in ("prototypes", "ridge"):
                run = run_for(manifest("sites", clips), objective=objective, **WAYS[way])
                experiment = experiment_of(run)
                test = experiment.fit_of(experiment.train()).test
                by_class = average_precision_score(test.labels, test.scores, average=None)
                is_tied = np.isin(names, tied)
                figures[objective, share, way].append(
                    [by_class[is_tied].mean(), by_class[~is_tied].mean()]
                )
        print(f"up to fold {fold}: average precision of the confounded classes, and of the others")
        for (objective, share, way), by_fold in sorted(figures.items()):
            tied_ap, other_ap = 100 * np.mean(by_fold, axis=0)
            print(f"  {objective}, share {share}, {way}: {tied_ap:.1f}, {other_ap:.1f}", flush=True)


def detected() -> None:
    """The words of a site's own classes and of the other site's, in one recording from each."""
    words, totals = sorted({row["label"] for row in table("commands10")}), defaultdict(Counter)
    for fold in FOLDS:
        clips = [
            c
            for c in confounded("commands10", fold, 0.9)
            if c["pairing"] == "usual" or c["split"] == "train"
        ]
        for way, overrides in WAYS.items():
            classifier = Classifier(model(manifest(f"sited_{fold}", clips), None, **overrides))
            for site in (0, 1):
                for pairing in ("usual", "swapped"):
                    parts = []
                    for row in table("commands10"):
                        is_usual = (words.index(row["label"]) + 1) % 2 == site
                        if row["fold"] == str(fold) and is_usual == (pairing == "usual"):
                            parts += [
                                (load_audio(data(row["path"])), row["label"]),
                                (np.zeros(6_000), ""),
                            ]
                    wav, truth = joined(parts)
                    scene = recorded(wav, site, fold) if site else wav
                    totals[way].update(tally(classifier, {pairing: (scene, truth)}))
        print(f"up to fold {fold}")
        for way, total in totals.items():
            for pairing in ("usual", "swapped"):
                found, true, false = (total[pairing, key] for key in ("found", "true", "false"))
                print(
                    f"  {way}, {pairing}: {found / true:.1%} found, {false} false in {true} words",
                    flush=True,
                )


def taught() -> None:
    """A ridge model of eight words learns two more, each recorded at one site alone."""
    new, recalls = {"no": 0, "yes": 1}, defaultdict(list)
    for fold in FOLDS:
        old = [c for c in confounded("commands10", fold, 0.9) if c["label"] not in new]
        lesson, tested = [], defaultdict(list)
        for number, row in enumerate(table("commands10")):
            if row["label"] in new and row["fold"] != str(fold):
                site = new[row["label"]]
                lesson.append(
                    {
                        "path": path_at("commands10", number, site),
                        "label": row["label"],
                        "site": f"site {site}",
                    }
                )
            elif row["label"] in new:
                for site in (0, 1):
                    pairing = "usual" if site == new[row["label"]] else "swapped"
                    tested[pairing].append((path_at("commands10", number, site), row["label"]))
        lessons = {
            "with the column": lesson,
            "without it": [{"path": c["path"], "label": c["label"]} for c in lesson],
        }
        for way, given in [("default", "with the column"), *(("--nuisance", g) for g in lessons)]:
            first = model(
                manifest(f"eight_{fold}", old), None, objective="ridge", views=0, **WAYS[way]
            )
            teach(first, manifest("lesson", lessons[given]), folder := scratch() / "taught")
            for pairing, pairs in tested.items():
                answers = Classifier(folder).predict_files([path for path, _ in pairs])
                recalls[way, given, pairing] += [
                    a.label == b for a, (_, b) in zip(answers, pairs, strict=True)
                ]
        print(f"up to fold {fold}: recall of the taught words")
        for name, hits in recalls.items():
            print(f"  {', '.join(name)}: {np.mean(hits):.1%}", flush=True)


if __name__ == "__main__":
    run_named([mixtures, detected, taught])
