"""The defaults that depend on the encoder, or on another setting.

Those in `settings.py` suit a pretrained encoder that stays frozen. Every way in gets them all.
"""

from collections.abc import Mapping
from typing import Any

from speechbrain_protos.factors.vocabulary import SETS

# An encoder that is trained can do without a hidden layer after it.
_TRAINED = {"freeze": False, "hidden_dim": 0, "dropout": 0.0}
FROM_SCRATCH = _TRAINED | {
    "number_of_epochs": 30,
    "min_batches": 10,
    "lr": 0.003,
    "encoder_lr": None,
    "warmup_steps": 30,
}
MASKS = {"frequency_mask": 8, "time_mask": 20, "time_shift": 20}
_SMALL_ECAPA = {
    "bands": 64,
    "config": {
        "channels": [64, 64, 64, 64, 192],
        "attention_channels": 64,
        "se_channels": 32,
        "res2net_scale": 4,
    },
}
BY_ENCODER: dict[str, dict[str, Any]] = {
    "whisper": {"encoder_source": "openai/whisper-tiny"},
    "wav2vec2": {"encoder_source": "facebook/wav2vec2-base-960h"},
    "ast": {
        "encoder_source": "MIT/ast-finetuned-audioset-10-10-0.4593",
        "encoder_options": {"frames": "auto"},
    },
    "beats": {},
    "ecapa": FROM_SCRATCH | MASKS | {"encoder_options": _SMALL_ECAPA},
}


def dependent_defaults(stated: Mapping[str, Any], is_embedding_model: bool) -> dict[str, Any]:
    """The defaults that follow from the `stated` settings. `encoder` is a name or an object.

    >>> dependent_defaults({"encoder": "ecapa"}, is_embedding_model=False)["freeze"]
    False
    """
    encoder = stated.get("encoder", "whisper")
    if isinstance(encoder, str):
        defaults = dict(BY_ENCODER.get(encoder, {}))
    elif getattr(encoder, "pretrained", False):
        defaults = {}
    else:
        defaults = FROM_SCRATCH | MASKS

    if is_embedding_model:  # as in SpeechBrain, it is trained, and nothing is put after it
        defaults |= _TRAINED | {"embedding_dim": None}
        defaults.pop("encoder_options", None)
    if stated.get("opt_class") is not None:  # it alone sets the learning rates
        defaults |= {"schedule": "constant", "encoder_lr": None}
    if stated.get("fea_augment") is not None:
        defaults |= dict.fromkeys(MASKS, 0)
    if stated.get("objective") == "named":
        defaults["factors"] = list(SETS)
    return defaults
