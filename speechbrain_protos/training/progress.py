"""The state of a training run that is saved with its checkpoints, beside the weights."""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from speechbrain.augment.augmenter import Augmenter
from speechbrain.augment.time_domain import AddNoise, AddReverb
from speechbrain.nnet.schedulers import LinearScheduler
from speechbrain.processing.features import InputNormalization
from speechbrain.utils.checkpoints import (
    Checkpointer,
    mark_as_loader,
    mark_as_saver,
    register_checkpoint_hooks,
)
from speechbrain.utils.epoch_loop import EpochCounter, EpochCounterWithStopper
from speechbrain.utils.train_logger import FileTrainLogger
from torch import Tensor, nn

from speechbrain_protos.distributed import gather, rank, world_size
from speechbrain_protos.files import read_json, write_text
from speechbrain_protos.losses.base import Loss
from speechbrain_protos.training.schedules import Schedule

Epoch = dict[str, dict[str, float]]
"""The figures of one epoch, under "train" and "valid"."""

_LOGGED_EPOCH = re.compile(r"epoch(?P<test> loaded)?: (?P<epoch>\d+)", re.IGNORECASE)


def precise(values: Tensor) -> Tensor:
    """Convert to the highest precision that the device has. Apple's GPUs have no float64."""
    return values.float() if values.is_mps else values.double()


def numbers(stats: Mapping[str, Any]) -> dict[str, float]:
    """Keep those of a recipe's statistics that are scalars."""
    scalars = {k: v.item() if getattr(v, "ndim", 1) == 0 else v for k, v in stats.items()}
    return {name: value for name, value in scalars.items() if isinstance(value, int | float)}


class Totals(dict[str, Any]):
    """Weighted sums of named values. They stay on the device until they are read."""

    def add(self, values: dict[str, Tensor], weight: Tensor | int) -> None:
        """With a weight of zero, even values that are not finite add nothing."""
        for name, value in values.items():
            share = weight * precise(value.detach())
            share = share if isinstance(weight, int) else share.where(weight > 0, 0)
            self[name] = self.get(name, 0) + share
        self["weight"] = self.get("weight", 0) + weight

    def numbers(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.items()}

    def means(self) -> dict[str, float]:
        """Return the means over all ranks. Every rank must call this."""
        total = Totals()
        for part in gather(self.numbers()):
            total.update({name: total.get(name, 0) + value for name, value in part.items()})
        weight = total.pop("weight", 0)
        return {name: value / weight for name, value in total.items()} if weight else {}


@register_checkpoint_hooks
class Progress:
    def __init__(self) -> None:
        self.history: list[Epoch] = []
        self.totals = Totals()  # of the training stage under way
        self.totals_by_rank: list[dict[str, float]] = []  # gathered for the next checkpoint
        self.has_used_cost = False  # whether training has called the file's `compute_cost`

    @mark_as_saver
    def save(self, path: Path) -> None:
        state: dict[str, Any] = {"history": self.numeric_history(), "totals": self.totals.numbers()}
        state |= {"totals_by_rank": self.totals_by_rank, "has_used_cost": self.has_used_cost}
        path.write_text(json.dumps(state))

    @contextmanager
    def of_all_ranks(self) -> Iterator[None]:
        """The first rank saves alone, so within an epoch it must be given the others' totals."""
        self.totals_by_rank = gather(self.totals.numbers())
        yield
        self.totals_by_rank = []

    def numeric_history(self) -> list[Epoch]:
        return [{stage: numbers(stats) for stage, stats in e.items()} for e in self.history]

    @mark_as_loader
    def load(self, path: Path, end_of_epoch: bool) -> None:
        state = read_json(path)
        self.history = state["history"]
        by_rank = state.get("totals_by_rank", [])
        self.totals = Totals(by_rank[rank()] if len(by_rank) == world_size() else state["totals"])
        self.has_used_cost = state.get("has_used_cost", True)


@register_checkpoint_hooks
class Attributes:
    """Saves the plain attributes of a scheduler, a logger or an early stopper. Several of
    SpeechBrain's have no checkpoint hooks, or only half of them."""

    def __init__(self, owner: Any):
        self.owner = owner

    @mark_as_saver
    def save(self, path: Path) -> None:
        state = {name: value for name, value in vars(self.owner).items() if _is_plain(value)}
        if isinstance(self.owner, EpochCounter):  # its hooks keep its place, and its limit may rise
            del state["current"], state["limit"]
        path.write_text(json.dumps(state))

    @mark_as_loader
    def load(self, path: Path, end_of_epoch: bool) -> None:
        vars(self.owner).update(read_json(path))


