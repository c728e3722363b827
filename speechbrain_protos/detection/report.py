"""Write the output files of `evaluate --events`."""

from dataclasses import astuple
from pathlib import Path
from typing import Any

from speechbrain_protos.corpora import Clip
from speechbrain_protos.detection.evaluation import EventEvaluation, Outcome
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
    if chosen["asked"] * events["hours"] < 3:
        lines.append(
            "That rate allows under three false alarms in this audio, so it is a rough guide."
        )

    page = Page("Detection", f"{extent}, by the model {model}")
    rates = {name: percent(events[name]) for name in ("recall", "precision")}
    page.headline(rates | {"false alarms an hour": f"{events['false_alarms_an_hour']:.1f}"})
    page.text(
        "An event is found if a detection with its label overlaps it. Any other detection is a "
        "false alarm."
    )
    page.section("Threshold", " ".join(lines))
    if events["count"]:
        page.figure(
            plots.misses_and_false_alarms(results["curve"], events, chosen),
            "Misses against false alarms",
        )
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
    return "\n".join(lines)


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
