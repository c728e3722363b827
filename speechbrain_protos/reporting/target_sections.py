"""The sections of a report on numbers."""

from typing import Any

import numpy as np

from speechbrain_protos.corpora.attributes import attributes
from speechbrain_protos.errors import some
from speechbrain_protos.reporting import plots
from speechbrain_protos.reporting.page import Page, clip_name, percent, player
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.tasks.numbers import Numbers

_VALUES_SHOWN, _CLIPS_PLAYED, _TARGETS_SHOWN = 12, 4, 12


def targets_in_words(results: dict[str, Any]) -> list[str]:
    untested = [name for name, row in results.get("targets", {}).items() if not row["count"]]
    return [
        f"{name}: CCC {_correlation(row['ccc'])}, and a mean absolute error of {row['mae']:.3g}, "
        f"where answering the mean has {row['mae_of_mean']:.3g}."
        + (" Too few clips were held out to give it an interval." if row["margin"] is None else "")
        for name, row in results.get("targets", {}).items()
        if row["count"]
    ] + ([f"Untested, since no test clip has a value: {some(untested)}."] if untested else [])


def target_sections(page: Page, results: dict[str, Any], answers: Answers) -> None:
    task = answers.task
    assert isinstance(task, Numbers)
    _each_target(page, results["targets"])
    truth = task.truth(answers.labels)
    panels = {
        name: (true, predicted, scale.margin)
        for name, (scale, predicted, true, _) in zip(
            task.names, task.by_target(answers.labels, answers.scores), strict=True
        )
        if len(true)
    }
    page.section(
        "Predicted against true", "A point in the band has its true value in its interval."
    )
    page.figure(
        plots.predicted_and_true(dict([*panels.items()][:_TARGETS_SHOWN])), "Predicted against true"
    )
    _errors_by_column(page, results["columns"], answers, answers.scores - truth)
    _worst_clips(page, answers, truth)


def _each_target(page: Page, targets: dict[str, dict[str, Any]]) -> None:
    page.section(
        "Each target",
        "The concordance correlation (CCC) is Pearson's, lowered for any shift or shrinkage. Its "
        "interval is for new speakers. The mean absolute error (MAE) is in the target's units.",
    )
    header = ["target", "clips", "CCC", "95% interval", "Pearson", "Spearman", "MAE"]
    header += ["MAE of the mean", "90% interval", "its coverage"]
    rows = [
        [
            name,
            row["count"],
            _correlation(row["ccc"]),
            f"{_correlation(row['ci_low'])} to {_correlation(row['ci_high'])}",
            *(_correlation(row[key]) for key in ("r", "spearman")),
            *(_number(row[key]) for key in ("mae", "mae_of_mean")),
            "–" if row["margin"] is None else f"± {row['margin']:.3g}",
            percent(row["coverage"], 0),
        ]
        for name, row in targets.items()
    ]
    page.table(header, rows)


def _errors_by_column(
    page: Page, scored: dict[str, dict[str, Any]], answers: Answers, errors: np.ndarray
) -> None:
    if not scored:
        return
    page.section(
        "Error by column",
        f"Up to {_VALUES_SHOWN} values of each, the worst first. A cell has the mean absolute "
        "error, and in brackets how far the answers are too high on average.",
    )
    columns = attributes(answers.clips)
    for name, values in scored.items():
        worst = sorted(values, key=lambda value: -np.nan_to_num(values[value]["relative_error"]))
        rows = []
        for value in worst[:_VALUES_SHOWN]:
            own = errors[np.array(columns[name], object) == value]
            known = (column[~np.isnan(column)] for column in own.T)
            cells = [f"{abs(e).mean():.3g} ({e.mean():+.2g})" if len(e) else "–" for e in known]
            rows.append([value, len(own), *cells])
        page.table([name, "clips", *answers.task.names], rows)


def _worst_clips(page: Page, answers: Answers, truth: np.ndarray) -> None:
    page.section("Worst clips", "For each target, the test clips whose answer is furthest off.")
    for name, predicted, true in zip(
        answers.task.names[:_TARGETS_SHOWN], answers.scores.T, truth.T, strict=False
    ):
        order = np.argsort(-np.abs(predicted - true))[:_CLIPS_PLAYED]
        clips = {row: answers.clips[row] for row in order if not np.isnan(true[row])}
        page.subsection(name)
        page.table(
            ["listen", "true", "predicted", "file"],
            [
                [player(clip), _number(true[row]), _number(predicted[row]), clip_name(clip)]
                for row, clip in clips.items()
            ],
        )


def _correlation(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}"


def _number(value: float) -> str:
    """Three significant digits, or the whole number if that has more."""
    if np.isnan(value):
        return "–"
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
