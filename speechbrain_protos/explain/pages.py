"""An explanation for people: as text for the terminal, and as a page."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from speechbrain_protos.audio import SAMPLE_RATE, load_audio
from speechbrain_protos.corpora import Clip
from speechbrain_protos.explain.counterfactuals import EDITS, edited
from speechbrain_protos.explain.explanation import MAX_SHOWN_AGAINST, MAX_SHOWN_FOR, reading
from speechbrain_protos.factors.measures import pitch_contour
from speechbrain_protos.factors.vocabulary import in_figures
from speechbrain_protos.reporting import plots
from speechbrain_protos.reporting.page import Page, Player, percent

Explanation = dict[str, Any]
Table = tuple[list[str], list[list[str]]]
_CLASSES_SHOWN = 8
_FAINT, _WEAK_MOMENT = 0.05, 0.2  # in log odds
_ROWS_SHOWN = 24
_OFFSETS = "The ranges don't explain its sign, which offsets a correlated factor or another class."


def as_text(explanation: Explanation) -> str:
    blocks = [f"{explanation['path']}\n{explanation['sentence']}"]
    tables = [_probabilities(explanation), _details(explanation, whole=False)]
    edits = explanation["edits"]
    if edits:
        answers = [["answer", *(edit["label"] for edit in edits)]]
        answers.append(["probability", *(percent(edit["probability"], 0) for edit in edits)])
        tables.append((["edit", *(edit["name"] for edit in edits)], answers))
    if "relevance" in explanation and not explanation["factors_are_measured"]:
        values, rows, columns = _relevance(explanation)
        cells = [
            [row, *(f"{v:+.2f}" for v in line)] for row, line in zip(rows, values, strict=True)
        ]
        tables.append((["relevance", *columns], cells))
    for table in tables:
        text = tabulate(table[1], table[0], "plain", disable_numparse=True)
        blocks.append(textwrap.indent(f"{text}\n{_footnote(table)}".strip(), "  "))
    blocks += [_best_moment(explanation)] if explanation["moments"] else []
    return "\n\n".join([*blocks, *(f"Warning: {text}" for text in explanation["warnings"])]) + "\n"


def write_page(explanations: Sequence[Explanation], model: str, path: Path) -> None:
    page = Page("Explanations", f"By the model {model}")
    for explanation in explanations:
        file = Path(explanation["path"])
        span = (explanation["start"], explanation["end"])
        page.section(str(Path(file.parent.name, file.name)), explanation["sentence"])
        page.warn(*explanation["warnings"])
        wav = load_audio(file, *span) if explanation["moments"] else None
        note = f"Heard from {span[0]:.2f} to {span[1]:.2f} s"
        player = Player.of(Clip(file, "", *span))
        page.cards([(_answer(explanation), note, player, False)])
        if wav is not None:
            contour = pitch_contour(wav, SAMPLE_RATE)
            figure = plots.spectrogram(wav, contour, explanation["moments"])
            page.figure(figure, "The spectrogram, the pitch and the moments that mattered", True)
            page.text(_best_moment(explanation))
        if "factors" in explanation:
            page.subsection(
                f"Why {_likeliest(explanation)[0]}?",
                "What each reason adds to the answer against its rivals, in log odds.",
            )
            page.bars(list(_reasons(explanation)))
        if wav is not None:
            page.subsection("What if?", "The audio was edited, and the model asked again.")
            page.cards(_edits(explanation, wav))
        details = "factors" if "factors" in explanation else "distances"
        with page.folded(f"The classes and the {details}"):
            page.table(*_probabilities(explanation))
            table = _details(explanation, whole=True)
            page.table(*table)
            page.text(_footnote(table))
        if "relevance" in explanation:
            with page.folded("The relevance matrix"):
                values, rows, columns = _relevance(explanation)
                page.text("What each dimension adds to each class. A column sums to its logit.")
                page.figure(plots.heat_maps({"": (values, columns)}, rows), "The relevance matrix")
    page.write(path)


def _answer(answer: dict[str, Any]) -> str:
    return f"{answer['label']}, {percent(answer['probability'], 0)}"


def _best_moment(explanation: Explanation) -> str:
    best = max(explanation["moments"], key=lambda moment: moment["support"])
    if best["support"] < _WEAK_MOMENT:
        return "The answer rests on no single moment: it hardly weakens when any one is silenced."
    return (
        f"The moment that matters most is {best['start']:.2f} to {best['end']:.2f} s: silencing it "
        f"costs the answer {best['support']:.1f} in log odds."
    )


def _edits(explanation: Explanation, wav: np.ndarray) -> Iterator[tuple[str, str, Player, bool]]:
    for edit, samples in zip(explanation["edits"], edited(wav).values(), strict=True):
        title = f"{edit['name'].capitalize()} → {_answer(edit)}"
        how = EDITS[edit["name"]][0]
        yield title, how, Player.of_samples(samples), edit["label"] != explanation["label"]


def _strongest(explanation: Explanation) -> dict[str, dict[str, Any]]:
    """The few factors that speak most for the answer, and then those most against it."""
    ranked = sorted(explanation["factors"].items(), key=lambda item: -item[1]["support"])
    if len(ranked) <= MAX_SHOWN_FOR + MAX_SHOWN_AGAINST:
        return dict(ranked)
    against = [item for item in ranked[-MAX_SHOWN_AGAINST:] if item[1]["support"] < -_FAINT]
    return dict(
        [item for item in ranked[:MAX_SHOWN_FOR] if item[1]["support"] > _FAINT] + against
        or ranked[:1]
    )


def _usual(factor: dict[str, Any]) -> dict[str, str]:
    return {
        label: in_figures(*span, unit=factor["unit"]) if span else "missing"
        for label, span in factor["usual"].items()
    }


def _reasons(explanation: Explanation) -> Iterator[tuple[str, str, float]]:
    shown = _strongest(explanation)
    for name, factor in shown.items():
        usual = ", and ".join(f"{span} for {label}" for label, span in _usual(factor).items())
        statement = f"{factor['words'][:1].upper()}{factor['words'][1:]} is {reading(factor)}."
        note = usual and f"{name} is usually {usual}."
        yield statement, f"{note} {_OFFSETS}" if factor.get("offsets") else note, factor["support"]
    rest = [factor for name, factor in explanation["factors"].items() if name not in shown]
    if rest:
        missing = ", ".join(factor["words"] for factor in rest if factor["read"] is None)
        support = sum(factor["support"] for factor in rest)
        yield f"The other {len(rest)} together.", missing and f"Missing: {missing}.", support
    if explanation["free_share"]:
        yield "The free dimensions.", "What has no name here.", explanation["free_support"]


def _likeliest(explanation: Explanation) -> list[str]:
    probabilities = explanation["probabilities"]
    return sorted(probabilities, key=probabilities.get, reverse=True)[:_CLASSES_SHOWN]


def _relevance(explanation: Explanation) -> tuple[np.ndarray, list[str], list[str]]:
    """The matrix for the likeliest classes, with a long tail of free dimensions added up."""
    matrix = explanation["relevance"]
    columns = _likeliest(explanation)
    values = np.array(matrix["values"])[:, [matrix["columns"].index(name) for name in columns]]
    rows = matrix["rows"]
    if len(rows) > _ROWS_SHOWN and "free 1" in rows:
        named = rows.index("free 1")
        values = np.vstack([values[:named], values[named:].sum(axis=0)])
        rows = [*rows[:named], f"{len(rows) - named} free dimensions"]
    return values, rows, columns


def _probabilities(explanation: Explanation) -> Table:
    classes = _likeliest(explanation)
    cells = [percent(explanation["probabilities"][name]) for name in classes]
    return ["class", *classes], [["probability", *cells]]


def _details(explanation: Explanation, whole: bool) -> Table:
    """The nearest prototypes, or the factors: all of them, or the strongest."""
    if "nearest" in explanation:
        return ["nearest", "prototype", "distance"], [
            [entry["label"], str(entry["prototype"]), f"{entry['distance']:.3g}"]
            for entry in explanation["nearest"]
        ]
    factors = list((explanation["factors"] if whole else _strongest(explanation)).items())
    if not explanation["factors_are_measured"]:
        header = ["factor", "model read", "measured", "readout", "what if it were read as"]
        return header, [_factor_row(*item) for item in factors]
    header = ["factor", "support", "measured", *(f"usual for {c}" for c in factors[0][1]["usual"])]
    rows = [
        [_title(name, f), f"{f['support']:+.2f}", reading(f), *_usual(f).values()]
        for name, f in factors
    ]
    if explanation["free_share"]:
        rows.append(["free dimensions", f"{explanation['free_support']:+.2f}", "", "", ""])
    return header, rows


def _title(name: str, factor: dict[str, Any]) -> str:
    title = name if factor["words"] == name.replace("_", " ") else f"{name}: {factor['words']}"
    return f"{title} *" if factor.get("offsets") else title


def _footnote(table: Table) -> str:
    header, rows = table
    has_asterisk = header[0] == "factor" and any(row[0].endswith(" *") for row in rows)
    return f"* {_OFFSETS}" if has_asterisk else ""


def _factor_row(name: str, factor: dict[str, Any]) -> list[str]:
    measured = "–"
    if factor["measured"] is not None:
        measured = f"{factor['measured']} ({in_figures(factor['value'], unit=factor['unit'])})"
    what_if = "; ".join(
        f"{level} → {answer['label']} {percent(answer['probability'], 0)}"
        for level, answer in factor["what_if"].items()
        if level != factor["read"]
    )
    read = reading(factor).removeprefix("read as ") if "read_value" in factor else factor["read"]
    return [name, read, measured, percent(factor["readout"], 0), what_if]
