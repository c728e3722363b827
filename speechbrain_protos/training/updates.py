"""A Brain's updates: clipped, and skipped by every rank if they are not finite."""

import logging
from collections.abc import Sequence

import speechbrain as sb
import torch
from torch import Tensor, nn

from speechbrain_protos.distributed import vote
from speechbrain_protos.errors import InputError

logger = logging.getLogger(__name__)

_MIN_SCALE = 1.0  # below this loss scale, an overflow can't be blamed on loss scaling


class Updates:
    """Makes a Brain's updates, with one synchronisation for each."""

    def __init__(self, brain: sb.Brain):
        self.brain = brain
        self._skipped = self._overflowed = 0  # in this epoch
        self._has_updated = False
        self._bad_loss: Tensor | bool = False  # since the last update
        self._running_stats: list[Tensor] = []
        self._stats_before: list[Tensor] = []

    @property
    def _optimizers(self) -> list[torch.optim.Optimizer]:
        """Return the optimisers that the recipe has not frozen."""
        brain = self.brain
        if brain.optimizers_dict is not None:
            return list(brain.freeze_optimizers(brain.optimizers_dict).values())
        return [brain.optimizer] if hasattr(brain, "optimizer") else []

    def find_batch_norms(self) -> None:
        modules = self.brain.modules.modules()
        norms = [module for module in modules if getattr(module, "track_running_stats", False)]
        self._running_stats = [buffer for m in norms for buffer in (m.running_mean, m.running_var)]

    def begin(self) -> None:
        """Call before the first batch of an update."""
        self._stats_before = [buffer.clone() for buffer in self._running_stats]

    def note_loss(self, loss: Tensor) -> None:
        self._bad_loss = self._bad_loss | ~loss.isfinite().all()

    def step(self, requests: Sequence[int]) -> list[int]:
        """Update, or undo what a non-finite batch did to batch norm's running statistics.

        Returns the maximum of each of the `requests` over the ranks.
        """
        brain, optimizers = self.brain, self._optimizers
        bad_norm: Tensor | bool = False
        for optimizer in optimizers:
            brain.scaler.unscale_(optimizer)
            # SpeechBrain clips only the first group.
            parameters = [p for group in optimizer.param_groups for p in group["params"]]
            norm = nn.utils.clip_grad_norm_(parameters, brain.max_grad_norm)
            bad_norm = bad_norm | ~norm.isfinite()
        # This is the step's only synchronisation, with the device and between the ranks.
        has_bad_loss, has_bad_norm, *agreed = vote(self._bad_loss, bad_norm, *requests)
        if not (has_bad_loss or has_bad_norm):
            for optimizer in optimizers:
                optimizer.step()  # the scaler's own step would wait again
            self._has_updated = True
        elif brain.scaler.is_enabled() and not has_bad_loss:
            self._overflowed += 1  # routine in fp16, where the scaler then lowers its scale
        else:
            self._skipped += 1
            for buffer, before in zip(self._running_stats, self._stats_before, strict=False):
                buffer.copy_(before)
        brain.scaler.update()
        self._bad_loss = False
        return agreed

    def report_skipped(self, updates_per_epoch: float, is_last_epoch: bool) -> None:
        skipped, overflowed = self._skipped, self._overflowed
        self._skipped = self._overflowed = 0
        has_updated = self._has_updated or any(optimizer.state for optimizer in self._optimizers)
        is_stuck = is_last_epoch and not has_updated
        if overflowed and (is_stuck or self.brain.scaler.get_scale() < _MIN_SCALE):
            raise InputError(
                f"The gradient overflowed fp16 in {overflowed} updates of this epoch, and scaling "
                "the loss has not helped. Train again with --precision bf16 or fp32."
            )
        if skipped > self.brain.nonfinite_patience or skipped >= updates_per_epoch:
            raise InputError(
                f"The loss or its gradient was not finite in {skipped} updates of this epoch. They "
                "were skipped, so the checkpoints are sound. Lower lr, or use a wider precision."
            )
        if skipped:
            logger.warning("Skipped %d updates whose loss or gradient was not finite.", skipped)
