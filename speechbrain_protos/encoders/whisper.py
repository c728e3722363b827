"""Whisper's encoder (Radford et al., 2022), run at a clip's own length and not at 30 s."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import gelu
from torchaudio.functional import melscale_fbanks
from transformers import WhisperConfig, WhisperModel
from transformers.models.whisper import modeling_whisper

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.encoders.weights import architecture, loading, pretrained

WINDOW, HOP = 400, 160
_ADVICE = (
    "Whisper takes a Hub name or a folder in transformers' format, such as openai/whisper-tiny."
)


class WhisperEncoder(Encoder):
    """The mean and standard deviation over time of each of Whisper's encoder layers.

    Arguments
    ---------
    source : str or None
        A Hub name or a folder. None starts from random weights.
    config : dict, optional
        `WhisperConfig` arguments, when `source` is None.
    tiny : bool
        A small, random encoder of this architecture in place of `source`, to try a recipe.

    Example
    -------
    >>> WhisperEncoder(tiny=True)(torch.zeros(2, 16_000)).shape
    torch.Size([2, 128])
    """

    window: Tensor
    filters: Tensor
    min_frames = 4
    min_samples = 4 * HOP
    exact_under_padding = True
    tolerates_bf16 = True
    tiny_arguments: ClassVar = {
        "source": None,
        "config": {
            "d_model": 32,
            "encoder_layers": 2,
            "encoder_attention_heads": 2,
            "encoder_ffn_dim": 64,
        },
    }

    def __init__(
        self,
        source: str | None = "openai/whisper-tiny",
        config: dict[str, Any] | None = None,
        tiny: bool = False,
    ):
        super().__init__()
        if tiny:
            source = None
            config = (config or {}) | self.tiny_arguments["config"]
        self.pretrained = source is not None
        if source is None:
            self.model = modeling_whisper.WhisperEncoder(WhisperConfig(**(config or {})))
        else:
            with loading(source, _ADVICE) as source:
                self.model = pretrained({"whisper": WhisperModel}, str(source)).encoder.train()
        del self.model.layer_norm  # it follows the last layer, and DDP would wait for its gradient
        self.model.embed_positions.requires_grad_(False)

        sizes = self.model.config
        self.dim = 2 * sizes.encoder_layers * sizes.d_model
        self.max_frames = 2 * sizes.max_source_positions
        filters = melscale_fbanks(
            WINDOW // 2 + 1, 0, SAMPLE_RATE / 2, sizes.num_mel_bins, SAMPLE_RATE, "slaney", "slaney"
        )
        self.register_buffer("window", torch.hann_window(WINDOW), persistent=False)
        self.register_buffer("filters", filters, persistent=False)

    def front_end(self, wavs: Tensor) -> Tensor:
        spectrum = torch.stft(wavs, WINDOW, HOP, window=self.window, return_complex=True)
        power = torch.view_as_real(spectrum)[:, :, :-1].square().sum(dim=3).transpose(1, 2)
        levels = (power @ self.filters).clamp(min=1e-10).log10()
        return (levels.maximum(levels.amax(dim=(1, 2), keepdim=True) - 8) + 4) / 4

    def encode(self, frames: Tensor, counts: Tensor | None) -> Tensor:
        hidden = gelu(self.model.conv1(frames.transpose(1, 2)))
        if counts is not None:  # the next one must see zeros past a clip's end, as it does alone
            hidden = hidden * self.mask(frames, counts)[:, None]
        hidden = gelu(self.model.conv2(hidden)).transpose(1, 2)
        hidden = hidden + self.model.embed_positions.weight[: hidden.shape[1]]
        visible = None
        if counts is not None:
            counts = (counts + 1) // 2
            visible = self.mask(hidden, counts)[:, None, None]
        statistics = []
        for layer in self.model.layers:
            # transformers 4 requires the head mask, and returns a tuple.
            output = layer(hidden, visible, layer_head_mask=None)
            hidden = output[0] if isinstance(output, tuple) else output
            mean = self.masked_mean(hidden, counts)
            variance = self.masked_mean((hidden - mean[:, None]).square(), counts)
            statistics += [mean, (variance + 1e-8).sqrt()]
        return torch.cat(statistics, dim=1)

    def arguments(self) -> dict[str, Any]:
        return {"source": None, "config": architecture(self.model)}
