"""Updating the weights: AdamW on a schedule, with nothing non-finite let through."""

import logging
import math
import time

import torch
from torch import Tensor, nn

from speechbrain_protos.errors import InputError
from speechbrain_protos.training.build import Learner
from speechbrain_protos.training.distributed import gather
from speechbrain_protos.training.settings import Settings

logger = logging.getLogger(__name__)

# The prosody branch starts from scratch and is tiny, whatever the encoder is. At a lower rate its
# coder stops short, and a very low pitch gets a negative "high".
_PROSODY_RATES = {"network.prosody.": 1e-3, "network.prosody_coder.": 1e-2}


class Updater:
    """Takes an update, or skips it if it is not finite, without ever waiting for the device.

    Fused AdamW skips on a flag that stays on the device. Batch norm's running statistics have
    already changed by then, so they are put back.
    """

    def __init__(
        self, learner: Learner, settings: Settings, scaler: torch.GradScaler, updates_per_epoch: int
    ):
        self.settings, self.scaler, self.updates_per_epoch = settings, scaler, updates_per_epoch
        self.optimizer = _adamw(learner, settings)
        self.parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        if not self.parameters:
            raise InputError(
                "These settings leave nothing to train. Set embedding_dim, or unfreeze."
            )
        self.statistics = [
            buffer
            for module in learner.modules()
            if isinstance(module, nn.modules.batchnorm._BatchNorm)
            for buffer in (module.running_mean, module.running_var)
            if buffer is not None
        ]
        self.skipped = self.parameters[0].new_zeros(())
        self.started_at = time.monotonic()

    def begin(self) -> None:
        """Call before the first batch of an update."""
        self._before = torch.cat(self.statistics) if self.statistics else None
        self._finite = torch.ones_like(self.skipped, dtype=torch.bool)

    def note(self, loss: Tensor) -> Tensor:
        """Call with each batch's loss. Returns whether it is finite."""
        finite = loss.detach().isfinite()
        self._finite = finite & self._finite
        return finite

    def update(self, number: int) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * rate_factor(
                self.settings, number, self.updates_per_epoch
            )
        self.scaler.unscale_(self.optimizer)
        # The ranks share their gradients, so they all decide alike.
        norm = nn.utils.clip_grad_norm_(self.parameters, self.settings.max_grad_norm, foreach=True)
        skip = ~norm.isfinite()
        if self.scaler.is_enabled():  # it skips by itself, and overflows are routine in fp16
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.skipped += ~self._finite
        else:
            self.optimizer.found_inf = skip.float()  # type: ignore[attr-defined]
            self.optimizer.step()
            self.skipped += skip
        self.optimizer.zero_grad()
        if self._before is not None:
            after = torch.cat(self.statistics)
            kept = torch.where(skip | ~after.isfinite().all(), self._before, after)
            torch._foreach_copy_(self.statistics, kept.split([len(s) for s in self.statistics]))

    def report_skipped(self) -> None:
        """Call at the end of an epoch."""
        skipped = max(gather(int(self.skipped)))
        self.skipped.zero_()
        if skipped > self.settings.nonfinite_patience or skipped >= self.updates_per_epoch:
            raise InputError(
                f"The loss or its gradient was not finite in {skipped} updates of this epoch. They "
                "were skipped, so the checkpoints are sound. Lower lr, or use a wider precision."
            )
        if skipped:
            logger.warning("Skipped %d updates whose loss or gradient was not finite.", skipped)


def _adamw(learner: Learner, settings: Settings) -> torch.optim.Optimizer:
    peaks = {
        "network.encoder.": settings.encoder_lr or settings.lr,
        "network.head.": settings.classifier_lr or settings.lr,
        **_PROSODY_RATES,
    }
    groups: dict[float, list[Tensor]] = {settings.lr: []}
    for name, parameter in learner.named_parameters():
        if parameter.requires_grad:
            peak = next((lr for part, lr in peaks.items() if name.startswith(part)), settings.lr)
            groups.setdefault(peak, []).append(parameter)
    return torch.optim.AdamW(
        [{"params": parameters, "peak_lr": peak} for peak, parameters in groups.items()],
        betas=settings.betas,
        weight_decay=settings.weight_decay,
        fused=True,
    )


def rate_factor(settings: Settings, update: int, updates_per_epoch: int) -> float:
    """The share of the peak rate for an update, counted from 0. It has no state to lose."""
    warmup = settings.warmup_steps
    if update < warmup:
        return (update + 1) / warmup
    if settings.schedule == "step":
        epoch = update // updates_per_epoch + 1
        return settings.lr_decay ** max(0, epoch - settings.lr_decay_from)
    remaining = settings.epochs * updates_per_epoch - warmup
    return (1 + math.cos(math.pi * (update - warmup) / remaining)) / 2
