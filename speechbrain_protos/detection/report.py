"""Write the output files of `evaluate --events`."""

from dataclasses import astuple
from pathlib import Path
from typing import Any

from speechbrain_protos.corpora import Clip
from speechbrain_protos.detection.evaluation import EventEvaluation, Outcome
from speechbrain_protos.detection.scores import COLLAR, SEGMENT, SHARE_OF_LENGTH
from speechbrain_protos.errors import counted
from speechbrain_protos.files import csv_line, write_text
from speechbrain_protos.reporting import plots
from speechbrain_protos.reporting.page import Page, Player, percent
from speechbrain_protos.reporting.results import write_results

_WORST = 12
_AROUND = 0.5  # seconds that are played on each side of an event


def write_event_evaluation(folder: Path, model: str, evaluation: EventEvaluation) -> str:
    """Write the files, and return the scores in words."""
    results, outcomes = evaluation
    events, chosen = results["events"], results["for_rate"]
    extent = f"{60 * events['hours']:.1f} min in {counted(events['recordings'], 'recording')}"
    lines = [
        f"At the model's threshold, {_in_words(events)} "
        f"There are {events['count']} events in {extent}."
    ]
    limit = f"at most {chosen['asked']:g} false alarms an hour"
    if chosen["threshold"] is None:
        lines.append(
            f"No threshold gives {limit}. Teach the model these false alarms as negatives."
        )
    else:
        lines.append(f"For {limit}, use --threshold {_in_words(chosen)}")
        lines.append("`teach --threshold` saves it in the model.")
    if chosen["asked"] * events["hours"] < 3:
        lines.append(
            "That rate allows under three false alarms in this audio, so it is a rough guide."
        )

    page = Page("Detection", f"{extent}, by the model {model}")
    if results["trained_on"]:
        page.lead = (
            f"The model was trained on {results['trained_on']} of these recordings, so the scores "
            "are too high and the threshold is not to be used. Label other recordings."
        )
    rates = {name: percent(events[name]) for name in ("recall", "precision")}
    page.headline(rates | {"false alarms an hour": f"{events['false_alarms_an_hour']:.1f}"})
    page.text(
        "An event is found if a detection with its label overlaps it. A detection finds one event "
        "at most, and any other detection is a false alarm."
    )
    page.section("Threshold", " ".join(lines))
    if events["count"]:
        page.figure(
            plots.misses_and_false_alarms(results["curve"], events, chosen),
            "Misses against false alarms",
        )
    _field_scores(page, results)
    page.section("Classes", f"At the model's threshold, {events['threshold']:.3g}.")
    page.table(
        ["class", "events", "recall", "precision", "false alarms an hour"],
        (
            [
                name,
                r["count"],
                percent(r["recall"]),
                percent(r["precision"]),
                f"{r['false_alarms_an_hour']:.1f}",
            ]
            for name, r in results["classes"].items()
        ),
    )
    _worst(page, outcomes, "false alarm", "Worst false alarms", "The highest scores come first.")
    _worst(
        page, outcomes, "missed", "Worst misses", "The lowest scores for their class come first."
    )
    page.write(folder / "report.html")
    rows = [[str(path), *astuple(event), kind] for path, event, kind in outcomes]
    header = ["path", "start", "end", "label", "probability", "outcome"]
    write_text(folder / "predictions.csv", "".join(map(csv_line, [header, *rows])))
    false = [header[:-1], *(row[:-1] for row in rows if row[-1] == "false alarm")]
    write_text(folder / "false_alarms.csv", "".join(map(csv_line, false)))  # for --negatives
    write_results(folder, results)
    f1 = (percent(results[kind]["f1"]) for kind in ("event_based", "segment_based"))
    lines.insert(1, "The event-based F1 is {}, and the segment-based F1 {}.".format(*f1))
    return "\n".join(filter(None, [page.lead, *lines]))


def _field_scores(page: Page, results: dict[str, Any]) -> None:
    page.section(
        "As DCASE scores it",
        f"An event must start within {COLLAR:g} s, and end within that or {SHARE_OF_LENGTH:.0%} of "
        f"its length. A segment lasts {SEGMENT:g} s. Both are at the model's threshold.",
    )
    words = {"f1": "F1", "macro_f1": "macro F1", "precision": "precision", "recall": "recall"}
    rows = [
        [kind.replace("_", "-"), *(percent(results[kind][key]) for key in words)]
        for kind in ("event_based", "segment_based")
    ]
    page.table(["", *words.values()], rows)


def _in_words(point: dict[str, Any]) -> str:
    return (
        f"{point['threshold']:.3g}: recall {percent(point['recall'], 0)}, with "
        f"{point['false_alarms_an_hour']:.1f} false alarms an hour."
    )


def _worst(page: Page, outcomes: list[Outcome], kind: str, heading: str, order: str) -> None:
    of_kind = [outcome for outcome in outcomes if outcome.kind == kind]
    of_kind.sort(key=lambda outcome: outcome.event.probability, reverse=kind != "missed")
    page.section(heading, f"{len(of_kind)} in all. {order}" if of_kind else "There were none.")
    rows = [
        [Player.of(Clip(path, "", max(0, e.start - _AROUND), e.end + _AROUND)), e.label,
         f"{e.probability:.2f}", f"{path.name} at {e.start:.1f} s"]
        for path, e, _ in of_kind[:_WORST]
    ]  # fmt: skip
    if rows:
        page.table(["listen", "class", "score", "where"], rows)
