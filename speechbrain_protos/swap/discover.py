"""Find a recipe's classifier, labels and folders. Errors name the option that sets each."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import speechbrain as sb
import torch
from speechbrain.augment.augmenter import Augmenter
from speechbrain.dataio.batch import PaddedBatch, PaddedData
from speechbrain.dataio.encoder import CategoricalEncoder
from speechbrain.utils.distributed import if_main_process
from speechbrain.utils.train_logger import FileTrainLogger
from torch import Tensor, nn
from tqdm import tqdm

from speechbrain_protos.errors import InputError
from speechbrain_protos.prototypes.shapes import as_shares
from speechbrain_protos.tasks import numbered
from speechbrain_protos.tasks.base import Task
from speechbrain_protos.tasks.one_label import OneLabel
from speechbrain_protos.tasks.several_labels import SeveralLabels

Part = TypeVar("Part")

LOG, LAST_VALIDATION = "prototype_log.txt", ".last_validation.pt"
_CLASSIFIER_NAMES = ("classifier", "output_mlp")


def option(name: str) -> str:
    return f"the swap's {name} (--{name} before the script, or in PrototypeSwap's YAML)"


def hparam(brain: sb.Brain, name: str, default: Any = None) -> Any:
    return getattr(getattr(brain, "hparams", None), name, default)


def run_folder(brain: sb.Brain) -> Path:
    fallback = brain.checkpointer.checkpoints_dir if brain.checkpointer else "."
    return Path(hparam(brain, "output_folder") or fallback)


def results_folder(brain: sb.Brain) -> Path:
    return run_folder(brain) / "protos"


def save_folder(brain: sb.Brain) -> Path:
    return Path(brain.checkpointer.checkpoints_dir) if brain.checkpointer else run_folder(brain)


def log(brain: sb.Brain, entries: dict[str, Any]) -> None:
    FileTrainLogger(run_folder(brain) / LOG, 3).log_stats(entries)


def say(brain: sb.Brain, message: str) -> None:
    """Show a message however the recipe has set up logging, and add it to the swap's log."""
    if if_main_process():
        tqdm.write(f"swap: {message}", sys.stderr)
        run_folder(brain).mkdir(parents=True, exist_ok=True)
        with (run_folder(brain) / LOG).open("a", encoding="utf-8") as file:
            print(f"swap: {message}", file=file)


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


def find_labels(batch: Any, scores: Tensor, loss: Tensor, key: str | None) -> tuple[str, Task]:
    """The batch's key for its labels, and the task that their form and the recipe's loss show."""
    one, several = (kind(numbered(scores.shape[1])) for kind in (OneLabel, SeveralLabels))
    names = [key] if key else list(_entries(batch))
    numbers = [name for name in names if _labels(batch, name, one) is not None]
    matrices = {name: m for name in names if (m := _labels(batch, name, several)) is not None}
    found = [name for name, m in matrices.items() if _holds_several_labels(m, scores, loss)]
    if len(found) == 1:
        return found[0], several
    if not found and scores.shape[1] < 2:
        raise InputError("The swap needs a score for each class, and the classifier gives one.")
    if not found and (key or (len(numbers) == 1 and not matrices)):
        return key or numbers[0], one
    raise InputError(
        f"The labels are not obvious. Set {option('label_key')} to one of "
        f"{', '.join(found or numbers or names)}. For soft or one-hot labels, call PrototypeTerm "
        "in compute_objectives."
    )


def _holds_several_labels(labels: Tensor, scores: Tensor, loss: Tensor) -> bool:
    """If each clip in the batch has one class, the labels could be one-hot. They then count only if
    `loss` is their binary cross-entropy, averaged or summed over the classes."""
    if ((labels != 0) & (labels != 1)).any():
        return False
    if OneLabel().contradicts(labels):
        return True
    if len(scores) != len(labels):
        return False
    task = SeveralLabels()
    logits = task.logits_of(scores) if task.are_probabilities(scores) else scores
    return is_cross_entropy(loss, task, logits, labels)


def is_cross_entropy(loss: Tensor, task: Task, logits: Tensor, labels: Tensor) -> bool:
    """Whether a recipe's `loss` is the task's plain one, or that over the number of classes."""
    total = task.cross_entropy(logits, as_shares(labels, logits.shape[1]).to(logits)).mean()
    usual = torch.stack([total, total / logits.shape[1]])
    return bool(torch.isclose(usual, loss.float().mean(), rtol=0.01).any())


def find_parts(brain: sb.Brain, kind: type[Part]) -> list[Part]:
    """Everything of that kind in the Brain, its modules and its hyperparameters."""
    values = [*vars(getattr(brain, "hparams", brain)).values(), *vars(brain).values()]
    values += [part for value in values if isinstance(value, nn.Module) for part in value.modules()]
    return list({id(value): value for value in values if isinstance(value, kind)}.values())


def find_label_names(brain: sb.Brain, num_classes: int) -> list[str]:
    """Read class names from the one label encoder that fits, which is often in a file."""
    encoders = find_parts(brain, CategoricalEncoder)
    folders = {run_folder(brain), save_folder(brain), Path(hparam(brain, "save_folder") or ".")}
    for path in (path for folder in folders for path in folder.glob("*.txt")):
        if "enc" in path.stem or "label" in path.stem:
            with suppress(ValueError, SyntaxError):  # some other text file
                encoders.append(CategoricalEncoder.from_saved(path))
    tables = {frozenset(e.ind2lab.items()) for e in encoders if 0 < len(e) <= num_classes}
    tables = {table for table in tables if len(table) == num_classes} or tables
    names = dict(tables.pop()) if len(tables) == 1 else {}
    return numbered(num_classes, names) if names else []


def labels_of(batch: Any, key: str, task: Task) -> Tensor:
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


def _labels(batch: Any, key: str, task: Task) -> Tensor | None:
    value = _unpadded(_entries(batch).get(key))
    return task.labels_in(value) if isinstance(value, Tensor) else None
