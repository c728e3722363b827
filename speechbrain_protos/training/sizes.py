"""The overrides that follow from the data: the number of classes, and the embedding's size."""

import logging
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from speechbrain_protos.config import parts
from speechbrain_protos.config.document import Document
from speechbrain_protos.config.overrides import in_use
from speechbrain_protos.config.yaml_text import as_yaml
from speechbrain_protos.encoders.lobe import LobeEncoder
from speechbrain_protos.encoders.prosody import READINGS
from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.layout import MIN_CLASS_DIM
from speechbrain_protos.factors.space import Space, widths_of
from speechbrain_protos.model.embedding import USUAL_FREE_DIM
from speechbrain_protos.prototypes.by_name import describe_codebook
from speechbrain_protos.prototypes.classes import is_built_in, multiplier, user_rows
from speechbrain_protos.runtime.factor_coding import spans
from speechbrain_protos.training.assembly import lobes_of
from speechbrain_protos.training.warm_start import WarmStart

if TYPE_CHECKING:
    from speechbrain_protos.training.run import Run

logger = logging.getLogger(__name__)

_MAX_AST_FRAMES = 1_024


def fit_to_data(run: "Run", longest_seconds: float) -> None:
    """Write into the recipe each size that depends on the data, and each that is `auto`."""
    recipe = run.recipe
    space = run.space
    factors = run.fitted.factors
    initial = run.initial
    document = recipe.document
    names = run.task.names
    facts = {"out_n_neurons": len(names), **run.task.recipe_keys}
    if "labels" in document.references("prototypes"):
        facts["labels"] = names
    for key, value in facts.items():
        if key in recipe.flags and document.value(key) != value:
            raise InputError(f"For this data {key} is {value}. Leave out --{key}.")
        if key in document:
            document.set(key, value)
    widths: dict[str, Any] = widths_of(factors)
    if "space" in document:
        read = set(run.built_in) & set(READINGS) if space.prosody_branch else set()
        prosody = {f.name: f.width for f, _ in spans(factors) if f.name in read}
        document.remove_arguments("space", "prosody")
        document.set_arguments("space", as_yaml(widths | ({"prosody": prosody} if prosody else {})))

    _fit_encoder(document, longest_seconds)
    factor_dim = widths["factor_dim"]
    if initial and not {"codebook", "scale"} & set(recipe.flags):
        _keep_prototypes(document, initial, names, factor_dim, space)
    if "free_dim" in document and space.factors:
        document.set("embedding_dim", factor_dim + document.value("free_dim"))
        document.remove("free_dim")
    elif _is_auto(document, space):
        dim = factor_dim + _free_dim(document, space, len(names))
        document.set("embedding_dim", max(dim, factor_dim + run.task.min_dim))
    dim = document.value("embedding_dim")
    if isinstance(dim, int):
        widths_of(factors, dim)  # raises if the classes have no room
        if space.measured and "weight" in document and document.value("weight") == "1/k":
            document.set("weight", 1 / max(1, dim - factor_dim))  # the measured part isn't learnt


def log_codebook(prototypes: Any, names: Sequence[str]) -> float | None:
    """Say how the classes got the rows of a user's codebook, and return their multiplier."""
    if is_built_in(getattr(prototypes, "codebook", "auto")):
        return None
    times = multiplier(prototypes.codebook, prototypes.scale, prototypes.dim)
    logger.info("Prototypes: %s.", describe_codebook(prototypes.codebook, names, times))
    return times


def _fit_encoder(document: Document, longest_seconds: float) -> None:
    key = parts.encoder_key(document)
    frames = document.arguments(key).get("frames")
    if frames is not None and frames.value == "auto":
        count = min(_MAX_AST_FRAMES, 64 * math.ceil(100 * longest_seconds / 64))
        document.set_arguments(key, f"frames: {count}")
    if parts.has_lobes(document) and "<embedding_model.dim>" in str(document):
        # SpeechBrain's models don't say how large their output is.
        keys = [
            name for name in (*parts.LOBE_PARTS, "embedding_model") if not document.is_null(name)
        ]
        document.substitute(r"<embedding_model\.dim>", "<embedding_size>")
        document.set("embedding_size", LobeEncoder(**lobes_of(document.load(keys))).dim)


def _is_auto(document: Document, space: Space) -> bool:
    if "embedding_dim" not in in_use(document):
        return False
    return document.value("embedding_dim") == "auto" or (
        space.measured and document.is_null("embedding_dim")
    )


def _free_dim(document: Document, space: Space, classes: int) -> int:
    """The dimensions beside the named ones, for `embedding_dim: auto`."""
    if document.class_name("classifier") == "TargetHead":
        return max(classes, MIN_CLASS_DIM) if space.nuisance else classes
    if "codebook" in in_use(document) and not is_built_in(document.value("codebook")):
        return user_rows(document.value("codebook")).shape[1]
    if document.class_name("solver") == "solve_ridge":
        return min(max(USUAL_FREE_DIM, 2 * classes), 512)  # with room for classes to come
    if space.factors and not space.measured:
        return max(7 if document.class_name("prototypes") == "FactorPrototypes" else 15, classes)
    return USUAL_FREE_DIM


def _keep_prototypes(
    document: Document, initial: WarmStart, names: Sequence[str], factor_dim: int, space: Space
) -> None:
    """Take the earlier model's prototypes as the codebook, unless the recipe chose another."""
    before = initial.description
    is_open = "codebook" in in_use(document) and document.value("codebook") == "auto"
    if not (is_open and before.prototypes == "fixed" and {*names} & {*before.labels}):
        return
    dim, free_dim = document.value("embedding_dim"), document.value("free_dim")
    width = before.architecture.dim - before.architecture.factor_dim
    if free_dim is None and dim == "auto":
        # The embedding's size then follows a codebook of the user's own.
        free_dim = width if before.own_scale else _free_dim(document, space, len(names))
    elif free_dim is None:
        free_dim = dim - factor_dim if dim else document.value("embedding_model").dim - factor_dim
    if free_dim == width:
        document.set("codebook", str(initial.folder))
    else:
        logger.info("The prototypes of %s have another size, so they are not kept.", initial.source)
