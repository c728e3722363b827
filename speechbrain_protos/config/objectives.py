"""`--objective`, `--layout` and `--nuisance`, as edits to a recipe's loss and classifier."""

from collections.abc import Mapping
from typing import Any

import yaml

from speechbrain_protos.config import parts
from speechbrain_protos.config.document import Document
from speechbrain_protos.config.parts import add_arguments, add_part, part
from speechbrain_protos.errors import InputError, unknown_name

_METRICS = {"glvq": "identity", "grlvq": "diagonal", "gmlvq": "full", "lgmlvq": "local"}

OBJECTIVES: dict[str, list[str]] = yaml.safe_load(str(part("objectives")))
# The prosody branch is tiny and trained from scratch. At a lower rate it does not converge, and a
# very low pitch gets a negative "high".
_PROSODY_LRS = {"factor_branch.prosody": "0.001", "factor_branch.prosody_coder": "0.01"}
_NEEDED_BY_EPOCHS = ("opt_class", "lr_annealing", "epoch_counter", "checkpointer", "fea_augment")


def class_names(objective: str) -> dict[str, str]:
    """The class of each object that the objective writes."""
    if objective not in OBJECTIVES:
        raise unknown_name("objective", objective, OBJECTIVES)
    written = map(part, OBJECTIVES[objective])
    return {key: one.class_name(key) for one in written for key in one if one.class_name(key)}


def built_loss(objective: str, values: Mapping[str, Any]) -> Any:
    """The loss of an objective that writes nothing else. The value `dim` is the embedding's."""
    recipe = part(OBJECTIVES[objective][-1]).copy()
    recipe.substitute(r"<embedding_model\.dim>", "<dim>")
    for key, value in values.items():
        recipe.set(key, value)
    return recipe.value("compute_cost")


def objective_with(loss: str) -> str | None:
    """The usual objective whose loss has this class name."""
    if loss == "RelativeDistanceLoss":
        return "gmlvq"
    return next((name for name in OBJECTIVES if class_names(name)["compute_cost"] == loss), None)


def set_objective(recipe: Document, name: str) -> None:
    """Replace the loss, and the classifier if it must be another. `set_space` must follow."""
    written = class_names(name)
    solver = recipe.class_name("solver").replace("solve_targets", "solve_ridge")
    if solver not in ("", f"solve_{name}"):
        raise InputError(
            f"This file has a solver in place of an optimiser, so it can't train {name}. Give "
            "--objective to the command or the file that it came from."
        )
    if has_wrapped_loss(recipe):
        recipe.move("class_cost", "compute_cost")
    if not _weight_suits(recipe, written["compute_cost"]):
        recipe.remove("weight")
    if "space" not in written or name == "named" or "measured" in recipe.arguments("space"):
        recipe.remove_arguments("space", *part("learnt_factors").arguments("space"), "measured")
    recipe.remove_arguments("embedding_model", "variational")
    if recipe.class_name("classifier") in parts.LINEAR:
        recipe.remove_arguments("classifier", "variational")
    else:
        add_part(recipe, "linear_head")

    # An extractor of the user's own serves any objective that has one.
    own = (
        recipe.copy()
        if recipe.class_name("prototypes") and not recipe.is_ours("prototypes")
        else None
    )
    for one in OBJECTIVES[name]:
        add_part(recipe, one)
    if own:
        recipe.take(own, ["prototypes"])
    if "prototypes" in recipe.arguments("compute_cost"):
        recipe.set_arguments("compute_cost", "prototypes: !ref <prototypes>")
    parts.add_module(recipe, "compute_cost")

    if name in _METRICS:
        recipe.set_arguments("classifier", f"metric: {_METRICS[name]}")
        if name in ("glvq", "grlvq"):
            recipe.remove_arguments("classifier", "rank")
    elif name == "variational":
        parts.add_projection(recipe)
        if not recipe.is_ours("classifier"):
            add_part(recipe, "linear_head")
        for key in ("embedding_model", "classifier"):
            recipe.set_arguments(key, "variational: True")
    elif name == "ridge":
        parts.add_projection(recipe)
        recipe.set_arguments("embedding_model", "{hidden_dim: 0, dropout: 0, always_linear: True}")
        add_part(recipe, "linear_head")
        recipe.set_arguments("classifier", "bias: True")
        recipe.remove_arguments("compute_cost", "weight", "label_smoothing")
        _remove_epochs(recipe)


def use_factors_alone(recipe: Document) -> None:
    """`named` with no free dimensions, which needs no encoder."""
    add_part(recipe, "factors_alone")
    recipe.remove_arguments("space", "layout")
    recipe.remove_arguments("compute_cost", "label_smoothing")
    parts.remove_modules(recipe, "factor_branch", *parts.LOBE_PARTS)
    _remove_epochs(recipe)


def fix_lvq_prototypes(recipe: Document) -> None:
    add_part(recipe, "class_prototypes")
    recipe.set_arguments("classifier", "codes: !ref <prototypes.codes>")


def has_wrapped_loss(recipe: Document) -> bool:
    """Whether `compute_cost` allows for a nuisance, and the objective's loss is `class_cost`."""
    return recipe.class_name("compute_cost") == "NuisanceLoss"


