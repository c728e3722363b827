"""What programs written against a release may use. `tests/formats` lists it."""

import argparse
import importlib
import inspect

import pytest
from stored import stored

from speechbrain_protos import cli
from speechbrain_protos.config.settings import Settings

RELEASES = {number: stored(f"interface-{number}") for number in (1, 2)}


def released(part):
    return [(number, name) for number, release in RELEASES.items() for name in release[part]]


def arguments(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def flags(command):
    parser = argparse.ArgumentParser()
    importlib.import_module(f"{cli.__name__}.{command}").add_arguments(parser)
    return {flag for action in parser._actions for flag in action.option_strings}


@pytest.mark.parametrize(("number", "name"), released("names"))
def test_a_released_call_still_binds(number, name):
    module, _, path = name.partition(":")
    found = importlib.import_module(module)
    assert path.split(".")[0] in found.__all__
    for part in path.split("."):
        found = getattr(found, part)
    if (before := RELEASES[number]["names"][name]) is None:
        return
    required = {name for name, _, default in before if default is None}  # these may gain a default
    now = [[name, kind, None if name in required else v] for name, kind, v in arguments(found)]
    positional = [argument for argument in before if "POSITIONAL" in argument[1]]
    assert now[: len(positional)] == positional
    assert all(argument in now for argument in before)
    added = [argument for argument in now if argument not in before]
    assert all(default is not None or kind.startswith("VAR") for _, kind, default in added)


@pytest.mark.parametrize(("number", "command"), released("flags"))
def test_released_flags_are_still_taken(number, command):
    assert set(RELEASES[number]["flags"][command]) <= flags(command)


@pytest.mark.parametrize("number", RELEASES)
def test_released_yaml_keys_keep_their_defaults(number):
    settings = Settings(data_folder="d", output_folder="o", cache_folder="c")
    now = settings.model_dump(mode="json")
    assert {name: now[name] for name in RELEASES[number]["keys"]} == RELEASES[number]["keys"]
