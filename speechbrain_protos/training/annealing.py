"""SpeechBrain's schedulers share no interface, so each is called as its arguments' names ask."""

import inspect
from typing import Any

from speechbrain.nnet.schedulers import update_learning_rate
from torch.optim import Optimizer

from speechbrain_protos.errors import InputError

_BY_STEP = {"opt", "num_updates"}
_LOSSES = {"metric_value", "current_loss"}
_BY_EPOCH = {"current_epoch", "optim_list", *_LOSSES}


def check_scheduler(scheduler: Any, has_validation: bool) -> None:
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
    if (names := _arguments(scheduler)) and names <= _BY_STEP:
        known = {"opt": optimizer, "num_updates": updates}
        _method(scheduler)(**{name: known[name] for name in names})
        _keep_ratios(optimizer)


def anneal_by_epoch(scheduler: Any, optimizer: Optimizer, epoch: int | None, loss: float) -> None:
    """Call after each validation. It does nothing with a scheduler that goes by step, or None."""
    if (names := _arguments(scheduler)) and names <= _BY_EPOCH:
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
    """A scheduler gives every group one rate, which would undo `encoder_lr`."""
    main, *others = optimizer.param_groups
    for group in others:
        if "peak_lr" in group:
            group["lr"] = main["lr"] * group["peak_lr"] / main["peak_lr"]
