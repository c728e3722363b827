"""Find a recipe's classifier, class names and folders. Errors name the option that sets each."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import speechbrain as sb
from speechbrain.dataio.encoder import CategoricalEncoder
from speechbrain.utils.distributed import if_main_process
from speechbrain.utils.train_logger import FileTrainLogger
from torch import Tensor, nn
from tqdm import tqdm

from speechbrain_protos.errors import InputError
from speechbrain_protos.tasks import numbered

Part = TypeVar("Part")
Row = Mapping[str, Any]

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
    if not (name or candidates):
        candidates = _last_layer(brain)
    if len(candidates) != 1:
        problem = f"The recipe has no module {name!r}" if name else "The classifier is not obvious"
        raise InputError(
            f"{problem}. Set {option('classifier')} to one of {', '.join(brain.modules)}, "
            "or to a layer inside one."
        )
    return candidates[0], modules[candidates[0]]


def _last_layer(brain: sb.Brain) -> list[str]:
    """The name of the last layer with weights, if the whole model is one `Sequential`."""
    trained = {name: part for name, part in brain.modules.items() if list(part.parameters())}
    if len(trained) != 1:
        return []
    ((name, model),) = trained.items()
    layers = model._modules.items() if isinstance(model, nn.Sequential) else ()
    return [f"{name}.{key}" for key, layer in layers if list(layer.parameters())][-1:]


def find_parts(brain: sb.Brain, kind: type[Part]) -> list[Part]:
    """Everything of that kind in the Brain, its modules and its hyperparameters."""
    values = [*vars(getattr(brain, "hparams", brain)).values(), *vars(brain).values()]
    values += [part for value in values if isinstance(value, nn.Module) for part in value.modules()]
    return list({id(value): value for value in values if isinstance(value, kind)}.values())


def find_label_names(brain: sb.Brain, shares: Tensor, rows: Sequence[Row]) -> list[str]:
    """Read class names from the one label encoder that fits, which is often in a file.

    `shares` [B, C] are a batch's labels, and `rows` its clips' rows in the manifest.
    """
    num_classes = shares.shape[1]
    encoders = find_parts(brain, CategoricalEncoder)
    folders = {run_folder(brain), save_folder(brain), Path(hparam(brain, "save_folder") or ".")}
    for path in (path for folder in folders for path in folder.glob("*.txt")):
        if "enc" in path.stem or "label" in path.stem:
            with suppress(ValueError, SyntaxError):  # some other text file
                encoders.append(CategoricalEncoder.from_saved(path))
    tables = {frozenset(e.ind2lab.items()) for e in encoders if _fits(e.lab2ind, shares, rows)}
    tables = {table for table in tables if len(table) == num_classes} or tables
    names = dict(tables.pop()) if len(tables) == 1 else {}
    return numbered(num_classes, names) if names else []


def _fits(indices: Mapping[Any, int], shares: Tensor, rows: Sequence[Row]) -> bool:
    """False for the encoder of another column, such as a second task's."""
    if not 0 < len(indices) <= shares.shape[1] or shares[:, len(indices) :].any():
        return False
    by_text = {str(name): index for name, index in indices.items()}
    agreements = []
    for column in rows[0] if rows else ():
        encoded = [by_text.get(str(row.get(column)), -1) for row in rows]
        if 0 <= min(encoded) <= max(encoded) < shares.shape[1]:
            agreements.append(bool(shares[range(len(rows)), encoded].all()))
    return any(agreements) or not agreements
