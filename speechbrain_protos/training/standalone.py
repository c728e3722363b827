"""Rewrite the YAML of a recipe's modules, so that a saved model builds them with no other file."""

import inspect
import json
import os
from pathlib import Path
from typing import Any

import yaml
from torch import nn

from speechbrain_protos.config import nodes
from speechbrain_protos.encoders.weights import architecture
from speechbrain_protos.files import is_absolute

_WAV2VEC2_LOBES = ("Wav2Vec2", "HuBERT", "WavLM")


def make_standalone(node: yaml.Node, module: nn.Module) -> yaml.Node:
    """Replace each Hugging Face lobe in the `module`'s node, since it would load its source."""
    lobes = [part for part in module.modules() if _is_lobe(part)]
    for inner in list(nodes.walk(node)):
        name = nodes.dotted_name(inner).rpartition(".")[2]
        lobe = next((lobe for lobe in lobes if type(lobe).__name__ == name), None)
        if lobe is not None:
            lobes.remove(lobe)
            _replace(inner, _without_source(lobe, inner))
    return node


def needed_file(text: str) -> str | None:
    """A local path that this YAML names, if any."""
    values = (node.value for _, node in nodes.scalars("", nodes.read(text)))
    for value in values:
        if is_absolute(value) or (os.path.exists(value) and (Path(value).suffix or "/" in value)):
            return value
    return None


def _is_lobe(module: nn.Module) -> bool:
    """By name, since importing the class takes seconds."""
    return any(kind.__name__ == "HFTransformersInterface" for kind in type(module).__mro__)


def _without_source(lobe: Any, node: yaml.Node) -> yaml.Node:
    kind = type(lobe)
    is_stock = kind.__module__.startswith("speechbrain.")
    if is_stock and kind.__name__ in _WAV2VEC2_LOBES and not lobe.output_all_hiddens:
        # Unlike the lobe itself, this stand-in can be exported, and needs no trust.
        from speechbrain_protos.encoders.wav2vec2 import Wav2Vec2Lobe  # it imports transformers

        arguments = _as_nodes(Wav2Vec2Lobe.arguments_like(lobe))
        return nodes.mapping(arguments, "!new:speechbrain_protos.encoders.wav2vec2.Wav2Vec2Lobe")

    files = {"config.json": architecture(lobe.model)}
    if hasattr(lobe, "feature_extractor"):
        files["preprocessor_config.json"] = json.loads(lobe.feature_extractor.to_json_string())
    names = list(inspect.signature(kind).parameters)  # the source and its cache folder come first
    if isinstance(node, yaml.MappingNode):
        given = {key.value: value for key, value in node.value}
    else:
        given = dict(zip(names, node.value, strict=False))
    kept = {k: v for k, v in given.items() if k not in names[:2] and not k.startswith("freeze")}
    entries = {
        "lobe": yaml.ScalarNode(f"!name:{kind.__module__}.{kind.__qualname__}", ""),
        **_as_nodes({"files": files}),
        "arguments": nodes.mapping(kept),
    }
    return nodes.mapping(entries, "!apply:speechbrain_protos.encoders.hugging_face.rebuilt_lobe")


def _as_nodes(values: dict[str, Any]) -> nodes.Nodes:
    return nodes.top_level(yaml.safe_dump(values))


def _replace(node: yaml.Node, other: yaml.Node) -> None:
    """In place, so that every alias of the node changes too."""
    node.__class__, node.__dict__ = type(other), vars(other)
