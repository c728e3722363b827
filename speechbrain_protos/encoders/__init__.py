"""Encoders: `(wavs, relative_lengths) -> [B, D]`, for audio at 16 kHz."""

import sys
from typing import TYPE_CHECKING

from speechbrain_protos.errors import unknown_name
from speechbrain_protos.lazy import lazy_names

if TYPE_CHECKING:
    from speechbrain_protos.encoders.ast import ASTEncoder
    from speechbrain_protos.encoders.base import Encoder
    from speechbrain_protos.encoders.beats import BEATsEncoder
    from speechbrain_protos.encoders.ecapa import ECAPAEncoder
    from speechbrain_protos.encoders.lobe import LobeEncoder
    from speechbrain_protos.encoders.wav2vec2 import Wav2Vec2Encoder
    from speechbrain_protos.encoders.whisper import WhisperEncoder

ENCODERS = {
    "ast": "ASTEncoder",
    "beats": "BEATsEncoder",
    "ecapa": "ECAPAEncoder",
    "wav2vec2": "Wav2Vec2Encoder",
    "whisper": "WhisperEncoder",
}
__all__ = [
    "ASTEncoder",
    "BEATsEncoder",
    "ECAPAEncoder",
    "Encoder",
    "LobeEncoder",
    "Wav2Vec2Encoder",
    "WhisperEncoder",
]
__getattr__ = lazy_names(
    __name__,
    {
        "base": ["Encoder"],
        "lobe": ["LobeEncoder"],
        **{module: [name] for module, name in ENCODERS.items()},
    },
)


def encoder_class(name: str) -> "type[Encoder]":
    if name not in ENCODERS:
        raise unknown_name("encoder", name, ENCODERS)
    return getattr(sys.modules[__name__], ENCODERS[name])
