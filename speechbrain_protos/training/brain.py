"""`PrototypeBrain`, the one Brain that trains every objective."""

import functools
import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import speechbrain as sb
import torch
from speechbrain.dataio.batch import PaddedData
from torch import Tensor

from speechbrain_protos.data.batch import ClipBatch
from speechbrain_protos.data.batches import ClipDataset
from speechbrain_protos.distributed import gather, on_main, rank_share
from speechbrain_protos.encoders.batching import lengths_if_padded
from speechbrain_protos.errors import InputError
from speechbrain_protos.scoring.multi_label import mean_average_precision
from speechbrain_protos.training.loop import TEST, TRAIN, VALID, ResumableBrain
from speechbrain_protos.training.modules import Cost, EmbeddingModel
from speechbrain_protos.training.progress import Totals, numbers
from speechbrain_protos.training.schedules import anneal_by_epoch, anneal_by_step

logger = logging.getLogger(__name__)


class Predictions(NamedTuple):
    embeddings: Tensor  # [B, k]
    logits: Tensor  # [B, C]
    # Unlike the batch's, these targets and factors are repeated or mixed to match the augmentation.
    targets: Tensor  # labels [B] or, under mixup or for multi-label data, a matrix [B, C]
    factors: Tensor | None


class PrototypeBrain(ResumableBrain):
    """A `Brain`, with its arguments and hooks, that resumes exactly and runs DDP on CPUs too.

    Any recipe can take it as its base class. Its checkpoints then survive a kill, and an update
    that is not finite is skipped. In a run of ours it also works as it is, with the modules
    `embedding_model`, `classifier` and `compute_cost`.

    Whatever a subclass puts in `self.terms` is averaged into `self.stats["train"]`, `["valid"]` or
    `["test"]`. Those statistics are logged, and reach the report.

    >>> class Sparse(PrototypeBrain):
    ...     def compute_objectives(self, predictions, batch, stage):
    ...         penalty = self.hparams.sparsity * predictions.embeddings.abs().mean()
    ...         return super().compute_objectives(predictions, batch, stage) + penalty
    """

    def __init__(
        self,
        modules: Any = None,
        opt_class: Any = None,
        hparams: Mapping[str, Any] | None = None,
        run_opts: Any = None,
        checkpointer: Any = None,
    ):
        super().__init__(modules, opt_class, hparams, run_opts, checkpointer)
        # Find our modules before DDP wraps them. A stock recipe has none of them.
        parts = list(self.modules.values())
        self._cost = next((part for part in parts if isinstance(part, Cost)), None)
        self._encoder = next((p.encoder for p in parts if isinstance(p, EmbeddingModel)), None)
        self._predictions: list[Tensor] = []  # the stage's labels and predictions
        self.tested_epoch: int | None = None
        self._capture_logged_stats()

    def compute_forward(self, batch: ClipBatch, stage: sb.Stage) -> Any:
        """From a batch's features to embeddings and logits."""
        batch = batch.to(self.device)
        if stage == TRAIN and self.hparams.wav_augment:
            features, lengths = self.compute_features(*self.hparams.wav_augment(*batch.sig))
        else:
            features, lengths = batch.features
        if stage == TRAIN:
            features, lengths = self.hparams.fea_augment(features, lengths)
        readings = self.factor_readings(batch, stage)
        embeddings = self.modules.embedding_model(features, lengths, readings)
        logits = self.modules.classifier(embeddings)
        return Predictions(embeddings, logits, *self.targets(batch, stage))

    def compute_objectives(self, predictions: Any, batch: ClipBatch, stage: sb.Stage) -> Tensor:
        """The run's `compute_cost`."""
        embeddings, logits, targets, factors = predictions
        return self.modules.compute_cost(embeddings, logits, targets, factors=factors)

    def on_fit_batch_end(self, batch: Any, outputs: Any, loss: Tensor, should_step: bool) -> None:
        """Step a scheduler of SpeechBrain's that goes by update. A stock recipe does so itself."""
        if should_step and isinstance(batch, ClipBatch):
            anneal_by_step(self.hparams.lr_annealing, self.optimizer, self.optimizer_step)

    def on_stage_end(self, stage: sb.Stage, stage_loss: float, epoch: int | None = None) -> None:
        """Log `self.stats`, and step a scheduler that goes by epoch."""
        train_logger = getattr(self.hparams, "train_logger", None)
        if stage == TEST and train_logger:
            train_logger.log_stats(
                {"Epoch loaded": self.tested_epoch}, test_stats=self.stats["test"]
            )
        if self.ends_epoch(stage):
            if train_logger:
                meta = {"epoch": epoch, "lr": self.optimizer.param_groups[0]["lr"]}
                train_logger.log_stats(meta, self.stats["train"], self.stats["valid"] or None)
            scheduler = getattr(self.hparams, "lr_annealing", None)
            anneal_by_epoch(scheduler, self.optimizer, epoch, stage_loss)

    def ends_epoch(self, stage: sb.Stage) -> bool:
        """True for validation, or for training in a run that has no validation clips."""
        return stage == VALID or (stage == TRAIN and not self.has_validation)

    def compute_features(self, wavs: Tensor, lengths: Tensor) -> PaddedData:
        """The encoder's features of waveforms, in the form of `batch.features`."""
        assert self._encoder is not None
        features, padded_lengths = self._encoder.features(wavs, lengths_if_padded(lengths))
        return PaddedData(
            features, torch.ones(len(wavs)) if padded_lengths is None else padded_lengths
        )

    def targets(self, batch: ClipBatch, stage: sb.Stage) -> tuple[Tensor, Tensor | None]:
        """The batch's labels and coded factors, repeated or mixed as its last augmentation was."""
        labels = self._as_augmented(batch.labels, stage)
        return labels, None if batch.factors is None else self._as_augmented(batch.factors, stage)

    def factor_readings(self, batch: ClipBatch, stage: sb.Stage) -> Tensor | None:
        """What the model's branch for named factors reads in each clip, if it has such a branch."""
        if batch.branch_features is None:
            return None
        # Mixed after reading, since a blend of two pitch tracks is not a pitch track.
        return self._as_augmented(self.modules.factor_branch(*batch.branch_features), stage)

    def fit(
        self, epoch_counter: Iterable[int], train_set: Any, *arguments: Any, **options: Any
    ) -> None:
        """Train, or go on from the latest checkpoint. The arguments are those of `Brain.fit`."""
        if not isinstance(train_set, ClipDataset):
            return super().fit(epoch_counter, train_set, *arguments, **options)
        if self.test_only or not getattr(epoch_counter, "limit", True):
            return  # an objective that is solved in closed form has no epochs
        with train_set.examples.reading_ahead():
            super().fit(epoch_counter, train_set, *arguments, **options)
        if self.checkpoints and not self.hparams.keep_optimizer:
            on_main(self.checkpoints.drop_optimizer_state)

    def make_dataloader(
        self, dataset: Any, stage: sb.Stage, *arguments: Any, **options: Any
    ) -> Any:
        """A run's clips come in whole batches from the cache, and any other data as in `Brain`."""
        if not isinstance(dataset, ClipDataset):
            return super().make_dataloader(dataset, stage, *arguments, **options)
        for name in options.keys() - {"ckpt_prefix", "shuffle"}:
            if options[name] != getattr(dataset.examples.settings, name, None):
                raise InputError(
                    f"The loader of a run's clips can't be given {name}={options[name]!r}. It "
                    "takes batch_size and num_workers from the top level of the YAML file."
                )
        if stage == TRAIN:
            return dataset
        # A subclass's own metrics expect every rank to see every clip, as in SpeechBrain.
        share = rank_share() if type(self) is PrototypeBrain else slice(None)
        return dataset.examples.loader(dataset.indices[share])

    def on_evaluate_start(self, max_key: str | None = None, min_key: str | None = None) -> None:
        """Load the best checkpoint by these keys, or else the one that `test_epoch` names."""
        self.tested_epoch = self.epoch
        if self.checkpoints is None:
            return
        with self.checkpoints.loading():
            latest = self.checkpointer.find_checkpoint()
            chosen = self.checkpointer.find_checkpoint(max_key=max_key, min_key=min_key) or latest
            if getattr(self.hparams, "test_epoch", "") == "best" and not (max_key or min_key):
                chosen = self.checkpoints.best()
            if latest and not chosen:
                raise InputError(
                    "This run did not keep its best epoch. Train with --test_epoch best, in "
                    "another output_folder, or test this run's last epoch."
                )
            if latest and not self.progress.history:
                self.checkpointer.load_checkpoint(latest)
            history = self.progress.history  # an earlier checkpoint holds only a part
            if chosen:
                self.checkpointer.load_checkpoint(chosen)
                self.tested_epoch = chosen.meta.get("position", [self.epoch])[0]
        self.progress.history, self.step = history, 0

    def _as_augmented(self, values: Tensor, stage: sb.Stage) -> Tensor:
        if stage == TRAIN:
            for augmentation in filter(None, (self.hparams.wav_augment, self.hparams.fea_augment)):
                values = augmentation.replicate_labels(values)
        return values

    def _count_batches(self, loader: Any) -> float:
        if isinstance(loader, ClipDataset):
            return loader.batches_per_epoch
        return super()._count_batches(loader)

    def _training_batches(self, loader: Any) -> Iterator[Any]:
        if not isinstance(loader, ClipDataset):
            return super()._training_batches(loader)
        count = loader.batches_per_epoch
        return iter(loader.examples.epoch(loader.indices, self.epoch, count, done=self.step))

    def _resume(self) -> None:
        super()._resume()
        counter = self.epoch_counter
        if self._cost is None or not counter.current + self.step:
            return
        if counter.current + bool(self.step) > counter.limit:
            raise InputError(f"This run is past epoch {counter.limit}: raise number_of_epochs.")
        if counter.current < counter.limit and not self.optimizer.state:
            logger.info("The optimiser has no stored moments, so it starts afresh.")

    def _batch_stats(self, batch: Any, stage: sb.Stage) -> dict[str, Tensor]:
        last = {} if self._cost is None else self._cost.last
        terms, logits = last.pop("terms", {}), last.pop("logits", None)
        if stage != TRAIN and logits is not None and len(logits) == len(batch):
            answers = logits.flatten(1)
            if batch.labels.ndim == 1:
                answers = answers.argmax(dim=1)
            self._predictions.append(torch.stack([batch.labels, answers.to(batch.labels)]))
        return terms | self.terms

    def _summarise(self, totals: Totals, stage: sb.Stage) -> dict[str, float]:
        stats = totals.means()
        if stage == TRAIN or self._cost is None:
            return stats
        parts, self._predictions = gather([answers.cpu() for answers in self._predictions]), []
        if any(parts):
            labels, guesses = torch.cat([answers for part in parts for answers in part], dim=1)
            if labels.ndim == 2:  # multi-label: `guesses` holds each class's logit
                return stats | {"map": mean_average_precision(guesses, labels)}
            is_right, sizes = (labels == guesses).double(), labels.bincount()
            recalls = labels.bincount(is_right)[sizes > 0] / sizes[sizes > 0]
            stats |= {"accuracy": is_right.mean().item(), "uar": recalls.mean().item()}
        return stats

    def _score_of_epoch(self) -> list[float]:
        valid = self.stats["valid"]
        if getattr(self.hparams, "test_epoch", "") != "best":
            return []
        return [valid.get("accuracy", valid.get("map", 0)), -valid.get("loss", math.nan)]

    def _capture_logged_stats(self) -> None:
        """Copy what the recipe passes to its train logger into `self.stats`, for the report."""
        train_logger = getattr(self.hparams, "train_logger", None)
        if train_logger is None:
            return
        log_stats = train_logger.log_stats

        @functools.wraps(log_stats)
        def log_and_note(stats_meta: Any, *arguments: Any, **options: Any) -> Any:
            stages = ("train", "valid", "test")
            given = dict(zip(stages, arguments, strict=False))
            for stage in stages:
                stats = given.get(stage) or options.get(f"{stage}_stats") or {}
                self.stats.setdefault(stage, {}).update(numbers(stats))
            return log_stats(stats_meta, *arguments, **options)

        train_logger.log_stats = log_and_note
