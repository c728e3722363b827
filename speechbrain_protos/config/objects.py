"""Handle the YAML objects that a run must complete, and that are not built as the file loads."""

import functools
from collections.abc import Mapping
from typing import Any

import yaml

from speechbrain_protos.config import nodes
from speechbrain_protos.encoders import ENCODERS
from speechbrain_protos.errors import InputError

_OUR_ENCODERS = {f"speechbrain_protos.encoders.{kind}": name for name, kind in ENCODERS.items()}
_LOBE_PARTS = ("compute_features", "mean_var_norm", "embedding_model")
# A short setting on the command line overrides the objects that it would build.
_BUILT_BY = {
    "objective": ("compute_cost", "loss", "classifier"),
    "encoder": _LOBE_PARTS,
    "schedule": ("lr_annealing",),
}


def set_aside(written: nodes.Nodes, overrides: Mapping[str, Any]) -> dict[str, None]:
    """Return further overrides, which empty the objects that the given overrides replace."""
    changed = overrides.keys() - set(nodes.referenced(written))
    objective = written["objective"].value if "objective" in written else "prototypes"
    if overrides.get("objective") == objective:
        changed.remove("objective")
    names = [name for setting in changed for name in _BUILT_BY.get(setting, ()) if name in written]
    if "objective" in changed and "prototypes" in nodes.referenced(written):
        names.append("prototypes")  # they were made for the file's own loss
    return dict.fromkeys(names)


def postpone(entries: nodes.Nodes) -> None:
    """Turn `!new:` into `!name:` for our encoders and for the checkpointer.

    `--tiny` and `--encoder_source` must reach an encoder before it fetches any weights, and a
    checkpointer would make its folder before the run has claimed it.
    """
    for name in ("encoder", "embedding_model", "checkpointer"):
        node = entries.get(name)
        if node is None or not node.tag.startswith("!new:"):
            continue
        kind = node.tag.removeprefix("!new:")
        has_keywords = not isinstance(node, yaml.SequenceNode)
        if name == "checkpointer" or (kind in _OUR_ENCODERS and has_keywords):
            node.tag = f"!name:{kind}"


def encoder_settings(values: Mapping[str, Any], entries: nodes.Nodes) -> dict[str, Any]:
    """The plain settings that are equivalent to the file's `encoder` or `embedding_model`."""
    key = "encoder" if values.get("embedding_model") is None else "embedding_model"
    if key not in values:
        return {}
    if key == "embedding_model" and "encoder" in values:
        raise InputError("Give encoder or embedding_model, and not both.")

    name = _OUR_ENCODERS.get(entries[key].tag.removeprefix("!name:"))
    if name is not None:
        is_bound = isinstance(values[key], functools.partial)
        options = dict(values[key].keywords) if is_bound else {}
        source = {"encoder_source": options.pop("source")} if "source" in options else {}
        return {"encoder": name, "encoder_options": options, **source}
    if key == "encoder":
        return {"encoder": _with_yaml(values[key], entries[key])}

    from speechbrain_protos.encoders import Encoder, LobeEncoder  # these import torch

    if isinstance(values[key], Encoder):
        return {"encoder": _with_yaml(values[key], entries[key])}
    if values.get("compute_features") is None:
        raise InputError(
            "This embedding_model needs its features. Add them to the YAML file, as in "
            "compute_features: !new:speechbrain.lobes.features.Fbank {n_mels: 24}."
        )
    parts = [part for part in _LOBE_PARTS if values.get(part) is not None]
    encoder = LobeEncoder(**{part: values[part] for part in parts})
    return {"encoder": _with_yaml(encoder, lobe_node({part: entries[part] for part in parts}))}


def lobe_node(parts: nodes.Nodes) -> yaml.Node:
    """The YAML of a `LobeEncoder` of these modules."""
    return nodes.mapping(parts, "!new:speechbrain_protos.encoders.LobeEncoder")


def _with_yaml(encoder: Any, node: yaml.Node) -> Any:
    """Attach a `LobeEncoder`'s YAML to it, from which a saved model builds it again."""
    if hasattr(encoder, "yaml"):
        encoder.yaml = nodes.document({"encoder": node})
    return encoder
