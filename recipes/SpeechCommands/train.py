#!/usr/bin/env python3
"""Train a classifier of spoken words on Speech Commands. README.md describes the recipe.

    python train.py hparams/ast.yaml --data_folder DATA --output_folder RUN
    torchrun --nproc_per_node=4 train.py hparams/ast.yaml ...

Any hyperparameter can be overridden as --name value, and --help lists them all.
"""

import sys
from functools import partial

import speechbrain as sb
from speechbrain.nnet.losses import classification_error
from speechbrain.utils.metric_stats import MetricStats

from speechbrain_protos import PrototypeBrain, open_experiment


class CommandBrain(PrototypeBrain):
    """`PrototypeBrain` is a `Brain` that resumes exactly, and whose checkpoints survive a kill."""

    def compute_forward(self, batch, stage):
        """From a batch to its embeddings [B, k] and its logits [B, C]."""
        batch = batch.to(self.device)
        if stage == sb.Stage.TRAIN and self.hparams.wav_augment:
            wavs, lengths = self.hparams.wav_augment(*batch.sig)
            features, lengths = self.compute_features(wavs, lengths)
        else:
            features, lengths = batch.features  # the encoder's filter banks, from the cache
        if stage == sb.Stage.TRAIN:
            features, lengths = self.hparams.fea_augment(features, lengths)

        # None, unless a small branch of the model reads named factors such as pitch.
        readings = self.factor_readings(batch, stage)
        embeddings = self.modules.embedding_model(features, lengths, readings)
        return embeddings, self.modules.classifier(embeddings)

    def compute_objectives(self, predictions, batch, stage):
        """The YAML file's `compute_cost`: cross-entropy, and the pull towards the prototypes."""
        embeddings, logits = predictions
        # The labels [B] and any coded factors, repeated or mixed as the augmentation has done.
        labels, factors = self.targets(batch, stage)
        loss = self.modules.compute_cost(embeddings, logits, labels, factors=factors)
        # To log a term of your own that you add to the loss, put it in self.terms["its name"].

        if stage != sb.Stage.TRAIN:
            self.error_metrics.append(batch.id, logits[:, None], batch.label_encoded.data)
        return loss

    def on_stage_start(self, stage, epoch=None):
        if stage != sb.Stage.TRAIN:
            self.error_metrics = MetricStats(partial(classification_error, reduction="batch"))

    def on_stage_end(self, stage, stage_loss, epoch=None):
        # The stage's loss and its terms and, outside training, its accuracy and UAR. What is added
        # here is logged too, and reaches the report.
        stats = self.stats[stage.name.lower()]
        if stage != sb.Stage.TRAIN:
            stats["error"] = self.error_metrics.summarize("average")
        super().on_stage_end(stage, stage_loss, epoch)  # logs, and steps a by-epoch scheduler

        # After validation, or after training if there are no validation clips.
        if self.ends_epoch(stage):
            self.checkpointer.save_and_keep_only(meta=stats, num_to_keep=1, min_keys=["error"])


if __name__ == "__main__":
    # This loads the YAML file with its overrides, reads and checks the corpus, and caches its
    # features. The splits are the official lists.
    with open_experiment(sys.argv[1:], CommandBrain) as experiment:
        hparams, datasets = experiment.hparams, experiment.datasets

        brain = CommandBrain(
            modules=hparams["modules"],
            opt_class=hparams["opt_class"],
            hparams=hparams,
            run_opts=experiment.run_opts,
            checkpointer=hparams["checkpointer"],
        )
        brain.fit(hparams["epoch_counter"], datasets["train"], datasets["valid"])
        brain.evaluate(datasets["test"])  # the epoch that `test_epoch` names, or give a min_key

        # Writes model/, report.html and results.json in the output folder.
        experiment.publish(brain)
