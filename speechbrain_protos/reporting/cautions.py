"""How far a score can be trusted, in the same words for the report, the card and the log."""

from collections.abc import Iterable
from typing import Any

from speechbrain_protos.corpora.confounds import Confound, confound_warnings
from speechbrain_protos.errors import some
from speechbrain_protos.reporting.page import Page, percent

_SPEAKERS_SHOWN, _VALUES_SHOWN = 10, 12


def cautions(results: dict[str, Any]) -> list[str]:
    """The reasons why the score may be too high."""
    confounds = [Confound(**found) for found in results["confounds"] if not found["may_be_label"]]
    return sentences([*results["leaks"], *confound_warnings(confounds)])


def cautions_to_share(results: dict[str, Any]) -> list[str]:
    """The same for a model card, which names no file, speaker or site."""
    lines = [
        f"in its data, {found['column']!r} goes with the class, and the model may go by it"
        for found in results["confounds"]
        if not found["may_be_label"]
    ]
    if results["leaks"]:
        lines.append(
            "some speakers or recordings are in both training and test, so expect a lower score "
            "on new ones"
        )
    return sentences(lines)


def pairing_in_words(results: dict[str, Any]) -> list[str]:
    lines = []
    for name, row in results["pairings"].items():
        line = (
            f"With every pairing of class and {name} weighted alike, the accuracy is "
            f"{percent(row['accuracy'])}."
        )
        if row["tested"] < row["possible"]:
            line += f" The test clips have only {row['tested']} of the {row['possible']} pairings."
        lines.append(line)
    return lines


def untested_in_words(results: dict[str, Any]) -> list[str]:
    untested = [name for name, row in results["classes"].items() if not row["count"]]
    return [f"Untested, since no test clip has them: {some(untested)}."] if untested else []


def speakers_in_words(results: dict[str, Any]) -> str:
    names = [
        f"{name} ({', '.join(attributes.values())})" if attributes else name
        for name, attributes in results["data"]["test_speakers"].items()
    ]
    if len(names) > _SPEAKERS_SHOWN:
        names[_SPEAKERS_SHOWN:] = [f"and {len(names) - _SPEAKERS_SHOWN} more"]
    return f"Tested on these speakers or groups: {', '.join(names)}." if names else ""


def beside_the_score(page: Page, results: dict[str, Any]) -> None:
    page.warn(*cautions(results))
    page.text(" ".join(pairing_in_words(results)))
    page.text(speakers_in_words(results))
    if results["advice"]:
        page.section("What to try next")
        for line in results["advice"]:
            page.text(line)


def by_column(page: Page, results: dict[str, Any]) -> None:
    if not results["columns"]:
        return
    page.section("Scores by column", f"Up to {_VALUES_SHOWN} values of each, the worst first.")
    doubtful = [Confound(**found) for found in results["confounds"] if found["may_be_label"]]
    page.text(" ".join(sentences(confound_warnings(doubtful))))
    for name, column in results["columns"].items():
        rows = [
            [value, row["count"], percent(row["accuracy"], 0), percent(row["uar"], 0)]
            for value, row in column.items()
        ]
        page.table([name, "clips", "accuracy", "unweighted average recall"], rows[:_VALUES_SHOWN])


def sentences(lines: Iterable[str]) -> list[str]:
    return [f"{line[0].upper()}{line[1:]}." for line in lines]
