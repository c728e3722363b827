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

from speechbrain_protos.model.backend import TorchBackend
from speechbrain_protos.model.description import Description
from speechbrain_protos.model.folder import load_network, read_description
from speechbrain_protos.runtime.predictor import Predictor


@register_checkpoint_hooks
class EmbeddingModel(nn.Module):
    """Gives the same embeddings as `predict`, which first finds the sound in each clip."""

    description: Description

    @mark_as_transfer
    def load(self, path: str) -> None:
        # Whoever loads a YAML file has already chosen to run the folder's code.
        self.network = load_network(self.description, Path(path).parent, trust=True)

    def forward(self, wavs: Tensor, lengths: Tensor | None = None) -> Tensor:
        if self.training or wavs.requires_grad:  # no gradient passes through finding the sound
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
    def __init__(self, model: EmbeddingModel):
        super().__init__()
        self.model = model

    def forward(self, embeddings: Tensor) -> Tensor:
        network = self.model.network
        return network.task.log_probabilities(network.classify(embeddings[:, 0]))[:, None]
