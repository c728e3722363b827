"""The sections of a report on multi-label clips."""

from typing import Any

from speechbrain_protos.reporting import plots
from speechbrain_protos.reporting.cautions import untested_in_words
from speechbrain_protos.reporting.page import Page, clip_name, percent, player
from speechbrain_protos.scoring.scored import Scored

# Play this many misses, and as many false alarms, for this many of the worst classes.
_MISTAKES_A_CLASS, _CLASSES_PLAYED = 2, 12


def classes_and_mistakes(page: Page, results: dict[str, Any], scored: Scored) -> None:
    rows = {name: row for name, row in results["classes"].items() if row["count"]}
    worst_first = sorted(rows, key=lambda name: rows[name]["average_precision"])
    page.section(
        "Each class",
        f"Up to {plots.MAX_NAMES}, the worst first. Average precision says how well the "
        "probabilities rank the clips that have the class above the others, and mAP is its mean. "
        "The other figures depend on the class's threshold, which the test clips had no part in.",
    )
    page.warn(*untested_in_words(results))
    figures = ("average_precision", "recall", "precision", "f1")
    page.table(
        ["class", "clips", "average precision", "recall", "precision", "F1"],
        (
            [name, rows[name]["count"], *(percent(rows[name][key], 0) for key in figures)]
            for name in worst_first[: plots.MAX_NAMES]
        ),
    )
    if scored.correct.all():
        page.section("Worst mistakes", "There were none on the test clips.")
        return
    page.section("Worst mistakes", "The most confident misses and false alarms of each class.")
    mistakes = {name: _mistakes(scored, scored.names.index(name)) for name in worst_first}
    for name in [name for name in worst_first if mistakes[name]][:_CLASSES_PLAYED]:
        page.subsection(name)
        page.table(
            ["listen", "mistake", "its labels", "probability", "file"],
            (_cells(scored, *mistake) for mistake in mistakes[name]),
        )


def _mistakes(scored: Scored, column: int) -> list[tuple[int, str, float]]:
    """List the class's worst mistakes, each as its row, its kind and its probability."""
    probabilities, present = scored.confidence[:, column], scored.labels[:, column].bool()
    is_wrong, found = scored.guesses[:, column] != present, []
    for kind, is_present in (("missed", True), ("false alarm", False)):
        rows = (is_wrong & (present == is_present)).nonzero()[:, 0]
        worst = rows[probabilities[rows].argsort(descending=not is_present)[:_MISTAKES_A_CLASS]]
        found += [(row, kind, probabilities[row].item()) for row in worst.tolist()]
    return found


def _cells(scored: Scored, row: int, kind: str, probability: float) -> list[object]:
    clip = scored.clips[row]
    return [player(clip), kind, clip.label or "none", percent(probability, 0), clip_name(clip)]
