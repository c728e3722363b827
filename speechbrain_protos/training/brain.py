"""The one Brain. It sums and logs the terms that a learner gives, whatever the objective."""

import logging
import math
import random
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import speechbrain as sb
import torch
from speechbrain.utils.epoch_loop import EpochCounter
from speechbrain.utils.train_logger import FileTrainLogger
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from speechbrain_protos.errors import InputError
from speechbrain_protos.inference.network import Output
from speechbrain_protos.prototypes.shapes import as_shares
from speechbrain_protos.training import batches
from speechbrain_protos.training.augment import augment
from speechbrain_protos.training.batches import Batch, Examples, Loader
from speechbrain_protos.training.build import Learner
from speechbrain_protos.training.checkpoints import SafeCheckpointer
from speechbrain_protos.training.distributed import Vote, device_of, gather, rank, world_size
from speechbrain_protos.training.interrupts import Interrupted, StopRequest
from speechbrain_protos.training.optimise import Updater
from speechbrain_protos.training.progress import Progress, Totals
from speechbrain_protos.training.settings import Settings

logger = logging.getLogger(__name__)

Step = tuple[Output, dict[str, Tensor]]
_RUN_OPTIONS = {"precision", "eval_precision", "compile"}  # those that SpeechBrain carries out
_SECONDS_BETWEEN_SAVES = 2  # an epoch on cached features can take less time than its checkpoint


class Evaluation(NamedTuple):
    """A split's clips, each once and in the split's order, on the CPU."""

    embeddings: Tensor
    logits: Tensor
    labels: Tensor
    terms: dict[str, float]


