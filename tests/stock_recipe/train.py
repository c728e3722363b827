"""A recipe that knows nothing of prototypes. `style` picks how it calls its loss."""

import sys

import speechbrain as sb
import torch
from hyperpyyaml import load_hyperpyyaml
from speechbrain.dataio.dataset import DynamicItemDataset


class Classifying(sb.Brain):
    def compute_forward(self, batch, stage):
        style, (signals, lengths) = self.hparams.style, batch.sig
        if stage == sb.Stage.TRAIN and style == "augmenter":
            signals, lengths = self.hparams.wav_augment(signals, lengths)
        if style == "doubled":
            signals = torch.cat([signals, 1.1 * signals])
        embeddings = self.modules.embedding_model(signals)
        classifier = self.modules[self.hparams.head_name]
        if style == "twice":
            classifier(embeddings)
        if style == "frozen":
            embeddings = embeddings.detach()
        if style == "probabilities":
            return (3 * classifier(embeddings)).softmax(-1), lengths
        if style == "flat":
            return classifier(embeddings)[:, 0], lengths
        return (classifier.forward if style == "direct" else classifier)(
            embeddings[:, None]
        ), lengths

    def compute_objectives(self, predictions, batch, stage):
        if self.hparams.style == "binary":
            *_, (labels, _) = batch
            return sb.nnet.losses.bce_loss(predictions[0][:, 0], labels)
        style, (scores, lengths), (labels, _) = self.hparams.style, predictions, batch.word_encoded
        if stage != sb.Stage.TRAIN:
            scored = scores.reshape(len(scores), 1, -1)[: len(labels)]
            self.errors.append(range(len(labels)), scored, labels, reduction="batch")
        if style == "cosines":
            return self.hparams.compute_cost(scores, labels, lengths)
        if style == "flat":
            return sb.nnet.losses.nll_loss(scores.log_softmax(-1), labels[:, 0])
        if style == "probabilities":
            return sb.nnet.losses.nll_loss(scores.log(), labels)
        if style == "scaled by hand":
            scores = 5 * scores
        if style == "doubled":
            return torch.nn.functional.cross_entropy(scores[:, 0], labels[:, 0].repeat(2))
        if stage == sb.Stage.TRAIN and style == "augmenter":
            labels = self.hparams.wav_augment.replicate_labels(labels)
        return sb.nnet.losses.nll_loss(scores.log_softmax(-1), labels, lengths)

    def fit_batch(self, batch):
        return torch.tensor(0.0) if self.hparams.style == "own loop" else super().fit_batch(batch)

    def on_stage_start(self, stage, epoch=None):
        self.errors = sb.utils.metric_stats.MetricStats(sb.nnet.losses.classification_error)

    def on_stage_end(self, stage, stage_loss, epoch=None):
        if self.errors.scores:
            print(stage.name, "error", self.errors.summarize("average"))
        if stage == sb.Stage.VALID:
            self.checkpointer.save_and_keep_only(importance_keys=[])  # the default list only grows


def dataset(hparams, split):
    """Each split numbers its clips from 0, and has larger sizes than the one before."""
    draw = torch.Generator().manual_seed(3 * hparams["data_seed"] + split)
    rows = {}
    for index in range(24):
        size = (index * 7 % 24) / 24
        signal = torch.eye(12)[index % 3] + hparams["noise"] * torch.randn(12, generator=draw)
        rows[f"{hparams['data_seed']}-{index}"] = {
            "sig": signal + size * torch.eye(12)[-1],
            "word_encoded": torch.tensor([index % 3]),
            "one_hot": torch.eye(3)[index % 3],
            "multi_hot": torch.tensor([index % 3 < 2, index % 3 > 0, size > 0.7]).float(),
            "speaker_encoded": torch.tensor([index % 2]),
            "spk_id": f"s{index % 8}",
            "size": str(size + split / 100).replace(".", ","),
        }
    return DynamicItemDataset(rows, output_keys=hparams["output_keys"])


if __name__ == "__main__":
    path, run_opts, overrides = sb.parse_arguments(sys.argv[1:])
    sb.utils.distributed.ddp_init_group(run_opts)
    with open(path) as file:
        hparams = load_hyperpyyaml(file, overrides)
    if sb.utils.distributed.if_main_process() and hparams["names"]:
        encoder = sb.dataio.encoder.CategoricalEncoder()
        encoder.update_from_iterable(hparams["names"])
        encoder.save(f"{hparams['output_folder']}/save/label_encoder.txt")
    train, valid, test = (dataset(hparams, split) for split in range(3))
    modules = {"embedding_model": hparams["embedding_model"], hparams["head_name"]: hparams["head"]}
    brain = Classifying(modules, hparams["opt_class"], hparams, run_opts, hparams["checkpointer"])
    batches = {"batch_size": 8}
    brain.fit(hparams["counter"], train, valid, False, {**batches, "shuffle": True}, batches)
    if hparams["tests"]:
        brain.evaluate(test, progressbar=False, test_loader_kwargs={**batches, "shuffle": True})