@register_checkpoint_hooks
class FilePositions:
    """Saves how far SpeechBrain's `AddNoise` and `AddReverb` have read in their lists of files."""

    def __init__(self, augmentations: list[AddNoise | AddReverb], device: str):
        self.augmentations, self.device = augmentations, device

    @mark_as_saver
    def save(self, path: Path) -> None:
        positions: list[tuple[int, int] | None] = []
        for part in self.augmentations:
            batches = getattr(part, _iterator_name(part), None)
            if batches is None:
                positions.append(None)
            else:
                positions.append((part.data_loader.batch_size, batches._num_yielded))
        path.write_text(json.dumps(positions))

    @mark_as_loader
    def load(self, path: Path, end_of_epoch: bool) -> None:
        for part, position in zip(self.augmentations, read_json(path), strict=True):
            if position is None:
                continue
            batch_size, count = position
            # The first call makes the loader, with the size of that batch.
            wavs = torch.randn(batch_size, 16_000, device=self.device)
            lengths = [wavs.new_ones(batch_size)] if isinstance(part, AddNoise) else []
            part(wavs, *lengths)
            batches = iter(part.data_loader)
            for _ in range(count):
                next(batches)
            setattr(part, _iterator_name(part), batches)


def add_missing_state(
    checkpointer: Checkpointer, modules: nn.ModuleDict, hparams: Mapping[str, Any], device: str
) -> None:
    """Have the checkpointer save what a recipe's own list of recoverables tends to leave out."""
    listed = (part for part in checkpointer.recoverables.values() if isinstance(part, nn.Module))
    saved = {inner for part in listed for inner in part.modules()}
    for name, module in modules.items():
        if name not in checkpointer.recoverables and _has_unsaved_state(module, saved):
            checkpointer.add_recoverable(name, module, optional_load=True)

    for name in ("lr_annealing", "train_logger"):
        part = hparams.get(name)
        is_stateless = part is None or isinstance(
            part, Schedule | LinearScheduler | FileTrainLogger
        )
        if not is_stateless and part not in checkpointer.recoverables.values():
            checkpointer.add_recoverable(name, Attributes(part), optional_load=True)

    counter = hparams.get("epoch_counter")
    if isinstance(counter, EpochCounterWithStopper):  # its own hooks are never registered
        name = "stopper" if "epoch_counter" in checkpointer.recoverables else "epoch_counter"
        checkpointer.add_recoverable(name, Attributes(counter), optional_load=True)

    named = [m for v in hparams.values() if isinstance(v, nn.Module) for m in v.modules()]
    inner = [part for m in named if isinstance(m, Augmenter) for part in m.augmentations.values()]
    readers = [m for m in dict.fromkeys(named + inner) if isinstance(m, AddNoise | AddReverb)]
    if readers:
        positions = FilePositions(readers, device)
        checkpointer.add_recoverable("augmentation_files", positions, optional_load=True)


def copy_logged_stats(train_logger: Any, stats: Epoch) -> None:
    """Copy whatever a recipe passes to its train logger into `stats` too, for the report."""
    if train_logger is None:
        return
    log_stats = train_logger.log_stats

    @functools.wraps(log_stats)
    def log_and_note(stats_meta: Any, *arguments: Any, **options: Any) -> Any:
        stages = ("train", "valid", "test")
        given = dict(zip(stages, arguments, strict=False))
        for stage in stages:
            logged = given.get(stage) or options.get(f"{stage}_stats") or {}
            stats.setdefault(stage, {}).update(numbers(logged))
        return log_stats(stats_meta, *arguments, **options)

    train_logger.log_stats = log_and_note


def rewind_log(train_logger: Any, epochs_done: int) -> None:
    """Remove the lines that a killed run logged after its checkpoint. They will come again."""
    if not isinstance(train_logger, FileTrainLogger) or not Path(train_logger.save_file).is_file():
        return
    path = Path(train_logger.save_file)
    lines = path.read_text(encoding="utf-8").splitlines(keepends=True)
    while lines and (found := _LOGGED_EPOCH.match(lines[-1])):
        if not found["test"] and int(found["epoch"]) <= epochs_done:
            break
        lines.pop()
    write_text(path, "".join(lines))


def _has_unsaved_state(module: nn.Module, saved: set[nn.Module]) -> bool:
    """A frozen model has its weights from its source, so it needs no checkpoint."""
    if isinstance(module, InputNormalization):
        return module not in saved and module.norm_type != "sentence"
    parameters = list(module.parameters())
    if parameters and not isinstance(module, Loss) and not any(p.requires_grad for p in parameters):
        return False
    unsaved = (part for part in module.modules() if part not in saved)
    return any("." not in key for part in unsaved for key in part.state_dict())


def _iterator_name(part: AddNoise | AddReverb) -> str:
    return "noise_data" if isinstance(part, AddNoise) else "rir_data"


def _is_plain(value: object) -> bool:
    """Whether the value is a number, or lists and dictionaries of numbers."""
    if isinstance(value, list | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float)