class PrototypeBrain(sb.Brain):
    """Trains a learner. Each step is seeded by its place in the run, so a resumed run is exact."""

    checkpointer: SafeCheckpointer
    step: int
    optimizer_step: int

    def __init__(self, learner: Learner, examples: Examples, settings: Settings, progress: bool):
        super().__init__(
            modules={"learner": learner},
            run_opts={"device": device_of(settings), **settings.model_dump(include=_RUN_OPTIONS)},
            checkpointer=SafeCheckpointer(settings.output_folder / "save", learner),
        )
        self.learner, self.examples, self.settings = learner, examples, settings
        self.epochs = EpochCounter(settings.epochs)
        self.progress = Progress()
        self.checkpointer.add_recoverables({"counter": self.epochs, "progress": self.progress})
        self.train_logger = FileTrainLogger(settings.output_folder / "train_log.txt")
        self.stop_request, self.vote = StopRequest(), Vote()
        self.saved_at = -math.inf

        # Only the main encoder decides, so that all objectives get the same batches.
        pads = not learner.network.encoder.frozen
        self.lengths = np.array([clip.seconds * pads for clip in examples.clips])
        # An epoch on a frozen encoder's vectors is over before a bar could be read.
        self.noprogressbar = not progress or learner.network.encoder.frozen

    def train(self, train: Sequence[int], valid: Sequence[int]) -> int:
        """Train or resume, load the epoch to be tested, and return its number."""
        settings = self.settings
        self.train_indices, self.valid_indices = train, valid
        self.joint_size = settings.batch_size * world_size()
        count = batches.batch_count(len(train), self.joint_size, settings.min_batches)
        self.batches_per_epoch = min(2, count) if settings.debug else count
        examples = (
            self.examples if settings.wav_augment is None else replace(self.examples, caches=[])
        )
        self.train_loader = Loader(examples, [], settings.num_workers)
        with self.stop_request:
            self.fit(self.epochs, self.train_loader, self.loader(valid))
        self.history = self.progress.history  # an earlier checkpoint holds only a part
        return self.checkpointer.recover(best=settings.test_epoch == "best") or 0

    def evaluate_split(self, indices: Sequence[int]) -> Evaluation:
        self.evaluate(self.loader(indices), test_loader_kwargs={})
        return self._gather(indices)

    def loader(self, indices: Sequence[int], split_between_ranks: bool = True) -> Loader:
        own = indices[rank() :: world_size()] if split_between_ranks else indices
        sorted_batches = batches.evaluation_batches(own, self.lengths, self.settings.batch_size)
        return Loader(self.examples, sorted_batches, self.settings.num_workers)

    # One batch

    def compute_forward(self, batch: Batch, stage: sb.Stage) -> Step:
        _, features, targets, factors = batch.to(self.device)
        if stage != sb.Stage.TRAIN:  # unwrapped, since the ranks have unequal numbers of batches
            return self.learner(features, targets, factors)

        if (wav_augment := self.settings.wav_augment) is not None:
            wavs, lengths = features[0]
            lengths = wavs.new_ones(len(wavs)) if lengths is None else lengths.float()
            features = self.learner.network.features(*wav_augment(wavs, lengths))
            replicate = getattr(wav_augment, "replicate_labels", lambda labels: labels)
            targets, factors = replicate(targets), None if factors is None else replicate(factors)
        augmented, mixup = augment(features[0], self.settings)
        if mixup is not None:
            targets = mixup(as_shares(targets, self.learner.network.architecture.num_classes))
            factors = None if factors is None else mixup(factors)
        return self.modules.learner([augmented, *features[1:]], targets, factors, mixup)

    def compute_objectives(self, predictions: Step, batch: Batch, stage: sb.Stage) -> Tensor:
        return torch.stack(list(predictions[1].values())).sum()

    def fit_batch(self, batch: Batch) -> Tensor:
        self._seed_step()
        factor = self.settings.grad_accumulation_factor
        first = (self.step - 1) // factor * factor
        group = min(factor, self.batches_per_epoch - first)  # an epoch's last may be short
        should_update = self.step == first + group
        if self.step == first + 1:
            self.updater.begin()
        with self.no_sync(not should_update):
            with self.training_ctx:
                step = self.compute_forward(batch, sb.Stage.TRAIN)
                loss = self.compute_objectives(step, batch, sb.Stage.TRAIN)
            # The factor is 1, or NaN if the loss is not finite. Through the gradients, that tells
            # every rank to skip the update.
            self.scaler.scale(loss * (0 * loss.detach() + 1) / group).backward()
        self.progress.totals.add({"loss": loss, **step[1]}, self.updater.note(loss))
        if should_update:
            self.updater.update(self.optimizer_step)
            self.optimizer_step += 1
            self._save_or_stop_within_epoch()
        return loss

    @torch.no_grad()
    def evaluate_batch(self, batch: Batch, stage: sb.Stage) -> Tensor:
        with self.evaluation_ctx:
            output, terms = step = self.compute_forward(batch, stage)
        loss = self.compute_objectives(step, batch, stage)
        self.totals.add({"loss": loss, **terms}, len(batch.indices))
        self.outputs.append((batch.indices, *(t.float().cpu() for t in output[:2])))
        return loss

    def update_average(self, loss: Tensor, avg_loss: float) -> float:
        """The figure on the progress bar. Reading it waits for the device, so that is rare."""
        if self.noprogressbar or self.step % 50 != 1:
            return avg_loss
        totals = self.progress.totals if self.learner.training else self.totals
        return Totals.means([totals.read()]).get("loss", math.nan)

    def _seed_step(self) -> None:
        place = [self.settings.seed, self.epochs.current, self.step, rank()]
        seed = int(np.random.SeedSequence(place).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if self.device != "cpu":
            torch.cuda.manual_seed(seed)

    # Stages

    def make_dataloader(self, dataset: Loader, stage: sb.Stage, **options: object) -> Loader:
        return dataset

    def on_fit_start(self) -> None:
        if torch.distributed.is_initialized():
            self._wrap_distributed()
        self._compile()
        updates = math.ceil(self.batches_per_epoch / self.settings.grad_accumulation_factor)
        self.updater = Updater(self.learner, self.settings, self.scaler, updates)
        self.checkpointer.add_recoverable("optimizer", self.updater.optimizer)
        if self.checkpointer.recover() is not None:
            if self.epochs.current + bool(self.step) > self.epochs.limit:
                raise InputError(
                    f"This run is past epoch {self.epochs.limit}: raise number_of_epochs."
                )
            logger.info("Resuming after %d epochs and %d batches.", self.epochs.current, self.step)

    def on_evaluate_start(self, max_key: str | None = None, min_key: str | None = None) -> None:
        """`train` has loaded the checkpoint to be tested."""

    def on_stage_start(self, stage: sb.Stage, epoch: int | None = None) -> None:
        if stage == sb.Stage.TRAIN:
            seed = [self.settings.seed, self.epochs.current]
            joint = batches.epoch_batches(
                self.train_indices, self.lengths, self.joint_size, self.batches_per_epoch, seed
            )
            self.train_loader.batches = joint[:, rank() :: world_size()].tolist()
            self.train_loader.start = self.step
        else:
            self._share_buffers()
            self.totals = Totals()
            self.outputs: list[tuple] = []

    def on_stage_end(self, stage: sb.Stage, stage_loss: float, epoch: int | None = None) -> None:
        if stage != sb.Stage.VALID:
            return
        self.updater.report_skipped()
        train = Totals.means(gather(self.progress.totals.read()))
        valid: dict[str, float] = {}
        score = None
        if self.valid_indices:
            _, logits, labels, valid = self._gather(self.valid_indices)
            valid["accuracy"] = (logits.argmax(dim=1) == labels).double().mean().item()
            if self.settings.test_epoch == "best":
                score = [valid["accuracy"], -valid["loss"]]
        self.progress.history.append({"train": train, "valid": valid})
        self.progress.totals = Totals()
        rate = self.updater.optimizer.param_groups[0]["lr"]
        shown = [
            {name: f"{value:.4g}" for name, value in s.items()} or None for s in (train, valid)
        ]
        self.train_logger.log_stats({"epoch": epoch, "lr": f"{rate:.2e}"}, *shown)

        due = time.monotonic() - self.saved_at > _SECONDS_BETWEEN_SAVES
        self._save_or_stop(due or bool(score) or epoch == self.epochs.limit, True, score)

    def _gather(self, indices: Sequence[int]) -> Evaluation:
        outputs, totals = zip(*gather((self.outputs, self.totals.read())), strict=True)
        seen, embeddings, logits = zip(*(batch for own in outputs for batch in own), strict=True)
        row_of = {index: row for row, index in enumerate(i for batch in seen for i in batch)}
        rows = [row_of[index] for index in indices]
        labels = self.examples.labels[list(indices)]
        return Evaluation(
            torch.cat(embeddings)[rows], torch.cat(logits)[rows], labels, Totals.means(totals)
        )

    # Checkpoints

    def _save_or_stop_within_epoch(self) -> None:
        minutes, steps = self.settings.ckpt_interval_minutes, self.settings.ckpt_interval_steps
        by_time = 0 < minutes * 60 < time.monotonic() - max(self.saved_at, self.updater.started_at)
        by_steps = steps > 0 and self.step % steps < self.settings.grad_accumulation_factor
        self._save_or_stop(by_time or by_steps, end_of_epoch=False)

    def _save_or_stop(
        self, due: bool, end_of_epoch: bool, score: list[float] | None = None
    ) -> None:
        save, signal = self.vote(due, self.stop_request.number)
        if save or signal:
            step = self.batches_per_epoch if end_of_epoch else self.step
            self.checkpointer.save(self.epochs.current, step, end_of_epoch, score)
            self.saved_at = time.monotonic()
        if signal:
            raise Interrupted(signal)

    # Several processes

    def _wrap_distributed(self) -> None:
        """Unlike SpeechBrain's, this works on CPUs, which have no synchronised batch norm."""
        if self.device != "cpu":
            nn.SyncBatchNorm.convert_sync_batchnorm(self.learner)
        self._share_buffers()
        unused = self.settings.find_unused_parameters or self.learner.network.encoder.skips_layers
        self.modules["learner"] = DistributedDataParallel(
            self.learner, broadcast_buffers=False, find_unused_parameters=unused
        )

    def _share_buffers(self) -> None:
        """Give every rank the first one's prototypes and running statistics."""
        for buffer in self.learner.buffers() if world_size() > 1 else ():
            torch.distributed.broadcast(buffer, 0)
