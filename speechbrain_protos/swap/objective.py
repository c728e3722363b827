"""A row of the table of objectives, fitted to a recipe: what it reads, its prototypes, its loss."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from speechbrain_protos.config.settings import Settings, user_cache
from speechbrain_protos.data.store import Store
from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.factors.layout import Layout
from speechbrain_protos.files import code_digest
from speechbrain_protos.losses import CenterLoss
from speechbrain_protos.model.objectives import OBJECTIVES, Shape, class_prototypes, multiplier
from speechbrain_protos.model.plan import Plan
from speechbrain_protos.prototypes import codebooks
from speechbrain_protos.prototypes.by_name import NamedCodebook, is_named, read_codebook
from speechbrain_protos.prototypes.classes import codebook_identity, is_built_in
from speechbrain_protos.swap.discover import numbered
from speechbrain_protos.swap.options import (
    NONE,
    OWN_PARTS,
    REPLACING,
    SUPPORTED,
    SwapOptions,
    class_name,
)
from speechbrain_protos.swap.strength import Reach

CENTER_RATE = 0.5  # Wen et al.'s α
_CACHED_FROM = 256  # classes; smaller codebooks are made in a moment
_ALWAYS_READ = ("objective", "classifier", "label_key", "cosine_scale")


def checked(options: SwapOptions) -> SwapOptions:
    """Refuse now what could only fail once the recipe has prepared its data."""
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
    codebook_identity(options.codebook)  # reads it
    if options.layout is not None:
        Layout(options.layout)
    return options


def plan_of(options: SwapOptions, **changes: Any) -> Plan:
    """As `train` would plan it, with its defaults for the settings that the swap lacks."""
    return Plan(Settings.model_construct(**dict(options) | changes))


def uses_factors(options: SwapOptions) -> bool:
    return options.objective != NONE and plan_of(options).has_factors


def reads(options: SwapOptions) -> list[str]:
    """The options that this swap's training depends on."""
    if options.objective == NONE:
        return []
    names = plan_of(options).reads - {"objective"}
    names |= {"audio_key"} if uses_factors(options) else set()
    names |= {"cosine_scale"} if options.objective in REPLACING or options.loss else set()
    return [name for name in SwapOptions.model_fields if name in names]


def ignored(options: SwapOptions) -> list[str]:
    """Options that were set, and that this swap has no use for."""
    return [name for name in options.given() if not has_effect(name, options)]


def has_effect(name: str, options: SwapOptions) -> bool:
    # A scale that is given also stops the swap from choosing the weight.
    stops_tuning = name == "scale" and options.can_tune and options.weight is None
    return name in (*reads(options), *_ALWAYS_READ) or stops_tuning


def identity(options: SwapOptions, classifier: str) -> dict[str, Any]:
    """What a resumed run must keep."""
    values = dict(options) | {name: class_name(getattr(options, name)) for name in OWN_PARTS}
    values |= {"codebook": codebook_identity(options.codebook), "factors": list(options.factors)}
    values |= {"scale": "chosen", "weight": "chosen"} if options.is_tuned else {}
    values["layout"] = options.layout and Layout(options.layout).identity
    own = {"objective": options.objective, "classifier": classifier}
    return own | {name: values[name] for name in reads(options)}


def make_loss(
    options: SwapOptions, shape: Shape, codebook: list[list[float]], weight: float | None
) -> nn.Module:
    changes = {"codebook": codebook or "auto", "scale": 1.0, "weight": weight}
    if options.factor_weight is None:  # at 1/k, a few dimensions among hundreds learn nothing
        changes["factor_weight"] = 1.0 if weight is None else weight
    loss = plan_of(options, **changes).loss(shape)
    if isinstance(loss, CenterLoss) and loss is not options.loss:
        # Then it doesn't matter what the recipe's optimisers hold.
        return CenterLoss(shape.num_classes, shape.dim, loss.weight, rate=CENTER_RATE)
    return loss


def make_codebook(options: SwapOptions, shape: Shape, reach: Reach) -> Tensor:
    """The class prototypes, in the order of the recipe's labels, which may have no names."""
    codebook, names, dim = options.codebook, shape.names, shape.class_dim
    if dim < 1:
        raise InputError(
            f"The factors take {shape.factor_dim} dimensions, and the embedding has only "
            f"{shape.dim}, so none is left for the classes. Use fewer factors."
        )
    times = multiplier(shape, codebook, options.scale)
    if is_built_in(codebook):
        if options.is_tuned:
            times = reach.length
            codebook = "nonnegative" if reach.nonnegative and codebook == "auto" else codebook
        # The rows go to the names in sorted order, however the recipe numbers them.
        known = NamedCodebook(sorted(names), _built_in(options, codebook, shape))
    elif is_named(codebook):
        known = read_codebook(codebook)
    else:
        return class_prototypes(shape, codebook, times, options.seed).codes
    known = known if names else known._replace(names=[])
    return times * known.rows_for(names or numbered(shape.num_classes), dim, reach.nonnegative)


def cache_folder(options: SwapOptions) -> Path:
    return Path(options.cache_folder or user_cache()).expanduser()


def _built_in(options: SwapOptions, name: str, shape: Shape) -> Tensor:
    """Runs share the codebooks that are slow to make."""
    if shape.num_classes < _CACHED_FROM:
        return class_prototypes(shape, name, 1.0, options.seed).codes
    store = Store(cache_folder(options) / "codebooks", code_digest(codebooks))
    key = [name, shape.num_classes, shape.class_dim, options.seed]
    if (rows := store.get(key)) is None:
        store.put(key, rows := class_prototypes(shape, name, 1.0, options.seed).codes.numpy())
    return torch.tensor(rows)
