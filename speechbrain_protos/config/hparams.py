"""Reading a recipe's HyperPyYAML file, with overrides, into settings."""

import difflib
import inspect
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

from speechbrain_protos.config import nodes, objects
from speechbrain_protos.config.defaults import dependent_defaults
from speechbrain_protos.config.fields import MACHINE, RECIPES, merged
from speechbrain_protos.config.record import defaults_beside, recipe_in
from speechbrain_protos.config.settings import Settings
from speechbrain_protos.encoders import ENCODERS, encoder_class
from speechbrain_protos.errors import InputError, unknown_name

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hparams:
    """A YAML file, loaded with its overrides."""

    path: Path
    overrides: Mapping[str, Any]
    settings: Settings
    text: str  # the YAML with its overrides applied, which can be run again
    objects: dict[str, str]  # the YAML of each key that is an object
    user_keys: dict[str, Any]  # the keys that are not settings
    stated: set[str]  # the settings that the file or the overrides give
    defaults: dict[str, Any]  # the values of the other settings
    script_words: Collection[str] | None  # the keys that a user's Brain or script may read

    @property
    def referenced(self) -> list[str]:
        """The keys that some !ref refers to."""
        return nodes.referenced(nodes.top_level(self.text))


def bundled_hparams(encoder: str) -> Path:
    """The YAML file for a user's own data with this encoder."""
    files = {path.stem: path for path in sorted((RECIPES / "AudioFolder/hparams").glob("*.yaml"))}
    if encoder not in files:
        raise unknown_name("encoder", encoder, files)
    return files[encoder]


def parse_value(name: str, text: str) -> Any:
    """Parse a value from the command line. Paths and names are never read as YAML."""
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
    path: Path,
    overrides: Mapping[str, Any],
    script_words: Collection[str] | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Hparams:
    """Load a YAML file. `defaults` replace today's, and default to those of the file's run."""
    if not path.is_file():
        raise InputError(f"The hyperparameter file {path} does not exist.")
    # So that !new: finds a user's own modules.
    for folder in (path.parent, Path.cwd(), recipe_in(path.parent)):
        if str(folder.resolve()) not in sys.path:
            sys.path.append(str(folder.resolve()))

    given = {k: str(v) if isinstance(v, Path) else v for k, v in overrides.items()}
    try:
        written = nodes.top_level(path.read_text(encoding="utf-8-sig"))
        _check_placeholders(written, given)
        given = objects.set_aside(written, given) | given
        resolved = _resolved(path, written, given)
        yaml_of = {name: nodes.text(n) for name, n in resolved.items() if nodes.is_object(n)}
        # References stay, so that a copy follows its own overrides. Included files are written out.
        kept = {k: n for k, n in written.items() if k not in given and not nodes.includes_file(n)}
        text = nodes.document(resolved | kept)
        values = _constructed(resolved)
        # HyperPyYAML would make a tuple of a folder called "(old)".
        values |= {name: value for name, value in given.items() if isinstance(value, str)}
        from_objects = objects.encoder_settings(values, resolved)
    except InputError:
        raise
    except Exception as error:  # the file may construct anything
        raise InputError(f"Cannot load {path}: {' '.join(str(error).split())}") from error

    if "loss" in values and "compute_cost" not in values:
        values["compute_cost"] = values.pop("loss")
        yaml_of = {"compute_cost" if k == "loss" else k: v for k, v in yaml_of.items()}
    if "encoder_source" in from_objects and "encoder_source" not in given:
        values.pop("encoder_source", None)  # the encoder object's argument wins
    stated = _with_encoder(values, from_objects, nodes.referenced(written))
    user_keys = {name: v for name, v in stated.items() if name not in Settings.model_fields}
    _check_names(user_keys, written, script_words)

    filled_in = dependent_defaults(stated, values.get("embedding_model") is not None)
    if defaults is None and not {"encoder", "objective"} & overrides.keys():
        defaults = defaults_beside(path)
    filled_in |= defaults or {}
    base_options = filled_in.get("encoder_options", {})
    if isinstance(stated.get("encoder_options"), Mapping):
        stated["encoder_options"] = merged(base_options, stated["encoder_options"])
    settings = _validated(filled_in | stated)
    unstated = Settings.model_fields.keys() - stated.keys() - MACHINE
    used = settings.model_dump(mode="json", include=unstated) | {"encoder_options": base_options}
    return Hparams(
        path, overrides, settings, text, yaml_of, user_keys, set(stated), used, script_words
    )


def _resolved(path: Path, written: nodes.Nodes, overrides: Mapping[str, Any]) -> nodes.Nodes:
    """Apply the overrides, and resolve each !ref."""
    # HyperPyYAML would merge a mapping into the file's value, and fail if that is a string.
    tables = {name for name in ("codebook", "layout") if isinstance(overrides.get(name), dict)}
    empty_tables = {name: nodes.mapping({}) for name in tables & written.keys()}
    source = io.StringIO(
        nodes.document(written | empty_tables) if empty_tables else path.read_text("utf-8-sig")
    )
    source.name = str(path)  # for !include:
    return nodes.top_level(resolve_references(source, dict(overrides)).getvalue())


def _constructed(entries: nodes.Nodes) -> dict[str, Any]:
    import torch  # not at the top, since --help reads this module

    # A user's own modules draw their initial weights as the file loads.
    seed = entries.get("seed")
    torch.manual_seed(int(seed.value) if seed and str(seed.value).isdigit() else 0)
    objects.postpone(entries)
    return load_hyperpyyaml(nodes.document(entries))


def _with_encoder(
    values: dict[str, Any], from_objects: dict[str, Any], referenced: Collection[str]
) -> dict[str, Any]:
    """Express the encoder as plain settings, with all its arguments under `encoder_options`."""
    stated = merged(from_objects, values)
    if "encoder" in from_objects:
        stated["encoder"] = from_objects["encoder"]
    name = stated.get("encoder", "whisper")
    others = stated.keys() - Settings.model_fields.keys() - set(referenced)
    if others and isinstance(name, str) and name in ENCODERS:
        arguments = others & inspect.signature(encoder_class(name)).parameters.keys()
        options = {argument: stated.pop(argument) for argument in arguments}
        stated = merged(stated, {"encoder_options": options}) if options else stated
    return stated


def _check_placeholders(written: nodes.Nodes, overrides: Mapping[str, Any]) -> None:
    for name, node in written.items():
        if node.tag == "!PLACEHOLDER" and name not in overrides:
            raise InputError(f"Pass --{name}: the recipe has no default for it.")


def _check_names(
    user_keys: Collection[str], written: nodes.Nodes, script_words: Collection[str] | None
) -> None:
    """Refuse a key that is not a setting, unless a !ref or the user's code uses it."""
    known = [*Settings.model_fields, *nodes.referenced(written)]
    for name in user_keys:
        if name in known or name in (script_words or ()) or name.startswith("__"):
            continue
        misspelt = difflib.get_close_matches(name.lower(), Settings.model_fields, cutoff=0.8)
        if script_words is None or misspelt or name not in written:
            others = dict.fromkeys([*known, *written.keys() - {name}])
            raise unknown_name("hyperparameter", name, others)
        logger.warning("%s is not a setting, and your Brain's methods don't mention it.", name)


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
