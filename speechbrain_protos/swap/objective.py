"""Set up an objective for a recipe: the options that it uses, its prototypes and its loss."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from speechbrain_protos import losses
from speechbrain_protos.config.fields import user_cache
from speechbrain_protos.config.objectives import OBJECTIVES, built_loss, class_names
from speechbrain_protos.data.store import Store
from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.factors.layout import Layout
from speechbrain_protos.factors.space import Space, widths_of
from speechbrain_protos.files import code_digest, digest
from speechbrain_protos.losses.base import Loss
from speechbrain_protos.losses.prototype import FACTOR_WEIGHT
from speechbrain_protos.needs import ONE_LABEL, Part, refuse_conflicts
from speechbrain_protos.prototypes import (
    ClassPrototypes,
    FactorPrototypes,
    JointPrototypes,
    codebooks,
)
from speechbrain_protos.prototypes.by_name import is_run
from speechbrain_protos.prototypes.classes import codebook_identity, codebook_part, is_built_in
from speechbrain_protos.runtime.factor_coding import Factor
from speechbrain_protos.swap.options import (
    NONE,
    OWN_PARTS,
    REPLACING,
    SUPPORTED,
    WITH_ANY_OBJECTIVE,
    SwapOptions,
    class_name,
)
from speechbrain_protos.tasks.classes import ClassTask

_CACHED_FROM = 256  # classes; smaller codebooks are made in a moment
_ALWAYS_READ = ("objective", "classifier", "label_key", "cosine_scale")
_CODEBOOK = {"codebook", "scale", "seed"}
_PULL = {"prototypes", "weight", "layout"}
# The options of each objective's own loss.
_READS = {
    "prototypes": _PULL | _CODEBOOK,
    "joint": _PULL | _CODEBOOK | {"factor_weight"},
    "factors": _PULL | {"factor_weight"},
    "center": {"weight"},
    "opl": {"weight"},
}


class Shape(NamedTuple):
    """The sizes that the recipe's first batch shows."""

    task: ClassTask
    dim: int
    names: Sequence[str] = ()  # the class names, if the recipe has any
    factor_dim: int = 0
    layout_dim: int = 0

    @property
    def num_classes(self) -> int:
        return len(self.task.names)

    @property
    def class_dim(self) -> int:
        return self.dim - self.factor_dim

    def with_factors(self, factors: Sequence[Factor]) -> "Shape":
        """Return the shape with these factors in its first dimensions."""
        widths = widths_of(factors, self.dim)
        return self._replace(factor_dim=widths["factor_dim"], layout_dim=widths["layout_dim"])


def checked(options: SwapOptions) -> SwapOptions:
    """Refuse bad options now, before the recipe spends time preparing its data."""
    objective = options.objective
    if objective not in (*OBJECTIVES, NONE):
        raise unknown_name("objective", objective, SUPPORTED)
    needs_network = getattr(options.loss, "needs_classifier", "") or isinstance(
        options.loss, losses.VariationalLoss
    )
    if objective not in SUPPORTED or needs_network:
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


def space_of(options: SwapOptions) -> Space:
    """From the options of the same names, where they have an effect."""
    names = {field.name for field in fields(Space)}
    return Space(**{name: getattr(options, name) for name in reads(options) if name in names})


def check_parts(options: SwapOptions, task: ClassTask) -> None:
    """Refuse what has no meaning for the recipe's labels."""
    parts = [Part.of("The data", task), *space_of(options).parts(adjusts_logits=True)]
    if "loss" in reads(options):
        parts.append(Part.of(f"The loss {class_name(options.loss)}", options.loss))
    if "codebook" in reads(options):
        parts.append(codebook_part(options.codebook))
    refuse_conflicts(parts)


def uses_factors(options: SwapOptions) -> bool:
    return options.objective in ("factors", "joint")


