"""A comparison as CSV, Markdown, LaTeX and a page."""

from pathlib import Path
from typing import Any

from tabulate import LATEX_ESCAPE_RULES, tabulate

from speechbrain_protos.compare.significance import METHOD
from speechbrain_protos.compare.summary import Summary
from speechbrain_protos.errors import counted
from speechbrain_protos.files import markdown_text, write_csv, write_text
from speechbrain_protos.reporting import plots
from speechbrain_protos.reporting.page import Page

Table = list[list[str]]
_GEOMETRY = (
    "Spread within classes is relative to the distance between class means, and distance to the "
    "prototype to the prototypes' length."
)


def write_tables(summary: Summary, corpus: str, folder: Path) -> str:
    """Write every file, and return the Markdown."""
    write_csv(folder / "runs.csv", summary.runs)
    write_csv(folder / "comparison.csv", summary.objectives)
    accuracy, others, notes = _accuracy(summary), _others(summary), _notes(summary)
    title = f"# {markdown_text(corpus)}\n"
    markdown = "\n".join([title, _markdown(accuracy), f"{notes}\n", _markdown(others), _GEOMETRY])
    write_text(folder / "table.md", markdown + "\n")
    write_text(folder / "table.tex", _latex([row[:4] for row in accuracy], f"{corpus}. {notes}"))

    reference, *rivals = summary.objectives
    page = Page(corpus, "A comparison of objectives, with everything else equal.")
    if summary.unfinished:
        page.warn(f"{summary.unfinished} runs are not finished, and are left out.")
    page.section("Accuracy", notes)
    page.table(accuracy[0], accuracy[1:])
    ends = ("ci_low", "difference", "ci_high")
    if tested := {
        r["objective"]: tuple(100 * r[k] for k in ends) for r in rivals if r["p_value"] is not None
    }:
        title = f"accuracy less that of {reference['objective']}, in points"
        page.figure(plots.intervals(tested, title), "Differences with their confidence intervals")
    page.section("Other scores, and geometry", _GEOMETRY)
    page.table(others[0], others[1:])
    page.write(folder / "report.html")
    return markdown


def _notes(summary: Summary) -> str:
    clips, groups = len(summary.test_groups), len(set(summary.test_groups))
    tested = f"{clips} clips" + (f" (speakers or groups: {groups})" if groups < clips else "")
    seeds = summary.seeds
    spread = f", as the mean ± standard deviation of {seeds} seeds" if seeds > 1 else ""
    method = (
        f"Differences are from {summary.objectives[0]['objective']}, by {METHOD}. 'No detectable "
        "difference' does not mean none: anything inside the interval remains possible."
    )
    notes = [
        f"Test accuracy in percent on {tested}, in {counted(summary.folds, 'split')}{spread}.",
        summary.obstacle or method,
        *summary.notes,
    ]
    if seeds == 1:
        notes.append("With one seed, the luck of training is not fully in the interval.")
    if summary.varied:
        notes.append(f"Each fold chose its {summary.varied} on its own validation clips.")
    if summary.unfinished:
        notes.append(f"Left out as unfinished: {counted(summary.unfinished, 'run')}.")
    return " ".join(notes)


def _accuracy(summary: Summary) -> Table:
    table = [["objective", "accuracy", "difference (95% CI)", "p", "verdict"]]
    for row in summary.objectives:
        accuracy, difference, p_value = _number(row, "accuracy", 100), "–", "–"
        if row.get("accuracy_std") is not None:
            accuracy += f" ± {_number(row, 'accuracy_std', 100)}"
        if row["p_value"] is not None:
            estimate, low, high = (100 * row[key] for key in ("difference", "ci_low", "ci_high"))
            difference = f"{estimate:+.2f} ({low:+.2f} to {high:+.2f})"
            p_value = "< 0.001" if row["p_value"] < 0.001 else f"{row['p_value']:.3f}"
        table.append([row["objective"], accuracy, difference, p_value, row["verdict"]])
    if summary.varied:
        chosen = [f"{summary.varied} by fold", *(r.get("chosen", "–") for r in summary.objectives)]
        table = [[*line, value] for line, value in zip(table, chosen, strict=True)]
    return table


def _others(summary: Summary) -> Table:
    columns = {
        "UAR": ("uar", 100),
        "calibration error": ("calibration_error", 100),
        "spread within classes": ("within_spread", 1),
        "degrees between classes": ("between_angle", 1),
        "distance to prototype": ("prototype_distance", 1),
    }
    rows = [
        [r["objective"], *(_number(r, *c) for c in columns.values())] for r in summary.objectives
    ]
    return [["objective", *columns], *rows]


def _number(row: dict[str, Any], key: str, factor: float) -> str:
    return "–" if row.get(key) is None else f"{factor * row[key]:.2f}"


def _markdown(table: Table) -> str:
    cells = [[*row[:5], *map(markdown_text, row[5:])] for row in table]
    return tabulate(cells, "firstrow", "github", disable_numparse=True) + "\n"


def _latex(table: Table, caption: str) -> str:
    body = tabulate(table, "firstrow", "latex", disable_numparse=True)
    caption = "".join(LATEX_ESCAPE_RULES.get(character, character) for character in caption)
    text = f"\\begin{{table}}\n\\centering\n\\caption{{{caption}}}\n{body}\n\\end{{table}}\n"
    return text.replace("±", r"$\pm$").replace("–", "--")
