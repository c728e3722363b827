"""Values as YAML text and back, in the dialect that HyperPyYAML reads."""

import copy
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

import ruamel.yaml
import yaml

_BARE_WORD = re.compile(r"(?!(?i:null|true|false|yes|no|on|off)$)[A-Za-z_/][\w./+-]*|1/k", re.ASCII)


def as_yaml(value: Any) -> str:
    """A plain value on one line. Text stays text, whatever it looks like.

    >>> print(as_yaml({"lr": 1e-5, "labels": ["no", "up", "(noise)"]}))
    {lr: 0.00001, labels: ["no", up, !!str "(noise)"]}
    """
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_yaml(k)}: {as_yaml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_yaml, value)) + "]"
    if isinstance(value, float):
        return f"{Decimal(repr(value)):f}"
    if not isinstance(value, str | Path):
        return "null" if value is None else str(value)
    text = str(value)
    if _BARE_WORD.fullmatch(text):
        return text
    quoted = yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).strip()
    # HyperPyYAML makes a tuple of anything in parentheses, and drops the quotes of the others.
    return f"!!str {quoted}" if text.startswith(("(", "?", ":")) else quoted


def one_line(node: yaml.Node) -> str:
    """A node's text, which is the same however the file lays it out."""
    tag = f"{node.tag} " if node.tag.startswith("!") else ""
    if isinstance(node, yaml.MappingNode):
        return tag + "{" + ", ".join(f"{one_line(k)}: {one_line(v)}" for k, v in node.value) + "}"
    if isinstance(node, yaml.SequenceNode):
        return tag + "[" + ", ".join(map(one_line, node.value)) + "]"
    if tag or getattr(node, "style", None):
        return f"{tag}{node.value}".strip()
    value = plain_value(node.value)
    return value if isinstance(value, str) else as_yaml(value)


def plain_value(text: str) -> Any:
    """Read in HyperPyYAML's version of YAML, in which 1e-5 is a number and `no` is a word."""
    return copy.deepcopy(_loaded(text))


@lru_cache(maxsize=2_048)  # composing a recipe reads the same entries hundreds of times
def _loaded(text: str) -> Any:
    return ruamel.yaml.YAML(typ="safe", pure=True).load(text)


class _Representer(ruamel.yaml.RoundTripRepresenter):
    """Writes None and booleans as SpeechBrain's recipes do."""


_Representer.add_representer(
    type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
)
_Representer.add_representer(
    bool, lambda dumper, value: dumper.represent_scalar("tag:yaml.org,2002:bool", str(value))
)


def round_trip_yaml() -> ruamel.yaml.YAML:
    """Reads and writes YAML with its comments and quotes."""
    editor = ruamel.yaml.YAML()
    editor.Representer = _Representer
    editor.preserve_quotes = True
    editor.width = 10_000
    editor.indent(mapping=4, sequence=6, offset=4)
    return editor
