"""`PrototypeBrain`, the one Brain that trains every objective."""

import logging
import math
from collections.abc import Iterable, Mapping, Sized
from contextlib import ExitStack, nullcontext
from typing import Any, NamedTuple

import numpy as np
import speechbrain as sb
import torch
from speechbrain.dataio.batch import BatchsizeGuesser, PaddedData
from speechbrain.dataio.dataloader import LoopedLoader
from torch import Tensor, nn
from torch.utils.data import DataLoader

from speechbrain_protos.data.augment import replicated_values
from speechbrain_protos.data.batch import ClipBatch, factors_in, labels_in
from speechbrain_protos.data.items import ClipDataset
from speechbrain_protos.data.loader import ClipLoader
from speechbrain_protos.distributed import on_main, share_buffers, to_device, unwrapped, wrapped
from speechbrain_protos.encoders.batching import lengths_if_padded
from speechbrain_protos.encoders.lobe import embed_with_lobe
from speechbrain_protos.errors import InputError
from speechbrain_protos.losses.base import Loss
from speechbrain_protos.losses.from_speechbrain import call_cost, takes_embeddings
from speechbrain_protos.tasks import TASKS
from speechbrain_protos.training.batches import (
    batches_of,
    clip_loader,
    remaining_batches,
    seed_step,
)
from speechbrain_protos.training.console import show_epoch, training_bar
from speechbrain_protos.training.keys import Hparams
from speechbrain_protos.training.optimiser import (
    drop_misplaced_moments,
    learning_rates,
    make_optimizer,
)
from speechbrain_protos.training.outputs import OutputLog, Outputs
from speechbrain_protos.training.progress import (
    Epoch,
    Progress,
    Totals,
    add_missing_state,
    copy_logged_stats,
    rewind_log,
)
from speechbrain_protos.training.saving import Saving
from speechbrain_protos.training.schedules import Schedule, anneal_by_epoch, anneal_by_step
from speechbrain_protos.training.updates import Updates

logger = logging.getLogger(__name__)

TRAIN, VALID, TEST = sb.Stage.TRAIN, sb.Stage.VALID, sb.Stage.TEST


class Predictions(NamedTuple):
    """What `PrototypeBrain.compute_forward` returns.

    >>> Predictions(torch.zeros(2, 8), torch.zeros(2, 3), torch.tensor([0, 2])).logits.shape
    torch.Size([2, 3])
    """

    embeddings: Tensor  # [B, k]
    logits: Tensor  # [B, C]
    # Unlike the batch's, these targets and factors are repeated or mixed to match the augmentation.
    targets: Tensor  # the classes' numbers [B], or each class's share [B, C], as under mixup
    factors: Tensor | None = None


