"""Suggest what is most likely to improve a run, from its results."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from speechbrain_protos.audit.cautions import confounds_in
from speechbrain_protos.reporting.results import task_in

_GOOD_SCORE = 0.85
_WIDE_INTERVAL = 0.25
_MANY_DOUBTS = 0.1  # the share of doubtful labels that is worth a mention
_FAR_BELOW = 0.2  # a gap to the overall score that is worth a mention
_ENOUGH_CLIPS = 10  # the fewest from which one speaker's or site's score is used
_FEW_CLIPS_A_CLASS = 30


def advice(results: dict[str, Any]) -> list[str]:
    """Up to two things to try. A score that is good and can be trusted gets none."""
    return list(islice(_most_useful_first(results), 2))


def _most_useful_first(results: dict[str, Any]) -> Iterator[str]:
    test = results["test"]
    for confound in confounds_in(results)[:1]:
        if confound.inseparable:
            yield f"Record each class with at least two values of {confound.column!r}."
        else:
            yield f"Train with {confound.flag}, which goes with {confound.subject}."
    if results["leaks"]:
        yield "Test on speakers and recordings that the model was not trained on."
    if results.get("tiny"):
        yield "Leave out --tiny, whose encoder starts at random."
    if test["ci_high"] - test["ci_low"] > _WIDE_INTERVAL:
        yield (
            f"The score rests on {test['count']} clips, and its interval is wide. Add speakers or "
            "recordings, or test on every clip in turn with `speechbrain-protos compare`."
        )
    if test[task_in(results).main] < _GOOD_SCORE:
        yield from _for_a_poor_score(results)


def _for_a_poor_score(results: dict[str, Any]) -> Iterator[str]:
    task = task_in(results)
    main = task.main
    score = results["test"][main]
    data = results["data"]
    doubts = results.get("labels_to_check")
    # A model that is little better than chance flags correct labels too.
    if doubts and _MANY_DOUBTS < doubts["doubted"] / doubts["count"] < 3 * _MANY_DOUBTS:
        yield (
            f"Listen to the first clips in labels_to_check.csv: {doubts['doubted']} of "
            f"{doubts['count']} sound like another class."
        )
    weak = [
        (row[main], name, value)
        for name, column in results["columns"].items()
        for value, row in column.items()
        if row["count"] >= _ENOUGH_CLIPS and row[main] < score - _FAR_BELOW
    ]
    if weak and task.has_classes:  # a correlation is lower within any part of the data
        lowest, name, value = min(weak)
        yield f"Add training clips like those whose {name} is {value!r}, which score {lowest:.0%}."
    recalls = {name: row["recall"] for name, row in results["classes"].items() if row["count"]}
    worst = min(recalls, key=recalls.__getitem__, default=None)
    if worst and recalls[worst] < score - _FAR_BELOW:
        yield f"Add clips of {worst!r}, whose recall is {recalls[worst]:.0%}."
    clips_a_class = data.get("train", 0) / len(data["labels"])
    if task.has_classes and 0 < clips_a_class < _FEW_CLIPS_A_CLASS:
        yield f"Add clips: training has only about {clips_a_class:.0f} of each class."
    fitted = results.get(f"train_{main}")
    if fitted is None:
        yield "Listen to the worst mistakes in the report, and train on more clips like them."
    elif fitted < _GOOD_SCORE:
        longer = "Train for more epochs, or try" if results.get("history") else "Try"
        shown = task.shown(main, fitted, 0)
        yield f"{longer} another --encoder: even the training clips score only {shown}."
    else:
        yield (
            "Add speakers or recordings, or try another --encoder: the training clips score "
            f"{task.shown(main, fitted, 0)}, but new ones only {task.shown(main, score, 0)}."
        )
