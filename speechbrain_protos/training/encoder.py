"""Build a run's encoder from its settings."""

import inspect
import logging
import math
import tempfile
from pathlib import Path
from typing import Any

import torch

from speechbrain_protos.config.hparams import Hparams
from speechbrain_protos.config.settings import ModelSettings
from speechbrain_protos.encoders import encoder_class
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.encoders.ecapa import weights_file
from speechbrain_protos.encoders.lobe import LobeEncoder
from speechbrain_protos.encoders.weights import loading
from speechbrain_protos.errors import InputError, first_line, unknown_name
from speechbrain_protos.files import digest
from speechbrain_protos.model.folder import copy_own_files, describe_encoder, stored_encoder
from speechbrain_protos.training.warm_start import WarmStart

logger = logging.getLogger(__name__)

_MAX_AST_FRAMES = 1_024


def build_encoder(
    hparams: Hparams,
    longest_seconds: float,
    shared: dict[str, Any],
    initial: WarmStart | None = None,
) -> Encoder:
    """Build an encoder, or reuse a frozen built-in one that an earlier run left in `shared`."""
    settings, encoder = hparams.settings, hparams.settings.encoder
    if isinstance(encoder, LobeEncoder):
        _load_lobe(encoder, settings.encoder_source)
    elif not isinstance(encoder, str) and not (initial and encoder is None):
        _check_own_encoder(encoder)
    if initial:
        encoder = initial.encoder(encoder)
    if not isinstance(encoder, str):
        return encoder.freeze() if settings.freeze else encoder
    arguments = _arguments(settings, longest_seconds)
    if not settings.freeze:
        return _built(settings.encoder, arguments, settings.seed)
    key = digest(settings.encoder, arguments)
    if key not in shared:
        # A fixed seed gives a frozen random encoder the same features in every run.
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
    """Return the encoder's arguments. The longest training clip sets AST's `frames: auto`."""
    kind = encoder_class(settings.encoder)
    arguments = dict(settings.encoder_options)
    known = inspect.signature(kind).parameters
    unknown = arguments.keys() - known.keys()
    if unknown:
        raise unknown_name(f"{settings.encoder} option", min(unknown), known)
    if settings.encoder_source is not None:
        arguments["source"] = settings.encoder_source
    if arguments.get("frames") == "auto":
        arguments["frames"] = min(_MAX_AST_FRAMES, 64 * math.ceil(100 * longest_seconds / 64))
    if settings.tiny:
        config = (arguments.get("config") or {}) | kind.tiny_arguments["config"]
        arguments |= kind.tiny_arguments | {"config": config}
    return arguments


def _load_lobe(encoder: LobeEncoder, source: str | None) -> None:
    if source is not None:
        with loading(source, "encoder_source must hold the embedding_model.ckpt of this model."):
            state = torch.load(weights_file(source), map_location="cpu", weights_only=True)
            encoder.embedding_model.load_state_dict(state)
        encoder.pretrained = True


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
        missing = sorted(named - encoder.arguments().keys())
        if missing:
            raise InputError(
                f"{kind.__name__}.arguments() must return {', '.join(missing)} too, or the saved "
                "model and the feature cache would not be this encoder's."
            )
        with tempfile.TemporaryDirectory() as folder, torch.random.fork_rng(devices=[]):
            copy_own_files(encoder, Path(folder))
            try:
                stored_encoder(describe_encoder(encoder), Path(folder), trust=True)
            except Exception as error:  # whatever the user's code raises
                logger.warning(
                    "The model folder will not work alone: %s can't be built from its Python files "
                    "and arguments() (%s). Keep any other data in a buffer.",
                    *(kind.__name__, first_line(error)),
                )
