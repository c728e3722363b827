"""What makes a Brain's training exact when it is resumed, and the same on one rank as on many."""

import logging
import math
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import speechbrain as sb
import torch
from speechbrain.utils.epoch_loop import EpochCounter
from torch import Tensor, nn
from torch.utils.data import DataLoader

from speechbrain_protos.config.settings import Settings
from speechbrain_protos.data.batches import Batch, Examples, epoch_batches, evaluation_batches
from speechbrain_protos.distributed import Vote, gather, rank, share_buffers, world_size, wrapped
from speechbrain_protos.errors import InputError
from speechbrain_protos.training.build import Learner
from speechbrain_protos.training.checkpoints import SafeCheckpointer
from speechbrain_protos.training.interrupts import Interrupted, StopRequest
from speechbrain_protos.training.optimise import make_optimizer, make_schedule
from speechbrain_protos.training.progress import Epoch, Progress, Totals

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 2  # an epoch on cached features can take less time than its checkpoint


class ResumableBrain(sb.Brain):
    """Batch order follows from the seed and the epoch, and each step is seeded by its place in the
    run. None of this is done in the stage hooks, so a subclass is free to replace those."""

    checkpointer: SafeCheckpointer
    step: int
    optimizer_step: int

    def __init__(self, learner: Learner, examples: Examples, settings: Settings, device: str):
        super().__init__(
            modules=learner.callables(),
            run_opts={
                "device": device,
                **settings.model_dump(include={"precision", "eval_precision"}),
            },
            checkpointer=SafeCheckpointer(settings.output_folder / "save", learner),
        )
        self.learner, self.network = learner, learner.network
        self.examples, self.settings = examples, settings
        self.epoch_counter, self.progress = EpochCounter(settings.epochs), Progress()
        self.checkpointer.add_recoverable("counter", self.epoch_counter)
        self.checkpointer.add_recoverable("progress", self.progress)
        self.terms: dict[str, Tensor] = {}  # of the batch's loss, to be logged
        self._evaluated, self._stop, self._vote = Totals(), StopRequest(), Vote()
        self._embeddings: list[Tensor] = []
        self._saved_at, self._skipped = time.monotonic() - _SECONDS_BETWEEN_SAVES, 0
        # Only the main encoder decides, so that all objectives get the same batches.
        frozen = self.network.encoder.frozen
        self._lengths = np.array([0 if frozen else clip.seconds for clip in examples.clips])
        # An epoch on a frozen encoder's vectors is over before a bar could be read.
        self.noprogressbar = settings.noprogressbar or frozen

    def train(self, train: Sequence[int], valid: Sequence[int]) -> int:
        """Train or resume, load the epoch to be tested, and return its number."""
        settings, self._batches = self.settings, []  # type: ignore[var-annotated]
        count = math.ceil(len(train) / (settings.batch_size * world_size()))
        self.batches_per_epoch = min(
            max(count, settings.min_batches), 2 if settings.debug else 2**62
        )
        examples = self.examples
        if settings.wav_augment is not None:
            examples = replace(examples, caches=[])
        loader = examples.loader(self._batches, settings.num_workers, self.device)
        with self._stop:
            self.fit(self._epochs(train), loader, self.loader(valid[rank() :: world_size()]))
        self.history = self.progress.history  # an earlier checkpoint holds only a part
        return self.checkpointer.recover(best=settings.test_epoch == "best") or 0

    def loader(self, indices: Sequence[int]) -> DataLoader:
        batches = evaluation_batches(indices, self._lengths, self.settings.batch_size)
        return self.examples.loader(batches, self.settings.num_workers, self.device)

    @torch.no_grad()
    def embed(self, indices: Sequence[int], stage: sb.Stage = sb.Stage.VALID) -> Tensor:
        """The clips' embeddings, in order and on every rank. Only a test runs the stage hooks."""
        loader: Any = self.loader(indices[rank() :: world_size()])
        self.modules.eval()
        self._embeddings, self._evaluated = [], Totals()
        if stage == sb.Stage.TEST:
            self.evaluate(loader)
        else:
            with self.evaluation_ctx:
                self._embeddings = [self.compute_forward(b, stage).embeddings.cpu() for b in loader]
        order, embeddings = zip(*gather((loader.sampler, self._embeddings)), strict=True)
        row_of = {index: row for row, index in enumerate(i for o in order for b in o for i in b)}
        rows = [row_of[index] for index in indices]
        return torch.cat([batch for own in embeddings for batch in own]).float()[rows]

    def stats(self) -> Epoch:
        """This epoch's mean losses and validation accuracy, over all the ranks."""
        return {"train": self.progress.totals.means(), "valid": self._evaluated.means()}

    def _epochs(self, train: Sequence[int]) -> Iterator[int]:
        settings = self.settings
        for epoch in self.epoch_counter:
            size, seed = settings.batch_size * world_size(), [settings.seed, epoch]
            joint = epoch_batches(train, self._lengths, size, self.batches_per_epoch, seed)
            self._batches[:] = joint[self.step :, rank() :: world_size()].tolist()
            yield epoch
            self._report_skipped()
            self.progress.history.append(stats := self.stats())
            self.progress.totals, self._evaluated = Totals(), Totals()
            score, valid = None, stats["valid"]
            if settings.test_epoch == "best" and math.isfinite(valid["loss"]):
                score = [valid["accuracy"], -valid["loss"]]
            due = time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES
            self._save_or_stop(due or bool(score) or epoch == settings.epochs, True, score)

    def on_fit_start(self) -> None:
        settings = self.settings
        unused = settings.find_unused_parameters or self.network.encoder.skips_layers
        for name, module in self.modules.items():
            module = wrapped(module, self.device, unused)
            self.modules[name] = torch.compile(module) if settings.compile else module
        self.init_optimizers()
        if self.checkpointer.recover() is not None:
            done = self.epoch_counter.current
            if done + bool(self.step) > settings.epochs:
                raise InputError(
                    f"This run is past epoch {settings.epochs}: raise number_of_epochs."
                )
            logger.info("Resuming after %d epochs and %d batches.", done, self.step)
        self.updates_per_epoch = math.ceil(
            self.batches_per_epoch / settings.grad_accumulation_factor
        )
        self.schedule = make_schedule(
            self.optimizer, settings, self.updates_per_epoch, self.optimizer_step
        )
        norms = [m for m in self.learner.modules() if getattr(m, "track_running_stats", False)]
        self._statistics = [buffer for m in norms for buffer in (m.running_mean, m.running_var)]

    def init_optimizers(self) -> None:
        self.optimizer = make_optimizer(self.learner, self.settings)
        self.checkpointer.add_recoverable("optimizer", self.optimizer)

    def on_evaluate_start(self, max_key: str | None = None, min_key: str | None = None) -> None:
        """`train` has loaded the checkpoint to be tested."""

    def fit_batch(self, batch: Batch) -> Tensor:
        self._seed_step()
        factor = self.settings.grad_accumulation_factor
        first = (self.step - 1) // factor * factor
        group = min(factor, self.batches_per_epoch - first)  # an epoch's last may be short
        should_step = self.step == first + group
        if self.step == first + 1:
            self._before, self._finite = [buffer.clone() for buffer in self._statistics], True
        self.on_fit_batch_start(batch, should_step)
        with self.no_sync(not should_step):
            with self.training_ctx:
                predictions = self.compute_forward(batch, sb.Stage.TRAIN)
                loss = self.compute_objectives(predictions, batch, sb.Stage.TRAIN)
            self.scaler.scale(loss / group).backward()
        if loss.isfinite():
            self.progress.totals.add({"loss": loss, **self.terms}, 1)
        else:
            self._finite = False
        if should_step:
            self.optimizers_step()
        self.on_fit_batch_end(batch, predictions, loss, should_step)
        if self.step == self.batches_per_epoch:
            share_buffers(self.learner)  # so that all the ranks validate one model
        if should_step:
            minutes, steps = self.settings.ckpt_interval_minutes, self.settings.ckpt_interval_steps
            by_time = 0 < minutes * 60 < time.monotonic() - self._saved_at
            self._save_or_stop(by_time or (steps > 0 and self.step % steps < factor), False)
        return loss.detach().cpu()

    def optimizers_step(self) -> None:
        """Update, or undo what a non-finite batch did to batch norm's running statistics."""
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.learner.parameters(), self.settings.max_grad_norm)
        # Gradients overflow routinely in fp16, where the scaler skips the update by itself.
        sound = self._finite and (self.scaler.is_enabled() or norm.isfinite())
        if any(self._vote(not sound)):
            self._skipped += 1
            for buffer, before in zip(self._statistics, self._before, strict=True):
                buffer.copy_(before)
        else:
            self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.rate = self.optimizer.param_groups[0]["lr"]
        self.optimizer_step += 1
        self.schedule.step()

    @torch.no_grad()
    def evaluate_batch(self, batch: Batch, stage: sb.Stage) -> Tensor:
        with self.evaluation_ctx:
            predictions = self.compute_forward(batch, stage)
            loss = self.compute_objectives(predictions, batch, stage)
        accuracy = (predictions.logits.argmax(dim=1) == batch.labels).double().mean()
        self._evaluated.add({"loss": loss, **self.terms, "accuracy": accuracy}, len(batch.clips))
        if stage == sb.Stage.TEST:
            self._embeddings.append(predictions.embeddings.cpu())
        return loss.cpu()

    def _seed_step(self) -> None:
        place = [self.settings.seed, self.epoch_counter.current, self.step, rank()]
        seed = int(np.random.SeedSequence(place).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if self.device != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    def _report_skipped(self) -> None:
        skipped, self._skipped = self._skipped, 0
        if skipped > self.settings.nonfinite_patience or skipped >= self.updates_per_epoch:
            raise InputError(
                f"The loss or its gradient was not finite in {skipped} updates of this epoch. They "
                "were skipped, so the checkpoints are sound. Lower lr, or use a wider precision."
            )
        if skipped:
            logger.warning("Skipped %d updates whose loss or gradient was not finite.", skipped)

    def _save_or_stop(
        self, due: bool, end_of_epoch: bool, score: list[float] | None = None
    ) -> None:
        save, signal = self._vote(due, self._stop.number)
        if save or signal:
            step = self.batches_per_epoch if end_of_epoch else self.step
            self.checkpointer.save(self.epoch_counter.current, step, end_of_epoch, score)
            self._saved_at = time.monotonic()
        if signal:
            raise Interrupted(signal)
