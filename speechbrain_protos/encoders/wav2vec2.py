"""wav2vec 2.0 (Baevski et al., 2020), on transformers."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers import Wav2Vec2Config, Wav2Vec2Model

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.encoders.weights import architecture, loading, pretrained

DEFAULT_WEIGHTS = "facebook/wav2vec2-base-960h"
_ADVICE = (
    f"wav2vec2 takes a Hub name or a folder in transformers' format, such as {DEFAULT_WEIGHTS}."
)
# Dropped layers would change the output's size, and the recipe does its own masking.
_STEADY = {"layerdrop": 0.0, "mask_time_prob": 0.0, "mask_feature_prob": 0.0}


class Wav2Vec2Encoder(Encoder):
    """The output of each transformer layer, averaged over time and concatenated.

    The arguments are those of `WhisperEncoder`. Pretrained convolutions are never fine-tuned.

    >>> Wav2Vec2Encoder(**Wav2Vec2Encoder.tiny_arguments)(torch.zeros(2, 16_000)).shape
    torch.Size([2, 64])
    """

    min_frames = min_samples = 800  # a frame is one sample
    max_frames = 30 * SAMPLE_RATE
    tiny_arguments: ClassVar = {
        "source": None,
        "config": {
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "intermediate_size": 64,
            "conv_dim": [16] * 7,
            "num_conv_pos_embeddings": 16,
            "num_conv_pos_embedding_groups": 4,
        },
    }

    def __init__(self, source: str | None = DEFAULT_WEIGHTS, config: dict[str, Any] | None = None):
        super().__init__()
        self.pretrained = source is not None
        if source is None:
            self.model = Wav2Vec2Model(Wav2Vec2Config(**{**(config or {}), **_STEADY}))
        else:
            with loading(source, _ADVICE):
                self.model = pretrained({"wav2vec2": Wav2Vec2Model}, str(source), **_STEADY).train()
            self.model.freeze_feature_encoder()
        self.dim = self.model.config.num_hidden_layers * self.model.config.hidden_size

    def front_end(self, wavs: Tensor) -> Tensor:
        centred = wavs - wavs.mean(dim=1, keepdim=True)
        return (centred / (centred.square().mean(dim=1, keepdim=True) + 1e-7).sqrt())[:, :, None]

    def encode(self, frames: Tensor, counts: Tensor | None) -> Tensor:
        visible = None if counts is None else self.mask(frames, counts).long()
        output = self.model(frames[:, :, 0], attention_mask=visible, output_hidden_states=True)
        if counts is not None:
            counts = self.model._get_feat_extract_output_lengths(counts)
        return torch.cat([self.masked_mean(layer, counts) for layer in output.hidden_states[1:]], 1)

    def arguments(self) -> dict[str, Any]:
        return {"source": None, "config": architecture(self.model)}
