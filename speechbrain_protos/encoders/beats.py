"""BEATs (Chen et al., 2022), on SpeechBrain's implementation."""

from contextlib import nullcontext
from typing import Any, ClassVar

import torch
from speechbrain.lobes.models.beats import BEATsConfig, TransformerEncoder
from torch import Tensor, nn

from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.encoders.kaldi import HOP, WINDOW, KaldiFilterBank
from speechbrain_protos.encoders.weights import loading
from speechbrain_protos.errors import InputError

BANDS = 128
_ADVICE = (
    "Download a checkpoint such as BEATs_iter3_plus_AS2M.pt from the table at "
    "https://github.com/microsoft/unilm/tree/master/beats and pass its path as --encoder_source."
)


class BEATsEncoder(Encoder):
    """The mean of BEATs' output tokens.

    SpeechBrain's `BEATs` takes only waveforms, which rules out cached and mixed features. This
    puts the same layers, under the same names, around SpeechBrain's transformer.

    Arguments
    ---------
    source : str or None
        One of Microsoft's checkpoint files, pretrained or fine-tuned. A fine-tuned one's
        predictor is left out.
    config : dict, optional
        Replaces entries of the checkpoint's `cfg`. Without a `source`, it describes a randomly
        initialised model.
    tiny : bool
        A small, random encoder of this architecture in place of `source`, to try a recipe.

    Example
    -------
    >>> BEATsEncoder(tiny=True)(torch.zeros(2, 16_000)).shape
    torch.Size([2, 64])
    """

    exact_under_padding = True
    tiny_arguments: ClassVar = {
        "source": None,
        "config": {
            "embed_dim": 16,
            "encoder_layers": 2,
            "encoder_embed_dim": 64,
            "encoder_ffn_embed_dim": 64,
            "encoder_attention_heads": 2,
            "conv_pos": 16,
            "conv_pos_groups": 4,
            "deep_norm": True,
            "relative_position_embedding": True,
            "gru_rel_pos": True,
        },
    }

    def __init__(
        self, source: str | None = None, config: dict[str, Any] | None = None, tiny: bool = False
    ):
        super().__init__()
        if tiny:
            source = None
            config = (config or {}) | self.tiny_arguments["config"]
        self.pretrained = source is not None
        if source is not None:
            with loading(source, _ADVICE) as source:
                checkpoint = torch.load(source, map_location="cpu", weights_only=True)
                if not {"cfg", "model"} <= checkpoint.keys():
                    raise ValueError("a BEATs checkpoint is a dict of 'cfg' and 'model'")
                self._build({**checkpoint["cfg"], **(config or {})})
                weights = checkpoint["model"].items()
                self.load_state_dict({k: v for k, v in weights if not k.startswith("predictor.")})
        elif config is not None:
            self._build(config)
        else:
            raise InputError(f"BEATs needs pretrained weights. {_ADVICE}")

    def _build(self, config: dict[str, Any]) -> None:
        self.config = cfg = BEATsConfig(config)
        self.dim, patch = cfg.encoder_embed_dim, cfg.input_patch_size
        self.min_frames = patch
        self.min_samples = WINDOW + (patch - 1) * HOP
        self.max_frames = 192 * patch  # about 30 s; attention's memory grows with its square
        self.skips_layers = cfg.encoder_layerdrop > 0
        self.filter_bank = KaldiFilterBank(BANDS, mean=15.41663, std=6.55582, window_power=0.85)
        self.patch_embedding = nn.Conv2d(1, cfg.embed_dim, patch, patch, bias=cfg.conv_bias)
        self.layer_norm = nn.LayerNorm(cfg.embed_dim)
        self.post_extract_proj = (
            nn.Identity() if cfg.embed_dim == self.dim else nn.Linear(cfg.embed_dim, self.dim)
        )
        self.dropout_input = nn.Dropout(cfg.dropout_input)
        self.encoder = TransformerEncoder(cfg)
        if cfg.layer_norm_first:  # then SpeechBrain never applies it, and DDP would wait for it
            self.encoder.layer_norm.requires_grad_(False)

    def front_end(self, wavs: Tensor) -> Tensor:
        return self.filter_bank(wavs * 2**15)

    def encode(self, frames: Tensor, counts: Tensor | None) -> Tensor:
        patches = self.patch_embedding(frames[:, None]).flatten(2).transpose(1, 2)
        tokens = self.dropout_input(self.post_extract_proj(self.layer_norm(patches)))
        padding = None
        if counts is not None:
            counts = counts // self.min_frames * (BANDS // self.min_frames)
            padding, tokens = ~self.mask(tokens, counts), tokens.clone()  # zeroed in place below
        # SpeechBrain would make the relative positions on the CPU, and wait for their copy.
        with tokens.device if tokens.is_cuda else nullcontext():
            tokens, _ = self.encoder(tokens, padding_mask=padding)
        return self.masked_mean(tokens, counts)

    def arguments(self) -> dict[str, Any]:
        return {"config": vars(self.config)}
