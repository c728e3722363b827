"""Loading pretrained weights: all of them, or an error that says where to get them."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from huggingface_hub import utils as hub

from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.hub import path_or_hub_name


@contextmanager
def loading(source: object, advice: str) -> Iterator[str]:
    """Give the path or Hub name to load, and turn any error from reading it into one message."""
    try:
        yield path_or_hub_name(str(source))
    except Exception as error:
        raise InputError(
            f"Cannot load weights from {str(source)!r}: {first_line(error).rstrip('.')}. {advice} "
            "To try the pipeline with a small random encoder, pass --tiny True."
        ) from error


def pretrained(classes: dict[str, Any], source: str, **options: Any) -> Any:
    """Load a transformers model as the one of `classes` that its type names, with no weight left
    random."""
    from transformers import AutoConfig

    model_type = AutoConfig.from_pretrained(source, trust_remote_code=False).model_type
    if model_type not in classes:
        raise ValueError(f"it holds a {model_type} model, not {' or '.join(classes)}")
    if model_type in ("vit", "deit"):
        options["add_pooling_layer"] = False

    with _quietly():
        model, report = classes[model_type].from_pretrained(
            source, output_loading_info=True, dtype=torch.float32, **options
        )
    missing = sorted(report["missing_keys"])
    if missing:
        raise ValueError(f"it lacks {len(missing)} weights, such as {missing[0]}")
    return model


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide transformers' loading bar, and its list of weights that we don't need, such as a
    classifier's. A download keeps its bar."""
    from transformers.utils import logging

    with ExitStack() as restore:
        restore.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            # transformers switches the Hub's bars together with its own.
            hidden = hub.are_progress_bars_disabled()
            keep_downloads = hub.disable_progress_bars if hidden else hub.enable_progress_bars
            restore.callback(keep_downloads)
            restore.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
            keep_downloads()
        yield


def architecture(model: Any) -> dict[str, Any]:
    """A transformers model's configuration, without where it came from or what it classified."""
    config = json.loads(model.config.to_json_string())
    irrelevant = ("architectures", "id2label", "label2id", "transformers_version", "dtype")
    return {key: value for key, value in config.items() if key not in irrelevant and key[0] != "_"}
