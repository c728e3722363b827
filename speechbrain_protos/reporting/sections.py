"""The sections of a report that need only a model's answers. Their task names the scores."""

import math
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.errors import some
from speechbrain_protos.model.heads import MetricHead
from speechbrain_protos.model.network import Network
from speechbrain_protos.reporting import plots, scatter
from speechbrain_protos.reporting.page import Page, Player, clip_name, percent, player
from speechbrain_protos.reporting.results import task_in
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.tasks.base import Task

_VALUES_SHOWN = 12
_NO_NEGATIVES = (
    "Every clip has the same label, so false alarms can't be counted and there is no precision. "
    "To measure it, add clips whose label is empty."
)


def scores(page: Page, results: dict[str, Any]) -> None:
    task = task_in(results)
    test = results["test"]
    valid = results["valid"]
    tested = "validation" if results.get("stage") == "valid" else "test"  # in a swapped recipe
    words = task.words[task.main]
    figures = {f"{tested} {words}": task.shown(task.main, test[task.main])}
    figures["its 95% interval"] = interval(task, test)
    if "pairing_accuracy" in test:
        figures["accuracy with every pairing weighted alike"] = percent(test["pairing_accuracy"])
    others = {key: text for key, text in task.words.items() if key != task.main}
    figures |= {text: task.shown(key, test[key]) for key, text in others.items()}
    if _has_only_recall(results):
        figures = {f"{tested} recall": percent(test["uar"])}
        page.warn(_NO_NEGATIVES)
    if valid:
        held_out = "cross-validated" if results["data"].get("valid") == 0 else "validation"
        figures[f"{held_out} {words}"] = task.shown(task.main, valid.get(task.main))
    page.headline(figures)
    if results.get("tiny"):
        page.warn(
            "The encoder is tiny and started at random: these scores only show that the pipeline "
            "runs."
        )
    skipped = results["data"].get("skipped")
    if skipped:
        page.warn(f"{len(skipped)} bad clips were skipped; results.json lists them.")
    if "warning" in results:
        page.warn(results["warning"])


def interval(task: Task, scores: dict[str, float]) -> str:
    if not math.isfinite(scores.get("ci_low", math.nan)):  # no clip had a class
        return "–"
    low, high = (task.shown(task.main, scores[key], 0) for key in ("ci_low", "ci_high"))
    return f"{low.removesuffix('%')} to {high}"


def in_words(results: dict[str, Any]) -> str:
    task = task_in(results)
    test = results["test"]
    if _has_only_recall(results):
        return f"Test recall {percent(test['uar'])}, on {test['count']} clips. {_NO_NEGATIVES}"
    (main, main_words), (second, second_words), *_ = task.words.items()
    return (
        f"Test {main_words} {task.shown(main, test[main])} (95% interval {interval(task, test)}) "
        f"and {second_words} {task.shown(second, test[second])}, on {test['count']} clips."
    )


def _has_only_recall(results: dict[str, Any]) -> bool:
    counts = {row["count"] for row in results["classes"].values()} - {0}
    return math.isnan(results["test"][task_in(results).main]) and bool(counts)


def untested_in_words(results: dict[str, Any]) -> list[str]:
    untested = [name for name, row in results["classes"].items() if not row["count"]]
    return [f"Untested, since no test clip has them: {some(untested)}."] if untested else []


def training(page: Page, results: dict[str, Any]) -> None:
    if results.get("history"):
        page.section("Learning curves")
        titles = {"ce": "cross-entropy", **task_in(results).words}
        page.figure(plots.learning_curves(results["history"], titles), "Learning curves")
    if "test_stage" in results:
        page.section("The recipe's own test stage")
        figures = results["test_stage"].items()
        page.table(["statistic", "value"], [(name, f"{value:.4g}") for name, value in figures])


def classes(page: Page, results: dict[str, Any]) -> None:
    task = task_in(results).for_classes()
    rows = [(name, row) for name, row in results["classes"].items() if row["count"]]
    first = next(iter(task.class_words))
    rows.sort(key=lambda row: math.inf if row[1][first] is None else row[1][first])
    cut = f" Only the {plots.MAX_NAMES} worst are shown." if len(rows) > plots.MAX_NAMES else ""
    page.section("Each class", f"{task.legend}{cut}")
    page.warn(*untested_in_words(results))
    cells = [
        [name, row["count"], *(percent(row[key], 0) for key in task.class_words)]
        for name, row in rows[: plots.MAX_NAMES]
    ]
    page.table(["class", "clips", *task.class_words.values()], cells)


