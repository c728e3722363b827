"""From settings to an encoder."""

import inspect
import math
from typing import Any

import torch

from speechbrain_protos.config.settings import ModelSettings, Settings
from speechbrain_protos.encoders import encoder_class
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.errors import InputError, first_line, unknown_name
from speechbrain_protos.files import digest

_MOST_AST_FRAMES = 1_024


def build_encoder(settings: Settings, longest_seconds: float, shared: dict[str, Any]) -> Encoder:
    """A fresh encoder, or for a frozen one of ours the one that an earlier run left in `shared`."""
    if not isinstance(settings.encoder, str):
        _check_own_encoder(settings.encoder)
        return settings.encoder.freeze() if settings.freeze else settings.encoder
    arguments = _arguments(settings, longest_seconds)
    if not settings.freeze:
        return _built(settings.encoder, arguments, settings.seed)
    if (key := digest(settings.encoder, arguments)) not in shared:
        # A frozen random encoder is one set of features, whatever the seed.
        shared[key] = _built(settings.encoder, arguments, seed=0).freeze()
    if not (shared[key].pretrained or settings.tiny):
        raise InputError(
            f"A frozen {settings.encoder} with no weights would stay random. Give "
            "--encoder_source, or pass --freeze False."
        )
    return shared[key]


def _built(name: str, arguments: dict[str, Any], seed: int) -> Encoder:
    torch.manual_seed(seed)
    try:
        return encoder_class(name)(**arguments)
    except InputError:
        raise
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(f"{name} can't take its encoder_options: {first_line(error)}") from None


def _arguments(settings: ModelSettings, longest_seconds: float) -> dict[str, Any]:
    """For the encoder's class. The longest training clip sets AST's `frames: auto`."""
    kind = encoder_class(settings.encoder)
    arguments = dict(settings.encoder_options)
    known = inspect.signature(kind).parameters
    if unknown := arguments.keys() - known.keys():
        raise unknown_name(f"{settings.encoder} option", min(unknown), known)
    if settings.encoder_source is not None:
        arguments["source"] = settings.encoder_source
    if arguments.get("frames") == "auto":
        arguments["frames"] = min(_MOST_AST_FRAMES, 64 * math.ceil(100 * longest_seconds / 64))
    if settings.tiny:
        config = (arguments.get("config") or {}) | kind.tiny_arguments["config"]
        arguments |= kind.tiny_arguments | {"config": config}
    return arguments


def _check_own_encoder(encoder: object) -> None:
    """Refuse, before training, an encoder that a saved model could not build again."""
    if not isinstance(encoder, Encoder):
        raise InputError("Your encoder must be a subclass of speechbrain_protos.encoders.Encoder.")
    kind = type(encoder)
    if kind.__module__ == "__main__":
        raise InputError(f"Move {kind.__name__} into a file of its own, which the model can keep.")
    if not kind.__module__.startswith("speechbrain_protos."):
        parameters = inspect.signature(kind).parameters.values()
        named = {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        if missing := sorted(named - encoder.arguments().keys()):
            raise InputError(
                f"{kind.__name__}.arguments() must return {', '.join(missing)} too, or the saved "
                "model and the feature cache would not be this encoder's."
            )
