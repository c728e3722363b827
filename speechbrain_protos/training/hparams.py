"""Reading a recipe's HyperPyYAML file, with overrides, into settings."""

import io
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import ruamel.yaml
import yaml
from hyperpyyaml import load_hyperpyyaml, resolve_references
from pydantic import ValidationError

from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.training.settings import Settings

_PACKAGE = Path(__file__).parents[1]
# In a checkout the recipes lie beside the package, and in a wheel inside it.
RECIPES = next(p for p in (_PACKAGE / "recipes", _PACKAGE.parent / "recipes") if p.is_dir())


@dataclass(frozen=True)
class Hparams:
    settings: Settings
    text: str  # the YAML, resolved and with its overrides; it runs again as it is
    objects: dict[str, str]  # the YAML of each setting that is an object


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
    if kinds & {str, Path} and not kinds & {Any} and not (name == "factors" and text[:1] == "["):
        return text
    try:
        return ruamel.yaml.YAML(typ="safe", pure=True).load(text)
    except ruamel.yaml.YAMLError:
        raise InputError(
            f"Cannot read --{name} {text!r}. Objects such as !new: belong in the YAML file."
        ) from None


def load_hparams(path: Path, overrides: Mapping[str, Any]) -> Hparams:
    import torch  # not at the top, since --help reads this module

    if not path.is_file():
        raise InputError(f"The hyperparameter file {path} does not exist.")
    for folder in (path.parent, Path.cwd()):  # so that !new: finds a user's own modules
        if str(folder.resolve()) not in sys.path:
            sys.path.append(str(folder.resolve()))
    overrides = {k: str(v) if isinstance(v, Path) else v for k, v in overrides.items()}
    try:
        source = path.read_text(encoding="utf-8-sig")
        written = _nodes(source)
        _refuse_unknown_names(source, written, overrides)
        _refuse_placeholders(written, overrides)
        objective = written["objective"].value if "objective" in written else "prototypes"
        if overrides.get("objective", objective) != objective and "loss" in written:
            overrides["loss"] = None  # the file's own loss belongs to the file's objective
        stream = io.StringIO(source)
        stream.name = str(path)  # for !include:
        text = resolve_references(stream, overrides).getvalue()
        # A user's own modules draw their initial weights as the file loads.
        seed = _nodes(text).get("seed")
        torch.manual_seed(int(seed.value) if seed and str(seed.value).isdigit() else 0)
        values = load_hyperpyyaml(text)
    except InputError:
        raise
    except Exception as error:  # the file may construct anything
        raise InputError(f"Cannot load {path}: {' '.join(str(error).split())}") from error

    # HyperPyYAML would make a tuple of a folder called "(old)".
    values |= {name: value for name, value in overrides.items() if isinstance(value, str)}
    objects = {
        name: serialised
        for name, node in _nodes(text).items()
        if re.search(r"!(new|name|apply|module):", serialised := yaml.serialize(node))
    }
    # With their references resolved, helper keys would look like misspelt settings.
    helpers = "|".join(
        re.escape(n) for n in written if n not in Settings.model_fields and n[0] != "_"
    )
    text = re.sub(rf"^({helpers}):", r"__\1:", text, flags=re.MULTILINE) if helpers else text
    return Hparams(_validated(values), text, objects)


def _nodes(text: str) -> dict[str, yaml.Node]:
    document = yaml.compose(text, yaml.SafeLoader)
    if not isinstance(document, yaml.MappingNode):
        raise ValueError("it must hold lines of the form 'name: value'")
    return {key.value: node for key, node in document.value}


def _refuse_unknown_names(
    source: str, written: Mapping[str, yaml.Node], overrides: Mapping[str, Any]
) -> None:
    """A name in the file must be a setting, or else be there for a !ref."""
    referenced = set(re.findall(r"<(\w+)", source)) & set(written)
    known = [*Settings.model_fields, *referenced]
    for name in [*overrides, *written]:
        if name not in known and not name.startswith("__"):
            raise unknown_name("hyperparameter", name, known)


def _refuse_placeholders(written: Mapping[str, yaml.Node], overrides: Mapping[str, Any]) -> None:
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
