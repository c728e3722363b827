"""The Brain. It has no branch for any objective."""

from typing import NamedTuple

import speechbrain as sb
from speechbrain.utils.train_logger import FileTrainLogger
from torch import Tensor

from speechbrain_protos.data.augment import augment
from speechbrain_protos.data.batches import Batch
from speechbrain_protos.prototypes.shapes import as_shares
from speechbrain_protos.training.loop import ResumableBrain


class Predictions(NamedTuple):
    embeddings: Tensor  # [B, k]
    logits: Tensor  # [B, C]
    log_variance: Tensor | None  # [B, k], from a variational projection
    # These two follow any augmentation, where the batch's own do not.
    targets: Tensor  # labels [B] or, under mixup, shares [B, C]
    factors: Tensor | None


class PrototypeBrain(ResumableBrain):
    def compute_forward(self, batch: Batch, stage: sb.Stage) -> Predictions:
        """From a batch of features to embeddings and logits."""
        batch = batch.to(self.device)
        features, targets, factors, mixup = batch.features, batch.labels, batch.factors, None
        if stage == sb.Stage.TRAIN:
            if (wav_augment := self.settings.wav_augment) is not None:
                wavs, lengths = features[0]
                lengths = wavs.new_ones(len(wavs)) if lengths is None else lengths.float()
                features = self.network.features(*wav_augment(wavs, lengths))
                replicate = getattr(wav_augment, "replicate_labels", lambda labels: labels)
                targets, factors = (
                    replicate(targets),
                    None if factors is None else replicate(factors),
                )
            augmented, mixup = augment(features[0], self.settings)
            features = [augmented, *features[1:]]
            if mixup is not None:
                targets = mixup(as_shares(targets, self.network.architecture.num_classes))
                factors = None if factors is None else mixup(factors)
        embeddings, logits, log_variance = self.modules.network(features, mixup)
        return Predictions(embeddings, logits, log_variance, targets, factors)

    def compute_objectives(self, predictions: Predictions, batch: Batch, stage: sb.Stage) -> Tensor:
        """The objective's loss. Whatever is in `self.terms` afterwards is logged by name."""
        self.terms = self.modules.loss(*predictions)
        return sum(self.terms.values())  # type: ignore[return-value]

    def on_stage_end(self, stage: sb.Stage, stage_loss: float, epoch: int | None = None) -> None:
        if stage == sb.Stage.VALID:
            train, valid = self.stats().values()
            logger = FileTrainLogger(self.settings.output_folder / "train_log.txt", precision=3)
            logger.log_stats({"epoch": epoch, "lr": self.rate}, train, valid or None)
