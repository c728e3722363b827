"""A training loop that resumes exactly, and gives the same result on any number of ranks."""

import itertools
import logging
import math
import os
import random
import time
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
import speechbrain as sb
import torch
from speechbrain.dataio.batch import BatchsizeGuesser
from speechbrain.dataio.dataloader import LoopedLoader
from torch.utils.data import DataLoader
from tqdm import tqdm

from speechbrain_protos.distributed import rank, share_buffers, vote, world_size, wrapped
from speechbrain_protos.training.checkpoints import SafeCheckpoints
from speechbrain_protos.training.progress import Epoch, Progress, Totals, add_missing_state
from speechbrain_protos.training.schedules import Schedule
from speechbrain_protos.training.signals import Interrupted, StopRequest
from speechbrain_protos.training.updates import UpdatingBrain

logger = logging.getLogger(__name__)

TRAIN, VALID, TEST = sb.Stage.TRAIN, sb.Stage.VALID, sb.Stage.TEST
_SECONDS_BETWEEN_SAVES = 2  # an epoch on cached features can take less time than its checkpoint


class ResumableBrain(UpdatingBrain):
    """The loop of `PrototypeBrain`. Each step is seeded by its position in the run.

    None of this is done in SpeechBrain's hooks, so a recipe is free to replace those.
    """

    def __init__(
        self,
        modules: Any = None,
        opt_class: Any = None,
        hparams: Mapping[str, Any] | None = None,
        run_opts: Any = None,
        checkpointer: Any = None,
    ):
        super().__init__(modules, opt_class, hparams or {}, run_opts, checkpointer)
        self.terms: dict[str, torch.Tensor] = {}  # of the batch's loss, to be logged
        self.stats: Epoch = {}  # the means of each stage that has ended, over all the ranks
        self.progress = Progress()
        self.epoch = 0
        self.checkpoints = checkpointer and SafeCheckpoints(checkpointer)
        self._stop = StopRequest()
        self._started_at = time.monotonic()
        if checkpointer:
            checkpointer.add_recoverable("progress", self.progress, optional_load=True)
            add_missing_state(checkpointer, vars(self.hparams), self.device)

    def fit(
        self,
        epoch_counter: Iterable[int],
        train_set: Any,
        valid_set: Any = None,
        progressbar: bool | None = None,
        train_loader_kwargs: Mapping[str, Any] = {},
        valid_loader_kwargs: Mapping[str, Any] = {},
    ) -> None:
        """Train, or go on from the latest checkpoint. The arguments are those of `Brain.fit`."""
        if self.test_only:
            return
        self.epoch_counter: Any = epoch_counter
        train = self._loader(train_set, TRAIN, train_loader_kwargs)
        valid = None if valid_set is None else self._loader(valid_set, VALID, valid_loader_kwargs)
        self.has_validation = valid is not None
        self.batches_per_epoch = self._count_batches(train)
        self._resume()
        with (
            self._stop,
            self._progress_bar(progressbar) as self._bar,
            self.profiler or nullcontext(),
        ):
            for self.epoch in epoch_counter:
                self._fit_epoch(train, valid)
                is_debugged = self.debug and self.epoch == self.debug_epochs
                if is_debugged or self._optimizer_step_limit_exceeded:
                    break

    def evaluate(
        self,
        test_set: Any,
        max_key: str | None = None,
        min_key: str | None = None,
        progressbar: bool | None = None,
        test_loader_kwargs: Mapping[str, Any] = {},
    ) -> float:
        """Test a checkpoint, and return the mean loss. The arguments are `Brain.evaluate`'s."""
        loader = self._loader(test_set, TEST, test_loader_kwargs)
        self.on_evaluate_start(max_key=max_key, min_key=min_key)
        self._run_stage(TEST, loader)
        return self._end_stage(TEST)

    def _loader(self, data: Any, stage: sb.Stage, options: Mapping[str, Any]) -> Any:
        if isinstance(data, DataLoader | LoopedLoader):
            return data
        # `_training_batches` finds its place again by itself, except in a loader with no epochs.
        is_looped = stage == TRAIN and options.get("looped_nominal_epoch")
        prefix = "dataloader-" if is_looped else None
        return self.make_dataloader(data, stage, **{"ckpt_prefix": prefix, **options})

    def _count_batches(self, loader: Sized) -> float:
        with suppress(TypeError):  # a stream has no length
            return len(loader)
        return math.inf

    def _wrap_distributed(self) -> None:
        """Wrap the modules for DDP. SpeechBrain would give CPU ranks a GPU-only batch norm."""
        if not self.distributed_launch:
            return super()._wrap_distributed()
        for name, module in self.modules.items():
            self.modules[name] = wrapped(module, self.device, self.find_unused_parameters)

    def _resume(self) -> None:
        counter, checkpointer = self.epoch_counter, self.checkpointer
        if checkpointer is None:
            return self.on_fit_start()
        if hasattr(counter, "current") and counter not in checkpointer.recoverables.values():
            checkpointer.add_recoverable("counter", counter, optional_load=True)
        with self.checkpoints.loading():
            latest = checkpointer.find_checkpoint()
        with self.checkpoints.loading() if latest else nullcontext():
            self.on_fit_start()
        if latest is None:
            return
        if latest.meta["end-of-epoch"]:  # a recipe may have saved it in its training stage
            self.step, self.progress.totals = 0, Totals()
        done = getattr(counter, "current", 0)
        logger.info("Resuming after %d epochs and %d batches.", done, self.step)

    def _fit_epoch(self, train: Any, valid: Any) -> None:
        is_last = self.epoch == getattr(self.epoch_counter, "limit", None)
        self._run_stage(TRAIN, self._training_batches(train))
        self._report_skipped(is_last)
        share_buffers(self.modules)  # so that all the ranks validate one model
        self.stats["valid"] = {}
        self.progress.history.append({stage: self.stats[stage] for stage in ("train", "valid")})
        self.progress.totals = Totals()
        self._end_stage(TRAIN)
        if valid is not None:
            self._run_stage(VALID, valid)
            self.progress.history[-1]["valid"] = self.stats["valid"]
            self._end_stage(VALID)
        self._show_epoch()
        self._save_after_epoch(is_last)

    def _save_after_epoch(self, is_last: bool) -> None:
        """Save a checkpoint, unless the recipe has already saved this epoch."""
        score = self._score_of_epoch()
        is_last |= getattr(self.epoch_counter, "should_stop", False)
        is_last |= self._optimizer_step_limit_exceeded or self.debug
        is_due = is_last or bool(score) or self.epoch == 1
        is_due |= self._seconds_unsaved() > _SECONDS_BETWEEN_SAVES
        is_due, signal = vote(is_due, self._stop.number)
        is_unsaved = self.checkpoints and self.checkpoints.last_saved_epoch != self.epoch
        if is_unsaved and (is_due or signal):
            self.checkpoints.save(end_of_epoch=True, score=score)
        if signal:
            raise Interrupted(signal)

    def _score_of_epoch(self) -> list[float]:
        """Return the score that picks the best checkpoint. Higher is better."""
        return []

    def _training_batches(self, loader: Any) -> Iterator[Any]:
        """Yield the epoch's remaining batches, as an uninterrupted run would have drawn them."""
        if hasattr(self.train_sampler, "set_epoch"):
            self.train_sampler.set_epoch(self.epoch)
        # Load the finished batches again, to bring each worker's random state up to date.
        done = 0 if isinstance(loader, LoopedLoader) else self.step
        self._seed(0, for_loading=True)
        batches = iter(loader)
        for number in itertools.count(self.step - done + 1):
            self._seed(number, for_loading=True)
            try:
                batch = next(batches)
            except StopIteration:
                return
            if number > done:
                yield batch

    def _run_stage(self, stage: sb.Stage, batches: Iterable[Any]) -> None:
        """Run a stage. Unlike in SpeechBrain, every rank gets the same mean loss."""
        training, size_of = stage == TRAIN, BatchsizeGuesser()
        totals = self.progress.totals if training else Totals()
        self.step = self.step if training else 0
        self.nonfinite_count = 0  # for a recipe that calls check_loss_isfinite
        self.on_stage_start(stage, None if stage == TEST else self.epoch)
        self.modules.train(training)
        for batch in batches:
            if training and self._optimizer_step_limit_exceeded:
                break
            self.step += 1
            self._seed(self.step)
            self.terms = {}
            with torch.set_grad_enabled(training):
                loss = self._train_on(batch) if training else self.evaluate_batch(batch, stage)
            weight = loss.isfinite().all().long() if training else size_of(batch)
            totals.add({"loss": loss, **self._batch_stats(batch, stage)}, weight)
            if training:
                self._save_within_epoch()
            if self.debug and self.step == self.debug_batches:
                break
        self.stats[stage.name.lower()] = self._summarise(totals, stage)

    def _train_on(self, batch: Any) -> torch.Tensor:
        schedule = getattr(self.hparams, "lr_annealing", None)
        if isinstance(schedule, Schedule):
            updates = (self.epoch - 1) * self.updates_per_epoch
            updates += (self.step - 1) // self.grad_accumulation_factor
            schedule(self.optimizer, updates, self.updates_per_epoch, self.epoch_counter.limit)
        loss = self.fit_batch(batch)
        self._bar.update()
        if self.profiler is not None:
            self.profiler.step()
        return loss

    @torch.no_grad()
    def evaluate_batch(self, batch: Any, stage: sb.Stage) -> torch.Tensor:
        """As SpeechBrain's, but the loss stays on the device."""
        with self.evaluation_ctx:
            return self.compute_objectives(self.compute_forward(batch, stage), batch, stage)

    def _batch_stats(self, batch: Any, stage: sb.Stage) -> dict[str, torch.Tensor]:
        """Return the batch's values that are averaged over the stage, apart from the loss."""
        return self.terms

    def _summarise(self, totals: Totals, stage: sb.Stage) -> dict[str, float]:
        return totals.means()

    def _end_stage(self, stage: sb.Stage) -> float:
        loss = self.stats[stage.name.lower()].get("loss", math.nan)
        if stage == TRAIN and self.checkpoints:
            self.checkpoints.position = self.epoch, self.step
        self.on_stage_end(stage, loss, None if stage == TEST else self.epoch)
        self.step = 0
        return loss

    def _seed(self, step: int, for_loading: bool = False) -> None:
        run_seed = getattr(self.hparams, "seed", os.environ.get("SB_GLOBAL_SEED", 0))
        place = [int(run_seed), self.epoch, step, rank()] + ([1] if for_loading else [])
        seed = int(np.random.SeedSequence(place).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if self.device != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    def _seconds_unsaved(self) -> float:
        saved_at = self.checkpoints.saved_at if self.checkpoints else -math.inf
        return time.monotonic() - max(saved_at, self._started_at)

    def _save_and_stop_requests(self) -> tuple[int, int]:
        """Whether a checkpoint is due, and the signal that asks to stop."""
        minutes, steps = self.ckpt_interval_minutes, self.ckpt_interval_steps
        by_time = 0 < minutes * 60 < self._seconds_unsaved()
        by_step = steps > 0 and self.step % steps < self.grad_accumulation_factor
        return by_time or by_step, self._stop.number

    def _save_within_epoch(self) -> None:
        if self.step % self.grad_accumulation_factor and self.step != self.batches_per_epoch:
            return  # a gradient is waiting for its update
        # The ranks agreed on this during the update, unless the recipe makes its own updates.
        agreed, self._agreed_requests = self._agreed_requests, []
        if not agreed or world_size() == 1:
            agreed = vote(*self._save_and_stop_requests())
        is_due, signal = agreed
        if self.checkpoints and (is_due or signal):
            self.checkpoints.position = self.epoch, self.step
            self.checkpoints.save(end_of_epoch=False)
        if signal:
            raise Interrupted(signal)

    def _progress_bar(self, is_wanted: bool | None) -> tqdm:
        total = getattr(self.epoch_counter, "limit", math.inf) * self.batches_per_epoch
        done = getattr(self.epoch_counter, "current", 0) * self.batches_per_epoch + self.step
        is_shown = not self.noprogressbar if is_wanted is None else is_wanted
        return tqdm(
            desc="Training",
            total=total if math.isfinite(total) else None,
            initial=done if math.isfinite(total) else 0,
            disable=not is_shown or rank() > 0,
            mininterval=0.5,
            bar_format="{l_bar}{bar}| {remaining} left{postfix}" if math.isfinite(total) else None,
        )

    def _show_epoch(self) -> None:
        state = f"epoch {self.epoch} of {getattr(self.epoch_counter, 'limit', '?')}"
        state += f", loss {self.stats['train'].get('loss', math.nan):.3g}"
        valid = self.stats["valid"]
        if "uar" in valid:
            state += f", validation accuracy {valid['accuracy']:.1%}, UAR {valid['uar']:.1%}"
        elif "map" in valid:
            state += f", validation mAP {valid['map']:.1%}"
        self._bar.set_postfix_str(state, refresh=False)
        logger.log(logging.INFO if self.noprogressbar else logging.DEBUG, "After %s.", state)
