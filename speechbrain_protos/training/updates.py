"""A Brain's updates: accumulated, clipped, and skipped by every rank if they are not finite."""

import logging
import math
from typing import Any

import numpy as np
import speechbrain as sb
import torch
from torch import Tensor, nn

from speechbrain_protos.distributed import vote
from speechbrain_protos.errors import InputError

logger = logging.getLogger(__name__)

_MIN_SCALE = 1.0  # below this loss scale, an overflow can't be blamed on loss scaling


class UpdatingBrain(sb.Brain):
    """The part of `PrototypeBrain` that takes one step. It synchronises once for each update."""

    step: int
    optimizer_step: int
    batches_per_epoch: float = math.inf  # if the loader has no length

    def __init__(self, *arguments: Any, **options: Any):
        super().__init__(*arguments, **options)
        self._skipped = self._overflowed = 0  # in this epoch
        self._has_updated = False
        self._bad_loss: Tensor | bool = False  # since the last update
        self._agreed_requests: list[int] = []
        self._running_stats: list[Tensor] = []
        self._stats_before: list[Tensor] = []

    @property
    def _active_optimizers(self) -> list[torch.optim.Optimizer]:
        """Return the optimisers that the recipe has not frozen."""
        if self.optimizers_dict is not None:
            return list(self.freeze_optimizers(self.optimizers_dict).values())
        return [self.optimizer] if hasattr(self, "optimizer") else []

    @property
    def updates_per_epoch(self) -> float:
        return float(np.ceil(self.batches_per_epoch / self.grad_accumulation_factor))

    def on_fit_start(self) -> None:
        super().on_fit_start()
        norms: Any = [m for m in self.modules.modules() if getattr(m, "track_running_stats", False)]
        self._running_stats = [buffer for m in norms for buffer in (m.running_mean, m.running_var)]

    def fit_batch(self, batch: Any) -> Tensor:
        """As SpeechBrain's, but an epoch's last, short group of batches makes an update too."""
        first = (self.step - 1) // self.grad_accumulation_factor * self.grad_accumulation_factor
        group = min(self.grad_accumulation_factor, self.batches_per_epoch - first)
        should_step = self.step == first + group
        if self.step == first + 1:
            self._stats_before = [buffer.clone() for buffer in self._running_stats]
        self.on_fit_batch_start(batch, should_step)
        with self.no_sync(not should_step):
            with self.training_ctx:
                predictions = self.compute_forward(batch, sb.Stage.TRAIN)
                loss = self.compute_objectives(predictions, batch, sb.Stage.TRAIN)
            self.scaler.scale(loss / group).backward()
        self._bad_loss = self._bad_loss | ~loss.isfinite().all()
        if should_step:
            self.optimizers_step()
        self.on_fit_batch_end(batch, predictions, loss, should_step)
        return loss.detach()

    def optimizers_step(self) -> None:
        """Update, or undo what a non-finite batch did to batch norm's running statistics."""
        optimizers = self._active_optimizers
        bad_norm: Tensor | bool = False
        for optimizer in optimizers:
            self.scaler.unscale_(optimizer)
            # SpeechBrain clips only the first group.
            parameters = [p for group in optimizer.param_groups for p in group["params"]]
            norm = nn.utils.clip_grad_norm_(parameters, self.max_grad_norm)
            bad_norm = bad_norm | ~norm.isfinite()
        # This is the step's only synchronisation, with the device and between the ranks.
        votes = vote(self._bad_loss, bad_norm, *self._save_and_stop_requests())
        has_bad_loss, has_bad_norm, *self._agreed_requests = votes
        if not (has_bad_loss or has_bad_norm):
            for optimizer in optimizers:
                optimizer.step()  # the scaler's own step would wait again
            self._has_updated = True
        elif self.scaler.is_enabled() and not has_bad_loss:
            self._overflowed += 1  # routine in fp16, where the scaler then lowers its scale
        else:
            self._skipped += 1
            for buffer, before in zip(self._running_stats, self._stats_before, strict=False):
                buffer.copy_(before)
        self.scaler.update()
        self.zero_grad(set_to_none=True)
        self._bad_loss = False
        self.optimizer_step += 1

    def _save_and_stop_requests(self) -> tuple[int, ...]:
        """Return other values for the ranks to agree on. The result is in `_agreed_requests`."""
        return ()

    def _report_skipped(self, is_last_epoch: bool) -> None:
        skipped, overflowed = self._skipped, self._overflowed
        self._skipped = self._overflowed = 0
        has_updated = self._has_updated or any(
            optimizer.state for optimizer in self._active_optimizers
        )
        is_stuck = is_last_epoch and not has_updated
        if overflowed and (is_stuck or self.scaler.get_scale() < _MIN_SCALE):
            raise InputError(
                f"The gradient overflowed fp16 in {overflowed} updates of this epoch, and scaling "
                "the loss has not helped. Train again with --precision bf16 or fp32."
            )
        if skipped > self.nonfinite_patience or skipped >= self.updates_per_epoch:
            raise InputError(
                f"The loss or its gradient was not finite in {skipped} updates of this epoch. They "
                "were skipped, so the checkpoints are sound. Lower lr, or use a wider precision."
            )
        if skipped:
            logger.warning("Skipped %d updates whose loss or gradient was not finite.", skipped)
