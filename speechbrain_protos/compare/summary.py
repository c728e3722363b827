"""Summarise finished runs as one row for each objective."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from speechbrain_protos.audit.cautions import cautions
from speechbrain_protos.compare.significance import ALPHA, paired_difference
from speechbrain_protos.errors import InputError
from speechbrain_protos.migrations.results import COMPARISON_FORMAT
from speechbrain_protos.reporting.results import task_in
from speechbrain_protos.scoring.trials import TRAINED_ON_TRIALS
from speechbrain_protos.tasks.one_label import OneLabel

if TYPE_CHECKING:
    from speechbrain_protos.compare.trials import TrialList

FIGURES = (
    "uar",
    "f1",
    "relative_error",
    "coverage",
    "pairing_accuracy",
    "calibration_error",
    "within_spread",
    "between_angle",
    "prototype_distance",
)


class Metric(NamedTuple):
    words: str
    column: str  # the metric is the mean of this column of `predictions.csv`
    sign: int  # 1 if higher is better, and -1 if lower is


TRIALS_EER = "trials_eer"
OWN = "recipe_"  # before the name of each score that is the recipe's own
METRICS = {
    "accuracy": Metric("accuracy", "correct", 1),
    "pair_eer": Metric("pair EER", "pair_error", -1),
    TRIALS_EER: Metric("trials' EER", "", -1),  # its parts are of the trials' files
    "map": Metric("mAP", "map_part", 1),
    "ccc": Metric("CCC", "ccc_part", 1),
}


class Cell(NamedTuple):
    """One run of a comparison."""

    objective: str
    fold: int | None
    seed: int
    value: Any  # of the varied hyperparameter


class FinishedRun(NamedTuple):
    cell: Cell
    results: dict[str, Any]
    by_clip: dict[str, np.ndarray]  # each metric's value for each test clip


def by_clip(rows: Sequence[Mapping[str, str]]) -> dict[str, np.ndarray]:
    """Read each metric's value for each clip from the rows of a `predictions.csv`."""
    return {
        name: np.array([float(row[metric.column]) for row in rows])
        for name, metric in METRICS.items()
        if metric.column and metric.column in rows[0]
    }


Grid = dict[tuple[int | None, int], FinishedRun]
"""One objective's runs, by fold and seed."""