def has_factors(recipe: Document) -> bool:
    return "factors" in recipe.arguments("space")


def takes_layout(recipe: Document) -> bool:
    """Whether the loss pulls towards prototypes that can make room for named dimensions."""
    is_pull = recipe.class_name("compute_cost") in ("PrototypeLoss", "VariationalLoss")
    return is_pull and (
        _follows_embedding(recipe) or recipe.class_name("prototypes") == "FactorPrototypes"
    )


def _add_to_space(recipe: Document, key: str) -> None:
    if "space" not in recipe:
        recipe.put("space: !new:speechbrain_protos.Space")
    recipe.set_arguments("space", f"{key}: !ref <{key}>")


def set_space(recipe: Document, values: Mapping[str, Any]) -> None:
    """Apply the shortcuts to the named dimensions that are among these values."""
    if takes_layout(recipe):
        if values.get("init_from") and "layout" not in values and recipe.is_null("layout"):
            _use_layout_of_model(recipe, values["init_from"])
        elif values.get("layout"):
            _add_to_space(recipe, "layout")
    if values.get("nuisance"):
        _add_to_space(recipe, "nuisance")
    if values.get("free_dim") == 0 and "measured" in recipe.arguments("space"):
        use_factors_alone(recipe)
        recipe.remove("free_dim")
    elif values.keys() & {"objective", "layout", "nuisance", "init_from"}:
        _connect_space(recipe)


def _use_layout_of_model(recipe: Document, source: str) -> None:
    from speechbrain_protos.model.folder import locate, read_description
    from speechbrain_protos.runtime.factor_coding import layout_of

    if layout_of(read_description(locate(source)).factors):
        recipe.put("layout: !ref <init_from>  # the model's own")
        _add_to_space(recipe, "layout")


def _connect_space(recipe: Document) -> None:
    """Give the recipe's `space` to each object that must know of the named dimensions."""
    if "space" not in recipe or has_wrapped_loss(recipe):
        return
    if not takes_layout(recipe):
        recipe.remove_arguments("space", "layout")
    parts.add_projection(recipe)
    recipe.set_arguments("embedding_model", "space: !ref <space>")
    if recipe.class_name("classifier") in ("Linear", "NormedHead"):
        add_part(recipe, "linear_head")
    if recipe.class_name("classifier") in ("LinearHead", "TargetHead"):
        recipe.set_arguments("classifier", "space: !ref <space>")
    if has_factors(recipe):
        add_part(recipe, "factor_branch")
        parts.add_module(recipe, "factor_branch")
    else:
        parts.remove_modules(recipe, "factor_branch")
    if "prosody_branch" in recipe.arguments("space"):
        for name, rate in _PROSODY_LRS.items():
            if name not in recipe.arguments("module_lrs"):
                parts.add_module_lr(recipe, name, rate)
    else:
        recipe.remove_arguments("module_lrs", *_PROSODY_LRS)

    unclassified = recipe.arguments("space").keys() & {"layout", "nuisance"}
    if takes_layout(recipe) and (unclassified or has_factors(recipe)):
        _connect_prototypes(recipe, has_layout=bool(unclassified))
    if "nuisance" in unclassified and (has_factors(recipe) or not recipe.value("freeze")):
        # Otherwise the classifier reads only cached vectors, which are corrected instead.
        recipe.move("compute_cost", "class_cost")
        recipe.substitute(r"<compute_cost\.", "<class_cost.")
        add_part(recipe, "nuisance_loss")
        parts.add_module(recipe, "compute_cost")


def _connect_prototypes(recipe: Document, has_layout: bool) -> None:
    weights = ["factor_weight"]
    if recipe.class_name("prototypes") == "FactorPrototypes":
        weights.append("free_weight")
    else:
        recipe.set_arguments("prototypes", "dim: !ref <embedding_model.class_dim>")
        add_part(recipe, "joint_prototypes")
        recipe.set_arguments("compute_cost", "prototypes: !ref <joint_prototypes>")
    if "solver" in recipe:
        return
    for name in weights:
        if name not in recipe:
            recipe.set(name, None)
    if has_layout and recipe.is_null("factor_weight"):
        recipe.set("factor_weight", 1.0)  # whatever `weight` is
    add_arguments(recipe, "compute_cost", {name: f"!ref <{name}>" for name in weights})


def _weight_suits(recipe: Document, loss: str) -> bool:
    """Whether the recipe's `weight` was chosen for the term that this loss would give it to."""
    used = recipe.references("compute_cost")
    is_of_pull = "prototypes" in used or "weight" not in used
    return recipe.class_name("compute_cost") == loss or (is_of_pull and loss == "PrototypeLoss")


def _follows_embedding(recipe: Document) -> bool:
    size = recipe.arguments("prototypes").get("dim")
    is_reference = size is not None and str(size.value).startswith("<embedding_")
    return recipe.class_name("prototypes") == "ClassPrototypes" and is_reference


def _remove_epochs(recipe: Document) -> None:
    """The keys stay, as null, for a script that reads them."""
    recipe.remove("module_lrs")
    for key in _NEEDED_BY_EPOCHS:
        recipe.put(f"{key}: null")
