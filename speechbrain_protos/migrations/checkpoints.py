"""Checkpoints of runs before format 5, which held all their modules in one `learner.ckpt`."""

import shutil
from pathlib import Path
from typing import Any

import torch
from torch import nn

from speechbrain_protos.files import atomic_folder, flush_to_disk

_LEARNER, _OPTIMIZER = "learner.ckpt", "optimizer.ckpt"
# Where each of today's modules was. Any other was under "others.".
_PREFIXES = {
    "embedding_model": ["network."],
    "factor_branch": ["network."],
    "classifier": ["network.head.classifier.", "network.head."],
    "compute_cost": ["loss.", "loss.cost.", ""],
}
# The order in which the optimiser had the parameters.
_ORDER = [
    "embedding_model",
    "classifier",
    "factor_branch",
    "embedding_model.layout",
    "compute_cost",
]


def split_learner(folder: Path, modules: nn.ModuleDict, groups: list[dict[str, Any]]) -> None:
    """Rewrite each such checkpoint with a file for each module. `groups` are the optimiser's."""
    for learner in folder.glob(f"CKPT*/{_LEARNER}"):
        saved = torch.load(learner, "cpu", weights_only=True)
        with atomic_folder(learner.parent) as partial:
            for path in learner.parent.iterdir():
                if path.name not in (_LEARNER, _OPTIMIZER):
                    shutil.copyfile(path, partial / path.name)
            for name, module in modules.items():
                if module.state_dict():
                    torch.save(_state_of(name, module, saved), partial / f"{name}.ckpt")
            optimizer = torch.load(learner.with_name(_OPTIMIZER), "cpu", weights_only=True)
            torch.save(_reordered(optimizer, modules, groups), partial / _OPTIMIZER)
            flush_to_disk(partial)


def _state_of(name: str, module: nn.Module, saved: dict[str, Any]) -> dict[str, Any]:
    """A frozen encoder was not saved, and the first release's heads had no temperature."""
    state = {key: value for key, value in module.state_dict().items() if key == "temperature"}
    for key in module.state_dict():
        for prefix in _PREFIXES.get(name, [f"others.{name}."]):
            if prefix + key in saved:
                state[key] = saved[prefix + key]
    return state


def _reordered(optimizer: dict, modules: nn.ModuleDict, groups: list[dict[str, Any]]) -> dict:
    """Number the optimiser's state by the parameters' places in today's groups."""
    ranks = {}
    for name, parameter in modules.named_parameters():
        matches = [rank for rank, part in enumerate(_ORDER) if name.startswith(f"{part}.")]
        ranks[parameter] = max(matches, default=len(_ORDER))
    now = [parameter for group in groups for parameter in group["params"]]
    before = [p for group in groups for p in sorted(group["params"], key=ranks.__getitem__)]
    place = {parameter: number for number, parameter in enumerate(now)}
    state = {place[before[number]]: value for number, value in optimizer["state"].items()}
    named = zip(optimizer["param_groups"], groups, strict=True)
    return {
        "state": state,
        "param_groups": [old | {"name": new.get("name", "")} for old, new in named],
    }
