#!/usr/bin/env python3
"""Train on IEMOCAP's four emotions, or on its ratings. README.md describes the recipe.

    python train.py hparams/ecapa.yaml --data_folder DATA --output_folder RUN --test_fold 1
    torchrun --nproc_per_node=4 train.py hparams/ecapa.yaml ...

Any hyperparameter can be overridden as --name value. On several GPUs, the batch is shared out.
"""

import sys
from functools import partial

import speechbrain as sb
from speechbrain.nnet.losses import classification_error
from speechbrain.utils.metric_stats import MetricStats

from speechbrain_protos import Predictions, PrototypeBrain, open_experiment


class EmotionBrain(PrototypeBrain):
    """`PrototypeBrain` is a `Brain` that resumes exactly, and whose checkpoints survive a kill."""

    def compute_forward(self, batch, stage):
        """From a batch to its embeddings [B, k] and its logits [B, C]."""
        batch = batch.to(self.device)
        if stage == sb.Stage.TRAIN and self.hparams.wav_augment:
            wavs, lengths = self.hparams.wav_augment(*batch.sig)
            features, lengths = self.compute_features(wavs, lengths)
        else:
            features, lengths = batch.features  # the encoder's filter banks, from the cache
        if stage == sb.Stage.TRAIN and self.hparams.fea_augment:
            features, lengths = self.hparams.fea_augment(features, lengths)

        # None, unless a small branch of the model reads named factors such as pitch.
        readings = self.factor_readings(batch, stage)
        embeddings = self.compute_embeddings(features, lengths, readings)
        logits = self.modules.classifier(embeddings[:, None]).flatten(1)

        # The labels and any coded factors, repeated or mixed as the augmentation has done.
        targets, factors = self.targets(batch, stage)
        return Predictions(embeddings, logits, targets, factors)

    def compute_objectives(self, predictions, batch, stage):
        """The YAML file's `compute_cost`: cross-entropy, and the pull towards the prototypes."""
        loss = super().compute_objectives(predictions, batch, stage)
        # To log a term of your own that you add to the loss, put it in self.terms["its name"].

        has_classes = not predictions.targets.is_floating_point()  # dimensions.yaml has none
        if stage != sb.Stage.TRAIN and has_classes:
            scores = predictions.logits[:, None]
            self.error_metrics.append(batch.id, scores, batch.label_encoded.data)
        return loss

    def init_optimizers(self):
        """A prosody branch, as in ecapa_tuned.yaml, trains at rates of its own."""
        self.init_optimizer_with(self.hparams.module_lrs)

    def on_stage_start(self, stage, epoch=None):
        if stage != sb.Stage.TRAIN:
            self.error_metrics = MetricStats(partial(classification_error, reduction="batch"))

    def on_stage_end(self, stage, stage_loss, epoch=None):
        # The stage's loss and its terms and, outside training, its accuracy and UAR, or its CCC.
        # What is added here is logged too, and reaches the report.
        stats = self.stats[stage.name.lower()]
        if "ccc" in stats:
            stats["error"] = 1 - stats["ccc"]
        elif stage != sb.Stage.TRAIN:
            stats["error"] = self.error_metrics.summarize("average")

        # After validation, or after training if there are no validation clips.
        if self.ends_epoch(stage):
            self.hparams.train_logger.log_stats(
                stats_meta={"epoch": epoch, **self.learning_rates},
                train_stats=self.stats["train"],
                valid_stats=self.stats["valid"],
            )
            self.anneal(self.hparams.lr_annealing, epoch, stage_loss)
            self.checkpointer.save_and_keep_only(meta=stats, num_to_keep=1, min_keys=["error"])
        elif stage == sb.Stage.TEST:
            self.hparams.train_logger.log_stats(
                stats_meta={"Epoch loaded": self.tested_epoch}, test_stats=stats
            )


def prepare_data(hparams):
    """Write the manifests. Only the first rank does this, before the modules are built."""
    from iemocap_prepare import prepare_iemocap

    prepare_iemocap(
        data_folder=hparams["data_folder"],
        save_json_train=hparams["train_annotation"],
        save_json_valid=hparams["valid_annotation"],
        save_json_test=hparams["test_annotation"],
        test_fold=hparams["test_fold"],
        valid_fraction=hparams["valid_fraction"],
        split_seed=hparams["split_seed"],
        women_only=hparams["women_only"],
        skip_prep=hparams["skip_prep"],
        all_emotions="targets" in hparams and bool(hparams["targets"]),
    )


if __name__ == "__main__":
    # This loads the YAML file with its overrides, checks the clips, and caches their features.
    with open_experiment(sys.argv[1:], EmotionBrain, prepare_data) as experiment:
        # The datasets are DynamicItemDatasets, to which you can add items.
        hparams, datasets = experiment.hparams, experiment.datasets

        brain = EmotionBrain(
            modules=hparams["modules"],
            opt_class=hparams["opt_class"],
            hparams=hparams,
            run_opts=experiment.run_opts,
            checkpointer=hparams["checkpointer"],
        )
        brain.fit(
            hparams["epoch_counter"],
            datasets["train"],
            datasets["valid"],
            train_loader_kwargs=hparams["dataloader_options"],
            valid_loader_kwargs=hparams["dataloader_options"],
        )
        if not hparams["keep_optimizer"]:
            brain.drop_optimizer_state()
        brain.evaluate(
            datasets["test"],
            min_key="error" if hparams["test_epoch"] == "best" else None,
            test_loader_kwargs=hparams["dataloader_options"],
        )

        # Writes model/, report.html and results.json, with the answers of that test stage.
        experiment.publish(brain)
