"""The sections of a report that need only a model's answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from speechbrain_protos.reporting import cautions, plots, scatter
from speechbrain_protos.reporting.multi_label import classes_and_mistakes
from speechbrain_protos.reporting.page import Page, clip_name, percent, player
from speechbrain_protos.reporting.results import Doubt
from speechbrain_protos.scoring.scored import Scored

_MISTAKES = 12


def scores(page: Page, results: dict[str, Any]) -> None:
    test, valid = results["test"], results.get("valid")
    tested = "validation" if results.get("stage") == "valid" else "test"  # in a swapped recipe
    main, words = ("map", "mAP") if "map" in test else ("accuracy", "accuracy")
    figures = {f"{tested} {words}": percent(test[main])}
    if main == "map":
        figures |= {"micro F1": percent(test["f1"]), "macro F1": percent(test["macro_f1"])}
        figures["clips with every class right"] = percent(test["accuracy"])
    else:
        figures["its 95% interval"] = interval(test)
        if "pairing_accuracy" in test:
            figures["with every pairing weighted alike"] = percent(test["pairing_accuracy"])
        figures["unweighted average recall"] = percent(test["uar"])
        figures["pair EER of the embeddings"] = percent(test["pair_eer"])
        figures["calibration error"] = percent(test["calibration_error"])
    if valid:
        figures[f"validation {words}"] = percent(valid.get(main))
    page.headline(figures)
    if results.get("tiny"):
        page.warn(
            "The encoder is tiny and started at random: these scores only show that the pipeline "
            "runs."
        )
    skipped = results["data"].get("skipped")
    if skipped:
        page.warn(f"{len(skipped)} bad clips were skipped; results.json lists them.")
    if "warning" in results:
        page.warn(results["warning"])
    cautions.beside_the_score(page, results)


def interval(scores: dict[str, float]) -> str:
    return f"{100 * scores['ci_low']:.0f} to {scores['ci_high']:.0%}"


def in_words(results: dict[str, Any]) -> list[str]:
    """Describe the score, with any cautions about it."""
    test = results["test"]
    if "map" in test:
        text = (
            f"Test mAP {test['map']:.1%} and micro F1 {test['f1']:.1%}, on {test['count']} clips. "
            f"In {test['accuracy']:.0%} of them every class is right."
        )
    else:
        text = (
            f"Test accuracy {test['accuracy']:.1%} (95% interval {interval(test)}) and UAR "
            f"{test['uar']:.1%}, on {test['count']} clips."
        )
    if test["ci_high"] - test["ci_low"] > 0.3:
        text += " With so few test clips or speakers, the score means little."
    return [text, *cautions.pairing_in_words(results), *cautions.cautions(results)]


def breakdown(page: Page, results: dict[str, Any], scored: Scored) -> None:
    """The scores by class and, with one label a clip, by column and in the layout."""
    if "map" in results["test"]:
        classes_and_mistakes(page, results, scored)
    else:
        _classes(page, results)
        _confusion(page, scored)
        cautions.by_column(page, results)
        _axes(page, results.get("axes", {}), scored)
        _groups(page, scored)


def learning_curves(page: Page, results: dict[str, Any]) -> None:
    if results["history"]:
        page.section("Learning curves")
        page.figure(plots.learning_curves(results["history"]), "Learning curves")


def _classes(page: Page, results: dict[str, Any]) -> None:
    rows = [(name, row) for name, row in results["classes"].items() if row["count"]]
    rows.sort(key=lambda row: row[1]["recall"])
    cut = f" Only the {plots.MAX_NAMES} worst are shown." if len(rows) > plots.MAX_NAMES else ""
    page.section(
        "Each class",
        "Recall is the share of a class's clips that were found. Precision is the share of answers "
        f"with that label that were right.{cut}",
    )
    page.warn(*cautions.untested_in_words(results))
    cells = [[n, r["count"], percent(r["recall"], 0), percent(r["precision"], 0)] for n, r in rows]
    page.table(["class", "clips", "recall", "precision"], cells[: plots.MAX_NAMES])


def robustness(page: Page, figures: dict[str, Any]) -> None:
    page.section(
        "Where does it break?",
        f"The accuracy on {figures['count']} of the test clips, changed as another microphone, "
        f"room or line would. One clip is {100 / figures['count']:.1f} points. Training views "
        "never include the last two changes.",
    )
    page.table(["change", "accuracy"], [[k, percent(v, 0)] for k, v in figures["accuracy"].items()])


def doubts(page: Page, doubted: Sequence[Doubt]) -> None:
    text = "No label stands out as wrong."
    if doubted:
        text = (
            "These clips sound most like another class, to a linear model that has not heard "
            "their speaker or source."
        )
    page.section("Labels to check", f"{text} labels_to_check.csv ranks every clip.")
    if doubted:
        rows = [
            [player(clip), clip.label, sounds_like, split, clip_name(clip)]
            for clip, split, sounds_like, _ in doubted[:_MISTAKES]
        ]
        page.table(["listen", "its label", "sounds like", "split", "file"], rows)


def _confusion(page: Page, scored: Scored) -> None:
    names, truth, guess = scored.names, scored.labels.numpy(), scored.guesses.numpy()
    errors = np.bincount(truth[truth != guess], minlength=len(names))
    shown = np.sort(np.argsort(-errors, kind="stable")[: plots.MAX_NAMES])
    counts = np.stack([np.bincount(guess[truth == c], minlength=len(names))[shown] for c in shown])
    cut = f"The {len(shown)} classes with the most mistakes." if len(shown) < len(names) else ""
    page.section("Confusion matrix", cut)
    labels = [names[index] for index in shown]
    figure = plots.heat_maps({"": (counts, labels)}, labels, ".0f", ("predicted", "true"))
    page.figure(figure, "Confusion matrix of the test clips")


def embeddings(
    page: Page,
    points: Tensor,
    labels: Tensor,
    centres: Tensor,
    distances: Tensor,
    names: Sequence[str],
    stars: str,
) -> None:
    """`distances` are from each point to each class, and `stars` says what the `centres` are."""
    arrays = [tensor.numpy(force=True) for tensor in (points, labels, centres, distances)]
    view = f"in the linear view that puts {stars} (stars) on a circle"
    if scatter.varying_plane(arrays[2]):
        view = f"on the dimensions in which {stars} (stars) differ"
    page.section(
        f"Embeddings around {stars}",
        f"Test clips, coloured by true class, {view}. The true distances are beside them.",
    )
    page.figure(scatter.around_prototypes(names, *arrays), "Embeddings and prototypes")


def _axes(page: Page, figures: dict[str, Any], scored: Scored) -> None:
    axes = scored.axes()
    if not axes:
        return
    page.section(
        "The axes",
        "Test clips where the model puts them, in your units, coloured by true class. A star "
        "is the class's place in the layout, or its mean rating. The scores are against each "
        "clip's own rating, or else its class's place. Concordance is r, lowered for any shift "
        "or shrinkage.",
    )
    labels, factors = scored.embedded_labels.numpy(), {f.name: f for f in scored.factors}
    read, places = {name: values for name, (values, _) in axes.items()}, {}
    for name, (_, true) in axes.items():
        rated = np.isfinite(true)
        sums = np.bincount(labels[rated], true[rated], minlength=len(scored.names))
        counts = np.bincount(labels[rated], minlength=len(scored.names))
        given = np.array(factors[name].values_for(scored.names), dtype=float)
        places[name] = np.where(np.isnan(given), sums / np.where(counts, counts, np.nan), given)
    page.figure(scatter.on_axes(read, places, labels, scored.names), "Test clips on the axes")
    rows = [
        [name, *(_number(row[key]) for key in ("r", "ccc", "rmse")), row["count"]]
        for name, row in figures.items()
    ]
    page.table(["axis", "r", "concordance", "RMSE", "clips"], rows)


def _groups(page: Page, scored: Scored) -> None:
    levels, rows = scored.grouped(), []
    if not levels:
        return
    page.section(
        "The groups", "An answer is right at a level if it lies in the true class's group."
    )
    for name, level in levels.items():
        row = level.scores()
        wrong = row["mistakes_within"], row["mistakes_across"]
        rows.append([name, percent(row["accuracy"]), *wrong, row["count"]])
    page.table(["level", "accuracy", "mistakes within a group", "across groups", "clips"], rows)
    for name, (groups, counts, _) in levels.items():
        columns = [*groups, "(no group)"] if counts[:, -1].any() else groups
        table = {name: (counts[:, : len(columns)], columns)}
        page.figure(
            plots.heat_maps(table, groups, ".0f", ("predicted", "true")), "Confusion of groups"
        )


def layout_in_words(results: dict[str, Any]) -> list[str]:
    axes = [
        f"The axis {name} has r {_number(row['r'])} and RMSE {_number(row['rmse'])}."
        for name, row in results.get("axes", {}).items()
        if row["count"]
    ]
    groups = results.get("groups", {}).items()
    return axes + [f"The accuracy by {name} is {percent(row['accuracy'])}." for name, row in groups]


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}" if 0.1 <= abs(value) < 100 else f"{value:.3g}"


def mistakes(page: Page, scored: Scored) -> None:
    names, clips, labels, confidence = scored.names, scored.clips, scored.labels, scored.confidence
    guesses = scored.guesses.tolist()
    wrong = [i for i in confidence.argsort(descending=True).tolist() if guesses[i] != labels[i]]
    if not wrong:
        page.section("Worst mistakes", "There were none on the test clips.")
        return
    page.section(
        "Worst mistakes",
        f"{len(wrong)} of {len(clips)} test clips. The most confident mistakes come first.",
    )
    rows = [
        [player(clips[i]), clips[i].label, names[guesses[i]], percent(confidence[i].item(), 0),
         clip_name(clips[i])]
        for i in wrong[:_MISTAKES]
    ]  # fmt: skip
    page.table(["listen", "true", "predicted", "probability", "file"], rows)
