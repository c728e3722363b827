"""A HyperPyYAML file as text that can be edited key by key, and keeps its comments."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from hyperpyyaml import load_hyperpyyaml, resolve_references

from speechbrain_protos.config import nodes
from speechbrain_protos.config.yaml_text import as_yaml, one_line, plain_value, round_trip_yaml
from speechbrain_protos.errors import InputError

PLACEHOLDER = "!PLACEHOLDER"
_WIDTH = 100


class Document:
    r"""The file's top-level entries, in order. Nothing is constructed until `load`.

    >>> document = Document("lr: 0.1  # the peak\nrates: [!ref <lr>]\n")
    >>> document.set("lr", 0.5)
    >>> print(document, end="")
    lr: 0.5  # the peak
    rates: [!ref <lr>]
    >>> document.load()
    {'lr': 0.5, 'rates': [0.5]}
    """

    def __init__(self, text: str = "", path: Path | None = None):
        self.path = path  # for messages, and for !include:
        self._entries: dict[str, str] = {}
        self._comments: dict[str, str] = {}  # the lines above each entry, and under "" the last
        with self._explaining_errors():
            for key, comments, entry in nodes.split(text):
                self._comments[key] = comments
                if key:
                    self._entries[key] = entry

    @classmethod
    def read(cls, path: Path) -> "Document":
        if not path.is_file():
            raise InputError(f"The hyperparameter file {path} does not exist.")
        return cls(path.read_text(encoding="utf-8-sig", errors="replace"), path)

    def copy(self) -> "Document":
        other = Document(path=self.path)
        other._entries, other._comments = dict(self._entries), dict(self._comments)
        return other

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._entries))

    def __str__(self) -> str:
        """The file, with each entry after those that it refers to."""
        keys = self.needed_by(self._entries)
        entries = (self._comments.get(key, "") + self._entries[key] for key in keys)
        return "".join(entries) + self._comments.get("", "")

    def entry(self, key: str) -> str:
        return self._entries[key]

    def node(self, key: str) -> yaml.Node:
        return _node(self._entries.get(key, f"{key}: null"))

    def class_name(self, key: str) -> str:
        """The last part of the dotted name that makes this entry, or "" if it is no object."""
        return nodes.dotted_name(self.node(key)).rpartition(".")[2]

    def is_ours(self, key: str) -> bool:
        return nodes.dotted_name(self.node(key)).startswith("speechbrain_protos.")

    def is_null(self, key: str) -> bool:
        """Whether the entry is null or absent."""
        return self.node(key).tag == "tag:yaml.org,2002:null"

    def arguments(self, key: str) -> nodes.Nodes:
        """The entries of a mapping, or an object's named arguments."""
        node = self.node(key)
        return {k.value: v for k, v in node.value} if isinstance(node, yaml.MappingNode) else {}

    def references(self, key: str) -> list[str]:
        return nodes.references(self.node(key))

    def referenced(self) -> "set[str]":
        return {name for key in self._entries for name in self.references(key)}

    def needed_by(self, keys: Iterable[str]) -> list[str]:
        """These entries and all that they refer to, each after what it needs."""
        ordered: list[str] = []
        seen = set()

        def add(key: str) -> None:
            if key in self._entries and key not in seen:
                seen.add(key)
                for name in self.references(key):
                    add(name)
                ordered.append(key)

        for key in keys:
            add(key)
        return ordered

    def makes_object(self, key: str) -> bool:
        """Whether the entry, or one that it refers to, holds an object."""
        return any(nodes.is_object(self.node(name)) for name in self.needed_by([key]))

    def put(self, text: str, after: str | None = None) -> None:
        """Add or replace the entries of some YAML. New ones go `after` a key, or last."""
        other = Document(text)
        self.take(other, other, after)

    def take(self, other: "Document", keys: Iterable[str], after: str | None = None) -> None:
        """Add or replace these entries of another document, with their comments."""
        for key in keys:
            if other._comments.get(key, "").strip() or key not in self:
                self._comments[key] = other._comments.get(key, "")
            if key not in self and after in self:
                order = list(self._entries)
                order.insert(order.index(str(after)) + 1, key)
                self._entries = {name: self._entries.get(name, "") for name in order}
                after = key
            self._entries[key] = other._entries[key]

    def set(self, key: str, value: Any) -> None:
        """Give a key a plain value. A comment on its line stays."""
        comment = ""
        if key in self and self._entries[key].count("\n") == 1:
            comment = self._entries[key][self.node(key).end_mark.index :].rstrip()
        if isinstance(value, str) and re.search("<.*>", value):
            # HyperPyYAML would take the text for a reference wherever it is referred to.
            uses = rf"!ref <{re.escape(key)}>([^\s,\]}}]*)"
            self.substitute(uses, lambda use: as_yaml(value + use[1]))
        text = f" {as_yaml(value)}"
        if isinstance(value, Mapping) and len(text) > _WIDTH:
            text = "".join(f"\n    {as_yaml(k)}: {as_yaml(v)}" for k, v in value.items())
        self._entries[key] = f"{key}:{text}{comment}\n"

    def override(self, key: str, value: Any) -> None:
        """As in HyperPyYAML, a mapping is merged into a mapping, an object or an included file."""
        if isinstance(value, Mapping) and self._takes_keys(key):
            self.set_arguments(key, as_yaml(value))
        else:
            self.set(key, value)

    def override_all(self, overrides: "Document") -> None:
        """The same for the entries of another document, which may have tags."""
        for key in overrides:
            if isinstance(overrides.node(key), yaml.MappingNode) and self._takes_keys(key):
                self.set_arguments(key, overrides.line(key))
            else:
                self.take(overrides, [key])

    def inline_includes(self) -> None:
        """Write out each included file, so that the document needs no other."""
        for key in [key for key in self if nodes.includes_file(self.node(key))]:
            self.put(nodes.document({key: self.resolved([key])[key]}))

    def substitute(self, pattern: str, replacement: Any) -> None:
        self._entries = {k: re.sub(pattern, replacement, v) for k, v in self._entries.items()}

    def remove(self, *keys: str) -> None:
        for key in filter(self.__contains__, keys):
            order = list(self._entries)
            heading = self._comments.pop(key, "")
            following = order[order.index(key) + 1 :][:1]
            # The heading of a group of keys stays with the rest of the group.
            if following and not self._comments.get(following[0]):
                self._comments[following[0]] = heading
            del self._entries[key]

    def move(self, key: str, new_key: str) -> None:
        """Give an entry another key, in its place. References to it are left as they are."""
        self.remove(new_key)
        self._comments[new_key] = self._comments.pop(key, "")
        entry = new_key + self._entries[key].removeprefix(key)
        moved = ((new_key, entry) if k == key else (k, v) for k, v in self._entries.items())
        self._entries = dict(moved)

    def set_arguments(self, key: str, text: str) -> None:
        """Merge a YAML mapping into a mapping or an object, as HyperPyYAML does an override."""
        with self._editing(key) as arguments:
            _merge(arguments, round_trip_yaml().load(text))

    def remove_arguments(self, key: str, *names: str, under: str | None = None) -> None:
        if self.arguments(key):
            with self._editing(key) as arguments:
                for name in names:
                    (arguments.get(under) or {} if under else arguments).pop(name, None)

    def value(self, key: str, default: Any = None) -> Any:
        if key not in self:
            return default
        if nodes.is_plain(self.node(key)):
            return next(iter(plain_value(self._entries[key]).values()))
        return self.load([key])[key]

    def plain_or_line(self, key: str) -> Any:
        """The value, or for an entry that is not plain its `line`, so that nothing is built."""
        return self.value(key) if nodes.is_plain(self.node(key)) else self.line(key)

    def load(self, keys: Iterable[str] | None = None) -> dict[str, Any]:
        """Construct the whole file, or only these entries and what they need."""
        with self._explaining_errors():
            return load_hyperpyyaml(self._stream(keys))

    def resolved(self, keys: Iterable[str]) -> nodes.Nodes:
        """These entries' nodes, with their references and included files written out."""
        with self._explaining_errors():
            return nodes.top_level(resolve_references(self._stream(keys)).getvalue())

    def line(self, key: str) -> str:
        """The entry's value on one line, which is the same however it is laid out."""
        return one_line(self.node(key))

    def _takes_keys(self, key: str) -> bool:
        node = self.node(key)
        has_no_arguments = node.tag.startswith("!") and node.tag != PLACEHOLDER and not node.value
        return isinstance(node, yaml.MappingNode) or has_no_arguments

    def _stream(self, keys: Iterable[str] | None) -> io.StringIO:
        needed = self.needed_by(self._entries if keys is None else keys)
        for key in needed:
            if self.node(key).tag == PLACEHOLDER:
                raise InputError(f"Pass --{key}: the recipe has no default for it.")
        stream = io.StringIO("".join(self._entries[key] for key in needed) or "{}")
        stream.name = str(self.path or "hyperparams.yaml")
        return stream

    @contextmanager
    def _editing(self, key: str) -> Iterator[Any]:
        node = self.node(key)
        editor = round_trip_yaml()
        empty = f"{key}: {node.tag if node.tag.startswith('!') else ''} {{}}"
        if isinstance(node, yaml.MappingNode):
            tree = editor.load(self._entries[key])
        elif node.value in ("", "null"):
            tree = editor.load(empty)
        else:
            raise InputError(f"These options change {key}. Write it with named arguments.")
        was_empty = not tree[key]
        yield tree[key]
        if not tree[key]:
            tree = editor.load(empty)
        elif was_empty:
            tree[key].fa.set_block_style()
        text = io.StringIO()
        editor.dump(tree, text)
        self._entries[key] = text.getvalue()

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # the file may construct anything
            reason = " ".join(str(error).split())
            raise InputError(f"Cannot load {self.path or 'the recipe'}: {reason}") from error


@lru_cache(maxsize=2_048)
def _node(entry: str) -> yaml.Node:
    return nodes.read(entry).value[0][1]


def _merge(base: Any, changes: Mapping[str, Any]) -> None:
    for name, value in changes.items():
        if isinstance(value, Mapping) and isinstance(base.get(name), Mapping) and value:
            _merge(base[name], value)
        else:
            base[name] = value
