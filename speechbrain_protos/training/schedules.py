"""Schedules of the learning rate: ours, and calling any of SpeechBrain's."""

import inspect
import math
from pathlib import Path
from typing import Any

from speechbrain.nnet.schedulers import update_learning_rate
from speechbrain.utils.checkpoints import mark_as_loader, mark_as_saver, register_checkpoint_hooks
from torch.optim import Optimizer

from speechbrain_protos.errors import InputError

# SpeechBrain's schedulers share no interface, so their parameter names decide how each is called.
_BY_STEP = {"opt", "num_updates"}
_LOSSES = {"metric_value", "current_loss"}
_BY_EPOCH = {"current_epoch", "optim_list", *_LOSSES}


@register_checkpoint_hooks
class Schedule:
    """A linear warm-up to the optimiser's own rates, and then a subclass's `decay`.

    As a recipe's `lr_annealing`, `PrototypeBrain` applies it before each update. It keeps no
    state, so a finished run can be given more epochs.
    """

    def __init__(self, warmup_steps: int = 0):
        self.warmup_steps = warmup_steps

    def __call__(
        self, optimizer: Optimizer, updates: float, updates_per_epoch: float, epochs: int
    ) -> None:
        """Set the rates for the update that follows these `updates`."""
        if math.isinf(updates_per_epoch):
            raise InputError("This lr_annealing needs a training set whose length is known.")
        if updates < self.warmup_steps:
            factor = (updates + 1) / self.warmup_steps
        else:
            factor = self.decay(updates, updates_per_epoch, epochs)
        for group in optimizer.param_groups:
            group["lr"] = factor * group.setdefault("peak_lr", group["lr"])

    def decay(self, updates: float, updates_per_epoch: float, epochs: int) -> float:
        raise NotImplementedError

    @mark_as_saver
    def _save(self, path: Path) -> None:
        """Recipes list their scheduler among the recoverables, whether or not it has a state."""
        path.touch()

    @mark_as_loader
    def _load(self, path: Path, end_of_epoch: bool) -> None:
        pass


class CosineSchedule(Schedule):
    """Half a cosine, from the peak rate to zero at the end of the last epoch.

    >>> CosineSchedule().decay(updates=50, updates_per_epoch=10, epochs=10)
    0.5
    """

    def decay(self, updates: float, updates_per_epoch: float, epochs: int) -> float:
        remaining = max(1, epochs * updates_per_epoch - self.warmup_steps)
        return (1 + math.cos(math.pi * (updates - self.warmup_steps) / remaining)) / 2


class StepSchedule(Schedule):
    """Multiplies the rate by `factor` at the end of `first_epoch`, and of each epoch after it.

    >>> StepSchedule(factor=0.5, first_epoch=2).decay(updates=30, updates_per_epoch=10, epochs=9)
    0.25
    """

    def __init__(self, factor: float, first_epoch: int, warmup_steps: int = 0):
        super().__init__(warmup_steps)
        self.factor, self.first_epoch = factor, first_epoch

    def decay(self, updates: float, updates_per_epoch: float, epochs: int) -> float:
        return self.factor ** max(0, updates // updates_per_epoch - self.first_epoch + 1)


def check_scheduler(scheduler: Any, has_validation: bool) -> None:
    if isinstance(scheduler, Schedule):
        return
    names = _arguments(scheduler)
    if not names or not (names <= _BY_STEP or names <= _BY_EPOCH):
        raise InputError(
            "lr_annealing must be made with !new: from speechbrain.nnet.schedulers, or be called "
            "like one of them: with (opt), (current_epoch) or (metric_value)."
        )
    if names & _LOSSES and not has_validation:
        raise InputError(
            "This lr_annealing follows the validation loss, and there is no validation split. Set "
            "--valid_fraction."
        )


def anneal_by_step(scheduler: Any, optimizer: Optimizer, updates: int) -> None:
    """Call after each update. It does nothing with a scheduler that goes by epoch, or None."""
    names = _arguments(scheduler)
    if names and names <= _BY_STEP:
        known = {"opt": optimizer, "num_updates": updates}
        _method(scheduler)(**{name: known[name] for name in names})
        _keep_ratios(optimizer)


def anneal_by_epoch(scheduler: Any, optimizer: Optimizer, epoch: int | None, loss: float) -> None:
    """Call after each validation. It does nothing with a scheduler that goes by step, or None."""
    names = _arguments(scheduler)
    if names and names <= _BY_EPOCH:
        known = {"current_epoch": epoch, "optim_list": [optimizer], **dict.fromkeys(_LOSSES, loss)}
        _, rate = scheduler(**{name: known[name] for name in names})
        update_learning_rate(optimizer, rate)
        _keep_ratios(optimizer)


def _method(scheduler: Any) -> Any:
    return getattr(scheduler, "on_batch_end", scheduler)


def _arguments(scheduler: Any) -> set[str]:
    method = _method(scheduler)
    parameters = inspect.signature(method).parameters.values() if callable(method) else ()
    return {parameter.name for parameter in parameters if parameter.default is parameter.empty}


def _keep_ratios(optimizer: Optimizer) -> None:
    """Restore the ratios of the groups' rates, since a scheduler would undo `encoder_lr`."""
    main, *others = optimizer.param_groups
    for group in others:
        if "peak_lr" in group:
            group["lr"] = main["lr"] * group["peak_lr"] / main["peak_lr"]
