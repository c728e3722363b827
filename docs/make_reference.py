"""Writes reference.md from the docstrings and the settings: python docs/make_reference.py"""

import importlib
import inspect
import json
from pathlib import Path

from speechbrain_protos.config.defaults import BY_ENCODER, FROM_SCRATCH, MASKS
from speechbrain_protos.config.settings import Settings
from speechbrain_protos.swap.options import SwapOptions

MODULES = ["", ".losses", ".lvq", ".encoders", ".corpora", ".factors"]
METHODS_OF = ["Classifier", "PrototypeBrain"]
INTRO = """\
# Reference

`docs/make_reference.py` writes this page from the source. `help()` gives each name's whole
docstring, with an example.
"""
SWAP = """\
## The swap's options

Each is a `--flag` before the script, and an argument of `PrototypeSwap`.
"""
SETTINGS = """\
## Hyperparameters

Each is a YAML key and a `--flag`. These defaults suit a pretrained encoder that stays frozen, and
the last table has those that depend on the encoder. An `embedding_model` is trained, with no
projection after it. `opt_class` makes the rate constant and the same for all parts, and
`fea_augment` turns off the default masks.
"""


def cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def row(name: str, thing: object) -> str:
    try:
        parameters = inspect.signature(thing).parameters.values()
    except ValueError:
        parameters = []
    shown = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    summary = (inspect.getdoc(thing) or "").split("\n\n")[0]
    return f"| `{cell(f'{name}{inspect.Signature(shown)}')}` | {cell(summary)} |"


def reference() -> str:
    lines, seen = [INTRO], set()
    for suffix in MODULES:
        module = importlib.import_module(f"speechbrain_protos{suffix}")
        lines += [f"## `{module.__name__}`\n", "| name | what it is |", "| --- | --- |"]
        for name in sorted(set(module.__all__) - seen):
            lines.append(row(name, thing := getattr(module, name)))
            methods = vars(thing).items() if name in METHODS_OF else ()
            lines += [row(f"{name}.{k}", m) for k, m in methods if callable(m) and k[0] != "_"]
        lines.append("")
        seen.update(module.__all__)
    lines += [SWAP, "| option | meaning |", "| --- | --- |"]
    lines += [
        f"| `{name}` | {cell(f.description)} |" for name, f in SwapOptions.model_fields.items()
    ]
    lines += ["", SETTINGS]
    for group in Settings.__bases__:
        lines += [f"| {group.__doc__} | default | meaning |", "| --- | --- | --- |"]
        for name, field in group.model_fields.items():
            given = not (field.is_required() or field.default_factory)
            default = f"`{'null' if field.default is None else field.default}`" if given else ""
            lines.append(f"| `{name}` | {default} | {cell(field.description)} |")
        lines.append("")
    lines += ["| encoder | its own defaults |", "| --- | --- |"]
    others = {"any other that is not pretrained": FROM_SCRATCH | MASKS}
    for encoder, defaults in (BY_ENCODER | others).items():
        values = ", ".join(f"`{name}: {json.dumps(value)}`" for name, value in defaults.items())
        lines.append(f"| {encoder} | {values} |")
    lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
