"""What programs written against a release may use. `tests/formats/interface-1.json` lists it."""

import argparse
import importlib
import inspect
import json

import pytest
from helpers import ROOT

from speechbrain_protos import cli
from speechbrain_protos.config.settings import Settings

RELEASED = json.loads((ROOT / "tests/formats/interface-1.json").read_text())


def arguments(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def flags(command):
    parser = argparse.ArgumentParser()
    importlib.import_module(f"{cli.__name__}.{command}").add_arguments(parser)
    return {flag for action in parser._actions for flag in action.option_strings}


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_released_call_still_binds(name):
    module, _, path = name.partition(":")
    found = importlib.import_module(module)
    assert path.split(".")[0] in found.__all__
    for part in path.split("."):
        found = getattr(found, part)
    if (before := RELEASED["names"][name]) is None:
        return
    required = {name for name, _, default in before if default is None}  # these may gain a default
    now = [[name, kind, None if name in required else v] for name, kind, v in arguments(found)]
    positional = [argument for argument in before if argument[1] != "KEYWORD_ONLY"]
    assert now[: len(positional)] == positional
    assert all(argument in now for argument in before)
    added = [argument for argument in now if argument not in before]
    assert all(default is not None or kind.startswith("VAR") for _, kind, default in added)


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_released_flags_are_still_taken(command):
    assert set(RELEASED["flags"][command]) <= flags(command)


def test_released_yaml_keys_keep_their_defaults():
    settings = Settings(data_folder="d", output_folder="o", cache_folder="c")
    now = settings.model_dump(mode="json")
    assert {name: now[name] for name in RELEASED["keys"]} == RELEASED["keys"]
