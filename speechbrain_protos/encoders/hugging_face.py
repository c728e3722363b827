"""Build one of SpeechBrain's Hugging Face lobes without its source, for a shared model."""

import inspect
import logging
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from speechbrain_protos.files import write_json


def rebuilt_lobe(
    lobe: Callable[..., nn.Module], files: dict[str, Any], arguments: dict[str, Any]
) -> nn.Module:
    """The `lobe` with random weights, from the JSON `files` of its source.

    Stored models name this function.
    """
    if "freeze" in inspect.signature(lobe).parameters:  # so that the model can be fine-tuned
        arguments = arguments | {"freeze": False}
    logger = logging.getLogger("speechbrain.integrations.huggingface.huggingface")
    was_disabled, logger.disabled = logger.disabled, True  # it would list every weight as missing
    try:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                write_json(Path(folder, Path(name).name), content)
            # Given a checkpoint of its own kind, SpeechBrain builds the model from its config.
            torch.save({}, Path(folder, "empty.ckpt"))
            built: Any = lobe(folder, folder, **arguments)
    finally:
        logger.disabled = was_disabled
    if hasattr(built, "_get_mel"):
        built._get_mel = partial(_clip_by_clip, built._get_mel)
    return built


def _clip_by_clip(mel_spectrogram: Callable[[Tensor], Tensor], wavs: Tensor) -> Tensor:
    """SpeechBrain's Whisper floors a spectrogram by the loudest clip of the whole batch."""
    return torch.cat([mel_spectrogram(wav) for wav in wavs.split(1)])