def confusion(page: Page, answers: Answers) -> None:
    names = answers.task.names
    truth = answers.task.only_classes(answers.labels)
    truth, guess = (
        truth[truth >= 0],
        answers.task.for_classes().likeliest(answers.scores)[0][truth >= 0],
    )
    if len(names) < 2 or not len(truth):
        return
    errors = np.bincount(truth[truth != guess], minlength=len(names))
    shown = np.sort(np.argsort(-errors, kind="stable")[: plots.MAX_NAMES])
    counts = np.stack([np.bincount(guess[truth == c], minlength=len(names))[shown] for c in shown])
    cut = f"The {len(shown)} classes with the most mistakes." if len(shown) < len(names) else ""
    page.section("Confusion matrix", f"{_of_one_class(len(truth), answers)} {cut}".strip())
    labels = [names[index] for index in shown]
    figure = plots.heat_maps({"": (counts, labels)}, labels, ".0f", ("predicted", "true"))
    page.figure(figure, "Confusion matrix of the test clips")


def columns(page: Page, results: dict[str, Any]) -> None:
    if not results["columns"]:
        return
    page.section("Scores by column", f"Up to {_VALUES_SHOWN} values of each, the worst first.")
    words = dict(islice(task_in(results).words.items(), 2))
    for name, column in results["columns"].items():
        rows = [
            [value, row["count"], *(percent(row[key], 0) for key in words)]
            for value, row in islice(column.items(), _VALUES_SHOWN)
        ]
        page.table([name, "clips", *words.values()], rows)


def embeddings(page: Page, answers: Answers, centres: Tensor, stars: str, unit: float) -> None:
    """`centres` are the classes' places in the last dimensions, and `stars` says what they are."""
    points, labels = answers.with_one_class()
    if len(centres) < 2 or not len(points) or not points.isfinite().all():
        return
    points = points[:, -centres.shape[1] :] / unit
    centres = centres / unit
    arrays = [part.numpy() for part in (points, labels, centres, torch.cdist(points, centres))]
    view = f"in the linear view that puts {stars} (stars) on a circle"
    if scatter.varying_plane(arrays[2]):
        view = f"on the dimensions in which {stars} (stars) differ"
    note = _of_one_class(len(points), answers) if answers.embedded is None else ""
    page.section(
        f"Embeddings around {stars}",
        f"Test clips, coloured by true class, {view}. The true distances are beside them. {note}",
    )
    page.figure(scatter.around_prototypes(answers.task.names, *arrays), "Embeddings and prototypes")


def learnt_metric(page: Page, network: Network, train: Answers, test: Answers) -> None:
    head = network.head
    names = test.task.names
    assert isinstance(head, MetricHead)
    trained, tested = (network.head_inputs(part.embeddings) for part in (train, test))
    matrix = head.relevance_matrix().numpy(force=True)
    page.section(
        "The learnt metric",
        "Each prototype has a relevance matrix; this is their mean." if matrix.ndim == 3 else "",
    )
    matrix = matrix.mean(axis=0) if matrix.ndim == 3 else matrix
    titles = ("embedding dimension", "embedding dimension")
    figure = plots.heat_maps({"relevance matrix": (matrix, [])}, [""] * len(matrix), ".2f", titles)
    page.figure(figure, "The relevance matrix")
    prototypes = head.prototypes.numpy(force=True)
    figure = scatter.leading_directions(matrix, tested.numpy(), test.labels, prototypes, names)
    page.figure(figure, "Eigenvalues, and the test clips on the two leading directions")

    page.section("The training clip nearest each prototype")
    distances, nearest = head.distances(trained.to(head.q.device)).min(dim=0)
    rows = []
    each = head.counts[0]
    for index, row in enumerate(nearest.tolist()[: plots.MAX_NAMES]):
        clip = train.clips[row]
        prototype = f"{names[index // each]} {index % each + 1}"
        distance = f"{distances[index].sqrt():.3g}"
        rows.append([prototype, Player.of(clip), clip.label, distance, clip.path.name])
    page.table(["prototype", "listen", "its label", "distance", "file"], rows)


def mistakes(page: Page, answers: Answers) -> None:
    wrong = np.count_nonzero(~answers.correct)
    if not wrong:
        page.section("Worst mistakes", "There were none on the test clips.")
        return
    page.section(
        "Worst mistakes",
        f"{wrong} of {len(answers.clips)} test clips. The most confident mistakes come first.",
    )
    worst = answers.task.for_classes().mistakes(answers.labels, answers.scores)
    for heading, found in worst.items():
        rows = []
        for row, said, probability in found:
            clip = answers.clips[row]
            shown = percent(probability, 0)
            rows.append([player(clip), clip.label or "none", said, shown, clip_name(clip)])
        if rows and heading:
            page.subsection(heading)
        if rows:
            page.table(["listen", "true", "predicted", "probability", "file"], rows)


def _of_one_class(count: int, answers: Answers) -> str:
    is_part = count < len(answers.clips)
    return f"Only the {count} clips that have exactly one label are shown." if is_part else ""
