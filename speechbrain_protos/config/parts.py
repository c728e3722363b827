"""Edits that put one part into a recipe, and keep its `modules` and its checkpointer in step."""

import re
from functools import cache
from pathlib import Path

from speechbrain_protos.config import nodes
from speechbrain_protos.config.document import Document

LOBE_PARTS = ("compute_features", "mean_var_norm")
LINEAR = ("Linear", "LinearHead", "NormedHead")


@cache
def part(name: str) -> Document:
    """One of the parts in `parts.yaml`."""
    text = Path(__file__).with_name("parts.yaml").read_text(encoding="utf-8")
    _, *pieces = re.split(r"^--- # (\w+)\n", text, flags=re.MULTILINE)
    return Document(pieces[pieces.index(name) + 1].strip())


def add_part(recipe: Document, name: str) -> None:
    """A loss, an extractor or a space of the part's class keeps what the recipe wrote for it."""
    new = part(name)
    for key in new:
        is_same = recipe.class_name(key) == new.class_name(key) and recipe.is_ours(key)
        if is_same and key in ("space", "compute_cost"):
            add_arguments(recipe, key, {k: argument_text(new, key, k) for k in new.arguments(key)})
        elif key not in recipe or (new.class_name(key) and not (is_same and key == "prototypes")):
            recipe.take(new, [key])
    if "out_n_neurons" not in recipe:
        recipe.put("out_n_neurons: 2  # the run sets it to the number of classes")
    if "seed" in new.referenced() and "seed" not in recipe:
        recipe.set("seed", 0)


def argument_text(document: Document, key: str, argument: str) -> str:
    """The YAML of one argument, as it is written."""
    node = document.arguments(key)[argument]
    return document.entry(key)[node.start_mark.index : node.end_mark.index]


def add_arguments(recipe: Document, key: str, arguments: dict[str, str]) -> None:
    """Give an object those of these arguments that it lacks, unless it lists its own by place."""
    missing = {k: v for k, v in arguments.items() if k not in recipe.arguments(key)}
    if missing and (recipe.arguments(key) or not recipe.node(key).value):
        recipe.set_arguments(key, "".join(f"{k}: {v}\n" for k, v in missing.items()))


def add_module(recipe: Document, key: str) -> None:
    recipe.set_arguments("modules", f"{key}: !ref <{key}>")


def add_module_lr(recipe: Document, module: str, rate: str) -> None:
    if "module_lrs" not in recipe:
        recipe.put("module_lrs: null", after="opt_class")
    recipe.set_arguments("module_lrs", f"{module}: {rate}")


def remove_modules(recipe: Document, *keys: str) -> None:
    recipe.remove_arguments("modules", *keys)
    recipe.remove_arguments("checkpointer", *keys, under="recoverables")


def has_lobes(recipe: Document) -> bool:
    """Whether SpeechBrain's three modules are the encoder, with nothing of ours around them."""
    return "compute_features" in recipe.arguments("modules")


def encoder_key(recipe: Document) -> str:
    is_projected = recipe.class_name("embedding_model") == "ProjectedEncoder"
    return "encoder" if is_projected else "embedding_model"


def add_projection(recipe: Document) -> None:
    """Make the `embedding_model` the encoder of a `ProjectedEncoder`, unless it is one."""
    if encoder_key(recipe) == "encoder":
        return
    if has_lobes(recipe):
        recipe.move("embedding_model", "embedding_lobe")
        recipe.put("encoder: !new:speechbrain_protos.encoders.LobeEncoder", "embedding_lobe")
        lobes = {name: f"!ref <{name}>" for name in LOBE_PARTS if not recipe.is_null(name)}
        add_arguments(recipe, "encoder", lobes | {"embedding_model": "!ref <embedding_lobe>"})
        remove_modules(recipe, *LOBE_PARTS)
        recipe.substitute("<embedding_size>", "<embedding_model.dim>")
    else:
        recipe.move("embedding_model", "encoder")
    add_part(recipe, "projection")
    recipe.substitute(
        r"(?m)^( +)embedding_model: (?=!ref <encoder_lr>)", r"\1embedding_model.encoder: "
    )


def add_augmentation(recipe: Document, key: str, stage: str, first: bool) -> None:
    """Add the part `stage` to `wav_augment` or `fea_augment`, before or after what that does."""
    add_part(recipe, stage)
    if recipe.is_null(key):
        recipe.put(f"{key}: !ref <{stage}>")
        return
    others = recipe.line(key)
    if nodes.is_object(recipe.node(key)):
        recipe.move(key, f"{key}_without_{stage}")
        others = f"!ref <{key}_without_{stage}>"
    stages = [f"!ref <{stage}>", others] if first else [others, f"!ref <{stage}>"]
    recipe.put(f"{key}: !new:speechbrain_protos.Augmentations [{', '.join(stages)}]")
