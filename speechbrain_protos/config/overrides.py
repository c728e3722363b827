"""Applying overrides to a whole recipe, once, before it is loaded.

Most set a key that the recipe's objects refer to. If none does, or if the override is a shortcut,
the objects are rewritten, so that the file shows what will train.
"""

import inspect
from collections.abc import Mapping
from typing import Any

from speechbrain_protos.config import nodes, objectives, parts, presets
from speechbrain_protos.config.document import Document
from speechbrain_protos.config.parts import add_part, encoder_key
from speechbrain_protos.config.settings import FLAGS, Settings, Shortcuts
from speechbrain_protos.config.targets import set_targets
from speechbrain_protos.config.yaml_text import as_yaml, one_line
from speechbrain_protos.encoders import ENCODERS, encoder_class
from speechbrain_protos.errors import InputError, unknown_name

# The keys that a run or its Brain reads. Any other must be referred to, or read by a user's code.
READ_BY_THE_RUN = {
    *Settings.model_fields,
    *("modules", "space", "solver", "compute_cost", "wav_augment", "fea_augment"),
    *("opt_class", "module_lrs", "lr_annealing", "epoch_counter", "dataloader_options"),
    *("checkpointer", "train_logger"),
}
_PROJECTION = ("freeze", "embedding_dim", "hidden_dim", "dropout")
_MASKS = ("frequency_mask", "time_mask", "time_shift", "noise")


def in_use(recipe: Document) -> set[str]:
    roots = (key for key in recipe if key in READ_BY_THE_RUN or key.startswith("__"))
    return set(recipe.needed_by(roots))


def apply(recipe: Document, values: Mapping[str, Any]) -> None:
    """Apply plain values, and the shortcuts among them but for `objective` and `encoder`.

    A shortcut that has done its work leaves no key.
    """
    values = dict(values)
    if values.get("debug") and "number_of_epochs" in recipe:
        values["number_of_epochs"] = 2
    for key, value in values.items():
        line = one_line(nodes.read(as_yaml(value)))
        if key not in recipe or recipe.makes_object(key) or recipe.line(key) != line:
            set_flag(recipe, key, value)
    _network(recipe, values)
    set_targets(recipe, values)
    objectives.set_space(recipe, values)
    for key in Shortcuts.model_fields.keys() & values.keys() - in_use(recipe):
        if values[key] in (None, []):
            recipe.remove(key)
    _loss(recipe, values)
    _augmentation(recipe, values)
    _optimiser(recipe, values)


def set_flag(recipe: Document, key: str, value: Any) -> None:
    """A mapping such as a layout is one value, so for a setting of ours it is not merged."""
    if key in FLAGS and not nodes.includes_file(recipe.node(key)):
        recipe.set(key, value)
    else:
        recipe.override(key, value)


def set_encoder(recipe: Document, name: str) -> None:
    """Replace the encoder by the one of a preset."""
    if presets.encoder_name(recipe, encoder_key(recipe)) == name:
        return
    preset = Document.read(presets.preset_file(name))
    key = encoder_key(recipe)
    parts.remove_modules(recipe, *parts.LOBE_PARTS)
    recipe.substitute("<embedding_size>", "<embedding_model.dim>")
    needed = [other for other in preset.needed_by(["encoder"]) if other != "encoder"]
    recipe.take(preset, [other for other in needed if other != "tiny" or other not in recipe])
    recipe.put(key + preset.entry("encoder").removeprefix("encoder"))


def _unused(recipe: Document, values: Mapping[str, Any], *keys: str) -> bool:
    """Whether one of these keys was given a true value, and nothing refers to it."""
    used = in_use(recipe)
    return any(values.get(key) and key not in used for key in keys)


