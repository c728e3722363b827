"""Finding a recipe's classifier and labels, or naming the option that would."""

from collections.abc import Mapping
from typing import Any

import speechbrain as sb
from speechbrain.augment.augmenter import Augmenter
from speechbrain.dataio.batch import PaddedBatch, PaddedData
from torch import Tensor, nn

from speechbrain_protos.errors import InputError

_CLASSIFIER_NAMES = ("classifier", "output_mlp")


def option(name: str) -> str:
    return f"the swap's {name} (--{name} before the script, or in PrototypeSwap's YAML)"


def find_classifier(brain: sb.Brain, name: str | None) -> tuple[str, nn.Module]:
    """The module that takes the embedding. A dotted name picks a layer inside one."""
    modules = dict(brain.modules.named_modules(remove_duplicate=False))
    candidates = [found for found in ([name] if name else _CLASSIFIER_NAMES) if found in modules]
    if len(candidates) != 1:
        problem = f"The recipe has no module {name!r}" if name else "The classifier is not obvious"
        raise InputError(
            f"{problem}. Set {option('classifier')} to one of {', '.join(brain.modules)}."
        )
    return candidates[0], modules[candidates[0]]


def find_label_key(batch: Any, num_classes: int) -> str:
    """The one key that holds an integer for each clip, with no one-hot labels beside it."""
    entries = _entries(batch)
    candidates = [key for key, value in entries.items() if _as_labels(value) is not None]
    one_hot = any(
        getattr(_unpadded(v), "shape", ())[1:] == (num_classes,) for v in entries.values()
    )
    if len(candidates) != 1 or one_hot:
        choices = ", ".join(candidates or entries)
        raise InputError(
            f"The labels are not obvious. Set {option('label_key')} to one of {choices}. For soft "
            "or one-hot labels, call PrototypeTerm in compute_objectives."
        )
    return candidates[0]


def find_augmenters(brain: sb.Brain) -> list[Augmenter]:
    values = [*vars(getattr(brain, "hparams", brain)).values(), *brain.modules.modules()]
    return list(dict.fromkeys(value for value in values if isinstance(value, Augmenter)))


def labels_for(batch: Any, key: str, count: int, augmenters: list[Augmenter]) -> Tensor:
    """A label for each of `count` embeddings, following the `augmenters` that the batch met."""
    labels = _as_labels(_entries(batch).get(key))
    if labels is None:
        raise InputError(
            f"The batch has no {key!r} with one integer a clip. Set {option('label_key')} to one "
            f"of {', '.join(_entries(batch))}."
        )
    replicated = labels
    for augmenter in augmenters:
        replicated = augmenter.replicate_labels(replicated)
    if len(replicated) == count:
        return replicated
    if count % len(labels) == 0:  # whole copies, one after another, as SpeechBrain makes them
        return labels.repeat(count // len(labels))
    raise InputError(
        f"The classifier got {count} embeddings for {len(labels)} labels, and no Augmenter "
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


def _as_labels(value: Any) -> Tensor | None:
    value = _unpadded(value)
    is_integer = isinstance(value, Tensor) and not value.is_floating_point()
    return value.reshape(-1) if is_integer and value.shape[1:] in [(), (1,)] else None
