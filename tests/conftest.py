import functools
import importlib.util
import logging
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from helpers import TINY, make_quick, run_cli, write_corpus
from hypothesis import settings
from matplotlib.figure import Figure
from speechbrain.utils.importutils import DeprecatedModuleRedirect

from speechbrain_protos.audit import robustness

BASE = """\
tiny: True
freeze: True
embedding_dim: 8
batch_size: 8
number_of_epochs: 3
noprogressbar: True
num_workers: 0
views: 0
min_batches: 1
hidden_dim: 0
dropout: 0
balance: False
"""
SAVEFIG, MAX_CLIPS = Figure.savefig, robustness.MAX_CLIPS

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # the suite runs in two processes

# Hypothesis reads every module's __file__, which makes these import packages such as k2.
for name, module in list(sys.modules.items()):
    if isinstance(module, DeprecatedModuleRedirect):
        del sys.modules[name]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """Restore logging, `sys.argv` and the exception hook after each test and its fixtures.

    SpeechBrain's `create_experiment_directory` would send every later test's log to its folder.
    """
    root = logging.getLogger()
    level = root.level
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(root, "handlers", root.handlers[:])
        patch.setattr(sys, "argv", sys.argv[:])
        patch.setattr(sys, "excepthook", sys.excepthook)
        patch.setenv("SB_LOG_LEVEL", "INFO")
        try:
            return (yield)
        finally:
            root.setLevel(level)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep features out of the user's cache, but leave their downloaded models in reach."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(home / "huggingface"))
    os.environ.setdefault("MPLCONFIGDIR", str(home / "matplotlib"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def quick_reports():
    with pytest.MonkeyPatch.context() as patch:
        make_quick(patch.setattr)
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_exports():
    """For each graph, torch lists all of ONNX's operators again, and notes each node's stack."""
    if torch.__version__ < "2.9" or not importlib.util.find_spec("onnxscript"):
        yield
        return
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    cached = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ONNXRegistry, "from_torchlib", cached)
        patch.setattr("torch.fx.config.do_not_emit_stack_traces", True, raising=False)
        yield


@pytest.fixture(scope="module")
def real_reports(quick_reports):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", SAVEFIG)
        patch.setattr(robustness, "MAX_CLIPS", MAX_CLIPS)
        yield


@pytest.fixture(scope="session")
def real_data():
    if "PROTOS_DATA" not in os.environ:
        pytest.skip("set PROTOS_DATA to the folder of real recordings")
    return Path(os.environ["PROTOS_DATA"])


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    """48 buzzes in three classes of pitch, by eight speakers in four folds."""
    return write_corpus(tmp_path_factory.mktemp("buzzes"))


@pytest.fixture(scope="session")
def trained(manifest, tmp_path_factory):
    """Gives the folder of a finished run on `manifest`, training it the first time."""
    runs = {}

    def run(*arguments):
        key = arguments, Figure.savefig is SAVEFIG
        if key not in runs:
            folder = tmp_path_factory.mktemp("run")
            run_cli("train", manifest, "--output_folder", folder, *TINY, *arguments).succeeds()
            runs[key] = folder
        return runs[key]

    return run


@pytest.fixture
def recipe(manifest, tmp_path):
    """Gives the arguments that run `BASE` with more lines of YAML, into the folder `name`."""

    def arguments(lines="", *flags, name="run"):
        keys = re.findall(r"^(\w+):", lines, re.MULTILINE)
        kept = [line for line in BASE.splitlines(True) if line.partition(":")[0] not in keys]
        (tmp_path / f"{name}.yaml").write_text("".join(kept) + lines)
        places = ("--data_folder", manifest, "--output_folder", tmp_path / name)
        return [str(word) for word in (tmp_path / f"{name}.yaml", *places, *flags)]

    return arguments


@pytest.fixture
def own(manifest, tmp_path):
    """A copy of the corpus, to be tampered with."""
    return shutil.copytree(manifest.parent, tmp_path / "data") / manifest.name
