"""The Brain. It has no branch for any objective."""

from typing import Any, NamedTuple

import speechbrain as sb
from torch import Tensor

from speechbrain_protos.data.augment import Mixup, augment, mix
from speechbrain_protos.data.batches import Batch
from speechbrain_protos.encoders.base import Features
from speechbrain_protos.prototypes.shapes import as_shares
from speechbrain_protos.training.loop import ResumableBrain
from speechbrain_protos.training.optimise import anneal_by_epoch, anneal_by_step


class Predictions(NamedTuple):
    embeddings: Tensor  # [B, k]
    logits: Tensor  # [B, C]
    log_variance: Tensor | None  # [B, k], from a variational projection
    # These two follow any augmentation, where the batch's own do not.
    targets: Tensor  # labels [B] or, under mixup, shares [B, C]
    factors: Tensor | None


class PrototypeBrain(ResumableBrain):
    """Trains every objective. Subclass it, and pass the class to `run_recipe`.

    `self.hparams` holds every setting and the YAML file's own keys. `self.modules` holds `network`,
    `loss` and the YAML file's `modules`. A batch has `id`, `clips`, `labels`, `factors` and
    `features`. The trainer saves the checkpoints, so every hook may be replaced.

    >>> class Sparse(PrototypeBrain):
    ...     def compute_objectives(self, predictions, batch, stage):
    ...         penalty = self.hparams.sparsity * predictions.embeddings.abs().mean()
    ...         return super().compute_objectives(predictions, batch, stage) + penalty
    """

    has_own_hooks = False

    def compute_forward(self, batch: Batch, stage: sb.Stage) -> Predictions:
        """From a batch of features to embeddings and logits."""
        batch = batch.to(self.device)
        features, targets, factors, mixup = batch.features, batch.labels, batch.factors, None
        if stage == sb.Stage.TRAIN:
            features, targets, factors, mixup = self._augmented(batch)
        embeddings, logits, log_variance, _ = self.modules.network(features, mixup)
        return Predictions(embeddings, logits, log_variance, targets, factors)

    def compute_objectives(self, predictions: Predictions, batch: Batch, stage: sb.Stage) -> Tensor:
        """The objective's loss. Whatever is in `self.terms` is logged by name."""
        terms = self.modules.loss(*predictions)
        self.terms |= terms
        return sum(terms.values())  # type: ignore[return-value]

    def on_fit_batch_end(
        self, batch: Batch, outputs: Predictions, loss: Tensor, should_step: bool
    ) -> None:
        """Step a scheduler that goes by update."""
        if should_step:
            anneal_by_step(self.hparams.lr_annealing, self.optimizer, self.optimizer_step)

    def on_stage_end(self, stage: sb.Stage, stage_loss: float, epoch: int | None = None) -> None:
        """Log the stage's `self.stats`, and step a scheduler that goes by epoch."""
        log_stats = self.hparams.train_logger.log_stats
        if stage == sb.Stage.VALID:
            meta = {"epoch": epoch, "lr": self.rate}
            log_stats(meta, self.stats["train"], self.stats["valid"] or None)
            anneal_by_epoch(self.hparams.lr_annealing, self.optimizer, epoch, stage_loss)
        elif stage == sb.Stage.TEST and self.settings.train_logger:
            log_stats({"Epoch loaded": self.epoch_counter.current}, test_stats=self.stats["test"])

    def _augmented(self, batch: Batch) -> tuple[list[Features], Tensor, Any, Mixup | None]:
        features, targets, factors = batch.features, batch.labels, batch.factors
        settings, encoder, mixup = self.settings, self.network.encoder, None
        if settings.trains_on_waveforms:
            wavs, lengths = features[0]
            if (wav_augment := self.hparams.wav_augment) is not None:
                lengths = wavs.new_ones(len(wavs)) if lengths is None else lengths.float()
                wavs, lengths = wav_augment(wavs, lengths.to(wavs.device, non_blocking=True))
                lengths = lengths.cpu()
                replicate = getattr(wav_augment, "replicate_labels", lambda labels: labels)
                targets = replicate(targets)
                factors = None if factors is None else replicate(factors)
            heard = wavs, lengths
            if settings.mixup_waveforms:
                heard, mixup = mix(heard, settings)
            features = self.network.features(wavs, lengths, main=heard)
        if not settings.mixup_waveforms:
            main, mixup = mix(features[0], settings)
            features = [main, *features[1:]]
        masked = encoder.unnormalised_zero if settings.mask_before_norm else 0.0
        augmented = augment(features[0], settings, masked)
        if mixup is not None:
            targets = mixup(as_shares(targets, self.network.architecture.num_classes))
            factors = None if factors is None else mixup(factors)
        return [augmented, *features[1:]], targets, factors, mixup
