"""Completing a short file: its entries go into a preset, a whole file of `recipes/AudioFolder`."""

from pathlib import Path
from typing import Any

import yaml

from speechbrain_protos.config import nodes, objectives, parts
from speechbrain_protos.config.document import Document
from speechbrain_protos.config.fields import RECIPES
from speechbrain_protos.config.parts import LOBE_PARTS, add_arguments, add_part, argument_text, part
from speechbrain_protos.encoders import ENCODERS
from speechbrain_protos.errors import InputError, unknown_name

PRESETS = RECIPES / "AudioFolder/hparams"
_CLASSES, _DIM, _KIND = "!ref <out_n_neurons>", "!ref <embedding_model.dim>", "!ref <multi_label>"
# The arguments that a short file's objects may leave out, since they depend on the data.
_SIZES = {
    "ClassPrototypes": {"num_classes": _CLASSES, "dim": _DIM, "labels": "!ref <labels>"},
    "FactorPrototypes": {"factor_dim": "!ref <space.factor_dim>", "dim": _DIM},
    "Mixup": {"num_classes": _CLASSES, "multi_label": _KIND},
} | {
    part(name).class_name("compute_cost"): {"multi_label": _KIND}
    for *_, name in objectives.OBJECTIVES.values()
    if "multi_label" in part(name)
}


def is_whole(file: Document) -> bool:
    """Whether the file makes all of a Brain's arguments itself."""
    has_modules = {"embedding_model", "classifier"} <= file.arguments("modules").keys()
    return has_modules and all(
        key in file for key in ("opt_class", "epoch_counter", "checkpointer")
    )


def preset_file(encoder: str) -> Path:
    if encoder not in ENCODERS:
        raise unknown_name("encoder", encoder, ENCODERS)
    return PRESETS / f"{encoder}.yaml"


def encoder_name(recipe: Document, key: str) -> str | None:
    """The name of the encoder under this key, if it is one of ours."""
    names = {kind: name for name, kind in ENCODERS.items()}
    return names.get(recipe.class_name(key)) if recipe.is_ours(key) else None


def like_model(source: str, given: set[str]) -> dict[str, Any]:
    """Overrides that give a preset the network of a trained model."""
    from speechbrain_protos.model.folder import locate, read_description  # these import torch
    from speechbrain_protos.runtime.factor_coding import layout_of

    description = read_description(locate(source))
    shape = description.architecture
    like: dict[str, Any] = {"freeze": shape.encoder.frozen, "hidden_dim": shape.hidden_dim}
    like["encoder"] = shape.encoder.name if shape.encoder.name in ENCODERS else "ecapa"
    if not description.has_factors and not {"objective", "layout"} & given:
        kept = shape.dim - shape.layout_dim + sum(f.width for f in layout_of(description.factors))
        like["embedding_dim"] = kept if shape.projected else None
    return like


def refuse_contradictions(short: Document) -> None:
    if all(
        key in short for key in ("objective", "compute_cost", "embedding_model", "checkpointer")
    ):
        raise InputError(
            f"{short.path} is a copy of a paper's recipe from version 0.3.0, which is no longer "
            "read. CHANGELOG.md has the upgrade step: copy the recipe again, and repeat your edits."
        )
    if short.makes_object("loss") and "compute_cost" not in short:
        raise InputError("The loss's key is compute_cost, as in SpeechBrain. Rename loss to that.")
    if not (short.is_null("encoder") or short.is_null("embedding_model")):
        raise InputError("Give encoder or embedding_model, and not both.")
    objective = short.value("objective")
    written = objectives.class_names(objective) if objective else {}
    # A user's own loss may serve an objective that also brings a space or a classifier.
    is_only_a_loss = written.keys() <= {"prototypes", "compute_cost"}
    for key, name in written.items():
        is_own_loss = key == "compute_cost" and is_only_a_loss and short.class_name(key)
        is_given = is_own_loss or (key != "classifier" and short.is_ours(key))
        if is_given and short.class_name(key) != name:
            raise InputError(
                f"The objective {objective} has a {name} as {key}, and the file gives a "
                f"{short.class_name(key)}. Leave out one of the two."
            )


