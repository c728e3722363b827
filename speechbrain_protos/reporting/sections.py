"""The sections of a report that need only a model's answers."""

from typing import Any

import numpy as np

from speechbrain_protos.analysis.answers import Answers
from speechbrain_protos.corpora import Clip
from speechbrain_protos.errors import InputError
from speechbrain_protos.reporting import plots
from speechbrain_protos.reporting.page import Page, Player, percent

_MISTAKES = 12


def scores(page: Page, results: dict[str, Any]) -> None:
    test, valid = results["test"], results.get("valid")
    tested = "validation" if results.get("stage") == "valid" else "test"  # in a swapped recipe
    page.headline(
        {
            f"{tested} accuracy": percent(test["accuracy"]),
            "unweighted average recall": percent(test["uar"]),
            "calibration error": percent(test["calibration_error"]),
            **({"validation accuracy": percent(valid["accuracy"])} if valid else {}),
        }
    )
    if results.get("tiny"):
        page.warn(
            "The encoder is tiny and started at random: these scores only show that the pipeline "
            "runs."
        )
    if skipped := results["data"].get("skipped"):
        page.warn(f"{len(skipped)} bad clips were skipped; results.json lists them.")


def confusion(page: Page, answers: Answers) -> None:
    names, truth, guess = answers.names, answers.labels.numpy(), answers.guesses.numpy()
    errors = np.bincount(truth[truth != guess], minlength=len(names))
    shown = np.sort(np.argsort(-errors, kind="stable")[: plots.MOST_NAMES])
    counts = np.stack([np.bincount(guess[truth == c], minlength=len(names))[shown] for c in shown])
    cut = f"The {len(shown)} classes with the most mistakes." if len(shown) < len(names) else ""
    page.section("Confusion matrix", cut)
    labels = [names[index] for index in shown]
    figure = plots.heat_maps({"": (counts, labels)}, labels, ".0f", ("predicted", "true"))
    page.figure(figure, "Confusion matrix of the test clips")


def mistakes(page: Page, answers: Answers) -> None:
    names, clips, labels, _, confidence = answers
    guesses = answers.guesses.tolist()
    wrong = [i for i in confidence.argsort(descending=True).tolist() if guesses[i] != labels[i]]
    if not wrong:
        page.section("Worst mistakes", "There were none on the test clips.")
        return
    page.section("Worst mistakes", f"{len(wrong)} of {len(clips)} test clips; the surest first.")
    rows = [
        [_player(clips[i]), clips[i].label, names[guesses[i]], percent(confidence[i].item(), 0),
         clips[i].path.name]
        for i in wrong[:_MISTAKES]
    ]  # fmt: skip
    page.table(["listen", "true", "predicted", "probability", "file"], rows)


def _player(clip: Clip) -> Player | str:
    try:
        return Player.of(clip)
    except InputError:  # a swapped recipe's clips need not be files
        return "–"
