"""A comparison as CSV, Markdown, LaTeX and a page."""

from pathlib import Path
from typing import Any

import numpy as np
from tabulate import LATEX_ESCAPE_RULES, tabulate

from speechbrain_protos.compare.significance import METHOD
from speechbrain_protos.compare.summary import METRICS, OWN, Summary, own_scores
from speechbrain_protos.errors import counted
from speechbrain_protos.files import markdown_text, write_csv, write_text
from speechbrain_protos.reporting import plots
from speechbrain_protos.reporting.page import Page
from speechbrain_protos.tasks.base import Task

Table = list[list[str]]
_INTERVAL = ("ci_low", "difference", "ci_high")
_VALUES = "A value that is picked by its test score would flatter that score."
_OWN = (
    "These are the recipe's own scores, in its own units, as the mean ± standard deviation of the "
    "runs. Look here for what an objective costs its other tasks."
)
_GEOMETRY = (
    "Spread within classes is relative to the distance between class means, and distance to the "
    "prototype to the prototypes' length."
)


def write_tables(summary: Summary, corpus: str, folder: Path) -> str:
    """Write every file, and return the Markdown."""
    rows = summary.objectives()
    words = METRICS[summary.metric].words
    write_csv(folder / "runs.csv", summary.runs())
    write_csv(folder / "comparison.csv", rows)
    main = _verdicts(summary, rows)
    notes = _notes(summary)
    tables = {"Scores": (main, notes)}
    own = list(dict.fromkeys(name for run in summary.chosen for name in own_scores(run.results)))
    if own:
        tables["The recipe's own scores"] = _own(own, rows), _OWN
    if summary.varied:
        tables[f"Each value of {summary.varied}"] = _values(summary), _VALUES
    if summary.task.has_classes:
        tables["Other scores, and geometry"] = _others(rows), _GEOMETRY
    else:
        tables["Other scores"] = _others(rows), "Both are in percent."
    parts = [f"{_markdown(table)}\n{text}" for table, text in tables.values()]
    markdown = "\n\n".join(
        [f"# {markdown_text(corpus)}", *map(markdown_text, summary.cautions), *parts]
    )
    write_text(folder / "table.md", markdown + "\n")
    width = len(summary.metrics) + 3  # up to the p-value
    write_text(folder / "table.tex", _latex([row[:width] for row in main], f"{corpus}. {notes}"))

    page = Page(corpus, "A comparison of objectives, with everything else equal.")
    if summary.unfinished:
        page.warn(f"{summary.unfinished} runs are not finished, and are left out.")
    page.warn(*summary.cautions)
    factor = _factor(summary.task, summary.metric)
    tested = {
        row["objective"]: tuple(factor * row[key] for key in _INTERVAL)
        for row in rows
        if row["p_value"] is not None
    }
    for heading, (table, text) in tables.items():
        page.section(heading, text)
        page.table(table[0], table[1:])
        if table is main and tested:
            unit = "" if summary.metric in summary.task.not_in_percent else ", in points"
            title = f"{words} less that of {summary.names[0]}{unit}"
            page.figure(plots.intervals(tested, title), "Differences with their intervals")
        elif text is _VALUES:
            page.figure(_curves(summary), f"The test scores at each value of {summary.varied}")
    page.write(folder / "report.html")
    return markdown


def _notes(summary: Summary) -> str:
    members = np.concatenate(list(summary.test_groups.values()))
    clips = len(members)
    groups = len(set(members))
    tested = f"{clips} clips" + (f" (speakers or groups: {groups})" if groups < clips else "")
    seeds = len({cell.seed for cell in summary.planned})
    splits = len(summary.test_groups)
    spread = f", as the mean ± standard deviation of {seeds} seeds" if seeds > 1 else ""
    unit = "" if summary.metric in summary.task.not_in_percent else " in percent"
    method = (
        f"Differences are in {METRICS[summary.metric].words}, from {summary.names[0]}, by "
        f"{METHOD}. 'No detectable difference' does not mean none: anything inside the interval "
        "remains possible."
    )
    notes = [
        f"Test scores{unit} on {tested}, in {counted(splits, 'split')}{spread}.",
        summary.task.compared_legend,
        summary.obstacle or method,
        *summary.notes,
    ]
    if summary.trials:
        speakers = summary.trials.speakers
        notes.insert(
            2,
            f"The trials' EER is of {len(summary.trials.same)} trials, with {len(speakers)} files. "
            "Files that are linked by same-speaker trials count as one speaker, which gives "
            f"{len(set(speakers))} speakers.",
        )
    if seeds == 1:
        notes.append("With one seed, the luck of training is not fully in the interval.")
    if summary.varied:
        notes.append(f"Each fold chose its {summary.varied} on its own validation clips.")
    if summary.unfinished:
        notes.append(f"Left out as unfinished: {counted(summary.unfinished, 'run')}.")
    return " ".join(notes)


