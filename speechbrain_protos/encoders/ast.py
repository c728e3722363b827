"""The Audio Spectrogram Transformer (Gong, Chung and Glass, 2021), on transformers."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor
from torch.nn.functional import interpolate
from transformers import ASTConfig, ASTFeatureExtractor, ASTModel, DeiTModel, ViTModel

from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.encoders.kaldi import AUDIOSET_MEAN, AUDIOSET_STD, KaldiFilterBank
from speechbrain_protos.encoders.weights import architecture, loading, pretrained
from speechbrain_protos.errors import InputError

AUDIOSET_WEIGHTS = "MIT/ast-finetuned-audioset-10-10-0.4593"
_ADVICE = f"AST takes a Hub name or a folder in transformers' format, such as {AUDIOSET_WEIGHTS}."
_SHARED_WITH_VIT = (
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"),
    *("hidden_act", "layer_norm_eps", "patch_size", "qkv_bias"),
)
_POSITIONS = "embeddings.position_embeddings"
_DONORS = {ASTConfig.model_type: ASTModel, "vit": ViTModel, "deit": DeiTModel}
# Weights are stored under transformers 5's names, whichever version is installed.
_STORED_NAMES = {
    "encoder.layer.": "layers.",
    "attention.query": "q_proj",
    "attention.key": "k_proj",
    "attention.value": "v_proj",
    "attention.output.dense": "attention.o_proj",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
}

Crop = Callable[[int, int], int]
"""Given the patches that a grid has and that it needs along one axis, the first one to keep."""


class ASTEncoder(Encoder):
    """AST at your own number of frames, with its position embeddings carried over.

    Arguments
    ---------
    source : str or None
        A Hub name or a folder, of an AST, or of an ImageNet ViT or DeiT, distilled or not. None
        starts from random weights.
    frames : int, optional
        Shorter clips are padded to this many 10 ms frames, and longer ones encoded in pieces.
        By default the checkpoint's. A run replaces "auto" by the length of its clips.
    mean, std : float, optional
        Of the log filter bank. By default the checkpoint's, or else AudioSet's.
    config : dict, optional
        `ASTConfig` arguments, when `source` is None.
    centre_crop : bool
        True cuts the position embeddings from the centre, as AST's own code does. By default an
        AST's are cut from the start, where the short clips that it was trained on lay. An image
        model's are always cut around the centre.
    mask_before_norm : bool
        True makes SpecAugment's masks zero before the filter bank is normalised, as in AST's own
        code.
    tiny : bool
        A small, random encoder of this architecture in place of `source`, to try a recipe.

    Example
    -------
    >>> encoder = ASTEncoder(frames=128, tiny=True)
    >>> encoder(torch.zeros(2, 16_000)).shape
    torch.Size([2, 64])
    """

    pads_to_max_frames = True
    tiny_arguments: ClassVar = {
        "source": None,
        "config": {
            "hidden_size": 64,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "intermediate_size": 64,
        },
    }

    def __init__(
        self,
        source: str | None = AUDIOSET_WEIGHTS,
        frames: int | Literal["auto"] | None = None,
        mean: float | None = None,
        std: float | None = None,
        config: dict[str, Any] | None = None,
        centre_crop: bool = False,
        mask_before_norm: bool = False,
        tiny: bool = False,
    ):
        super().__init__()
        if tiny:
            source = None
            config = (config or {}) | self.tiny_arguments["config"]
        self.pretrained = source is not None
        if frames == "auto":
            frames = None
        if frames is not None and frames < 16:
            raise InputError(f"AST needs at least 16 frames, one patch, not {frames}.")
        length = {} if frames is None else {"max_length": frames}
        statistics = (AUDIOSET_MEAN, AUDIOSET_STD)
        if source is None:
            self.model = ASTModel(ASTConfig(**{**(config or {}), **length}))
            torch.nn.init.trunc_normal_(self.model.embeddings.position_embeddings, std=0.02)
        else:
            with loading(source, _ADVICE) as source:
                donor = pretrained(_DONORS, str(source))
                if isinstance(donor, ASTModel):
                    self.model = _from_ast(donor, length, _centre if centre_crop else _start)
                    statistics = _checkpoint_statistics(str(source))
                else:
                    self.model = _from_image(donor, length, _centre if centre_crop else _margin)
        self.register_state_dict_post_hook(_to_stored_names)
        self.register_load_state_dict_pre_hook(_from_stored_names)
        self.dim, self.max_frames = self.model.config.hidden_size, self.model.config.max_length
        self.filter_bank = KaldiFilterBank(
            self.model.config.num_mel_bins,
            statistics[0] if mean is None else mean,
            statistics[1] if std is None else std,
        )
        self.unnormalised_zero = -self.filter_bank.mean / (2 * self.filter_bank.std)
        self.mask_value = self.unnormalised_zero if mask_before_norm else 0.0

    def front_end(self, wavs: Tensor) -> Tensor:
        return self.filter_bank(wavs)

    def encode(self, frames: Tensor, counts: Tensor | None) -> Tensor:
        if counts is not None:  # AST pads with zeros before it normalises
            padding = ~self.mask(frames, counts)[:, :, None]
            frames = frames.masked_fill(padding, self.unnormalised_zero)
        return self.model(frames).pooler_output

    def arguments(self) -> dict[str, Any]:
        mean, std = self.filter_bank.mean, self.filter_bank.std
        return {"source": None, "mean": mean, "std": std, "config": architecture(self.model)}


def _stored_name(name: str) -> str:
    for old, new in _STORED_NAMES.items():
        name = name.replace(old, new)
    return name


def _to_stored_names(encoder: ASTEncoder, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name in encoder.model.state_dict(prefix="model."):
        state[prefix + _stored_name(name)] = state.pop(prefix + name)


def _from_stored_names(encoder: ASTEncoder, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name in encoder.model.state_dict(prefix="model."):
        stored = prefix + _stored_name(name)
        if stored in state:
            state[prefix + name] = state.pop(stored)


def _checkpoint_statistics(source: str) -> tuple[float, float]:
    try:
        extractor = ASTFeatureExtractor.from_pretrained(source)
    except OSError:  # saved without its feature extractor
        return AUDIOSET_MEAN, AUDIOSET_STD
    return extractor.mean, extractor.std


def _from_ast(donor: ASTModel, length: dict[str, int], crop: Crop) -> ASTModel:
    model = ASTModel(ASTConfig(**{**architecture(donor), **length}))
    state = donor.state_dict()
    special = state[_POSITIONS][:, :2]
    grid = state[_POSITIONS][:, 2:]
    grid = _resized(grid, _grid_shape(donor), _grid_shape(model), crop)
    model.load_state_dict({**state, _POSITIONS: torch.cat([special, grid], dim=1)})
    return model


def _from_image(donor: ViTModel | DeiTModel, length: dict[str, int], crop: Crop) -> ASTModel:
    shared = {name: getattr(donor.config, name) for name in _SHARED_WITH_VIT}
    model = ASTModel(ASTConfig(**shared, **length))
    state = donor.state_dict()
    side = donor.config.image_size // donor.config.patch_size
    special = state[_POSITIONS][:, : -side * side]
    grid = state[_POSITIONS][:, -side * side :]
    grid = _resized(grid, (side, side), _grid_shape(model), crop)
    # AST has two special tokens, as a distilled DeiT does. A ViT's one serves as both.
    state[_POSITIONS] = torch.cat([special.expand(-1, 2, -1), grid], dim=1)
    state.setdefault("embeddings.distillation_token", state["embeddings.cls_token"])
    # A spectrogram is a grey image: the same value in all three colours.
    patches = "embeddings.patch_embeddings.projection.weight"
    state[patches] = state[patches].sum(dim=1, keepdim=True)
    model.load_state_dict(state)
    return model


def _grid_shape(model: ASTModel) -> tuple[int, int]:
    return model.embeddings.get_shape(model.config)


def _start(have: int, need: int) -> int:
    return 0


def _centre(have: int, need: int) -> int:
    """AST's own rounding, which can lie one patch after `_margin`."""
    return have // 2 - need // 2


def _margin(have: int, need: int) -> int:
    return (have - need) // 2


def _resized(grid: Tensor, old: tuple[int, int], new: tuple[int, int], crop: Crop) -> Tensor:
    """Crop position embeddings where the patch grid shrinks, and interpolate where it grows."""
    image = grid.unflatten(1, old).permute(0, 3, 1, 2)
    for axis, (have, need) in enumerate(zip(old, new, strict=True), start=2):
        if need < have:
            image = image.narrow(axis, crop(have, need), need)
    return interpolate(image, size=new, mode="bilinear").flatten(2).transpose(1, 2)
