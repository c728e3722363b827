"""A HyperPyYAML file as PyYAML's nodes, which can be read without constructing anything."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

Nodes = dict[str, yaml.Node]
_OBJECTS = ("!new:", "!name:", "!apply:", "!module:")
_REFERENCE = re.compile(r"<([^>.\[]+)")


def read(source: str) -> Any:
    return yaml.compose(source, yaml.SafeLoader)


def top_level(source: str) -> Nodes:
    return {key.value: node for key, node in _pairs(source)}


def split(source: str) -> Iterator[tuple[str, str, str]]:
    """Yield each key, the comments above it, and its entry. The last comments have the key ""."""
    pairs = _pairs(source)
    lines = [line + "\n" for line in source.split("\n")]
    starts = [key.start_mark.line for key, _ in pairs]
    tokens = yaml.scan(source) if "*" in source else ()
    has_aliases = any(isinstance(token, yaml.AliasToken) for token in tokens)
    if has_aliases or any(key.start_mark.column for key, _ in pairs):
        yield from _rewritten(pairs)
        return
    done = 0
    for (key, _), start, end in zip(pairs, starts, [*starts[1:], len(lines)], strict=False):
        while not lines[end - 1].strip() or lines[end - 1].startswith(("#", "...")):
            end -= 1
        yield key.value, _comments(lines[done:start]), "".join(lines[start:end])
        done = end
    yield "", _comments(lines[done:]).removesuffix("\n"), ""


def text(node: yaml.Node) -> str:
    return yaml.serialize(node)


def mapping(entries: Nodes, tag: str = "tag:yaml.org,2002:map") -> yaml.Node:
    pairs = [(yaml.ScalarNode("tag:yaml.org,2002:str", k), node) for k, node in entries.items()]
    return yaml.MappingNode(tag, pairs)


def document(entries: Nodes) -> str:
    return yaml.serialize(mapping(entries), allow_unicode=True)


def lobe_document(parts: Nodes) -> str:
    """The YAML from which a saved model builds a `LobeEncoder` of these modules."""
    return document({"encoder": mapping(parts, "!new:speechbrain_protos.encoders.LobeEncoder")})


def dotted_name(node: yaml.Node) -> str:
    """What an object's tag imports, or "" if the node is no object."""
    return node.tag.partition(":")[2] if node.tag.startswith(_OBJECTS) else ""


def is_object(node: yaml.Node) -> bool:
    return any(map(dotted_name, walk(node)))


def is_plain(node: yaml.Node) -> bool:
    """Whether it has none of HyperPyYAML's tags, and none of its tuples."""
    return not any(n.tag.startswith("!") or str(n.value).startswith("(") for n in walk(node))


def includes_file(node: yaml.Node) -> bool:
    return any(n.tag.startswith("!include:") for n in walk(node))


def references(node: yaml.Node) -> list[str]:
    """The keys that its !ref and !copy tags use."""
    uses = (n.value for n in walk(node) if n.tag in ("!ref", "!copy"))
    return [name for use in uses for name in _REFERENCE.findall(str(use))]


def walk(node: yaml.Node) -> Iterator[yaml.Node]:
    yield node
    for child in node.value if isinstance(node, yaml.CollectionNode) else ():
        yield from walk(child[1] if isinstance(child, tuple) else child)


def scalars(name: str, node: yaml.Node) -> Iterator[tuple[str, yaml.ScalarNode]]:
    """Each plain value in a node, named after the keys that lead to it."""
    if isinstance(node, yaml.ScalarNode):
        yield name, node
        return
    for number, child in enumerate(node.value):
        key, child = (child[0].value, child[1]) if isinstance(child, tuple) else (number, child)
        yield from scalars(f"{name}_{key}", child)


def _pairs(source: str) -> list[tuple[yaml.Node, yaml.Node]]:
    root = read(source)
    if root is None:
        return []
    if not isinstance(root, yaml.MappingNode):
        raise ValueError("it must hold lines of the form 'name: value'")
    seen = set()
    for key, _ in root.value:
        if key.value in seen:
            line = key.start_mark.line + 1
            raise ValueError(f"line {line} sets {key.value} a second time. Keep one of the two.")
        seen.add(key.value)
    return root.value


def _comments(lines: list[str]) -> str:
    return "".join(line for line in lines if not line.startswith(("---", "...", "%")))


def _rewritten(pairs: list[tuple[yaml.Node, yaml.Node]]) -> Iterator[tuple[str, str, str]]:
    """Entries that stand alone, for a file with aliases or with its keys in braces."""
    keys: dict[int, str] = {}

    def with_references(node: yaml.Node) -> yaml.Node:
        if id(node) in keys:
            return yaml.ScalarNode("!ref", f"<{keys[id(node)]}>")
        if isinstance(node, yaml.MappingNode):
            children = [(k, v if k.value == "<<" else with_references(v)) for k, v in node.value]
            return yaml.MappingNode(node.tag, children)
        if isinstance(node, yaml.SequenceNode):
            return yaml.SequenceNode(node.tag, list(map(with_references, node.value)))
        return yaml.ScalarNode(node.tag, node.value, style=getattr(node, "style", None))

    for key, node in pairs:
        yield key.value, "", document({key.value: with_references(node)})
        keys.setdefault(id(node), key.value)
