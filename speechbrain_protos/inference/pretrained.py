"""The parts that a model's `hyperparams.yaml` hands to SpeechBrain's `EncoderClassifier`.

Stored models name these classes, so they can't be moved or renamed. Of the four modules that
SpeechBrain calls, only `embedding_model` gets the signal and its lengths, so it does the work.
"""

from pathlib import Path

import numpy as np
import torch
from speechbrain.dataio.encoder import CategoricalEncoder
from speechbrain.utils.checkpoints import mark_as_transfer, register_checkpoint_hooks
from torch import Tensor, nn

from speechbrain_protos.encoders.batching import lengths_if_padded
from speechbrain_protos.model.backend import TorchBackend
from speechbrain_protos.model.description import Description
from speechbrain_protos.model.folder import load_network, read_description
from speechbrain_protos.runtime.predictor import Predictor


@register_checkpoint_hooks
class EmbeddingModel(nn.Module):
    """Gives the same embeddings as `predict`, which first finds the sound in each clip.

    While it is fine-tuned it takes each clip whole, since no gradient passes through that search.
    """

    description: Description

    def __init__(self) -> None:
        super().__init__()
        self.classifiers: list[nn.Module] = []  # in a plain list, so that they are no sub-modules

    @mark_as_transfer
    def load(self, path: str) -> None:
        # Whoever loads a YAML file has already chosen to run the folder's code.
        self.network = network = load_network(self.description, Path(path).parent, trust=True)
        network.requires_grad_(True)  # `EncoderClassifier` freezes them, unless it is asked not to
        if any(True for _ in network.encoder.parameters()):
            network.encoder.frozen = False
        # As in SpeechBrain's models, the classifier's weights are not the embedding model's too.
        vars(network)["head"] = network._modules.pop("head")
        for classifier in self.classifiers:
            classifier.head = network.head

    def forward(self, wavs: Tensor, lengths: Tensor | None = None) -> Tensor:
        is_trained = torch.is_grad_enabled() and any(p.requires_grad for p in self.parameters())
        if self.training or is_trained or wavs.requires_grad:
            lengths = lengths_if_padded(lengths)
            return self.network.encode_waveform(wavs, lengths).embeddings[:, None]
        shares = [1.0] * len(wavs) if lengths is None else lengths.tolist()
        clips = (
            wav[: max(1, round(share * len(wav)))]
            for wav, share in zip(wavs.float().numpy(force=True), shares, strict=True)
        )
        answers = Predictor(self.description, TorchBackend(self.network)).predict_samples(clips)
        embeddings = np.stack([answer.embedding for answer in answers])
        return torch.tensor(embeddings, device=wavs.device)[:, None]


@register_checkpoint_hooks
class Labels:
    """Loads the description. SpeechBrain's own label file breaks on some labels."""

    def __init__(self, model: EmbeddingModel, label_encoder: CategoricalEncoder):
        self.model, self.label_encoder = model, label_encoder

    @mark_as_transfer
    def load(self, path: str) -> None:
        self.model.description = read_description(Path(path).parent, Path(path).name)
        self.label_encoder.update_from_iterable(self.model.description.labels)
        self.label_encoder.expect_len(len(self.model.description.labels))


class NoNormalization(nn.Module):
    def forward(self, wavs: Tensor, lengths: Tensor) -> Tensor:
        return wavs


class LogProbabilities(nn.Module):
    model: EmbeddingModel

    def __init__(self, model: EmbeddingModel):
        super().__init__()
        vars(self)["model"] = model  # not as a sub-module
        model.classifiers.append(self)

    def forward(self, embeddings: Tensor) -> Tensor:
        network = self.model.network
        return network.task.log_probabilities(network.classify(embeddings[:, 0]))[:, None]
