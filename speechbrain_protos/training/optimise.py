"""The optimiser, and the schedule of its learning rate: ours, or one of SpeechBrain's."""

import inspect
import warnings
from functools import partial
from typing import Any

import torch
from speechbrain.nnet.schedulers import update_learning_rate
from torch import Tensor, nn
from torch.optim import Optimizer, lr_scheduler

from speechbrain_protos.config.run_settings import OptimiserSettings
from speechbrain_protos.errors import InputError, first_line

# The prosody branch starts from scratch and is tiny, whatever the encoder is. At a lower rate its
# coder stops short, and a very low pitch gets a negative "high".
_PROSODY_RATES = {"network.prosody.": 1e-3, "network.prosody_coder.": 1e-2}
# SpeechBrain's schedulers share no interface, so each is called as its arguments' names ask.
_BY_STEP = {"opt", "num_updates"}
_LOSSES = {"metric_value", "current_loss"}
_BY_EPOCH = {"current_epoch", "optim_list", *_LOSSES}


def make_optimizer(learner: nn.Module, settings: OptimiserSettings) -> Optimizer:
    """Parts with a rate of their own get a group of their own."""
    adam = torch.optim.AdamW if settings.decoupled_decay else torch.optim.Adam
    opt_class = settings.opt_class or partial(
        adam, betas=settings.betas, weight_decay=settings.weight_decay, fused=True
    )
    usual = getattr(opt_class, "keywords", {}).get("lr", settings.lr)
    rates = {
        "network.encoder.": settings.encoder_lr or usual,
        "network.head.": settings.classifier_lr or usual,
        **_PROSODY_RATES,
    }
    groups: dict[float, list[Tensor]] = {usual: []}
    for name, parameter in learner.named_parameters():
        if parameter.requires_grad:
            rate = next((lr for part, lr in rates.items() if name.startswith(part)), usual)
            groups.setdefault(rate, []).append(parameter)
    if not any(groups.values()):
        raise InputError("These settings leave nothing to train. Set embedding_dim, or unfreeze.")
    try:
        return opt_class([{"params": own, "lr": lr, "peak_lr": lr} for lr, own in groups.items()])
    except (TypeError, ValueError) as error:
        raise InputError(
            f"opt_class gives no optimiser ({first_line(error)}). Write it as in "
            "opt_class: !name:torch.optim.SGD {lr: 0.03}."
        ) from None


def make_schedule(
    optimizer: Optimizer, settings: OptimiserSettings, updates_per_epoch: int, done: int
) -> lr_scheduler.LRScheduler | None:
    """Replayed over the updates that are `done`, and not saved, since a run may be extended."""
    if not settings.has_schedule:
        return None
    for group in optimizer.param_groups:
        group["lr"] = group["initial_lr"] = group.setdefault("peak_lr", group["lr"])
    warmup, total = settings.warmup_steps, settings.epochs * updates_per_epoch
    schedule: lr_scheduler.LRScheduler
    if settings.schedule == "step":
        drops = range(settings.lr_decay_from * updates_per_epoch, total, updates_per_epoch)
        milestones = [max(1, update - warmup) for update in drops]
        schedule = lr_scheduler.MultiStepLR(optimizer, milestones, settings.lr_decay)
    else:
        schedule = lr_scheduler.CosineAnnealingLR(optimizer, max(1, total - warmup))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch expects an update before each step
        if warmup:
            rise = lr_scheduler.LinearLR(optimizer, 1 / warmup, total_iters=max(1, warmup - 1))
            schedule = lr_scheduler.SequentialLR(optimizer, [rise, schedule], [warmup])
        for _ in range(done):
            schedule.step()
    return schedule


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
