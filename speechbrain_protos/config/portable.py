"""Remove from a run's YAML the paths and settings of its author's machine."""

import os
import re
from pathlib import Path

from speechbrain_protos.config import nodes
from speechbrain_protos.config.document import PLACEHOLDER, Document
from speechbrain_protos.config.settings import FLAGS
from speechbrain_protos.config.yaml_text import as_yaml
from speechbrain_protos.corpora.columns import split_called
from speechbrain_protos.factors.layout import Layout
from speechbrain_protos.files import is_absolute
from speechbrain_protos.prototypes.codebooks import CODEBOOKS

_FOLDERS = ("data_folder", "output_folder")
_MANIFESTS = ("train_annotation", "valid_annotation", "test_annotation")
_MAY_BE_PATHS = ("data_root", "backgrounds", "negatives", "encoder_source", "init_from", "codebook")
_USUAL_MANIFEST = re.compile(r"!ref <data_folder>/(train|valid|dev|test)\.\w+")
_COMMENT_WITH_PATH = re.compile(r"(?m)(^| +)#.*(?<![\w:/>])(~?/[\w.-]+/|[A-Z]:\\).*$")


def portable(whole: Document, code: bytes = b"") -> Document:
    """Each local path becomes a placeholder, which the next user fills on the command line.

    `code` is that of the recipe's Python files, which may read any key that they name.
    """
    document = Document(_COMMENT_WITH_PATH.sub("", str(whole)), whole.path)
    helpers = {key for key in document.referenced() - FLAGS.keys() if key.encode() not in code}
    folders = {name: Path(str(whole.value(name))).absolute() for name in _FOLDERS if name in whole}
    for name in (*_FOLDERS, *_MAY_BE_PATHS, *_MANIFESTS):
        if name in whole and _is_local(whole, name):
            document.put(f"{name}: {PLACEHOLDER}")
    if whole.value("more_data"):
        document.put(f"more_data: {PLACEHOLDER}")
    layout = whole.value("layout")
    if isinstance(layout, str) and Path(layout).is_file():  # so that it travels with the recipe
        document.set("layout", Layout(layout).as_mapping())
    for key in document:
        _replace_paths(document, key, folders)
    # A key that only a replaced value referred to would be refused as misspelt.
    while orphans := (helpers & set(document)) - document.referenced():
        document.remove(*orphans)
    return document


def _is_local(document: Document, name: str) -> bool:
    if name in _MANIFESTS:  # those that the recipe prepares lie in the output folder
        is_prepared = "output_folder" in document.needed_by([name])
        is_usual = _USUAL_MANIFEST.fullmatch(document.line(name))
        return not (document.is_null(name) or is_prepared or is_usual)
    value = document.value(name)
    is_file = isinstance(value, str) and (name != "codebook" or value not in CODEBOOKS)
    return name in _FOLDERS or (is_file and Path(value).exists())


def _replace_paths(document: Document, key: str, folders: dict[str, Path]) -> None:
    entry = document.entry(key)
    top = document.node(key)
    output = folders.get("output_folder")
    for name, node in reversed(list(nodes.scalars(key, top))):
        if not _is_private_path(name, node.value, folders.get("data_folder")):
            continue
        path = Path(node.value).absolute()
        if output and path.is_relative_to(output) and output != Path.cwd():
            text = f"!ref {as_yaml(Path('<output_folder>', path.relative_to(output)).as_posix())}"
        elif node is top:
            text = PLACEHOLDER
        else:
            name += "_path" if name in document or name in FLAGS else ""
            document.put(f"{name}: {PLACEHOLDER}")
            text = f"!ref <{name}>"
        entry = entry[: node.start_mark.index] + text + entry[node.end_mark.index :]
        document.put(entry)


def _is_private_path(name: str, text: str, data_folder: Path | None) -> bool:
    """A text file beside the script, such as a list of labels, counts as a part of the recipe."""
    if is_absolute(text):
        return True
    path = Path(text)
    if not (os.path.exists(text) and path.parts and not path.root):
        return False
    if path.suffix == ".txt":
        return data_folder is not None and path.absolute().is_relative_to(data_folder)
    if path.suffix or "/" in text or name.endswith(("folder", "dir", "root")):
        return True
    return path.is_dir() and name not in FLAGS and not split_called(text)  # or it is just a word
