"""One flag's value: parsed from its text, and checked against its type."""

from pathlib import Path
from typing import Any, get_args

import ruamel.yaml
from pydantic import TypeAdapter, ValidationError

from speechbrain_protos.config.settings import FLAGS, Settings
from speechbrain_protos.config.yaml_text import plain_value
from speechbrain_protos.errors import InputError


def parse_value(name: str, text: str) -> Any:
    """Parse a value from the command line. Paths and names are never read as YAML."""
    field = FLAGS.get(name)
    kinds = {field.annotation, *get_args(field.annotation)} if field else set()
    if text in ("null", "None") and (not field or type(None) in kinds or Any in kinds):
        return None
    if name in ("layout", "more_data") and not text.startswith(("{", "[")):
        return text
    is_list = name in ("factors", "more_data") and text.startswith("[")
    if kinds & {str, Path} and not kinds & {Any} and not is_list:
        return text
    try:
        return plain_value(text)
    except ruamel.yaml.YAMLError:
        raise InputError(
            f"Cannot read --{name} {text!r}. Objects such as !new: belong in the YAML file."
        ) from None


def checked(name: str, value: Any) -> Any:
    """A flag's value in its plain form, or an error that says what it may be."""
    if name not in FLAGS:
        return str(value) if isinstance(value, Path) else value
    adapter: TypeAdapter = TypeAdapter(
        FLAGS[name].rebuild_annotation(), config=Settings.model_config
    )
    try:
        return adapter.dump_python(adapter.validate_python(value), mode="json")
    except ValidationError as error:
        raise bad_value(name, value, error) from None


def bad_value(name: str, value: Any, error: ValidationError) -> InputError:
    problems = error.errors()
    if error.title == "Settings":
        problems = [problem for problem in problems if problem["loc"][0] == name]
    reasons = (problem["msg"].removeprefix("Input ") for problem in problems)
    return InputError(f"{name} cannot be {value!r}: it {', or '.join(reasons)}.")