@dataclass
class Summary:
    outcomes: Sequence[FinishedRun]
    planned: Sequence[Cell]
    test_groups: Mapping[int | None, np.ndarray]  # each test clip's group, by fold
    varied: str
    metric: str  # decides the verdict and the chosen value; by default the first of `metrics`
    trials: "TrialList | None" = None
    obstacle: str = ""  # why there is no verdict
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.task = task_in(self.outcomes[0].results) if self.outcomes else OneLabel()
        self.metrics = {TRIALS_EER: METRICS[TRIALS_EER]} if self.trials else {}
        for name in self.task.compared:
            self.metrics[name] = METRICS[name]._replace(words=self.task.words[name])
        shown = list(self.metrics)
        self.metric = self.metric or shown[0]
        if self.outcomes and self.metric not in shown:
            raise InputError(
                f"This data has no {self.metric}. Run the command again with --metric "
                f"{' or '.join(shown)}: the finished runs are kept."
            )
        self.names = list(dict.fromkeys(cell.objective for cell in self.planned))
        self.chosen = self._chosen_on_validation() if self.varied else self.outcomes
        self.unfinished = len(self.planned) - len(self.outcomes)
        # The runs share their data, so one run's cautions apply to all. Older results have none.
        audited = [run.results for run in self.outcomes if "leaks" in run.results]
        self.cautions = max(map(cautions, audited), key=len, default=[])
        if any(run.results.get("trials", {}).get("trained_on") for run in self.outcomes):
            self.cautions.append(TRAINED_ON_TRIALS)

    def objectives(self) -> list[dict[str, Any]]:
        """The rows of `comparison.csv`."""
        rows = []
        reference = _grid(self.chosen, self.names[0])
        for name in self.names:
            grid = _grid(self.chosen, name)
            row: dict[str, Any] = {"objective": name}
            row |= dict.fromkeys(["accuracy", "difference", "ci_low", "ci_high", "p_value"])
            row |= _scores(grid.values())
            if self.varied and grid:
                values = {fold: str(run.cell.value) for (fold, _), run in grid.items()}
                row["chosen"] = " ".join(values.values()) if self._uses_varied(name) else "any"
            if name == self.names[0]:
                row |= {"difference": 0.0, "verdict": "the reference"}
            elif self.obstacle:
                row["verdict"] = "no verdict"
            else:
                row |= self._paired_test(grid, reference)
            rows.append(row | {"metric": self.metric, "format": COMPARISON_FORMAT})
        return rows

    def runs(self) -> list[dict[str, Any]]:
        """The rows of `runs.csv`."""
        chosen = [outcome.cell for outcome in self.chosen]
        return [
            {
                **{name: getattr(cell, name) for name in ("objective", "fold", "seed")},
                **results["test"],
                **_factor_figures(results),
                **own_scores(results),
                **{f"valid_{name}": (results["valid"] or {}).get(name) for name in self.metrics},
                **({self.varied: cell.value, "chosen": int(cell in chosen)} if self.varied else {}),
                "format": COMPARISON_FORMAT,
            }
            for cell, results, _ in sorted(self.outcomes, key=lambda o: self.names.index(o.cell[0]))
        ]

    def by_value(self) -> dict[str, dict[str, dict[str, Any]]]:
        """Each objective's scores at each value of the varied setting."""
        values = dict.fromkeys(str(cell.value) for cell in self.planned)
        return {
            name: {
                value: _scores(
                    run
                    for run in self.outcomes
                    if run.cell.objective == name
                    and (str(run.cell.value) == value or not self._uses_varied(name))
                )
                for value in values
            }
            for name in self.names
        }

    def _uses_varied(self, objective: str) -> bool:
        """Whether the objective uses the varied setting. If not, it ran only the first value."""
        planned_values = {str(cell.value) for cell in self.planned if cell.objective == objective}
        return len(planned_values) == len({str(cell.value) for cell in self.planned})

    def _chosen_on_validation(self) -> list[FinishedRun]:
        """For each objective and fold, the runs of the value with the best validation score.

        Each fold chooses for itself, since its validation clips are another fold's test clips. Ties
        go to the value listed first.
        """
        candidates: dict[tuple, dict[str, list[FinishedRun]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for outcome in self.outcomes:
            objective, fold, _, value = outcome.cell
            candidates[objective, fold][repr(value)].append(outcome)

        metric = "pair_eer" if self.metric == TRIALS_EER else self.metric  # trials are a test

        def mean_score(runs: list[FinishedRun]) -> float:
            score = _valid(runs, metric)
            return -np.inf if score is None else round(METRICS[metric].sign * score, 9)

        return [run for tried in candidates.values() for run in max(tried.values(), key=mean_score)]

    def _paired_test(self, grid: Grid, reference: Grid) -> dict[str, Any]:
        """The paired test, over the seeds that both finished on all their common folds."""
        differences = {
            key: grid[key].by_clip[self.metric] - reference[key].by_clip[self.metric]
            for key in grid.keys() & reference.keys()
            if self.metric in grid[key].by_clip.keys() & reference[key].by_clip.keys()
        }
        folds = [fold for fold in self.test_groups if any(fold == key[0] for key in differences)]
        seeds = {s for _, s in differences if all((fold, s) in differences for fold in folds)}
        if not seeds:
            return {"verdict": "not enough finished runs"}
        groups = [self.test_groups[fold] for fold in folds]
        if self.trials and self.metric == TRIALS_EER:  # every fold's model gets the same trials
            groups = [self.trials.speakers] * len(folds)
        test = paired_difference(
            np.stack([np.concatenate([differences[f, s] for f in folds]) for s in sorted(seeds)]),
            np.concatenate(groups),
            np.repeat(np.arange(len(folds)), list(map(len, groups))),
            comparisons=len(self.names) - 1,
        )
        verdict = "no detectable difference"
        if test.p_value < ALPHA:
            is_better = METRICS[self.metric].sign * test.estimate > 0
            verdict = f"{'better' if is_better else 'worse'} than {self.names[0]}"
        figures = zip(("difference", "ci_low", "ci_high", "p_value"), test, strict=True)
        return {**dict(figures), "verdict": verdict}


def _grid(outcomes: Sequence[FinishedRun], objective: str) -> Grid:
    return {(o.cell.fold, o.cell.seed): o for o in outcomes if o.cell.objective == objective}


def _factor_figures(results: dict[str, Any]) -> dict[str, float]:
    return results.get("explanation", {}) | {
        f"{figure}_{factor}": figures[figure]
        for factor, figures in [
            *results.get("axes", {}).items(),
            *results.get("factors", {}).items(),
        ]
        for figure in ("readout", "label_only", "leakage", "r", "rmse", "ccc")
        if figure in figures
    }


def own_scores(results: dict[str, Any]) -> dict[str, float]:
    """What the recipe's own code logged of its test stage."""
    logged = results.get("test_stage", {})
    return {OWN + name: value for name, value in logged.items() if value is not None}


def _valid(runs: Sequence[FinishedRun], metric: str) -> float | None:
    scores: list[Any] = [(run.results["valid"] or {}).get(metric) for run in runs]
    return None if None in scores else fmean(scores)


def _scores(outcomes: Iterable[FinishedRun]) -> dict[str, Any]:
    """Each metric over all the folds' test clips, with its spread over seeds."""
    runs = list(outcomes)
    if not runs:
        return {"runs": 0}
    figures: dict[str, Any] = {}
    for name in METRICS:
        if all(name in run.by_clip for run in runs):
            by_seed = defaultdict(list)
            for run in runs:
                by_seed[run.cell.seed].append(run.by_clip[name])
            means = [np.concatenate(folds).mean() for folds in by_seed.values()]
            figures[name] = fmean(means)
            figures[f"valid_{name}"] = _valid(runs, name)
            figures[f"{name}_std"] = float(np.std(means, ddof=1)) if len(means) > 1 else None
    logged = [own_scores(run.results) for run in runs]
    for name in (name for name in logged[0] if all(name in scores for scores in logged)):
        values = [scores[name] for scores in logged]
        figures[name] = fmean(values)
        figures[f"{name}_std"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    tests = [run.results["test"] for run in runs]
    shared = [name for name in FIGURES if all(test.get(name) is not None for test in tests)]
    return (
        figures
        | {name: fmean(test[name] for test in tests) for name in shared}
        | {"runs": len(runs)}
    )