def completed(short: Document) -> Document:
    """The preset that suits a short file, with that file's objective and objects."""
    short = short.copy()
    own_modules = _lift_modules(short)
    key = "encoder" if short.is_null("embedding_model") else "embedding_model"
    recipe = Document.read(preset_file(_preset_name(short, key)))
    recipe.path = short.path
    loss = short.class_name("compute_cost") if short.is_ours("compute_cost") else ""
    objective = short.value("objective") or objectives.objective_with(loss)

    if key == "embedding_model":
        _use_embedding_model(recipe, short)
    elif short.makes_object("encoder"):
        recipe.take(short, ["encoder"])
    if encoder_name(short, key):
        _connect_encoder(recipe, key)
    if objective:
        objectives.set_objective(recipe, objective)
    if "AngularMargin" in short.line("compute_cost") and not loss:
        add_part(recipe, "cosines")
    if not short.is_null("opt_class"):  # it alone sets the learning rates
        recipe.put("lr_annealing: null\nencoder_lr: null")

    skipped = {"encoder", "embedding_model", "modules", "dataloader_options"}
    skipped |= {
        name for name in ("classifier", "compute_cost", "prototypes") if short.is_null(name)
    }
    recipe.take(short, [name for name in short if name not in skipped])
    for name in short.arguments("dataloader_options"):
        text = argument_text(short, "dataloader_options", name)
        recipe.set_arguments("dataloader_options", f"{name}: {text}")
    if not short.is_null("opt_class") and short.class_name("opt_class"):
        add_arguments(recipe, "opt_class", {"lr": "!ref <lr>"})
    if not recipe.node("compute_cost").tag.startswith("!new:"):  # a function is no module
        parts.remove_modules(recipe, "compute_cost")
    for name in own_modules:
        parts.add_module(recipe, name)
    for name in short:
        if name in recipe:
            _add_sizes(recipe, name)
    return recipe


def _preset_name(short: Document, key: str) -> str:
    if not short.makes_object(key):
        return str(short.value("encoder") or "whisper")
    name = encoder_name(short, key)
    if name or "compute_features" in short:
        return name or "ecapa"
    # Only an encoder of the user's own can say whether it has pretrained weights.
    return "whisper" if getattr(short.value(key), "pretrained", False) else "ecapa"


def _lift_modules(short: Document) -> list[str]:
    """Give each entry of the file's `modules` a key of its own, and return the keys."""
    modules = short.arguments("modules")
    for name, node in modules.items():
        if (node.tag, node.value) == ("!ref", f"<{name}>"):
            continue
        if name in short:
            raise InputError(
                f"modules has another {name} than the key {name}. Keep one of the two."
            )
        short.put(nodes.document({name: node}))
    return [
        name for name in modules if name not in ("embedding_model", "compute_cost", *LOBE_PARTS)
    ]


def _use_embedding_model(recipe: Document, short: Document) -> None:
    """As in SpeechBrain, it is trained, nothing follows it, and it hears the clips as they are."""
    recipe.remove("embedding_model", "embedding_dim", "hidden_dim", "dropout", "freeze")
    recipe.remove("mixup", "mixup_augment", "spec_augment", *parts.part("spec_augment"))
    recipe.move("encoder", "embedding_model")
    recipe.take(short, ["embedding_model"])
    recipe.substitute(r"embedding_model\.encoder:", "embedding_model:")
    for key, value in {"views": 0, "find_sound": False, "balance": False}.items():
        recipe.set(key, value)
    recipe.put("fea_augment: null")
    for name in LOBE_PARTS:
        if not short.is_null(name):
            parts.add_module(recipe, name)


def _connect_encoder(recipe: Document, key: str) -> None:
    """Let `--tiny` and `--encoder_source` reach one of our encoders."""
    source = recipe.arguments(key).get("source")
    if source is not None and source.value != "<encoder_source>":
        recipe.put(f"encoder_source: {argument_text(recipe, key, 'source')}")
        recipe.remove_arguments(key, "source")
    add_arguments(recipe, key, {"source": "!ref <encoder_source>", "tiny": "!ref <tiny>"})


def _add_sizes(recipe: Document, key: str) -> None:
    """Write out the sizes that our objects in this entry leave to the run."""
    entry = nodes.top_level(recipe.entry(key))
    nested = list(nodes.walk(entry[key]))[1:]
    for node in nested:
        if isinstance(node, yaml.MappingNode):
            given = {name.value for name, _ in node.value}
            missing = (f"{k}: {v}" for k, v in _sizes_of(node).items() if k not in given)
            node.value += [nodes.read(line).value[0] for line in missing]
    if any(map(_sizes_of, nested)):
        recipe.put(nodes.document(entry))
    add_arguments(recipe, key, _sizes_of(entry[key]))


def _sizes_of(node: yaml.Node) -> dict[str, str]:
    name = nodes.dotted_name(node)
    return _SIZES.get(name.rpartition(".")[2], {}) if name.startswith("speechbrain_protos.") else {}
