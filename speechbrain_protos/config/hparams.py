"""Reading a recipe's HyperPyYAML file, with overrides, into settings."""

import difflib
import io
import logging
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import ruamel.yaml
from hyperpyyaml import load_hyperpyyaml, resolve_references
from pydantic import ValidationError

from speechbrain_protos.config import nodes
from speechbrain_protos.config.fields import RECIPES
from speechbrain_protos.config.record import recipe_in
from speechbrain_protos.config.settings import Settings
from speechbrain_protos.errors import InputError, unknown_name

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hparams:
    path: Path
    overrides: Mapping[str, Any]
    settings: Settings
    text: str  # the YAML with its overrides; it runs again as it is
    objects: dict[str, str]  # the YAML of each setting that is an object
    own: dict[str, Any]  # the keys that are no settings
    brain_names: Collection[str] | None  # the names in the code of a user's Brain

    def replace(self, **overrides: Any) -> "Hparams":
        """The file loaded again, so with new objects, under further overrides."""
        return load_hparams(self.path, {**self.overrides, **overrides}, self.brain_names)


def bundled_hparams(encoder: str) -> Path:
    """The settings for a user's own data with this encoder."""
    files = {path.stem: path for path in sorted((RECIPES / "AudioFolder/hparams").glob("*.yaml"))}
    if encoder not in files:
        raise unknown_name("encoder", encoder, files)
    return files[encoder]


def parse_value(name: str, text: str) -> Any:
    """A value from the command line. Paths and names are never read as YAML."""
    field = Settings.model_fields.get(name)
    kinds = {field.annotation, *get_args(field.annotation)} if field else set()
    if text in ("null", "None") and (not field or type(None) in kinds or Any in kinds):
        return None
    if name == "layout" and not text.startswith("{"):
        return text
    if kinds & {str, Path} and not kinds & {Any} and not (name == "factors" and text[:1] == "["):
        return text
    try:
        return ruamel.yaml.YAML(typ="safe", pure=True).load(text)
    except ruamel.yaml.YAMLError:
        raise InputError(
            f"Cannot read --{name} {text!r}. Objects such as !new: belong in the YAML file."
        ) from None


def load_hparams(
    path: Path, overrides: Mapping[str, Any], brain_names: Collection[str] | None = None
) -> Hparams:
    import torch  # not at the top, since --help reads this module

    if not path.is_file():
        raise InputError(f"The hyperparameter file {path} does not exist.")
    # So that !new: finds a user's own modules.
    for folder in (path.parent, Path.cwd(), recipe_in(path.parent)):
        if str(folder.resolve()) not in sys.path:
            sys.path.append(str(folder.resolve()))
    given = {k: str(v) if isinstance(v, Path) else v for k, v in overrides.items()}
    try:
        source = io.StringIO(path.read_text(encoding="utf-8-sig"))
        written = nodes.top_level(source.getvalue())
        _check_names(written, given, brain_names)
        objective = written["objective"].value if "objective" in written else "prototypes"
        if given.get("objective", objective) != objective and "loss" in written:
            given["loss"] = None  # the file's own loss belongs to the file's objective
        # HyperPyYAML would merge a table into the file's own, and fail if that is a word.
        if tables := {k for k in ("codebook", "layout") if isinstance(given.get(k), dict)}:
            source = io.StringIO(
                nodes.document({k: written[k] for k in written if k not in tables})
            )
        source.name = str(path)  # for !include:
        text = resolve_references(source, given).getvalue()
        resolved = nodes.top_level(text)
        # A user's own modules draw their initial weights as the file loads.
        seed = resolved.get("seed")
        torch.manual_seed(int(seed.value) if seed and str(seed.value).isdigit() else 0)
        values = load_hyperpyyaml(text)
    except InputError:
        raise
    except Exception as error:  # the file may construct anything
        raise InputError(f"Cannot load {path}: {' '.join(str(error).split())}") from error

    # HyperPyYAML would make a tuple of a folder called "(old)".
    values |= {name: value for name, value in given.items() if isinstance(value, str)}
    objects = {name: nodes.text(node) for name, node in resolved.items() if nodes.is_object(node)}
    # References stay, so that a copy follows its own overrides. Included files are written out.
    kept = {k: n for k, n in written.items() if k not in given and not nodes.includes_file(n)}
    own = {name: value for name, value in values.items() if name not in Settings.model_fields}
    text = nodes.document(resolved | kept)
    return Hparams(path, overrides, _validated(values), text, objects, own, brain_names)


def _check_names(
    written: nodes.Nodes, overrides: Mapping[str, Any], brain_names: Collection[str] | None
) -> None:
    """A name must be a setting, or be there for a !ref or for the user's Brain."""
    known = [*Settings.model_fields, *nodes.referenced(written)]
    if "checkpointer" in written and "checkpointer" not in known:
        raise InputError(
            "Remove checkpointer. The trainer has its own, which saves the network, the modules, "
            "the optimiser, the scheduler and the epoch counter."
        )
    for name in {**overrides, **written}:
        if name in known or name in (brain_names or ()) or name.startswith("__"):
            continue
        misspelt = difflib.get_close_matches(name.lower(), Settings.model_fields, cutoff=0.8)
        if brain_names is None or misspelt or name not in written:
            raise unknown_name(
                "hyperparameter", name, dict.fromkeys([*known, *written.keys() - {name}])
            )
        logger.warning("%s is not a setting, and your Brain's methods don't mention it.", name)
    for name, node in written.items():
        if node.tag == "!PLACEHOLDER" and name not in overrides:
            raise InputError(f"Pass --{name}: the recipe has no default for it.")


def _validated(values: dict[str, Any]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        name = error.errors()[0]["loc"][0]
        if name not in values:
            raise InputError(f"Pass --{name}: the recipe has no default for it.") from None
        reasons = [e["msg"].removeprefix("Input ") for e in error.errors() if e["loc"][0] == name]
        raise InputError(
            f"{name} cannot be {values[str(name)]!r}: it {', or '.join(reasons)}."
        ) from None
