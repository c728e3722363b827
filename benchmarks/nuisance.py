"""What a recorder that goes with the class costs, and how much of that `--nuisance` recovers.

    python benchmarks/nuisance.py [two_recorders] [no_confound] [five_sites] [sex] [swapped]

Each figure is the UAR over the five folds of EmoDB, on the usual pairing of class and recorder and
on the swapped one. `swapped` runs SpeechBrain's x-vector recipe on the commands, as
`stock_recipes.py` does.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np
import stock_recipes
from common import data, experiment_of, rows, run_for, run_named, scratch
from recorders import confounded, path_at, table
from sklearn.metrics import balanced_accuracy_score

from speechbrain_protos import PrototypeBrain
from speechbrain_protos.data.sampler import ShuffledBatches
from speechbrain_protos.files import write_csv
from speechbrain_protos.scoring.answers import Answers

FOLDS = range(1, 6)
WAYS = {"default": {}, "weighting": {}, "--nuisance": {"nuisance": "site"}}


def tested(clips: list[dict], way: str) -> Answers:
    write_csv(manifest := scratch() / "clips.csv", clips)
    run = run_for(manifest, **WAYS[way])
    experiment = experiment_of(run)
    if way == "weighting":  # each pairing of a class is drawn equally often
        train, options = experiment.datasets["train"], run.hparams["dataloader_options"]
        cells = [
            (run.data.clips[i].label, run.data.clips[i].columns["site"]) for i in train.indices
        ]
        sizes = Counter(cells)
        most = {label: max(n for (c, _), n in sizes.items() if c == label) for label, _ in sizes}
        batches = ShuffledBatches(train, options["batch_size"], run.settings.seed)
        repeats = np.array([most[cell[0]] // sizes[cell] for cell in cells])
        batches.positions = batches.positions.repeat(repeats[batches.positions])
        batches.count = max(batches.count, len(batches.positions) // options["batch_size"])
        arguments = run.hparams["modules"], run.hparams["opt_class"], experiment.hparams
        brain = PrototypeBrain(*arguments, experiment.run_opts, run.hparams["checkpointer"])
        brain.fit(
            run.hparams["epoch_counter"],
            train,
            experiment.datasets["valid"],
            train_loader_kwargs={"batch_sampler": batches},
        )
        return experiment.fit_of(brain).test
    return experiment.fit_of(experiment.train()).test


def report(name: str, clips_of: Callable[[int], list[dict]], ways: tuple = tuple(WAYS)) -> None:
    for way in ways:
        answers, changes = defaultdict(list), []
        for fold in FOLDS:
            test = tested(clips_of(fold), way)
            guesses = test.task.guesses(test.scores)
            for clip, label, guess in zip(test.clips, test.labels, guesses, strict=True):
                answers[clip.columns["pairing"]].append((int(label), int(guess)))
            if name != "sex":
                changes.append(change_between_recorders(test))
        uars = {k: balanced_accuracy_score(*zip(*v, strict=True)) for k, v in answers.items()}
        moved = np.mean(changes, axis=0).round(2) if changes else ""
        print(
            f"{name}, {way}: usual {uars['usual']:.1%}, swapped {uars['swapped']:.1%}",
            moved,
            flush=True,
        )


def change_between_recorders(test: Answers) -> list[float]:
    """How far a clip moves in the nuisance's and in the class's dimensions, and the first's share.

    Each part is in units of the distance between two of its own targets.
    """
    width = sum(factor.width for factor in test.factors)
    change = test.embeddings[0::2] - test.embeddings[1::2]
    nuisance = change[:, :width].square().sum(dim=1).mean() / 2
    classes = change[:, width:].square().mean() / 2
    return [nuisance.sqrt(), classes.sqrt(), nuisance / (nuisance + classes)]


def two_recorders() -> None:
    report("two recorders", lambda fold: confounded("emodb", fold, 0.9))


def no_confound() -> None:
    report("no confound", lambda fold: confounded("emodb", fold, 0.5), ("default", "--nuisance"))


def five_sites() -> None:
    ways = "default", "--nuisance"
    report("five sites", lambda fold: confounded("emodb", fold, 0.9, sites=5), ways)
    report("five sites, no confound", lambda fold: confounded("emodb", fold, 0.2, 5), ways[:1])


def by_sex(fold: int, kept_share: float, kept_usual: float) -> list[dict]:
    """Angry and sad go with women, and happy and neutral with men. Test clips are all kept."""
    clips = []
    for number, row in enumerate(table("emodb")):
        is_usual = (row["sex"] == "F") == (row["label"] in ("angry", "sad"))
        is_test = int(row["fold"]) == fold
        if is_test or random.Random(number).random() < (kept_usual if is_usual else kept_share):
            clip = {"path": data(row["path"]), "label": row["label"], "group": row["speaker"]}
            clip |= {"split": "test" if is_test else "train", "site": row["sex"]}
            clips.append(clip | {"pairing": "usual" if is_usual else "swapped"})
    return clips


def sex() -> None:
    report("sex", lambda fold: by_sex(fold, 1 / 9, 1))
    report("sex", lambda fold: by_sex(fold, 5 / 9, 5 / 9), ("default",))  # as many, unconfounded


def swapped() -> None:
    """Three seeds, and fold 1's clips through the recorder that their word is rarely heard with."""
    words = sorted({row["label"] for row in table("commands10")})
    original = [dict(clip) for clip in stock_recipes.clips("commands10")]
    for name, share, options in [
        ("no confound", 0.5, {}),
        ("the default swap", 0.9, {}),
        ("--nuisance", 0.9, {"nuisance": "site"}),
    ]:
        for clip, source in zip(stock_recipes.clips("commands10"), original, strict=True):
            is_usual = clip["split"] != "test" and random.Random(clip["ID"]).random() < share
            site = (words.index(clip["command"]) + is_usual) % 2
            clip |= {
                "site": site,
                "wav": str(path_at("commands10", clip["ID"], site, source["wav"])),
            }
        folders = [
            stock_recipes.run(f"nuisance {name}", "xvector", "commands10", seed, **options)
            for seed in stock_recipes.SEEDS
        ]
        scores = [
            np.mean([int(r["correct"]) for r in rows(f / "protos/predictions.csv")])
            for f in folders
        ]
        print(
            f"{name}: {100 * np.mean(scores):.1f} ± {100 * np.std(scores, ddof=1):.1f}", flush=True
        )


if __name__ == "__main__":
    run_named([two_recorders, no_confound, five_sites, sex, swapped])
