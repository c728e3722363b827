"""Remove from a run's YAML the paths and settings of its author's machine."""

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import yaml

from speechbrain_protos.config.document import PLACEHOLDER, Document
from speechbrain_protos.config.recipe import Recipe
from speechbrain_protos.config.settings import FLAGS
from speechbrain_protos.config.yaml_text import as_yaml
from speechbrain_protos.factors.layout import Layout
from speechbrain_protos.prototypes.codebooks import CODEBOOKS

_FOLDERS = ("data_folder", "output_folder")
_MANIFESTS = ("train_annotation", "valid_annotation", "test_annotation")
_MAY_BE_PATHS = ("data_root", "backgrounds", "negatives", "encoder_source", "init_from", "codebook")
_COMMENT_WITH_PATH = re.compile(r"(?m)(^| +)#.*(?<![\w:/>])(~?/[\w.-]+/|[A-Z]:\\).*$")


def portable(recipe: Recipe) -> Document:
    """Each local path becomes a placeholder, which the next user fills on the command line."""
    document = Document(_COMMENT_WITH_PATH.sub("", recipe.text), recipe.document.path)
    helpers = document.referenced() - FLAGS.keys()
    homes = {name: getattr(recipe.settings, name) for name in _FOLDERS}
    for name in (*_FOLDERS, *_MAY_BE_PATHS, *_MANIFESTS):
        if _is_local(recipe.document, name):
            document.put(f"{name}: {PLACEHOLDER}")
    layout = recipe.document.value("layout")
    if isinstance(layout, str) and Path(layout).is_file():  # so that it travels with the recipe
        document.set("layout", Layout(layout).as_mapping())
    for key in document:
        _replace_absolute_paths(document, key, homes)
    # A key that only a replaced value referred to would be refused as misspelt.
    while orphans := (helpers & set(document)) - document.referenced():
        document.remove(*orphans)
    return document


def _is_local(document: Document, name: str) -> bool:
    if name in _MANIFESTS:  # those that the recipe prepares lie in the output folder
        return not document.is_null(name) and "output_folder" not in document.needed_by([name])
    value = document.value(name)
    is_file = isinstance(value, str) and (name != "codebook" or value not in CODEBOOKS)
    return name in _FOLDERS or (is_file and Path(value).exists())


def _replace_absolute_paths(document: Document, key: str, homes: dict[str, Path]) -> None:
    entry, top = document.entry(key), document.node(key)
    for name, node in reversed(list(_absolute_paths(key, top))):
        path = Path(node.value)
        home = next((home for home, folder in homes.items() if path.is_relative_to(folder)), "")
        if home:
            inside = Path(f"<{home}>", path.relative_to(homes[home]))
            text = f"!ref {as_yaml(inside.as_posix())}"
        elif node is top:
            text = PLACEHOLDER
        else:
            name += "_path" if name in document or name in FLAGS else ""
            document.put(f"{name}: {PLACEHOLDER}")
            text = f"!ref <{name}>"
        entry = entry[: node.start_mark.index] + text + entry[node.end_mark.index :]
        document.put(entry)


def _absolute_paths(name: str, node: yaml.Node) -> Iterator[tuple[str, yaml.ScalarNode]]:
    """Find the absolute paths in a node, each named after the keys that lead to it."""
    if isinstance(node, yaml.ScalarNode):
        path = PureWindowsPath(node.value)  # which reads either kind
        if len(path.parts) > 1 and (path.root or path.parts[0] == "~"):
            yield name, node
        return
    for number, child in enumerate(node.value):
        key, child = (child[0].value, child[1]) if isinstance(child, tuple) else (number, child)
        yield from _absolute_paths(f"{name}_{key}", child)
