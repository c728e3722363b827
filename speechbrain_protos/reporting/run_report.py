"""Write a run's `report.html`, and the summary that is printed at its end."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from speechbrain_protos.model.folder import Model
from speechbrain_protos.model.heads import MetricHead
from speechbrain_protos.model.measured import MEASURES
from speechbrain_protos.reporting import plots, scatter, sections
from speechbrain_protos.reporting.cautions import untested_in_words
from speechbrain_protos.reporting.factor_sections import describe_named_accuracy, factor_sections
from speechbrain_protos.reporting.page import Page, Player
from speechbrain_protos.reporting.results import Doubt
from speechbrain_protos.scoring.scored import Scored

_NOTABLE_GAP = 0.1  # mention a score that is this far below the overall accuracy


def write_report(
    folder: Path,
    model: Model,
    results: dict[str, Any],
    train: Scored,
    test: Scored,
    joint: Mapping[str, np.ndarray],
    doubted: Sequence[Doubt],
) -> None:
    data, shape = results["data"], model.description.architecture
    fold = "" if data["test_fold"] is None else f" (fold {data['test_fold']})"
    ending = f"epoch {results['epoch']}" if results["history"] else "solved in closed form"
    encoder = f"{'frozen ' if shape.encoder.frozen else ''}{shape.encoder.name} encoder"
    if shape.encoder.name == MEASURES:
        encoder, ending = "no encoder", "a logistic regression"
    page = Page(
        data["name"],
        f"Objective {results['objective']}, {encoder}, "
        f"k = {shape.dim}, {ending}. {data['train']} training, "
        f"{data['valid']} validation and {data['test']} test clips{fold}.",
    )
    sections.scores(page, results)
    sections.breakdown(page, results, test)
    if not shape.multi_label:
        if model.description.has_factors:
            factor_sections(page, model, results, train, test, joint, folder)
        sections.robustness(page, results["robustness"])
    _training(page, results)
    if not shape.multi_label:
        if isinstance(model.network.head, MetricHead):
            _learnt_metric(page, model.network.head, model.description.labels, train, test)
        elif shape.dim > shape.factor_dim:
            _embeddings(page, model, test)
        sections.mistakes(page, test)
        sections.doubts(page, doubted)
    page.write(folder / "report.html")


def write_report_without_model(
    folder: Path, results: dict[str, Any], test: Scored, reason: str
) -> None:
    """The sections that need only a Brain's answers."""
    page = Page(
        results["data"]["name"], f"Objective {results['objective']}, epoch {results['epoch']}."
    )
    page.warn(reason)
    sections.scores(page, results)
    sections.breakdown(page, results, test)
    _training(page, results)
    if test.labels.ndim == 1:
        sections.mistakes(page, test)
    page.write(folder / "report.html")


def _training(page: Page, results: dict[str, Any]) -> None:
    sections.learning_curves(page, results)
    if "test_stage" in results:
        page.section("The recipe's own test stage")
        figures = results["test_stage"].items()
        page.table(["statistic", "value"], [(name, f"{value:.4g}") for name, value in figures])


def _embeddings(page: Page, model: Model, test: Scored) -> None:
    network, description = model
    stars = "the prototypes" if description.prototypes == "fixed" else "the training clips' means"
    unit = description.own_scale or 1.0  # so that a user's own rows are shown as they were given
    distances = network.distances(test.embeddings.to(network.device))
    points, centres = (
        network.class_part(v).cpu() / unit for v in (test.embeddings, network.prototypes)
    )
    sections.embeddings(page, points, test.labels, centres, distances / unit, test.names, stars)
    if description.rejection.problem:
        page.warn(f"This model cannot answer 'unknown': {description.rejection.problem}.")


def _learnt_metric(
    page: Page, head: MetricHead, names: list[str], train: Scored, test: Scored
) -> None:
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
    figure = scatter.leading_directions(
        matrix, test.embeddings.numpy(), test.labels.numpy(), prototypes, names
    )
    page.figure(figure, "Eigenvalues, and the test clips on the two leading directions")

    page.section("The training clip nearest each prototype")
    distances, nearest = head.distances(train.embeddings.to(head.q.device)).min(dim=0)
    rows, each = [], head.counts[0]
    for index, row in enumerate(nearest.tolist()[: plots.MAX_NAMES]):
        clip = train.clips[row]
        prototype = f"{names[index // each]} {index % each + 1}"
        distance = f"{distances[index].sqrt():.3g}"
        rows.append([prototype, Player.of(clip), clip.label, distance, clip.path.name])
    page.table(["prototype", "listen", "its label", "distance", "file"], rows)


def summary(folder: Path, results: dict[str, Any]) -> str:
    """What was learnt, and what to try next."""
    lines, accuracy = sections.in_words(results), results["test"]["accuracy"]
    recalls = {name: row["recall"] for name, row in results["classes"].items() if row["count"]}
    lines += untested_in_words(results)
    worst = min(recalls, key=recalls.__getitem__, default=None)
    if worst and recalls[worst] < accuracy - _NOTABLE_GAP:
        lines.append(f"The weakest class is {worst}, with a recall of {recalls[worst]:.0%}.")
    lines += sections.layout_in_words(results)
    if "explanation" in results:
        lines.append(describe_named_accuracy(results))
    changed = results.get("robustness", {}).get("accuracy", {})
    worst = min(changed, key=changed.__getitem__, default=None)
    if worst and changed[worst] < changed["unchanged"] - _NOTABLE_GAP:
        lines.append(
            f"The hardest change is {worst}: a sample of the test clips falls from "
            f"{changed['unchanged']:.0%} to {changed[worst]:.0%}."
        )
    model = shlex.quote(str(folder / "model"))
    others = "detect" if "map" in results["test"] else "explain, or detect"
    lines += [
        *(f"Try:    {line}" for line in results["advice"]),
        f"Report: {folder / 'report.html'}",
        f"Next:   speechbrain-protos predict {model} RECORDING    (or {others})",
    ]
    return "\n".join(lines)
