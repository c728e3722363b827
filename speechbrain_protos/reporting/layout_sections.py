"""The sections of a report that concern a layout: its axes and its groups."""

from typing import Any

import numpy as np

from speechbrain_protos.reporting import plots, scatter
from speechbrain_protos.reporting.page import Page, percent
from speechbrain_protos.scoring.answers import Answers


def axes_section(page: Page, figures: dict[str, Any], scored: Answers) -> None:
    axes = scored.axes()
    if not axes:
        return
    page.section(
        "The axes",
        "Test clips where the model puts them, in your units, coloured by true class. A star "
        "is the class's place in the layout, or its mean rating. The scores are against each "
        "clip's own rating, or else its class's place. Concordance is r, lowered for any shift "
        "or shrinkage.",
    )
    labels = scored.embedded_classes.numpy()
    factors = {f.name: f for f in scored.factors}
    read = {name: values for name, (values, _) in axes.items()}
    places = {}
    for name, (_, true) in axes.items():
        rated = np.isfinite(true)
        sums = np.bincount(labels[rated], true[rated], minlength=len(scored.task.names))
        counts = np.bincount(labels[rated], minlength=len(scored.task.names))
        given = np.array(factors[name].values_for(scored.task.names), dtype=float)
        places[name] = np.where(np.isnan(given), sums / np.where(counts, counts, np.nan), given)
    page.figure(scatter.on_axes(read, places, labels, scored.task.names), "Test clips on the axes")
    rows = [
        [name, *(_number(row[key]) for key in ("r", "ccc", "rmse")), row["count"]]
        for name, row in figures.items()
    ]
    page.table(["axis", "r", "concordance", "RMSE", "clips"], rows)


def groups_section(page: Page, scored: Answers) -> None:
    levels = scored.grouped()
    rows = []
    if not levels:
        return
    page.section(
        "The groups", "An answer is right at a level if it lies in the true class's group."
    )
    for name, level in levels.items():
        row = level.scores()
        wrong = row["mistakes_within"], row["mistakes_across"]
        rows.append([name, percent(row["accuracy"]), *wrong, row["count"]])
    page.table(["level", "accuracy", "mistakes within a group", "across groups", "clips"], rows)
    for name, (groups, counts, _) in levels.items():
        columns = [*groups, "(no group)"] if counts[:, -1].any() else groups
        table = {name: (counts[:, : len(columns)], columns)}
        page.figure(
            plots.heat_maps(table, groups, ".0f", ("predicted", "true")), "Confusion of groups"
        )


def layout_in_words(results: dict[str, Any]) -> list[str]:
    axes = [
        f"The axis {name} has r {_number(row['r'])} and RMSE {_number(row['rmse'])}."
        for name, row in results.get("axes", {}).items()
        if row["count"]
    ]
    groups = results.get("groups", {}).items()
    return axes + [f"The accuracy by {name} is {percent(row['accuracy'])}." for name, row in groups]


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}" if 0.1 <= abs(value) < 100 else f"{value:.3g}"