def _verdicts(summary: Summary, rows: list[dict[str, Any]]) -> Table:
    task, metric = summary.task, summary.metric
    compared = f"difference in {METRICS[metric].words} (95% CI)"
    table = [["objective", *(m.words for m in summary.metrics.values()), compared, "p", "verdict"]]
    for row in rows:
        difference, p_value = "–", "–"
        if row["p_value"] is not None:
            low, estimate, high = (_text(task, metric, row[key], "+") for key in _INTERVAL)
            difference = f"{estimate} ({low} to {high})"
            p_value = "< 0.001" if row["p_value"] < 0.001 else f"{row['p_value']:.3f}"
        scores = [_score(task, row, name) for name in summary.metrics]
        table.append([row["objective"], *scores, difference, p_value, row["verdict"]])
    if summary.varied:
        chosen = [f"{summary.varied} by fold", *(row.get("chosen", "–") for row in rows)]
        table = [[*line, value] for line, value in zip(table, chosen, strict=True)]
    return table


def _values(summary: Summary) -> Table:
    task = summary.task
    scores = [
        f"{split} {m.words}" for split in ("validation", "test") for m in summary.metrics.values()
    ]
    table = [["objective", summary.varied, *scores]]
    for objective, rows in summary.by_value().items():
        for value, row in rows.items():
            valid = [_text(task, name, row.get(f"valid_{name}")) for name in summary.metrics]
            test = [_score(task, row, name) for name in summary.metrics]
            table.append([objective, value, *valid, *test])
    return table


def _curves(summary: Summary) -> bytes:
    scores = summary.by_value()
    panels = {}
    for name, metric in summary.metrics.items():
        unit = "" if name in summary.task.not_in_percent else " (%)"
        factor = _factor(summary.task, name)
        panels[f"test {metric.words}{unit}"] = {
            objective: [factor * row.get(name, np.nan) for row in rows.values()]
            for objective, rows in scores.items()
        }
    return plots.curves(panels, list(scores[summary.names[0]]), summary.varied)


def _own(names: list[str], rows: list[dict[str, Any]]) -> Table:
    def cell(row: dict[str, Any], name: str) -> str:
        spread = "" if row.get(f"{name}_std") is None else f" ± {row[f'{name}_std']:.2g}"
        return f"{row[name]:.4g}{spread}" if name in row else "–"

    cells = [[row["objective"], *(cell(row, name) for name in names)] for row in rows]
    return [["objective", *(name.removeprefix(OWN) for name in names)], *cells]


def _others(rows: list[dict[str, Any]]) -> Table:
    columns = {
        "every pairing alike": ("pairing_accuracy", 100),
        "UAR": ("uar", 100),
        "micro F1": ("f1", 100),
        "error relative to the mean's": ("relative_error", 100),
        "coverage of the 90% intervals": ("coverage", 100),
        "calibration error": ("calibration_error", 100),
        "spread within classes": ("within_spread", 1),
        "degrees between classes": ("between_angle", 1),
        "distance to prototype": ("prototype_distance", 1),
    }
    columns = {words: c for words, c in columns.items() if any(c[0] in row for row in rows)}
    cells = [[row["objective"], *(_number(row, *c) for c in columns.values())] for row in rows]
    return [["objective", *columns], *cells]


def _score(task: Task, row: dict[str, Any], metric: str) -> str:
    mean, spread = _text(task, metric, row.get(metric)), row.get(f"{metric}_std")
    return mean if spread is None else f"{mean} ± {_text(task, metric, spread)}"


def _text(task: Task, metric: str, value: float | None, sign: str = "") -> str:
    """A score with no percent sign, since the table's note gives the unit."""
    decimals = 3 if metric in task.not_in_percent else 2
    return "–" if value is None else f"{_factor(task, metric) * value:{sign}.{decimals}f}"


def _factor(task: Task, metric: str) -> int:
    return 1 if metric in task.not_in_percent else 100


def _number(row: dict[str, Any], key: str, factor: float) -> str:
    return "–" if row.get(key) is None else f"{factor * row[key]:.2f}"


def _markdown(table: Table) -> str:
    """A user's words stand in the header, the second column or the last."""
    cells = [list(map(markdown_text, table[0]))] + [
        [markdown_text(cell) if n in (1, len(row) - 1) else cell for n, cell in enumerate(row)]
        for row in table[1:]
    ]
    return tabulate(cells, "firstrow", "github", disable_numparse=True) + "\n"


def _latex(table: Table, caption: str) -> str:
    body = tabulate(table, "firstrow", "latex", disable_numparse=True)
    caption = "".join(LATEX_ESCAPE_RULES.get(character, character) for character in caption)
    text = f"\\begin{{table}}\n\\centering\n\\caption{{{caption}}}\n{body}\n\\end{{table}}\n"
    return text.replace("±", r"$\pm$").replace("–", "--")
