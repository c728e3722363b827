"""When a Brain saves a checkpoint, and which one it resumes from or tests."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from speechbrain_protos.distributed import vote, world_size
from speechbrain_protos.errors import InputError
from speechbrain_protos.training.checkpoints import SafeCheckpoints
from speechbrain_protos.training.progress import Totals
from speechbrain_protos.training.signals import Interrupted, StopRequest

if TYPE_CHECKING:
    from speechbrain_protos.training.brain import PrototypeBrain

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 2  # an epoch on cached features can take less time than its checkpoint


class Saving:
    """A Brain with no checkpointer saves nothing, and still stops on a signal."""

    def __init__(self, brain: "PrototypeBrain"):
        self.brain = brain
        self.stop = StopRequest()
        self.checkpoints = SafeCheckpoints(brain.checkpointer) if brain.checkpointer else None
        self.agreed: list[int] = []  # the `requests` of all the ranks, at the last update
        self._started_at = time.monotonic()

    def resume(self) -> None:
        """Call the Brain's `on_fit_start`, which loads the latest checkpoint."""
        brain = self.brain
        counter = self.brain.epoch_counter
        if self.checkpoints is None:
            return brain.on_fit_start()
        checkpointer = brain.checkpointer
        if hasattr(counter, "current") and counter not in checkpointer.recoverables.values():
            checkpointer.add_recoverable("counter", counter, optional_load=True)
        with self.checkpoints.loading():
            latest = checkpointer.find_checkpoint()
        with self.checkpoints.loading() if latest else nullcontext():
            brain.on_fit_start()
        if latest is None:
            return
        if latest.meta["end-of-epoch"]:  # a recipe may have saved it in its training stage
            brain.step = 0
            brain.progress.totals = Totals()
        done = getattr(counter, "current", 0)
        logger.info("Resuming after %d epochs and %d batches.", done, brain.step)

    def load_for_test(self, max_key: str | None, min_key: str | None, best: bool) -> int:
        """Load the best checkpoint by these keys, or else the `best` or last. Return its epoch."""
        brain = self.brain
        epoch = self.brain.epoch
        if self.checkpoints is None:
            return epoch
        checkpointer = brain.checkpointer
        with self.checkpoints.loading():
            latest = checkpointer.find_checkpoint()
            chosen = checkpointer.find_checkpoint(max_key=max_key, min_key=min_key) or latest
            if best and not (max_key or min_key):
                chosen = self.checkpoints.best()
            if latest and not chosen:
                raise InputError(
                    "This run did not keep its best epoch. Train with --test_epoch best, in "
                    "another output_folder, or test this run's last epoch."
                )
            if latest and not brain.progress.history:
                checkpointer.load_checkpoint(latest)
            history = brain.progress.history  # an earlier checkpoint holds only a part
            if chosen:
                checkpointer.load_checkpoint(chosen)
                epoch = chosen.meta.get("position", [epoch])[0]
        brain.progress.history = history
        brain.step = 0
        return epoch

    def requests(self) -> tuple[int, int]:
        """Whether a checkpoint is due, and the signal that asks to stop."""
        brain = self.brain
        minutes, steps = brain.ckpt_interval_minutes, brain.ckpt_interval_steps
        by_time = 0 < minutes * 60 < self._seconds_unsaved()
        by_step = steps > 0 and brain.step % steps < brain.grad_accumulation_factor
        return by_time or by_step, self.stop.number

    def note_position(self) -> None:
        if self.checkpoints:
            self.checkpoints.position = self.brain.epoch, self.brain.step

    def after_batch(self) -> None:
        brain = self.brain
        if brain.step % brain.grad_accumulation_factor and brain.step != brain.batches_per_epoch:
            return  # a gradient is waiting for its update
        # The ranks agreed on this during the update, unless the recipe makes its own updates.
        agreed = self.agreed
        self.agreed = []
        if not agreed or world_size() == 1:
            agreed = vote(*self.requests())
        is_due, signal = agreed
        if self.checkpoints and (is_due or signal):
            self.note_position()
            with brain.progress.of_all_ranks():
                self.checkpoints.save(end_of_epoch=False)
        if signal:
            raise Interrupted(signal)

    def after_epoch(self, is_last: bool, score: Sequence[float]) -> None:
        """Save, unless the recipe has. The highest `score` marks the best epoch."""
        epoch = self.brain.epoch
        is_due = is_last or bool(score) or epoch == 1
        is_due |= self._seconds_unsaved() > _SECONDS_BETWEEN_SAVES
        is_agreed, signal = vote(is_due, self.stop.number)
        if (
            self.checkpoints
            and self.checkpoints.last_saved_epoch != epoch
            and (is_agreed or signal)
        ):
            self.checkpoints.save(end_of_epoch=True, score=score)
        if signal:
            raise Interrupted(signal)

    def _seconds_unsaved(self) -> float:
        saved_at = self.checkpoints.saved_at if self.checkpoints else -math.inf
        return time.monotonic() - max(saved_at, self._started_at)
