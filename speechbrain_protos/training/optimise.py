"""The optimiser, and the schedule of its learning rate."""

import warnings
from functools import partial

import torch
from torch import Tensor, nn
from torch.optim import Optimizer, lr_scheduler

from speechbrain_protos.config.settings import OptimiserSettings
from speechbrain_protos.errors import InputError, first_line

# The prosody branch starts from scratch and is tiny, whatever the encoder is. At a lower rate its
# coder stops short, and a very low pitch gets a negative "high".
_PROSODY_RATES = {"network.prosody.": 1e-3, "network.prosody_coder.": 1e-2}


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
