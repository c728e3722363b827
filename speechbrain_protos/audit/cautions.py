"""How far a score can be trusted, in the same words for the report, the card and the log."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from speechbrain_protos.audit.confounds import Confound, confound_warnings
from speechbrain_protos.reporting.page import Page, percent
from speechbrain_protos.reporting.results import task_in

_SPEAKERS_SHOWN = 10
_USELESS_INTERVAL = 0.3  # its width


def confounds_in(results: Mapping[str, Any]) -> list[Confound]:
    """The confounds in `results.json`, without the columns that may be other labels."""
    return [Confound(**found) for found in results["confounds"] if not found["may_be_label"]]


def cautions(results: dict[str, Any]) -> list[str]:
    """The reasons why the score may be too high."""
    confounds = confounds_in(results)
    return sentences(
        [*results["leaks"], *confound_warnings(confounds), *results.get("few_clips", ())]
    )


def guessing_in_words(results: dict[str, Any]) -> list[str]:
    """A line if the test does not show that the model has learnt anything."""
    return task_in(results).guessing_in_words(results)


def uncertainty_in_words(results: dict[str, Any]) -> list[str]:
    width = results["test"]["ci_high"] - results["test"]["ci_low"]
    is_unsaid = width > _USELESS_INTERVAL and not results["few_clips"]
    return ["With so few test clips or speakers, the score means little."] if is_unsaid else []


def cautions_to_share(results: Mapping[str, Any]) -> list[str]:
    """The same for a model card, which names no file, speaker or site."""
    lines = [
        f"in its data, {confound.column!r} goes with {confound.subject}, and the model may go by it"
        for confound in confounds_in(results)
    ]
    if results["leaks"]:
        lines.append(
            "some speakers or recordings are in both training and test, so expect a lower score "
            "on new ones"
        )
    return sentences(lines)


def pairing_in_words(results: dict[str, Any]) -> list[str]:
    lines = [
        f"The model was trained with --nuisance {shlex.quote(name)}, to ignore that column. "
        "It gains little if the test clips share the column's link with their targets."
        for name in results["nuisance"]
    ]
    for name, row in results["pairings"].items():
        line = (
            f"With every pairing of class and {name} weighted alike, "
            f"{task_in(results).for_classes().decisions_words} is {percent(row['accuracy'])}."
        )
        if row["tested"] < row["possible"]:
            line += f" The test clips have only {row['tested']} of the {row['possible']} pairings."
        lines.append(line)
    return lines


def speakers_in_words(results: dict[str, Any]) -> str:
    names = [
        f"{name} ({', '.join(attributes.values())})" if attributes else name
        for name, attributes in results["data"]["test_speakers"].items()
    ]
    if len(names) > _SPEAKERS_SHOWN:
        names[_SPEAKERS_SHOWN:] = [f"and {len(names) - _SPEAKERS_SHOWN} more"]
    return f"Tested on these speakers or groups: {', '.join(names)}." if names else ""


def beside_the_score(page: Page, results: dict[str, Any]) -> None:
    page.warn(*cautions(results), *uncertainty_in_words(results))
    page.text(" ".join(pairing_in_words(results)))
    page.text(speakers_in_words(results))
    doubtful = [Confound(**found) for found in results["confounds"] if found["may_be_label"]]
    page.text(" ".join(sentences(confound_warnings(doubtful))))
    if results["advice"]:
        page.section("What to try next")
        for line in results["advice"]:
            page.text(line)


def sentences(lines: Iterable[str]) -> list[str]:
    return [f"{line[0].upper()}{line[1:]}." for line in lines]
