"""A Brain's updates: accumulated, clipped, and skipped by every rank if they are not finite."""

import logging
import math
from typing import Any

import speechbrain as sb
from torch import Tensor, nn

from speechbrain_protos.config.settings import Settings
from speechbrain_protos.data.batches import Batch
from speechbrain_protos.distributed import vote
from speechbrain_protos.errors import InputError
from speechbrain_protos.training.build import Learner
from speechbrain_protos.training.checkpoints import SafeCheckpointer
from speechbrain_protos.training.optimise import make_optimizer, make_schedule

logger = logging.getLogger(__name__)

_LEAST_SCALE = 1.0  # fp16 gradients that overflow unscaled are not the scaler's to mend


class UpdatingBrain(sb.Brain):
    checkpointer: SafeCheckpointer
    step: int
    optimizer_step: int
    batches_per_epoch: int
    _trained: list[nn.Parameter]

    def __init__(self, learner: Learner, settings: Settings, device: str):
        precisions = settings.model_dump(include={"precision", "eval_precision"})
        super().__init__(
            modules=learner.callables(),
            run_opts={"device": device, **precisions},
            checkpointer=SafeCheckpointer(settings.output_folder / "save", learner),
        )
        self.learner, self.network, self.settings = learner, learner.network, settings
        self._skipped = self._overflowed = 0  # in this epoch
        self._has_updated = False
        self._bad_loss: Tensor | bool = False  # since the last update
        self._agreed: list[int] = []
        self._statistics: list[tuple[Any, Tensor]] = []

    def init_optimizers(self) -> None:
        self.optimizer = make_optimizer(self.learner, self.settings)
        self.optimizers_dict = {"opt_class": self.optimizer}

    def fit_batch(self, batch: Batch) -> Tensor:
        factor = self.settings.grad_accumulation_factor
        first = (self.step - 1) // factor * factor
        group = min(factor, self.batches_per_epoch - first)  # an epoch's last may be short
        should_step = self.step == first + group
        if self.step == first + 1:
            self._statistics = [(buffer, buffer.clone()) for buffer in self._running]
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
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self._trained, self.settings.max_grad_norm)
        # The step's one wait for the device, and its one vote.
        bad_loss, bad_norm, *self._agreed = vote(self._bad_loss, ~norm.isfinite(), *self._wishes())
        if not (bad_loss or bad_norm):
            self.optimizer.step()  # the scaler's own step would wait again
            self._has_updated = True
        elif self.scaler.is_enabled() and not bad_loss:
            self._overflowed += 1  # routine in fp16, where the scaler then lowers its scale
        else:
            self._skipped += 1
            for buffer, before in self._statistics:
                buffer.copy_(before)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.rate, self._bad_loss = self.optimizer.param_groups[0]["lr"], False
        self.optimizer_step += 1
        if self._schedule:
            self._schedule.step()

    def _wishes(self) -> tuple[int, ...]:
        """What else the ranks must agree on after an update. The outcome is left in `_agreed`."""
        return ()

    def _start_schedule(self) -> None:
        """Call once the checkpoint, if any, has been loaded."""
        self._updates = math.ceil(self.batches_per_epoch / self.settings.grad_accumulation_factor)
        self._schedule = make_schedule(
            self.optimizer, self.settings, self._updates, self.optimizer_step
        )
        self.rate = self.optimizer.param_groups[0]["lr"]
        self._trained = [p for p in self.learner.parameters() if p.requires_grad]
        norms: Any = [m for m in self.learner.modules() if getattr(m, "track_running_stats", False)]
        self._running = [buffer for m in norms for buffer in (m.running_mean, m.running_var)]

    def _report_skipped(self, last_epoch: bool) -> None:
        skipped, overflowed = self._skipped, self._overflowed
        self._skipped = self._overflowed = 0
        never = last_epoch and not (self._has_updated or self.optimizer.state)
        if overflowed and (never or self.scaler.get_scale() < _LEAST_SCALE):
            raise InputError(
                f"The gradient overflowed fp16 in {overflowed} updates of this epoch, and scaling "
                "the loss has not helped. Train again with --precision bf16 or fp32."
            )
        if skipped > self.settings.nonfinite_patience or skipped >= self._updates:
            raise InputError(
                f"The loss or its gradient was not finite in {skipped} updates of this epoch. They "
                "were skipped, so the checkpoints are sound. Lower lr, or use a wider precision."
            )
        if skipped:
            logger.warning("Skipped %d updates whose loss or gradient was not finite.", skipped)