def reads(options: SwapOptions) -> list[str]:
    """Return the names of the options that affect this swap's training."""
    if options.objective == NONE:
        return []
    names = set() if options.loss else set(_READS.get(options.objective, ()))
    if options.prototypes is not None:
        names -= {*_CODEBOOK, "layout"}
    if is_run(options.codebook):
        names -= {"scale"}
    if "layout" in names and options.layout is not None:
        names |= {"factor_weight"}
    names |= WITH_ANY_OBJECTIVE
    names |= {"factors", "factor_levels", "audio_key"} if uses_factors(options) else set()
    names |= {"cosine_scale"} if options.objective in REPLACING or options.loss else set()
    return [name for name in SwapOptions.model_fields if name in names]


def ignored(options: SwapOptions) -> list[str]:
    """Options that were set, and that this swap has no use for."""
    return [name for name in options.given() if not has_effect(name, options)]


def has_effect(name: str, options: SwapOptions) -> bool:
    return name in (*reads(options), *_ALWAYS_READ)


def identity(options: SwapOptions, classifier: str) -> dict[str, Any]:
    """Return the options that must not change when the run is resumed."""
    values = dict(options) | {name: class_name(getattr(options, name)) for name in OWN_PARTS}
    values |= {name: list(value) for name, value in values.items() if isinstance(value, tuple)}
    values["codebook"] = codebook_identity(options.codebook)
    values["layout"] = options.layout and Layout(options.layout).identity
    always = {"objective": options.objective, "classifier": classifier}
    return always | {name: values[name] for name in reads(options)}


def make_loss(
    options: SwapOptions, shape: Shape, prototypes: list[list[float]], strength: dict[str, Any]
) -> nn.Module:
    """Build the loss from already scaled `prototypes`. `strength` overrides its loss weights."""
    if options.loss is not None:
        if isinstance(options.loss, Loss) and ONE_LABEL in options.loss.task.needs:  # its default
            options.loss.task = shape.task
        return options.loss
    weight = strength.get("weight", options.weight)
    of_task = shape.task.recipe_keys
    if "prototypes" not in class_names(options.objective):
        sizes = {"out_n_neurons": shape.num_classes, "dim": shape.dim}
        return built_loss(options.objective, {"weight": weight, **sizes, **of_task})

    factor_weight = strength.get("factor_weight", options.factor_weight)
    is_scaled = weight is None and options.scale is not None and "scale" in reads(options)
    if factor_weight is None and (shape.layout_dim or is_scaled):
        factor_weight = FACTOR_WEIGHT
    return losses.PrototypeLoss(
        options.prototypes or _extractor(options, shape, prototypes),
        "1/k" if is_scaled else weight,  # a scale asks for the paper's loss
        factor_weight=factor_weight,
        strength=strength.get("strength"),
        **of_task,
    )


def _extractor(options: SwapOptions, shape: Shape, rows: list[list[float]]) -> nn.Module:
    if options.objective == "factors":
        return FactorPrototypes(shape.factor_dim, shape.dim)
    classes = ClassPrototypes(shape.num_classes, shape.class_dim, rows)
    return JointPrototypes(shape.factor_dim, classes) if shape.factor_dim else classes


def _class_rows(options: SwapOptions, shape: Shape) -> Tensor:
    how = options.codebook, options.scale, options.seed, shape.names
    return ClassPrototypes(shape.num_classes, shape.class_dim, *how).codes


def make_codebook(options: SwapOptions, shape: Shape) -> Tensor:
    """Return the class prototypes, with a row for each of the recipe's label indices."""
    if shape.class_dim < 1:
        raise InputError(
            f"The factors take {shape.factor_dim} dimensions, and the embedding has only "
            f"{shape.dim}, so none is left for the classes. Use fewer factors."
        )
    if not is_built_in(options.codebook) or shape.num_classes < _CACHED_FROM:
        return _class_rows(options, shape)
    store = Store(cache_folder(options) / "codebooks", code_digest(codebooks))
    sizes = shape.num_classes, shape.class_dim
    key = [options.codebook, *sizes, options.scale, options.seed, digest(shape.names)]
    rows = store.get(key)
    if rows is None:
        rows = _class_rows(options, shape).numpy()
        store.put(key, rows)
    return torch.tensor(rows)


def cache_folder(options: SwapOptions) -> Path:
    return Path(options.cache_folder or user_cache()).expanduser()