class PrototypeBrain(sb.Brain):
    """A `Brain`, with its arguments and hooks, that resumes exactly and runs DDP on CPUs too.

    Any recipe can take it as its base class. Its checkpoints then survive a kill, and an update
    that is not finite is skipped. None of that is done in SpeechBrain's hooks, so a recipe is free
    to replace those. In a run of ours it also works as it is, with the YAML file's
    `embedding_model`, `classifier` and `compute_cost`.

    Whatever a subclass puts in `self.terms` is averaged into `self.stats["train"]`, `["valid"]` or
    `["test"]`. Those statistics are logged, and reach the report.

    >>> class Sparse(PrototypeBrain):
    ...     def compute_objectives(self, predictions, batch, stage):
    ...         penalty = self.hparams.sparsity * predictions.embeddings.abs().mean()
    ...         return super().compute_objectives(predictions, batch, stage) + penalty
    """

    step: int
    optimizer_step: int
    batches_per_epoch: float = math.inf  # if the loader has no length

    def __init__(
        self,
        modules: Any = None,
        opt_class: Any = None,
        hparams: Mapping[str, Any] | None = None,
        run_opts: Any = None,
        checkpointer: Any = None,
    ):
        super().__init__(modules, opt_class, hparams or {}, run_opts, checkpointer)
        self._unread = None
        if isinstance(hparams, Hparams):
            self.hparams = hparams.as_namespace()
            self._unread = hparams.unread
        self._unwrapped = nn.ModuleDict(self.modules)  # DDP wraps those in `self.modules`
        self.terms: dict[str, Tensor] = {}  # of the batch's loss, to be logged
        self.stats: Epoch = {}  # the means of each stage that has ended, over all the ranks
        self.progress = Progress()
        self.epoch = 0
        self.tested_epoch: int | None = None
        self.test_outputs: Outputs | None = None
        self.tested_clips: Any = None  # the dataset that they are of
        self._updates, self._saving = Updates(self), Saving(self)
        if checkpointer:
            checkpointer.add_recoverable("progress", self.progress, optional_load=True)
            add_missing_state(checkpointer, self._unwrapped, vars(self.hparams), self.device)
        copy_logged_stats(self._hparam("train_logger"), self.stats)

    # The model and its loss

    def compute_forward(self, batch: ClipBatch, stage: sb.Stage) -> Any:
        """From a batch's features to its `Predictions`."""
        batch = batch.to(self.device)
        if stage == TRAIN and self._hparam("wav_augment"):
            features, lengths = self.compute_features(*self.hparams.wav_augment(*batch.sig))
        else:
            features, lengths = batch.features
        if stage == TRAIN and self._hparam("fea_augment"):
            features, lengths = self.hparams.fea_augment(features, lengths)
        embeddings = self.compute_embeddings(features, lengths, self.factor_readings(batch, stage))
        logits = self.modules.classifier(embeddings[:, None]).flatten(1)
        return Predictions(embeddings, logits, *self.targets(batch, stage))

    def compute_objectives(self, predictions: Any, batch: ClipBatch, stage: sb.Stage) -> Tensor:
        """The file's `compute_cost`, which may be ours, a user's or one of SpeechBrain's."""
        self.progress.has_used_cost |= stage == TRAIN
        is_module = "compute_cost" in self.modules
        cost = self.modules.compute_cost if is_module else self._hparam("compute_cost")
        if cost is None:
            raise InputError(
                "Give the YAML file a compute_cost, or your Brain a compute_objectives."
            )
        loss = call_cost(cost, *predictions)
        if not isinstance(unwrapped(cost), Loss):  # ours name their own terms
            self.terms["own" if takes_embeddings(unwrapped(cost)) else "cost"] = loss
        return loss

    def compute_features(self, wavs: Tensor, lengths: Tensor) -> PaddedData:
        """The encoder's features of waveforms, in the form of `batch.features`."""
        if "compute_features" in self.modules:
            features = self.modules.compute_features(wavs)
            if "mean_var_norm" in self.modules:
                features = self.modules.mean_var_norm(features, lengths.to(features.device))
            return PaddedData(features, lengths)
        model: Any = self._unwrapped.embedding_model
        encoder = model if hasattr(model, "features") else model.encoder
        features, new_lengths = encoder.features(wavs, lengths_if_padded(lengths))
        return PaddedData(features, torch.ones(len(wavs)) if new_lengths is None else new_lengths)

    def compute_embeddings(
        self, features: Tensor, lengths: Tensor, readings: Tensor | None = None
    ) -> Tensor:
        """The `embedding_model`'s output, [B, k], whether it is ours or one of SpeechBrain's."""
        model = self.modules.embedding_model
        if readings is not None:
            return model(features, lengths, readings)
        if "compute_features" not in self.modules:
            return model(features, lengths)
        lengths = to_device(lengths, features.device, dtype=torch.float32)
        return embed_with_lobe(model, features, lengths)

    def targets(self, batch: ClipBatch, stage: sb.Stage) -> tuple[Tensor, Tensor | None]:
        """The batch's labels and coded factors, repeated or mixed as its last augmentation was."""
        labels, factors = labels_in(batch), factors_in(batch)
        for augmentation in self._augmentations(stage):
            labels = augmentation.replicate_labels(labels)
        return labels, None if factors is None else self._as_augmented(factors, stage)

    def factor_readings(self, batch: ClipBatch, stage: sb.Stage) -> Tensor | None:
        """What the model's branch for named factors reads in each clip, if it has such a branch."""
        if not hasattr(batch, "branch_features"):
            return None
        # Mixed after reading, since a blend of two pitch tracks is not a pitch track.
        return self._as_augmented(self.modules.factor_branch(*batch.branch_features), stage)

    # SpeechBrain's hooks

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self._updates.find_batch_norms()

    def init_optimizers(self) -> None:
        """As SpeechBrain's, but the modules in `hparams.module_lrs` have rates of their own."""
        if self._unread is None and not self._hparam("module_lrs"):
            return super().init_optimizers()
        self.init_optimizer_with(self._hparam("module_lrs"))

    def init_optimizer_with(self, module_lrs: Mapping[str, float | None] | None) -> None:
        """Make the optimiser from `opt_class`, with these rates for the modules of these names."""
        self.optimizer = make_optimizer(self.opt_class, self._unwrapped, module_lrs or {})
        self.optimizers_dict = {"opt_class": self.optimizer}
        if self.checkpointer is not None:
            self.checkpointer.add_recoverable("optimizer", self.optimizer)
        peaks = (f"{name} {rate:g}" for name, rate in self.learning_rates.items())
        logger.info("Training with %s.", ", ".join(peaks))

    def on_fit_batch_end(self, batch: Any, outputs: Any, loss: Tensor, should_step: bool) -> None:
        """Step a scheduler of SpeechBrain's that goes by update. A stock recipe does so itself."""
        if should_step and self._unread is not None:
            anneal_by_step(self._hparam("lr_annealing"), self.optimizer, self.optimizer_step)

    def on_stage_end(self, stage: sb.Stage, stage_loss: float, epoch: int | None = None) -> None:
        """Log `self.stats`, and step a scheduler that goes by epoch."""
        train_logger = self._hparam("train_logger")
        if stage == TEST and train_logger:
            train_logger.log_stats(
                {"Epoch loaded": self.tested_epoch}, test_stats=self.stats["test"]
            )
        if self.ends_epoch(stage):
            if train_logger:
                meta = {"epoch": epoch, **self.learning_rates}
                train_logger.log_stats(meta, self.stats["train"], self.stats["valid"])
            self.anneal(self._hparam("lr_annealing"), epoch, stage_loss)

    def anneal(self, scheduler: Any, epoch: int | None, loss: float) -> None:
        """Step a scheduler that goes by epoch or by loss. Others are stepped at each update."""
        anneal_by_epoch(scheduler, self.optimizer, epoch, loss)

    def ends_epoch(self, stage: sb.Stage) -> bool:
        """True for validation, or for training in a run that has no validation clips."""
        return stage == VALID or (stage == TRAIN and not self.has_validation)

    def on_evaluate_start(self, max_key: str | None = None, min_key: str | None = None) -> None:
        """Load the best checkpoint by these keys, or else the one that `test_epoch` names."""
        best = self._hparam("test_epoch") == "best"
        self.tested_epoch = self._saving.load_for_test(max_key, min_key, best)

    def make_dataloader(
        self, dataset: Any, stage: sb.Stage, ckpt_prefix: str | None = "dataloader-", **options: Any
    ) -> Any:
        """As SpeechBrain's. For a run's clips, no options at all mean its `dataloader_options`."""
        if isinstance(dataset, ClipDataset):
            options = options or dict(self._hparam("dataloader_options") or {})
            if stage != TRAIN:  # a score is of every clip
                options.pop("looped_nominal_epoch", None)
            if not options.keys() & {"collate_fn", "looped_nominal_epoch"}:
                return clip_loader(self, dataset, stage, options)
        return super().make_dataloader(dataset, stage, ckpt_prefix, **options)

    # The loop

    def fit(
        self,
        epoch_counter: Iterable[int] | None,
        train_set: Any,
        valid_set: Any = None,
        progressbar: bool | None = None,
        train_loader_kwargs: Mapping[str, Any] = {},
        valid_loader_kwargs: Mapping[str, Any] = {},
    ) -> None:
        """Train, or go on from the latest checkpoint. The arguments are those of `Brain.fit`."""
        if self.test_only or epoch_counter is None:  # a model that is solved has no epochs
            return
        self.epoch_counter: Any = epoch_counter
        with ExitStack() as stack:
            train = self._loader(train_set, TRAIN, train_loader_kwargs, stack)
            valid = self._loader(valid_set, VALID, valid_loader_kwargs, stack)
            self.has_validation = valid is not None
            self.batches_per_epoch = _length(train)
            self._saving.resume()
            self._check_resumed()
            stack.enter_context(self._saving.stop)
            self._bar = stack.enter_context(training_bar(self, progressbar))
            stack.enter_context(self.profiler or nullcontext())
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
        with ExitStack() as stack:
            loader = self._loader(test_set, TEST, test_loader_kwargs, stack)
            self.on_evaluate_start(max_key=max_key, min_key=min_key)
            self._evaluate_stage(TEST, loader)
        return self._end_stage(TEST)

    @torch.no_grad()
    def predict(self, clips: ClipDataset, batch_size: int) -> Outputs:
        """What `compute_forward` answers for a run's clips. No other hook is called."""
        self.modules.eval()
        log = OutputLog(clips, keeps_all=True)
        with log.watching(self, self._unwrapped["classifier"]), self.evaluation_ctx:
            for batch in clip_loader(self, clips, TEST, {"batch_size": batch_size}):
                self.compute_forward(batch, TEST)
                log.add(batch)
        return log.outputs()

    def fit_batch(self, batch: Any) -> Tensor:
        """As SpeechBrain's, but an epoch's last, short group of batches makes an update too."""
        first = (self.step - 1) // self.grad_accumulation_factor * self.grad_accumulation_factor
        group = min(self.grad_accumulation_factor, self.batches_per_epoch - first)
        should_step = self.step == first + group
        if self.step == first + 1:
            self._updates.begin()
        self.on_fit_batch_start(batch, should_step)
        with self.no_sync(not should_step):
            with self.training_ctx:
                predictions = self.compute_forward(batch, TRAIN)
                loss = self.compute_objectives(predictions, batch, TRAIN)
            self.scaler.scale(loss / group).backward()
        self._updates.note_loss(loss)
        if should_step:
            self.optimizers_step()
        self.on_fit_batch_end(batch, predictions, loss, should_step)
        return loss.detach()

    def optimizers_step(self) -> None:
        """Clip the gradients of all the groups, and update unless something is not finite."""
        self._saving.agreed = self._updates.step(self._saving.requests())
        self.zero_grad(set_to_none=True)
        self.optimizer_step += 1

    @torch.no_grad()
    def evaluate_batch(self, batch: Any, stage: sb.Stage) -> Tensor:
        """As SpeechBrain's, but the loss stays on the device."""
        with self.evaluation_ctx:
            return self.compute_objectives(self.compute_forward(batch, stage), batch, stage)

    def drop_optimizer_state(self) -> None:
        """Drop Adam's moments from the checkpoints of a finished run."""
        if self._saving.checkpoints and not self.test_only:
            on_main(self._saving.checkpoints.drop_optimizer_state)

    @property
    def learning_rates(self) -> dict[str, float]:
        return learning_rates(self.optimizer)

    @property
    def shares_evaluation(self) -> bool:
        """A subclass's own metrics expect every rank to see every clip, as in SpeechBrain."""
        return type(self) is PrototypeBrain

    @property
    def updates_per_epoch(self) -> float:
        return float(np.ceil(self.batches_per_epoch / self.grad_accumulation_factor))

    def _fit_epoch(self, train: Any, valid: Any) -> None:
        is_last = self.epoch == getattr(self.epoch_counter, "limit", None)
        self._train_stage(train)
        self._updates.report_skipped(self.updates_per_epoch, is_last)
        share_buffers(self.modules)  # so that all the ranks validate one model
        self.stats["valid"] = {}
        self.progress.history.append({stage: self.stats[stage] for stage in ("train", "valid")})
        self.progress.totals = Totals()
        self._saving.note_position()
        self._end_stage(TRAIN)
        if valid is not None:
            self._evaluate_stage(VALID, valid)
            self.progress.history[-1]["valid"] = self.stats["valid"]
            self._end_stage(VALID)
        show_epoch(self, self._bar)

        is_last |= getattr(self.epoch_counter, "should_stop", False)
        is_last |= self._optimizer_step_limit_exceeded or self.debug
        stats = self.stats["valid"]
        score = []
        if self._hparam("test_epoch") == "best":
            main = next((stats[kind.main] for kind in TASKS.values() if kind.main in stats), 0)
            score = [main, -stats.get("loss", math.nan)]
        self._saving.after_epoch(is_last, score)

    def _train_stage(self, loader: Any) -> None:
        """Unlike in SpeechBrain, every rank gets the same mean loss."""
        self._start_stage(TRAIN)
        schedule = self._hparam("lr_annealing")
        for batch in remaining_batches(self, loader):
            if self._optimizer_step_limit_exceeded:
                break
            self._start_step()
            if isinstance(schedule, Schedule):
                updates = (self.epoch - 1) * self.updates_per_epoch
                updates += (self.step - 1) // self.grad_accumulation_factor
                schedule(self.optimizer, updates, self.updates_per_epoch, self.epoch_counter.limit)
            with torch.enable_grad():
                loss = self.fit_batch(batch)
            self._bar.update()
            if self.profiler is not None:
                self.profiler.step()
            if self._unread is not None and self._unread.keys and self.step == 1:
                self._unread.check(may_be_read_later=True)
            terms = self._cost_terms()
            self.progress.has_used_cost |= bool(terms)
            self.progress.totals.add(
                {"loss": loss, **terms, **self.terms}, loss.isfinite().all().long()
            )
            self._saving.after_batch()
            if self.debug and self.step == self.debug_batches:
                break
        self.stats["train"] = self.progress.totals.means()

    def _evaluate_stage(self, stage: sb.Stage, loader: Any) -> None:
        self.step = 0
        totals = Totals()
        size_of = BatchsizeGuesser()
        self._start_stage(stage)
        clips = getattr(loader, "clips", getattr(loader, "dataset", None))
        log = OutputLog(clips, keeps_all=stage == TEST) if isinstance(clips, ClipDataset) else None
        with log.watching(self, self._unwrapped["classifier"]) if log else nullcontext():
            for batch in batches_of(loader):
                self._start_step()
                with torch.no_grad():
                    loss = self.evaluate_batch(batch, stage)
                totals.add({"loss": loss, **self._cost_terms(), **self.terms}, size_of(batch))
                if log:
                    log.add(batch)
                if self.debug and self.step == self.debug_batches:
                    break
        self.stats[stage.name.lower()] = totals.means() | (log.statistics() if log else {})
        if stage == TEST:
            self.test_outputs = log.outputs() if log else None
            self.tested_clips = clips if log else None

    def _start_stage(self, stage: sb.Stage) -> None:
        self.nonfinite_count = 0  # for a recipe that calls check_loss_isfinite
        self.on_stage_start(stage, None if stage == TEST else self.epoch)
        self.modules.train(stage == TRAIN)

    def _start_step(self) -> None:
        self.step += 1
        self.terms = {}
        seed_step(self, self.step)

    def _end_stage(self, stage: sb.Stage) -> float:
        loss = self.stats[stage.name.lower()].get("loss", math.nan)
        self.on_stage_end(stage, loss, None if stage == TEST else self.epoch)
        self.step = 0
        return loss

    def _loader(
        self, data: Any, stage: sb.Stage, options: Mapping[str, Any], stack: ExitStack
    ) -> Any:
        """Make a loader, unless `data` is one. Its workers end with the `stack`."""
        if data is not None and not isinstance(data, DataLoader | LoopedLoader):
            # `remaining_batches` finds its place again, except in a loader with no epochs.
            is_looped = stage == TRAIN and options.get("looped_nominal_epoch")
            prefix = "dataloader-" if is_looped else None
            data = self.make_dataloader(data, stage, **{"ckpt_prefix": prefix, **options})
        if isinstance(data, ClipLoader):
            stack.callback(data.close)
        return data

    def _check_resumed(self) -> None:
        counter = self.epoch_counter
        if self._unread is None:
            return
        on_main(lambda: rewind_log(self._hparam("train_logger"), counter.current))
        if not counter.current + self.step:
            return
        if counter.current + bool(self.step) > counter.limit:
            raise InputError(f"This run is past epoch {counter.limit}: raise number_of_epochs.")
        drop_misplaced_moments(self.optimizer)
        if counter.current < counter.limit and not self.optimizer.state:
            logger.info("The optimiser has no stored moments that fit, so it starts afresh.")

    def _wrap_distributed(self) -> None:
        """Wrap the modules for DDP. SpeechBrain would give CPU ranks a GPU-only batch norm."""
        if not self.distributed_launch:
            return super()._wrap_distributed()
        for name, module in self.modules.items():
            self.modules[name] = wrapped(module, self.device, self.find_unused_parameters)

    def _cost_terms(self) -> dict[str, Tensor]:
        """The named terms of `compute_cost`, if it is ours and has been called in this step."""
        cost = self._hparam("compute_cost")
        terms = getattr(cost, "last_terms", {})
        if terms:
            cost.last_terms = {}
        return terms

    def _as_augmented(self, values: Tensor, stage: sb.Stage) -> Tensor:
        for augmentation in self._augmentations(stage):
            values = replicated_values(augmentation, values)
        return values

    def _augmentations(self, stage: sb.Stage) -> list[Any]:
        names = ("wav_augment", "fea_augment") if stage == TRAIN else ()
        return list(filter(None, map(self._hparam, names)))

    def _hparam(self, name: str) -> Any:
        return getattr(self.hparams, name, None)


def _length(loader: Sized) -> float:
    try:
        return len(loader)
    except TypeError:  # a stream has no length
        return math.inf
