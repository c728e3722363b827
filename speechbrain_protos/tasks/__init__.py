"""What a clip's target is: one label, several, or numbers. `base.py` lists what a task decides."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from speechbrain_protos.errors import InputError
from speechbrain_protos.tasks.base import Task
from speechbrain_protos.tasks.classes import ClassTask
from speechbrain_protos.tasks.numbers import Numbers
from speechbrain_protos.tasks.one_label import OneLabel
from speechbrain_protos.tasks.several_labels import SeveralLabels

if TYPE_CHECKING:
    from torch import Tensor

    from speechbrain_protos.corpora.records import Clip

TASKS: dict[str, type[Task]] = {kind.name: kind for kind in (OneLabel, SeveralLabels, Numbers)}


def task_of(clips: Sequence["Clip"], names: Sequence[str] = ()) -> Task:
    """The task of clips that a reader has labelled."""
    return next(kind for kind in TASKS.values() if all(map(kind.suits, clips[:1])))(names)


def task_for(multi_label: bool, num_classes: int = 0) -> ClassTask:
    """The task of a module that works alone, and is told of it by this argument."""
    return (SeveralLabels if multi_label else OneLabel)(numbered(num_classes))


def task_of_labels(values: "Tensor", num_classes: int) -> tuple[ClassTask, "Tensor"]:
    """The task whose labels have the shape and type of these, and the labels in its own form."""
    for kind in (OneLabel, SeveralLabels):
        task = kind(numbered(num_classes))
        labels = task.labels_in(values)
        if labels is not None:
            return task, labels
    raise InputError(f"Labels of shape {list(values.shape)} do not fit {num_classes} classes.")


def numbered(num_classes: int, names: Mapping[int, Any] | None = None) -> list[str]:
    """Names for classes, of which only some may have one."""
    return [str((names or {}).get(index, f"class {index}")) for index in range(num_classes)]
