"""The parts that a model's `hyperparams.yaml` hands to SpeechBrain's `EncoderClassifier`.

Stored models name these classes, so they can't be moved or renamed. Of the four modules that
SpeechBrain calls, only `embedding_model` gets the signal and its lengths, so it does the work.
"""

from pathlib import Path

from speechbrain.dataio.encoder import CategoricalEncoder
from speechbrain.utils.checkpoints import mark_as_transfer, register_checkpoint_hooks
from torch import Tensor, nn

from speechbrain_protos.model.description import Description
from speechbrain_protos.model.folder import load_network, read_description


@register_checkpoint_hooks
class EmbeddingModel(nn.Module):
    description: Description

    @mark_as_transfer
    def load(self, path: str) -> None:
        # Whoever loads a YAML file has already chosen to run the folder's code.
        self.network = load_network(self.description, Path(path).parent, trust=True)

    def forward(self, wavs: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self.network.hear(wavs, lengths).embeddings[:, None]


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
        return self.model.network.head(embeddings[:, 0]).log_softmax(dim=1)[:, None]
