"""A HyperPyYAML file as PyYAML's nodes, which can be read without constructing anything."""

from collections.abc import Iterator
from typing import Any

import yaml

Nodes = dict[str, yaml.Node]
_OBJECTS = ("!new:", "!name:", "!apply:", "!module:")


def read(source: str) -> Any:
    return yaml.compose(source, yaml.SafeLoader)


def top_level(source: str) -> Nodes:
    root = read(source)
    if not isinstance(root, yaml.MappingNode):
        raise ValueError("it must hold lines of the form 'name: value'")
    entries: Nodes = {}
    for key, node in root.value:
        if entries.setdefault(key.value, node) is not node:
            line = key.start_mark.line + 1
            raise ValueError(f"line {line} sets {key.value} a second time. Keep one of the two.")
    return entries


def text(node: yaml.Node) -> str:
    return yaml.serialize(node)


def line(node: yaml.Node) -> str:
    return " ".join(text(node).removesuffix("...\n").split())


def mapping(entries: Nodes, tag: str = "tag:yaml.org,2002:map") -> yaml.Node:
    pairs = [(yaml.ScalarNode("tag:yaml.org,2002:str", k), node) for k, node in entries.items()]
    return yaml.MappingNode(tag, pairs)


def document(entries: Nodes) -> str:
    return yaml.serialize(mapping(entries), allow_unicode=True)


def is_object(node: yaml.Node) -> bool:
    return any(n.tag.startswith(_OBJECTS) for n in _walk(node))


def imported(entries: Nodes) -> set[str]:
    """The dotted names of the objects."""
    tags = (n.tag for top in entries.values() for n in _walk(top))
    return {tag.partition(":")[2] for tag in tags if tag.startswith(_OBJECTS)}


def includes_file(node: yaml.Node) -> bool:
    return any(n.tag.startswith("!include:") for n in _walk(node))


def referenced(entries: Nodes) -> list[str]:
    """The names that some !ref or !copy uses."""
    uses = [n.value for top in entries.values() for n in _walk(top) if n.tag in ("!ref", "!copy")]
    return [k for k in entries if any(f"<{k}{end}" in use for use in uses for end in ">[.")]


def _walk(node: yaml.Node) -> Iterator[yaml.Node]:
    yield node
    for child in node.value if isinstance(node, yaml.CollectionNode) else ():
        yield from _walk(child[1] if isinstance(child, tuple) else child)
