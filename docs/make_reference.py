"""Writes reference.md from the docstrings and the settings: python docs/make_reference.py"""

import importlib
import inspect
from pathlib import Path

from speechbrain_protos.config.settings import GROUPS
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

Each is a YAML key and a `--flag`. Their values stand in each recipe's file, and for `train DATA` in
the [presets](../recipes/AudioFolder/hparams). `--objective` adds the keys that it needs from
[`parts.yaml`](../speechbrain_protos/config/parts.yaml). The keys of the first and the last table
are read by the run itself, and have the value shown if the file leaves them out.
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
    for group in GROUPS:
        lines += [f"| {group.__doc__} | meaning |", "| --- | --- |"]
        for name, field in group.model_fields.items():
            has_value = not (field.is_required() or field.default_factory)
            value = f": {'null' if field.default is None else field.default}" if has_value else ""
            lines.append(f"| `{name}{value}` | {cell(field.description)} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
