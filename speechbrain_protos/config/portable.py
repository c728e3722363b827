"""Remove from a run's YAML the paths and settings of its author's machine."""

import json
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import yaml

from speechbrain_protos.config import nodes
from speechbrain_protos.config.fields import MACHINE
from speechbrain_protos.config.hparams import Hparams
from speechbrain_protos.config.settings import Settings
from speechbrain_protos.factors.layout import Layout
from speechbrain_protos.prototypes.codebooks import CODEBOOKS

PLACEHOLDER = "!PLACEHOLDER"
_FOLDERS = ("data_folder", "output_folder")
_MAY_BE_PATHS = ("data_root", "backgrounds", "negatives", "encoder_source", "init_from", "codebook")


def portable(hparams: Hparams) -> nodes.Nodes:
    """Each local path becomes a placeholder, which the next user fills on the command line."""
    settings, entries = hparams.settings, nodes.top_level(hparams.text)
    for name in MACHINE - set(nodes.referenced(entries)):
        entries.pop(name, None)
    for name in (*_FOLDERS, *_MAY_BE_PATHS):
        value = getattr(settings, name)
        is_file = isinstance(value, str) and (name != "codebook" or value not in CODEBOOKS)
        if isinstance(value, Path) or (is_file and Path(value).exists()):
            entries[name] = yaml.ScalarNode(PLACEHOLDER, "")
    lifted: nodes.Nodes = {}
    for top, entry in entries.items():
        for name, node in _absolute_paths(top, entry):
            path, node.style = Path(node.value), None
            home = next((f for f in _FOLDERS if path.is_relative_to(getattr(settings, f))), "")
            if home:
                rest = path.relative_to(getattr(settings, home))
                node.tag, node.value = "!ref", Path(f"<{home}>", rest).as_posix()
            elif node is entry:
                node.tag, node.value = PLACEHOLDER, ""
            else:
                if name in entries or name in Settings.model_fields:
                    name += "_path"
                node.tag, node.value = "!ref", f"<{name}>"
                lifted[name] = yaml.ScalarNode(PLACEHOLDER, "")
    if isinstance(settings.layout, str):  # written out, so that it travels with the recipe
        # JSON quotes every word, so that YAML reads each as text.
        rows = json.dumps(Layout(settings.layout).as_mapping(), ensure_ascii=False)
        entries["layout"] = table = nodes.read(rows)
        table.flow_style = False
    folders = {name: entries[name] for name in _FOLDERS}
    # A key that only a replaced value referred to would be refused as misspelt.
    helpers = {*nodes.referenced(nodes.top_level(hparams.path.read_text("utf-8-sig"))), *lifted}
    helpers -= {*Settings.model_fields, *(hparams.script_words or ())}
    entries = folders | lifted | entries
    while orphans := (helpers & entries.keys()) - set(nodes.referenced(entries)):
        entries = {name: node for name, node in entries.items() if name not in orphans}
    return entries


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
