"""An explanation for people: as text for the terminal, and as a page."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from speechbrain_protos.corpora import Clip
from speechbrain_protos.reporting import plots
from speechbrain_protos.reporting.page import Page, Player, percent

Table = tuple[list[str], list[list[str]]]
_CLASSES_SHOWN = 8
_ROWS_SHOWN = 24


def as_text(explanation: dict[str, Any]) -> str:
    blocks = [f"{explanation['path']}\n{explanation['sentence']}"]
    tables = list(_tables(explanation))
    if "relevance" in explanation:
        values, rows, columns = _relevance(explanation)
        cells = [
            [row, *(f"{v:+.2f}" for v in line)] for row, line in zip(rows, values, strict=True)
        ]
        tables.append((["relevance", *columns], cells))
    for header, body in tables:
        blocks.append(textwrap.indent(tabulate(body, header, "plain", disable_numparse=True), "  "))
    return "\n\n".join([*blocks, *(f"Warning: {text}" for text in explanation["warnings"])]) + "\n"


def write_page(explanations: Sequence[dict[str, Any]], model: str, path: Path) -> None:
    page = Page("Explanations", f"By the model {model}")
    for explanation in explanations:
        clip = Path(explanation["path"])
        page.section(str(Path(clip.parent.name, clip.name)), explanation["sentence"])
        for warning in explanation["warnings"]:
            page.warn(warning)
        page.table(["listen", "file"], [[Player.of(Clip(clip, "")), clip]])
        for header, body in _tables(explanation):
            page.table(header, body)
        if "relevance" in explanation:
            values, rows, columns = _relevance(explanation)
            page.text("What each dimension adds to each class. A column sums to the class's logit.")
            page.figure(plots.heat_maps({"": (values, columns)}, rows), "The relevance matrix")
    page.write(path)


def _likeliest(explanation: dict[str, Any]) -> list[str]:
    probabilities = explanation["probabilities"]
    return sorted(probabilities, key=probabilities.get, reverse=True)[:_CLASSES_SHOWN]


def _relevance(explanation: dict[str, Any]) -> tuple[np.ndarray, list[str], list[str]]:
    """The matrix for the likeliest classes, with a long tail of free dimensions added up."""
    matrix, columns = explanation["relevance"], _likeliest(explanation)
    values = np.array(matrix["values"])[:, [matrix["columns"].index(name) for name in columns]]
    rows = matrix["rows"]
    if len(rows) > _ROWS_SHOWN and "free 1" in rows:
        named = rows.index("free 1")
        values = np.vstack([values[:named], values[named:].sum(axis=0)])
        rows = [*rows[:named], f"{len(rows) - named} free dimensions"]
    return values, rows, columns


def _tables(explanation: dict[str, Any]) -> Iterator[Table]:
    classes = _likeliest(explanation)
    yield (
        ["class", *classes],
        [["probability", *(percent(explanation["probabilities"][name]) for name in classes)]],
    )
    if "nearest" in explanation:
        yield (
            ["nearest", "prototype", "distance"],
            [
                [entry["label"], str(entry["prototype"]), f"{entry['distance']:.3g}"]
                for entry in explanation["nearest"]
            ],
        )
    if "factors" in explanation:
        header = ["factor", "model read", "measured", "readout", "what if it were"]
        yield header, [_factor_row(*item) for item in explanation["factors"].items()]


def _factor_row(name: str, factor: dict[str, Any]) -> list[str]:
    measured = "–"
    if factor["measured"] is not None:
        measured = f"{factor['measured']} ({factor['value']:.1f} {factor['unit']})"
    what_if = "; ".join(
        f"{level} → {answer['label']} {percent(answer['probability'], 0)}"
        for level, answer in factor["what_if"].items()
        if level != factor["read"]
    )
    return [name, factor["read"], measured, percent(factor["readout"], 0), what_if]
