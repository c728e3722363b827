#!/usr/bin/env python3
"""A plain SpeechBrain recipe with fixed prototypes. It uses none of speechbrain-protos' trainer.

    python train.py hparams/xvector.yaml --data_folder DATA --n_classes 10
    torchrun --nproc_per_node=2 train.py hparams/xvector.yaml ...

It differs from a stock recipe in one way: the loss gets the embeddings as well as the logits.
"""

import sys
from pathlib import Path

import speechbrain as sb
import torch
import torchaudio
from hyperpyyaml import load_hyperpyyaml


class PrototypeClassifier(sb.Brain):
    def compute_forward(self, batch, stage):
        """From waveforms to embeddings [B, 1, k] and logits [B, 1, C]."""
        wavs, lengths = batch.to(self.device).sig
        features = self.modules.mean_var_norm(self.modules.compute_features(wavs), lengths)
        embeddings = self.modules.embedding_model(features, lengths)
        return embeddings, self.modules.classifier(embeddings)

    def compute_objectives(self, predictions, batch, stage):
        """Cross-entropy, plus the pull of each embedding towards its class's prototype."""
        embeddings, logits = predictions
        labels, _ = batch.label_encoded
        if stage != sb.Stage.TRAIN:
            self.error_metrics.append(batch.id, logits, labels)
        return self.modules.compute_cost(embeddings, logits, labels)

    def on_stage_start(self, stage, epoch=None):
        if stage != sb.Stage.TRAIN:
            self.error_metrics = self.hparams.error_stats()

    def on_stage_end(self, stage, stage_loss, epoch=None):
        if stage == sb.Stage.TRAIN:
            self.train_loss = stage_loss
            return
        stats = {"loss": stage_loss, "error": self.error_metrics.summarize("average")}
        log_stats = self.hparams.train_logger.log_stats
        if stage == sb.Stage.VALID:
            old_lr, new_lr = self.hparams.lr_annealing(epoch)
            sb.nnet.schedulers.update_learning_rate(self.optimizer, new_lr)
            log_stats({"epoch": epoch, "lr": old_lr}, {"loss": self.train_loss}, stats)
            self.checkpointer.save_and_keep_only(meta=stats, min_keys=["error"])
        else:
            log_stats({"epoch loaded": self.hparams.epoch_counter.current}, test_stats=stats)


def dataio_prep(hparams):
    """A dataset for each split, whose items have `id`, `sig` and `label_encoded`."""
    folder = Path(hparams["data_folder"])
    label_encoder = sb.dataio.encoder.CategoricalEncoder()

    @sb.utils.data_pipeline.takes("wav")
    @sb.utils.data_pipeline.provides("sig")
    def audio_pipeline(wav):
        sig, rate = sb.dataio.audio_io.load(folder / wav)
        return torchaudio.functional.resample(sig.mean(dim=0), rate, hparams["sample_rate"])

    @sb.utils.data_pipeline.takes("label")
    @sb.utils.data_pipeline.provides("label_encoded")
    def label_pipeline(label):
        return label_encoder.encode_label_torch(label)

    datasets = {
        split: sb.dataio.dataset.DynamicItemDataset.from_csv(
            folder / f"{split}.csv",
            dynamic_items=[audio_pipeline, label_pipeline],
            output_keys=["id", "sig", "label_encoded"],
        )
        for split in ("train", "valid", "test")
    }
    label_encoder.load_or_create(
        Path(hparams["save_folder"], "label_encoder.txt"),
        from_didatasets=[datasets["train"]],
        output_key="label",
    )
    label_encoder.expect_len(hparams["n_classes"])
    return datasets


def main():
    hparams_file, run_opts, overrides = sb.parse_arguments(sys.argv[1:])
    sb.utils.distributed.ddp_init_group(run_opts)
    with open(hparams_file, encoding="utf-8") as file:
        hparams = load_hyperpyyaml(file, overrides)
    sb.create_experiment_directory(hparams["output_folder"], hparams_file, overrides)
    datasets = dataio_prep(hparams)

    if not torch.cuda.is_available():  # DDP's synchronised batch norm has no CPU kernel
        torch.nn.SyncBatchNorm.convert_sync_batchnorm = lambda module: module
    brain = PrototypeClassifier(
        hparams["modules"], hparams["opt_class"], hparams, run_opts, hparams["checkpointer"]
    )
    options = hparams["dataloader_options"]
    brain.fit(
        hparams["epoch_counter"],
        datasets["train"],
        datasets["valid"],
        train_loader_kwargs={**options, "shuffle": True},
        valid_loader_kwargs=dict(options),
    )
    brain.evaluate(datasets["test"], min_key="error", test_loader_kwargs=dict(options))


if __name__ == "__main__":
    main()
