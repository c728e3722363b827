"""What a layout costs and gives, over five folds of unseen speakers or sources.

    python benchmarks/layouts.py [emotions groups left_out cost swapped]

The baseline for an axis is the default model's probabilities times the classes' coordinates.
"""

import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import data, experiment_of, rows, run_for, run_named, scratch

from speechbrain_protos.audio import SAMPLE_RATE, load_audio
from speechbrain_protos.config.fields import RECIPES
from speechbrain_protos.factors.layout import Layout
from speechbrain_protos.factors.measures import measure
from speechbrain_protos.files import read_json, write_csv
from speechbrain_protos.training.run import Run

EMOTIONS = Layout(RECIPES / "layouts/emotions.csv").as_mapping()
AXES, OBJECTIVES = ("valence", "arousal"), ("prototypes", "ridge")


def fitted(manifest: Path, fold: int, **overrides: Any) -> tuple[Run, Any]:
    run = run_for(manifest, test_fold=fold, data_root=data(""), **overrides)
    experiment = experiment_of(run)
    return run, experiment.fit_of(experiment.train())


@cache
def emodb() -> tuple[list[dict[str, str]], torch.Tensor]:
    """The manifest's rows, and the frozen encoder's vector of each."""
    run, _ = fitted(data("emodb.csv"), 1, objective="ridge")
    index = {clip.path.name: number for number, clip in enumerate(run.data.clips)}
    table = rows(data("emodb.csv"))
    return table, run.vectors().plain([index[Path(row["path"]).name] for row in table])


def column(name: str) -> np.ndarray:
    return np.array([row[name] for row in emodb()[0]])


@torch.no_grad()
def read(without: str | None, objective: str, has_layout: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each clip's answer and its two axes, by the fold that tests it."""
    (table, vectors), manifest = emodb(), scratch() / "emodb.csv"
    write_csv(manifest, (row for row in table if row["label"] != without))
    layout = {label: row for label, row in EMOTIONS.items() if label != without}
    answers, axes = np.empty(len(table), object), np.empty((len(table), 2))
    for fold in range(1, 6):
        run, _ = fitted(manifest, fold, objective=objective, layout=layout if has_layout else None)
        network, names, tested = run.network.eval(), run.data.names, column("fold") == str(fold)
        output = network(vectors[tested])
        answers[tested] = np.array(names)[output.logits.argmax(dim=1)]
        places = np.array([[layout[name][axis] for axis in AXES] for name in names])
        axes[tested] = output.logits.softmax(dim=1).numpy() @ places
        for number, factor in enumerate(run.fitted.factors):
            axes[tested, number] = factor.values_in(output.embeddings[:, number:].numpy())
    return answers, axes


def systems(without: str | None = None) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    yield "baseline", *read(without, "prototypes", False)
    for objective in OBJECTIVES:
        yield objective, *read(without, objective, True)


def within_classes(first: np.ndarray, second: np.ndarray) -> float:
    """r, once the mean of each speaker's clips of each class is taken out of both."""
    known = np.isfinite(second)
    cells = np.unique(np.char.add(column("label"), column("speaker"))[known], return_inverse=True)[
        1
    ]
    parts = [
        v[known] - (np.bincount(cells, v[known]) / np.bincount(cells))[cells]
        for v in (first, second)
    ]
    return np.corrcoef(*parts)[0, 1]


def emotions() -> None:
    places = np.array([[EMOTIONS[label][axis] for axis in AXES] for label in column("label")])
    wavs = [load_audio(data(path)) for path in column("path")]
    voice = {
        n: np.array([measure(n, wav, SAMPLE_RATE, True) for wav in wavs])
        for n in ("pitch_median", "alpha_ratio")
    }
    voice["pitch_median"] = np.log(voice["pitch_median"])
    for name, answers, axes in systems():
        figures = {"accuracy": 100 * (answers == column("label")).mean()}
        figures |= {
            f"r of {a}": np.corrcoef(axes[:, n], places[:, n])[0, 1] for n, a in enumerate(AXES)
        }
        figures |= {f"arousal with {n}": within_classes(axes[:, 1], v) for n, v in voice.items()}
        print(f"{name}: {', '.join(f'{k} {v:.2f}' for k, v in figures.items())}", flush=True)


def left_out() -> None:
    for label, place in EMOTIONS.items():
        for name, _, axes in systems(without=label):
            own, target = axes[column("label") == label], np.array([place[axis] for axis in AXES])
            means, errors = own.mean(axis=0), np.sqrt(np.square(own - target).mean(axis=0))
            print(
                f"{label} at {target}, {name}: mean {means.round(2)}, RMSE {errors.round(2)}",
                flush=True,
            )


def groups() -> None:
    layout = str(RECIPES / "layouts/esc10.csv")
    for objective, own in [("prototypes", None), *((name, layout) for name in OBJECTIVES)]:
        runs = [
            fitted(data("esc10.csv"), fold, objective=objective, layout=own) for fold in range(1, 6)
        ]
        tests = [fit.test.results() for _, fit in runs]
        accuracy = np.mean([test["test"]["accuracy"] for test in tests])
        level = (
            np.mean([test["groups"]["category"]["accuracy"] for test in tests]) if own else np.nan
        )
        print(
            f"{objective}, layout {bool(own)}: {accuracy:.1%}; by category {level:.1%}", flush=True
        )


def cost() -> None:
    """CPU seconds of training, in turns, with the features cached."""
    seconds = []
    for layout in [None, *[None, EMOTIONS] * 3]:
        start = time.process_time()
        fitted(data("emodb.csv"), 1, layout=layout)
        seconds.append(time.process_time() - start)
    print(f"with a layout: {sum(seconds[2::2]) / sum(seconds[1::2]):.2f} x the default's time")


def swapped() -> None:
    import stock_recipes

    for folder in stock_recipes.report("layout", "xvector", "emodb", layout=EMOTIONS):
        axes = read_json(folder / "protos/results.json")["axes"]
        print({axis: round(figures["r"], 2) for axis, figures in axes.items()})


if __name__ == "__main__":
    run_named([emotions, groups, left_out, cost, swapped])
