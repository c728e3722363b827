"""From finished runs to one row an objective."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from speechbrain_protos.compare.significance import ALPHA, paired_difference

FIGURES = ("uar", "calibration_error", "within_spread", "between_angle", "prototype_distance")
COMPARISON_FORMAT = 1


class Cell(NamedTuple):
    """One run of a comparison."""

    objective: str
    fold: int | None
    seed: int
    value: Any  # of the varied hyperparameter


class Outcome(NamedTuple):
    cell: Cell
    results: dict[str, Any]
    correct: np.ndarray  # for each test clip


@dataclass
class Summary:
    runs: list[dict[str, Any]]
    objectives: list[dict[str, Any]]
    folds: int
    test_groups: np.ndarray  # of each test clip, over all the folds
    seeds: int
    varied: str
    unfinished: int
    obstacle: str = ""  # why there is no verdict
    notes: list[str] = field(default_factory=list)


Grid = dict[tuple[int | None, int], Outcome]
"""One objective's runs, by fold and seed."""


def summarise(
    outcomes: Sequence[Outcome],
    planned: Sequence[Cell],
    test_groups: Mapping[int | None, np.ndarray],
    varied: str,
    obstacle: str = "",
) -> Summary:
    names = list(dict.fromkeys(cell.objective for cell in planned))
    chosen = _chosen_on_validation(outcomes) if varied else list(outcomes)
    grids: dict[str, Grid] = {name: {} for name in names}
    for outcome in chosen:
        grids[outcome.cell.objective][outcome.cell.fold, outcome.cell.seed] = outcome

    rows = []
    for name, grid in grids.items():
        row = {"objective": name, **dict.fromkeys(["accuracy", "difference", "ci_low", "ci_high"])}
        row |= {"p_value": None, **_scores(grid, varied)}
        if name == names[0]:
            row |= {"difference": 0.0, "verdict": "the reference"}
        elif obstacle:
            row["verdict"] = "no verdict"
        else:
            row |= _against(grid, grids[names[0]], names[0], test_groups, len(names) - 1)
        rows.append(row | {"format": COMPARISON_FORMAT})

    chosen_cells = [outcome.cell for outcome in chosen]
    runs = [
        {
            **{name: getattr(cell, name) for name in ("objective", "fold", "seed")},
            **results["test"],
            **_factor_figures(results),
            "valid_accuracy": (results["valid"] or {}).get("accuracy"),
            **({varied: cell.value, "chosen": int(cell in chosen_cells)} if varied else {}),
            "format": COMPARISON_FORMAT,
        }
        for cell, results, _ in sorted(outcomes, key=lambda o: names.index(o.cell.objective))
    ]
    seeds = len({cell.seed for cell in planned})
    groups, unfinished = np.concatenate(list(test_groups.values())), len(planned) - len(outcomes)
    return Summary(runs, rows, len(test_groups), groups, seeds, varied, unfinished, obstacle)


def _factor_figures(results: dict[str, Any]) -> dict[str, float]:
    return results.get("explanation", {}) | {
        f"{figure}_{factor}": figures[figure]
        for factor, figures in results.get("factors", {}).items()
        for figure in ("readout", "label_only", "leakage")
        if figure in figures
    }


def _chosen_on_validation(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """For each objective and fold, the runs of the value with the best validation accuracy.

    Each fold chooses for itself, since its validation clips are another fold's test clips. Ties
    go to the value listed first.
    """
    candidates: dict[tuple, dict[str, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for outcome in outcomes:
        objective, fold, _, value = outcome.cell
        candidates[objective, fold][repr(value)].append(outcome)

    def merit(runs: list[Outcome]) -> float:
        return round(fmean(run.results["valid"]["accuracy"] for run in runs), 9)

    return [run for by_value in candidates.values() for run in max(by_value.values(), key=merit)]


def _scores(grid: Grid, varied: str) -> dict[str, Any]:
    """Accuracy over all the folds' test clips, with its spread over seeds."""
    if not grid:
        return {"runs": 0}
    by_seed = defaultdict(list)
    for (_, seed), outcome in grid.items():
        by_seed[seed].append(outcome.correct)
    accuracies = [np.concatenate(folds).mean() for folds in by_seed.values()]
    tests = [outcome.results["test"] for outcome in grid.values()]
    values = {fold: outcome.cell.value for (fold, _), outcome in grid.items()}
    return {
        "accuracy": fmean(accuracies),
        "accuracy_std": float(np.std(accuracies, ddof=1)) if len(accuracies) > 1 else None,
        **{
            name: fmean(t[name] for t in tests) for name in FIGURES if all(name in t for t in tests)
        },
        **({"chosen": " ".join(map(str, values.values()))} if varied else {}),
        "runs": len(grid),
    }


def _against(
    grid: Grid,
    reference: Grid,
    reference_name: str,
    test_groups: Mapping[int | None, np.ndarray],
    comparisons: int,
) -> dict[str, Any]:
    """The paired test, over the seeds that both objectives finished on all their common folds."""
    both = grid.keys() & reference.keys()
    folds = [fold for fold in test_groups if any(fold == key[0] for key in both)]
    seeds = sorted({seed for _, seed in both if all((fold, seed) in both for fold in folds)})
    if not seeds:
        return {"verdict": "not enough finished runs"}
    differences = [
        np.concatenate([grid[fold, seed].correct - reference[fold, seed].correct for fold in folds])
        for seed in seeds
    ]
    groups = [test_groups[fold] for fold in folds]
    fold_of = np.repeat(np.arange(len(folds)), list(map(len, groups)))
    test = paired_difference(np.stack(differences), np.concatenate(groups), fold_of, comparisons)
    verdict = "no detectable difference"
    if test.p_value < ALPHA:
        verdict = f"{'better' if test.estimate > 0 else 'worse'} than {reference_name}"
    figures = zip(("difference", "ci_low", "ci_high", "p_value"), test, strict=True)
    return {**dict(figures), "verdict": verdict}
