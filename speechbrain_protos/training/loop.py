"""What makes a Brain's training exact when it is resumed, and the same on one rank as on many."""

import logging
import math
import random
import time
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import speechbrain as sb
import torch
from speechbrain.utils.epoch_loop import EpochCounter
from speechbrain.utils.train_logger import FileTrainLogger
from torch import Tensor
from tqdm import tqdm

from speechbrain_protos.config.hparams import Hparams
from speechbrain_protos.data.batches import Batch, Batches, Examples
from speechbrain_protos.distributed import (
    gather,
    on_main,
    own_share,
    rank,
    share_buffers,
    vote,
    world_size,
    wrapped,
)
from speechbrain_protos.errors import InputError
from speechbrain_protos.training.build import Learner
from speechbrain_protos.training.checkpoints import Interrupted, StopRequest
from speechbrain_protos.training.progress import Attributes, Epoch, Progress, Totals, precise
from speechbrain_protos.training.updates import UpdatingBrain

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 2  # an epoch on cached features can take less time than its checkpoint


class ResumableBrain(UpdatingBrain):
    """Batch order follows from the seed and the epoch, and each step is seeded by its place in the
    run. None of this is done in SpeechBrain's hooks, so a subclass is free to replace those."""

    has_own_hooks = True  # as every subclass is taken to, unless its own body says otherwise

    def __init_subclass__(cls) -> None:
        cls.has_own_hooks = vars(cls).get("has_own_hooks", True)

    def __init__(self, learner: Learner, examples: Examples, hparams: Hparams, device: str):
        super().__init__(learner, hparams.settings, device)
        settings, self.examples = self.settings, examples
        self.epoch_counter, self.progress = settings.epoch_counter or EpochCounter(0), Progress()
        if not isinstance(self.epoch_counter, EpochCounter):
            raise InputError("Make epoch_counter with !new: from speechbrain.utils.epoch_loop.")
        self.epoch_counter.limit = settings.epochs
        plain = {name: str(value) if isinstance(value, Path) else value for name, value in settings}
        # Set only now, or SpeechBrain would act on the settings that share its options' names.
        self.hparams = SimpleNamespace(**hparams.own, **plain)
        self.hparams.epoch_counter = self.epoch_counter
        self.hparams.train_logger = settings.train_logger or FileTrainLogger(
            settings.output_folder / "train_log.txt", precision=3
        )
        self.checkpointer.add_recoverables(
            {"counter": self.epoch_counter, "progress": self.progress}
        )
        for name in ("lr_annealing", "train_logger", "epoch_counter"):
            if (part := getattr(settings, name)) is not None:
                self.checkpointer.add_recoverable(name, Attributes(part), optional_load=True)
        self.terms: dict[str, Tensor] = {}  # of the batch's loss, to be logged
        self.stats: Epoch = {}  # the means of each stage that has ended, over all the ranks
        self._stop = StopRequest()
        self._saved_at = time.monotonic() - _SECONDS_BETWEEN_SAVES
        # A subclass's own metrics expect every rank to see every clip, as in SpeechBrain.
        self._share = slice(None) if self.has_own_hooks else own_share()

    def train(self, train: Sequence[int], valid: Sequence[int]) -> int:
        """Train or resume, load the epoch to be tested, and return its number."""
        settings = self.settings
        count = math.ceil(len(train) / (settings.batch_size * world_size()))
        self.batches_per_epoch = min(
            max(count, settings.min_batches), 2 if settings.debug else 2**62
        )
        self.on_fit_start()
        if not settings.test_only:
            with self._stop, self.examples.reading_ahead(), self._progress_bar() as self._bar:
                for epoch in self.epoch_counter:
                    self._fit_epoch(epoch, train, valid)
            if not settings.keep_optimizer:
                on_main(self.checkpointer.drop_optimizer_state)
        self.history = self.progress.history  # an earlier checkpoint holds only a part
        return self.checkpointer.recover(best=settings.test_epoch == "best") or 0

    def test(self, indices: Sequence[int]) -> None:
        """The test stage, for a user's hooks or logger. The run's scores come from `embed`."""
        if self.has_own_hooks or self.settings.train_logger:
            self._run_stage(sb.Stage.TEST, self.examples.loader(indices[self._share]), None)

    @torch.no_grad()
    def embed(self, indices: Sequence[int], vectors: dict[int, Tensor] | None = None) -> Tensor:
        """The clips' embeddings by the network that will be saved, in order and on every rank.

        `vectors` gets the encoder's own, of this rank's clips.
        """
        loader, network = self.examples.loader(indices[own_share()]), self.network.eval()
        self._seed_step()
        own = []
        with self.evaluation_ctx:
            for part, batch in zip(loader.sampler, loader.on_device(), strict=True):
                own.append((output := network(batch.features)).embeddings.cpu())
                if vectors is not None:
                    vectors.update(zip(part, output.vectors.float().cpu(), strict=True))
        order, embeddings = zip(*gather((loader.sampler, own)), strict=True)
        row_of = {index: row for row, index in enumerate(i for o in order for b in o for i in b)}
        rows = [row_of[index] for index in indices]
        return torch.cat([batch for part in embeddings for batch in part]).float()[rows]

    def on_fit_start(self) -> None:
        settings = self.settings
        unused = settings.find_unused_parameters or self.network.encoder.skips_layers
        for name, module in self.modules.items():
            module = wrapped(module, self.device, unused)
            self.modules[name] = torch.compile(module) if settings.compile else module
        self.init_optimizers()
        self.checkpointer.add_recoverable("optimizer", self.optimizer)
        if self.checkpointer.recover() is not None:
            done = self.epoch_counter.current
            if done + bool(self.step) > settings.epochs:
                raise InputError(
                    f"This run is past epoch {settings.epochs}: raise number_of_epochs."
                )
            action = "Testing" if settings.test_only else "Resuming"
            logger.info("%s after %d epochs and %d batches.", action, done, self.step)
            if done and not (self.optimizer.state or settings.test_only or done == settings.epochs):
                logger.info("The optimiser has no stored moments, so it starts afresh.")
        self._start_schedule()

    def evaluate_batch(self, batch: Batch, stage: sb.Stage) -> Tensor:
        with self.evaluation_ctx:
            predictions = self.compute_forward(batch, stage)
            loss = self.compute_objectives(predictions, batch, stage)
        accuracy = precise(predictions.logits.argmax(dim=1) == batch.labels).mean()
        self.terms = {**self.terms, "accuracy": accuracy}
        return loss

    def _fit_epoch(self, epoch: int, train: Sequence[int], valid: Sequence[int]) -> None:
        settings = self.settings
        batches = self.examples.epoch(train, epoch, self.batches_per_epoch, done=self.step)
        self._run_stage(sb.Stage.TRAIN, batches, epoch)
        self._report_skipped(epoch == settings.epochs)
        share_buffers(self.learner)  # so that all the ranks validate one model
        self._run_stage(sb.Stage.VALID, self.examples.loader(valid[self._share]), epoch)
        self.progress.history.append({stage: self.stats[stage] for stage in ("train", "valid")})
        self.progress.totals = Totals()
        score, stats = self.checkpointer.take_score(), self.stats["valid"]
        if not score and settings.test_epoch == "best" and math.isfinite(stats["loss"]):
            score = [stats.get("accuracy", 0), -stats["loss"]]
        state = f"epoch {epoch} of {settings.epochs}, loss {self.stats['train']['loss']:.3g}"
        state += f", validation accuracy {stats['accuracy']:.1%}" if "accuracy" in stats else ""
        self._bar.set_postfix_str(state, refresh=False)
        logger.log(logging.INFO if settings.noprogressbar else logging.DEBUG, "After %s.", state)
        due = time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES
        last = epoch == settings.epochs or getattr(self.epoch_counter, "should_stop", False)
        save, signal = vote(due or bool(score) or last, self._stop.number)
        self._save_or_stop(save, signal, True, score)

    def _run_stage(self, stage: sb.Stage, batches: Batches, epoch: int | None) -> None:
        """Unlike SpeechBrain's stages, this gives every rank the same loss to act on."""
        training = stage == sb.Stage.TRAIN
        totals, self.step = (self.progress.totals, self.step) if training else (Totals(), 0)
        self.on_stage_start(stage, epoch)
        self.modules.train(training)
        for batch in batches.on_device():
            self.step += 1
            self._seed_step()
            self.terms = {}
            with torch.set_grad_enabled(training):
                loss = self.fit_batch(batch) if training else self.evaluate_batch(batch, stage)
            weight = loss.isfinite().all().long() if training else len(batch.clips)
            totals.add({"loss": loss, **self.terms}, weight)
            if training:
                self._bar.update()
                self._save_within_epoch()
        self.step = 0
        stats = self.stats[stage.name.lower()] = totals.means()
        self.on_stage_end(stage, stats.get("loss", math.nan), epoch)

    def _progress_bar(self) -> tqdm:
        return tqdm(
            desc="Training",
            total=self.settings.epochs * self.batches_per_epoch,
            initial=self.epoch_counter.current * self.batches_per_epoch + self.step,
            disable=self.settings.noprogressbar or rank() > 0,
            mininterval=0.5,
            bar_format="{l_bar}{bar}| {remaining} left{postfix}",
        )

    def _seed_step(self) -> None:
        place = [self.settings.seed, self.epoch_counter.current, self.step, rank()]
        seed = int(np.random.SeedSequence(place).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if self.device != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    def _wishes(self) -> tuple[int, int]:
        """Whether a checkpoint is due, and the signal that asks to stop."""
        minutes, steps = self.settings.ckpt_interval_minutes, self.settings.ckpt_interval_steps
        by_time = 0 < minutes * 60 < time.monotonic() - self._saved_at
        by_step = steps > 0 and self.step % steps < self.settings.grad_accumulation_factor
        return by_time or by_step, self._stop.number

    def _save_within_epoch(self) -> None:
        factor = self.settings.grad_accumulation_factor
        if self.step % factor == 0 or self.step == self.batches_per_epoch:  # no gradient is waiting
            # The update has taken the vote, unless a subclass makes its own updates.
            agreed, self._agreed = self._agreed if world_size() > 1 else [], []
            due, signal = agreed or vote(*self._wishes())
            self._save_or_stop(due, signal, False)

    def _save_or_stop(
        self, due: int, signal: int, end_of_epoch: bool, score: list[float] | None = None
    ) -> None:
        if due or signal:
            step = self.batches_per_epoch if end_of_epoch else self.step
            self.checkpointer.save(self.epoch_counter.current, step, end_of_epoch, score)
            self._saved_at = time.monotonic()
        if signal:
            raise Interrupted(signal)
