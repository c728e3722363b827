"""ECAPA-TDNN (Desplanques, Thienpondt and Demuynck, 2020), from SpeechBrain."""

import inspect
from pathlib import Path
from typing import Any, ClassVar

import torch
import yaml
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from speechbrain.lobes.features import Fbank
from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN
from torch import Tensor

from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.encoders.kaldi import (
    AUDIOSET_MEAN,
    AUDIOSET_STD,
    HOP,
    WINDOW,
    KaldiFilterBank,
)
from speechbrain_protos.encoders.weights import loading
from speechbrain_protos.errors import InputError

_WEIGHTS, _HPARAMS = "embedding_model.ckpt", "hyperparams.yaml"
# The weights give n_mels; the rest are unused.
_HARMLESS = ("n_mels", "left_frames", "right_frames")
_ADVICE = (
    f"ECAPA takes a Hub name or a folder with SpeechBrain's {_WEIGHTS}, such as "
    "speechbrain/spkrec-ecapa-voxceleb."
)


class ECAPAEncoder(Encoder):
    """ECAPA-TDNN, from scratch or from SpeechBrain's pretrained weights.

    Arguments
    ---------
    source : str, optional
        A Hub name or a folder with `embedding_model.ckpt`, or that file. It sets all the rest.
    bands : int
        Mel bands.
    keep_level : bool
        True gives Kaldi's filter bank with a fixed normalisation, so that loudness can be
        learnt. False gives SpeechBrain's `Fbank` less each clip's mean, as its own models use.
    config : dict, optional
        `ECAPA_TDNN` arguments.
    tiny : bool
        A small, random encoder of this architecture in place of `source`, to try a recipe.

    Example
    -------
    >>> ECAPAEncoder(tiny=True)(torch.rand(2, 16_000)).shape
    torch.Size([2, 64])
    """

    min_frames = 5
    min_samples = WINDOW + 4 * HOP
    tiny_arguments: ClassVar = {
        "source": None,
        "config": {
            "channels": [32, 32, 32, 32, 96],
            "attention_channels": 16,
            "se_channels": 16,
            "res2net_scale": 4,
            "lin_neurons": 64,
        },
    }

    def __init__(
        self,
        source: str | None = None,
        bands: int = 80,
        keep_level: bool = True,
        config: dict[str, Any] | None = None,
        tiny: bool = False,
    ):
        super().__init__()
        if tiny:
            source = None
            config = (config or {}) | self.tiny_arguments["config"]
        self.pretrained = source is not None
        if source is None:
            self._build(bands, keep_level, config or {})
            return
        with loading(source, _ADVICE) as source:
            state = torch.load(weights_file(str(source)), map_location="cpu", weights_only=True)
            if "blocks.0.conv.conv.weight" not in state:
                raise ValueError("these are not the weights of an ECAPA_TDNN")
            _check_front_end(str(source))
            self._build(state["blocks.0.conv.conv.weight"].shape[1], False, _config_of(state))
            self.model.load_state_dict(state)

    def _build(self, bands: int, keep_level: bool, config: dict[str, Any]) -> None:
        self.bands, self.keep_level, self.config = bands, keep_level, config
        self.filter_bank = (
            KaldiFilterBank(bands, AUDIOSET_MEAN, AUDIOSET_STD)
            if keep_level
            else Fbank(n_mels=bands)
        )
        self.model = ECAPA_TDNN(bands, **config)
        self.dim = self.model.fc.conv.out_channels

    def front_end(self, wavs: Tensor) -> Tensor:
        frames = self.filter_bank(wavs)
        return frames if self.keep_level else frames - frames.mean(dim=1, keepdim=True)

    def encode(self, frames: Tensor, counts: Tensor | None) -> Tensor:
        if self.training and len(frames) == 1:
            raise InputError("ECAPA's batch normalisation needs a batch_size of at least 2.")
        # ECAPA keeps the frames below length × T, and the product must not round upwards.
        lengths = None if counts is None else (counts - 0.5) / frames.shape[1]
        return self.model(frames, lengths)[:, 0]

    def arguments(self) -> dict[str, Any]:
        return {"bands": self.bands, "keep_level": self.keep_level, "config": self.config}


def weights_file(source: str) -> Path:
    path = Path(source)
    if path.is_dir():
        return path / _WEIGHTS
    return path if path.exists() else Path(hf_hub_download(source, _WEIGHTS))


def _check_front_end(source: str) -> None:
    """Refuse weights whose YAML file computes other features than `Fbank`'s defaults."""
    path = weights_file(source).with_name(_HPARAMS)
    if not Path(source).exists():
        try:
            path = Path(hf_hub_download(source, _HPARAMS))
        except EntryNotFoundError:
            return
    if not path.is_file():
        return
    # Only its nodes are read, since loading it would run code.
    document = yaml.compose(path.read_text("utf-8"))
    hparams = {key.value: node for key, node in document.value} if document else {}
    front_end = hparams.get("compute_features")
    if front_end is None or not front_end.tag.endswith("speechbrain.lobes.features.Fbank"):
        raise ValueError(f"its {_HPARAMS} has another front end than SpeechBrain's Fbank")
    defaults = inspect.signature(Fbank).parameters
    for key, node in front_end.value:
        value = hparams.get(str(node.value).strip("<>"), node).value  # it may be a !ref
        default = defaults[key.value].default if key.value in defaults else None
        if key.value not in _HARMLESS and yaml.safe_load(str(value)) != default:
            raise ValueError(f"its front end has {key.value}: {value}, and ours has {default}")


def _config_of(state: dict[str, Tensor]) -> dict[str, Any]:
    """Read the sizes off the weights: the model's own YAML would run code."""

    def width(layer: str) -> int:
        return len(state[f"{layer}.conv.weight"])

    blocks = [f"blocks.{index}.tdnn1.conv" for index in (1, 2, 3)]
    channels = [width(layer) for layer in ("blocks.0.conv", *blocks, "mfa.conv")]
    return {
        "channels": channels,
        "attention_channels": width("asp.tdnn.conv"),
        "se_channels": width("blocks.1.se_block.conv1"),
        "res2net_scale": channels[1] // width("blocks.1.res2net_block.blocks.0.conv"),
        "lin_neurons": width("fc"),
    }