def _network(recipe: Document, values: Mapping[str, Any]) -> None:
    has_source = parts.has_lobes(recipe) and values.get("encoder_source")
    if _unused(recipe, values, *_PROJECTION) or has_source:
        parts.add_projection(recipe)
    elif encoder_key(recipe) == "embedding_model":  # these are what it does anyway
        recipe.remove(*(key for key in _PROJECTION if key in values.keys() - in_use(recipe)))
    key = encoder_key(recipe)
    if recipe.class_name(key) == "LobeEncoder" and values.get("encoder_source"):
        recipe.set_arguments(key, "source: !ref <encoder_source>")

    name = presets.encoder_name(recipe, key)
    options = dict(values.get("encoder_options") or {})
    others = values.keys() - FLAGS.keys() - in_use(recipe)
    if name and (options or others):
        known = inspect.signature(encoder_class(name)).parameters
        options |= {other: values[other] for other in others if other in known}
        for option in options.keys() - known.keys():
            raise unknown_name(f"{name} option", option, known)
        recipe.set_arguments(key, as_yaml(options))
        recipe.remove(*(others & options.keys()))
    if name or not options:
        recipe.remove("encoder_options")
    if name and values.get("init_from"):
        _use_encoder_of_model(recipe, key, name, values["init_from"])

    if recipe.class_name("classifier") in parts.LINEAR and "classifier_norm" in values:
        is_free = "space" not in recipe and "solver" not in recipe
        is_normed = recipe.class_name("classifier") == "NormedHead"
        if is_free and values["classifier_norm"] != is_normed:
            is_variational = "variational" in recipe.arguments("classifier")
            add_part(recipe, "linear_head" if is_normed else "normed_head")
            if is_variational:
                recipe.set_arguments("classifier", "variational: True")
        if is_free:
            recipe.remove("classifier_norm")


def _use_encoder_of_model(recipe: Document, key: str, name: str, source: str) -> None:
    from speechbrain_protos.model.folder import locate, read_description  # these import torch

    stored = read_description(locate(source)).architecture.encoder.name
    if stored in ENCODERS and stored != name:
        raise InputError(f"init_from has a {stored} encoder, but encoder is {name}.")
    recipe.put(f"{key}: !apply:speechbrain_protos.load_encoder [!ref <init_from>]")
    recipe.remove(*{"tiny"} - recipe.referenced())


def _loss(recipe: Document, values: Mapping[str, Any]) -> None:
    if recipe.class_name("classifier") == "LVQHead" and "learn_prototypes" in values:
        recipe.remove("learn_prototypes")
        if not values["learn_prototypes"]:
            objectives.fix_lvq_prototypes(recipe)
    used = in_use(recipe)
    if values.get("scale") and {"scale", "weight"} <= used and recipe.is_null("weight"):
        recipe.set("weight", "1/k")  # the paper's loss, on the class prototypes
        if "factor_weight" in used and recipe.is_null("factor_weight"):
            recipe.set("factor_weight", 1.0)


def _augmentation(recipe: Document, values: Mapping[str, Any]) -> None:
    if "solver" in recipe:
        return
    on_waveforms = bool(values.get("mixup_waveforms") and recipe.value("mixup"))
    if on_waveforms and "mixup_augment" in recipe.references("fea_augment"):
        has_masks = "spec_augment" in recipe.references("fea_augment")
        recipe.put(f"fea_augment: {'!ref <spec_augment>' if has_masks else 'null'}")
    if "mixup" not in in_use(recipe) and (values.get("mixup") or on_waveforms):
        key = "wav_augment" if on_waveforms else "fea_augment"
        parts.add_augmentation(recipe, key, "mixup_augment", first=not on_waveforms)
    if on_waveforms:
        recipe.remove("mixup_waveforms")
    if _unused(recipe, values, *_MASKS):
        if "spec_augment" in in_use(recipe):
            masks = {name: f"!ref <{name}>" for name in _MASKS if name in values}
            parts.add_arguments(recipe, "spec_augment", masks)
        else:
            parts.add_augmentation(recipe, "fea_augment", "spec_augment", first=False)
            if recipe.is_ours("embedding_model"):
                recipe.set_arguments(
                    "spec_augment", "mask_value: !ref <embedding_model.mask_value>"
                )


def _optimiser(recipe: Document, values: Mapping[str, Any]) -> None:
    if "solver" in recipe:
        return
    if "schedule" in values:
        recipe.remove("schedule")
        if values["schedule"] == "constant":
            recipe.put("lr_annealing: null")
            recipe.substitute(r"(?m)^ +\w+: !ref <lr_annealing>.*\n", "")  # from the recoverables
        else:
            add_part(recipe, values["schedule"])
    if "decoupled_decay" in values and recipe.class_name("opt_class") in ("Adam", "AdamW"):
        recipe.remove("decoupled_decay")
        name = "AdamW" if values["decoupled_decay"] else "Adam"
        recipe.substitute(r"^(opt_class: !name:torch\.optim\.)AdamW?", rf"\1{name}")
    encoder = "embedding_model.encoder" if encoder_key(recipe) == "encoder" else "embedding_model"
    for key, module in (("encoder_lr", encoder), ("classifier_lr", "classifier")):
        if _unused(recipe, values, key):
            parts.add_module_lr(recipe, module, f"!ref <{key}>")
