"""Set up an objective for a recipe: the options that it uses, its prototypes and its loss."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from speechbrain_protos.config.settings import Settings, user_cache
from speechbrain_protos.data.store import Store
from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.factors.layout import Layout
from speechbrain_protos.files import code_digest, digest
from speechbrain_protos.model.objectives import OBJECTIVES, Shape, class_prototypes
from speechbrain_protos.model.plan import Plan
from speechbrain_protos.prototypes import codebooks
from speechbrain_protos.prototypes.classes import codebook_identity, is_built_in
from speechbrain_protos.swap.options import (
    NONE,
    OWN_PARTS,
    REPLACING,
    SUPPORTED,
    SwapOptions,
    class_name,
)

_CACHED_FROM = 256  # classes; smaller codebooks are made in a moment
_ALWAYS_READ = ("objective", "classifier", "label_key", "cosine_scale")


def checked(options: SwapOptions) -> SwapOptions:
    """Refuse bad options now, before the recipe spends time preparing its data."""
    objective = options.objective
    if objective not in (*OBJECTIVES, NONE):
        raise unknown_name("objective", objective, SUPPORTED)
    if objective not in SUPPORTED or getattr(options.loss, "needs", None):
        raise InputError(
            f"The objective {class_name(options.loss) or objective!r} needs a network of its own, "
            f"so it cannot be swapped into a recipe. Choose from {', '.join(SUPPORTED)}."
        )
    for name in OWN_PARTS:
        if not isinstance(getattr(options, name), nn.Module | None):
            raise InputError(f"Your {name} must be a torch module, made with !new: in the YAML.")
    codebook_identity(options.codebook)  # raises if the codebook can't be read
    if options.layout is not None:
        Layout(options.layout)
    return options


def plan_of(options: SwapOptions, **changes: Any) -> Plan:
    """Make the `Plan` that `train` would, with its defaults for settings that the swap lacks."""
    return Plan(Settings.model_construct(**dict(options) | changes, compute_cost=options.loss))


def uses_factors(options: SwapOptions) -> bool:
    return options.objective != NONE and plan_of(options).has_factors


def reads(options: SwapOptions) -> list[str]:
    """Return the names of the options that affect this swap's training."""
    if options.objective == NONE:
        return []
    names = plan_of(options).reads - {"objective"} | {"loss", "nuisance"}
    names |= {"audio_key"} if uses_factors(options) else set()
    names |= {"cosine_scale"} if options.objective in REPLACING or options.loss else set()
    return [name for name in SwapOptions.model_fields if name in names]


def ignored(options: SwapOptions) -> list[str]:
    """Options that were set, and that this swap has no use for."""
    return [name for name in options.given() if not has_effect(name, options)]


def has_effect(name: str, options: SwapOptions) -> bool:
    return name in (*reads(options), *_ALWAYS_READ)


def identity(options: SwapOptions, classifier: str) -> dict[str, Any]:
    """Return the settings that must not change when the run is resumed."""
    values = dict(options) | {name: class_name(getattr(options, name)) for name in OWN_PARTS}
    values |= {"codebook": codebook_identity(options.codebook), "factors": list(options.factors)}
    values["nuisance"] = list(options.nuisance)
    values["layout"] = options.layout and Layout(options.layout).identity
    always = {"objective": options.objective, "classifier": classifier}
    return always | {name: values[name] for name in reads(options)}


def make_loss(
    options: SwapOptions, shape: Shape, prototypes: list[list[float]], strength: dict[str, Any]
) -> nn.Module:
    """Build the loss from already scaled `prototypes`. `strength` overrides its loss weights."""
    scale = None if options.scale is None else 1.0
    return plan_of(options, codebook=prototypes or "auto", scale=scale, **strength).loss(shape)


def make_codebook(options: SwapOptions, shape: Shape) -> Tensor:
    """Return the class prototypes, with a row for each of the recipe's label indices."""
    if shape.class_dim < 1:
        raise InputError(
            f"The factors take {shape.factor_dim} dimensions, and the embedding has only "
            f"{shape.dim}, so none is left for the classes. Use fewer factors."
        )
    if not is_built_in(options.codebook) or shape.num_classes < _CACHED_FROM:
        return class_prototypes(shape, options).codes
    store = Store(cache_folder(options) / "codebooks", code_digest(codebooks))
    sizes = shape.num_classes, shape.class_dim
    key = [options.codebook, *sizes, options.scale, options.seed, digest(shape.names)]
    rows = store.get(key)
    if rows is None:
        rows = class_prototypes(shape, options).codes.numpy()
        store.put(key, rows)
    return torch.tensor(rows)


def cache_folder(options: SwapOptions) -> Path:
    return Path(options.cache_folder or user_cache()).expanduser()
