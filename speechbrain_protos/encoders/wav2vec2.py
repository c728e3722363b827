"""wav2vec 2.0 (Baevski et al., 2020) and its relatives HuBERT and WavLM, on transformers."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import HubertModel, Wav2Vec2FeatureExtractor, Wav2Vec2Model, WavLMModel

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.encoders.weights import architecture, loading, pretrained
from speechbrain_protos.errors import unknown_name

DEFAULT_WEIGHTS = "facebook/wav2vec2-base-960h"
_ADVICE = (
    "wav2vec2 takes a Hub name or a folder of a wav2vec 2.0, HuBERT or WavLM in transformers' "
    f"format, such as {DEFAULT_WEIGHTS}."
)
_MODELS = {"wav2vec2": Wav2Vec2Model, "hubert": HubertModel, "wavlm": WavLMModel}
# Dropped layers would change the output's size, and the recipe does its own masking.
_STEADY = {"layerdrop": 0.0, "mask_time_prob": 0.0, "mask_feature_prob": 0.0}


class Wav2Vec2Encoder(Encoder):
    """The output of each transformer layer, averaged over time and concatenated.

    Pretrained convolutions are never fine-tuned.

    Arguments
    ---------
    source : str or None
        A Hub name or a folder, of a wav2vec 2.0 (XLS-R too), a HuBERT or a WavLM. None starts
        from random weights.
    config : dict, optional
        The configuration's arguments, when `source` is None. Its `model_type` is "wav2vec2" (the
        default), "hubert" or "wavlm".
    normalise : bool, optional
        Whether each clip is brought to mean 0 and variance 1. By default it is, unless the
        feature extractor of a HuBERT or WavLM checkpoint says otherwise.
    tiny : bool
        A small, random encoder of this architecture in place of `source`, to try a recipe.

    Example
    -------
    >>> Wav2Vec2Encoder(tiny=True)(torch.zeros(2, 16_000)).shape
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

    def __init__(
        self,
        source: str | None = DEFAULT_WEIGHTS,
        config: dict[str, Any] | None = None,
        normalise: bool | None = None,
        tiny: bool = False,
    ):
        super().__init__()
        if tiny:
            source = None
            config = (config or {}) | self.tiny_arguments["config"]
        self.pretrained = source is not None
        if source is None:
            self.model = _random_model({**(config or {}), **_STEADY})
        else:
            with loading(source, _ADVICE) as source:
                self.model = pretrained(_MODELS, str(source), **_STEADY).train()
            Wav2Vec2Model.freeze_feature_encoder(self.model)  # HubertModel lacks the method
            if normalise is None and not isinstance(self.model, Wav2Vec2Model):
                normalise = _checkpoint_normalises(str(source))
        self.normalise = normalise is None or normalise

        sizes = self.model.config
        self.dim = sizes.num_hidden_layers * sizes.hidden_size
        if sizes.do_stable_layer_norm:
            # XLS-R and other large models end in a layer norm, which only transformers 4 applies
            # to the last hidden state. Stored models have its weights, but were trained without it.
            self.model.encoder.layer_norm.register_forward_hook(_bypass)
        if type(self).encode is Wav2Vec2Encoder.encode:  # a group norm would take in the padding
            self.exact_under_padding = sizes.feat_extract_norm == "layer"
        self.skips_layers = sizes.do_stable_layer_norm or getattr(sizes, "add_adapter", False)

    def front_end(self, wavs: Tensor) -> Tensor:
        if not self.normalise:
            return wavs[:, :, None]
        centred = wavs - wavs.mean(dim=1, keepdim=True)
        return (centred / (centred.square().mean(dim=1, keepdim=True) + 1e-7).sqrt())[:, :, None]

    def encode(self, frames: Tensor, counts: Tensor | None) -> Tensor:
        visible = None if counts is None else self.mask(frames, counts).long()
        output = self.model(frames[:, :, 0], attention_mask=visible, output_hidden_states=True)
        if counts is not None:
            sizes = self.model.config
            for kernel, stride in zip(sizes.conv_kernel, sizes.conv_stride, strict=True):
                counts = (counts - kernel) // stride + 1
        return torch.cat([self.masked_mean(layer, counts) for layer in output.hidden_states[1:]], 1)

    def arguments(self) -> dict[str, Any]:
        unusual = {} if self.normalise else {"normalise": False}
        return {"source": None, "config": architecture(self.model), **unusual}


class Wav2Vec2Lobe(nn.Module):
    """Computes what SpeechBrain's `Wav2Vec2` lobe does, and is built with no file or download.

    A swapped recipe's model holds it in that lobe's place. Stored models name this class.
    """

    def __init__(self, config: dict[str, Any], normalize_wav: bool, output_norm: bool):
        super().__init__()
        # transformers would download and run an attention kernel that the configuration names.
        self.model = _random_model({k: v for k, v in config.items() if "implementation" not in k})
        self.normalize_wav, self.output_norm = normalize_wav, output_norm

    @staticmethod
    def arguments_like(lobe: Any) -> dict[str, Any]:
        flags = {name: bool(getattr(lobe, name)) for name in ("normalize_wav", "output_norm")}
        return {"config": architecture(lobe.model), **flags}

    def forward(self, wavs: Tensor, wav_lens: Tensor | None = None) -> Tensor:
        counts = None if wav_lens is None else (wav_lens * wavs.shape[1]).round()
        visible = None if counts is None else Encoder.mask(wavs, counts)
        wavs = _standardised(wavs) if self.normalize_wav else wavs
        frames = self.model(wavs, attention_mask=visible).last_hidden_state
        return _standardised(frames) if self.output_norm else frames


def _standardised(values: Tensor) -> Tensor:
    """A layer norm over all of each clip. ONNX's own needs a fixed length."""
    dims = tuple(range(1, values.ndim))
    centred = values - values.mean(dims, keepdim=True)
    return centred / (centred.square().mean(dims, keepdim=True) + 1e-5).sqrt()


def _random_model(config: dict[str, Any]) -> Any:
    kind = config.get("model_type", "wav2vec2")
    if kind not in _MODELS:
        raise unknown_name("model_type", kind, _MODELS)
    return _MODELS[kind](_MODELS[kind].config_class(**config))


def _checkpoint_normalises(source: str) -> bool:
    try:
        return Wav2Vec2FeatureExtractor.from_pretrained(source).do_normalize
    except OSError:  # saved without its feature extractor
        return True


def _bypass(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return inputs[0]
