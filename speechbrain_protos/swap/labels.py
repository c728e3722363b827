"""Find the labels in a recipe's batch: those that its loss trains the classifier on."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from speechbrain.augment.augmenter import Augmenter
from speechbrain.dataio.batch import PaddedBatch, PaddedData
from torch import Tensor

from speechbrain_protos.errors import InputError, some
from speechbrain_protos.prototypes.shapes import as_shares
from speechbrain_protos.swap.discover import option
from speechbrain_protos.tasks import numbered
from speechbrain_protos.tasks.classes import ClassTask
from speechbrain_protos.tasks.one_label import OneLabel
from speechbrain_protos.tasks.several_labels import SeveralLabels

_MIN_AGREEMENT = 0.9


class Evidence(NamedTuple):
    """What the first batch shows of the recipe's classification loss."""

    scores: Tensor  # [B, C]
    loss: Tensor
    gradient: Tensor | None  # of the loss, for each score; None outside training
    augmenters: list[Augmenter]


def find_labels(
    batch: Any, seen: Evidence, key: str | None, must_agree: bool
) -> tuple[str, ClassTask]:
    """The batch's key for its labels, and their task. `key` is the user's choice, if any."""
    forms = _possible_labels(batch, seen)
    trained = [name for name, task in forms.items() if _is_trained_on(batch, name, task, seen)]
    if key and trained and key not in trained:
        raise InputError(
            f"The recipe trains its classifier on {some(trained)}, and not on {key!r}. Change "
            f"{option('label_key')}, or {option('classifier')}."
        )
    if key:
        return key, forms.get(key) or OneLabel(numbered(seen.scores.shape[1]))
    if not trained and forms and must_agree and seen.gradient is not None:
        raise InputError(
            f"The recipe does not train its classifier on {some(forms)} as they stand in the "
            "batch. If it mixes or renumbers its labels, or if they are soft or one-hot, call "
            f"PrototypeTerm in compute_objectives. To go by one anyway, set {option('label_key')}."
        )
    likely = trained or list(forms)
    if len(likely) == 1:
        return likely[0], forms[likely[0]]
    raise InputError(
        f"The labels are not obvious. Set {option('label_key')} to the one of "
        f"{', '.join(likely or _entries(batch))} that the classifier is trained on. For soft or "
        "one-hot labels, call PrototypeTerm in compute_objectives."
    )


def _possible_labels(batch: Any, seen: Evidence) -> dict[str, ClassTask]:
    """The batch's entries that have the form of labels, each with the task of that form."""
    one, several = (kind(numbered(seen.scores.shape[1])) for kind in (OneLabel, SeveralLabels))
    forms: dict[str, ClassTask] = {}
    for name in _entries(batch):
        matrix = _labels(batch, name, several)
        if matrix is not None and _holds_several_labels(matrix, seen):
            forms[name] = several
        elif _labels(batch, name, one) is not None and len(one.names) > 1:
            forms[name] = one
    return forms


def _holds_several_labels(labels: Tensor, seen: Evidence) -> bool:
    """If each clip in the batch has one class, the labels could be one-hot. They then count only if
    the loss is their binary cross-entropy, averaged or summed over the classes."""
    if ((labels != 0) & (labels != 1)).any():
        return False
    if labels.shape[1] == 1 or OneLabel().contradicts(labels):
        return True
    if len(seen.scores) != len(labels):
        return False
    task = SeveralLabels()
    scores = seen.scores
    logits = task.logits_of(scores) if task.are_probabilities(scores) else scores
    return is_cross_entropy(seen.loss, task, logits, labels)


def _is_trained_on(batch: Any, key: str, task: ClassTask, seen: Evidence) -> bool:
    """Whatever its formula, a classification loss raises the scores of a clip's own classes."""
    if seen.gradient is None:
        return False
    labels = labels_of(batch, key, task).cpu()
    raised = -seen.gradient.cpu()
    labels = labels[origins(len(labels), len(raised), seen.augmenters)]
    if labels.ndim == 1:
        agrees = raised.argmax(dim=1) == labels
        counts = raised.any(dim=1)
    else:
        agrees = (raised > 0) == (labels > 0)
        counts = raised != 0
    # A clip that has no gradient, being masked or already certain, says nothing.
    return bool(agrees[counts].sum() >= _MIN_AGREEMENT * counts.sum())


def is_cross_entropy(
    loss: Tensor, task: ClassTask, logits: Tensor, labels: Tensor, tolerance: float = 0.01
) -> bool:
    """Whether a recipe's `loss` is the task's plain one, or that over the number of classes."""
    total = task.cross_entropy(logits, as_shares(labels, logits.shape[1]).to(logits)).mean()
    usual = torch.stack([total, total / logits.shape[1]])
    return bool(torch.isclose(usual, loss.float().mean(), rtol=tolerance).any())


def labels_of(batch: Any, key: str, task: ClassTask) -> Tensor:
    labels = _labels(batch, key, task)
    if labels is None:
        raise InputError(
            f"The batch has no {key!r} with {task.name} a clip. Set {option('label_key')} to one "
            f"of {', '.join(_entries(batch))}."
        )
    return labels


def ids_of(batch: Any) -> list[Any] | None:
    ids = _unpadded(_entries(batch).get("id"))
    return ids.reshape(-1).tolist() if isinstance(ids, Tensor) else ids


def origins(clips: int, count: int, augmenters: list[Augmenter]) -> Tensor:
    """Map each of `count` embeddings to its clip, given the `augmenters` that ran."""
    replicated = torch.arange(clips)
    for augmenter in augmenters:
        replicated = augmenter.replicate_labels(replicated)
    if len(replicated) == count:
        return replicated
    if count % clips == 0:  # whole copies, one after another, as SpeechBrain makes them
        return torch.arange(count) % clips
    raise InputError(
        f"The classifier got {count} embeddings for {clips} labels, and no Augmenter "
        "explains that. Call PrototypeTerm in compute_objectives, where the labels are known."
    )


def _entries(batch: Any) -> dict[str, Any]:
    if isinstance(batch, PaddedBatch):
        return {key: value for key, value in vars(batch).items() if not key.startswith("_")}
    if isinstance(batch, Mapping):
        return dict(batch)
    if isinstance(batch, tuple | list):
        return {str(position): value for position, value in enumerate(batch)}
    return vars(batch)


def _unpadded(value: Any) -> Any:
    return value.data if isinstance(value, PaddedData) else value


def _labels(batch: Any, key: str, task: ClassTask) -> Tensor | None:
    value = _unpadded(_entries(batch).get(key))
    return task.labels_in(value) if isinstance(value, Tensor) else None
