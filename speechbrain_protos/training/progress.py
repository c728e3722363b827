"""The running totals and the history of a training run, which are saved with its checkpoints."""

import json
from pathlib import Path
from typing import Any

from speechbrain.utils.checkpoints import mark_as_loader, mark_as_saver, register_checkpoint_hooks
from speechbrain.utils.epoch_loop import EpochCounter
from torch import Tensor

from speechbrain_protos.distributed import gather
from speechbrain_protos.files import read_json

Epoch = dict[str, dict[str, float]]
"""The figures of one epoch, under "train" and "valid"."""


def precise(values: Tensor) -> Tensor:
    """Apple's GPUs have no float64."""
    return values.float() if values.is_mps else values.double()


class Totals(dict[str, Any]):
    """Weighted sums of named values. They stay on the device until they are read."""

    def add(self, values: dict[str, Tensor], weight: Tensor | int) -> None:
        """With a weight of zero, even values that are not finite add nothing."""
        for name, value in values.items():
            share = weight * precise(value.detach())
            share = share if isinstance(weight, int) else share.where(weight > 0, 0)
            self[name] = self.get(name, 0) + share
        self["weight"] = self.get("weight", 0) + weight

    def numbers(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.items()}

    def means(self) -> dict[str, float]:
        """Over all the ranks, each of which must ask."""
        total = Totals()
        for part in gather(self.numbers()):
            total.update({name: total.get(name, 0) + value for name, value in part.items()})
        weight = total.pop("weight", 0)
        return {name: value / weight for name, value in total.items()} if weight else {}


@register_checkpoint_hooks
class Progress:
    def __init__(self) -> None:
        self.history: list[Epoch] = []
        self.totals = Totals()  # of the training stage under way

    @mark_as_saver
    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"history": self.history, "totals": self.totals.numbers()}))

    @mark_as_loader
    def load(self, path: Path, end_of_epoch: bool) -> None:
        state = read_json(path)
        self.history, self.totals = state["history"], Totals(state["totals"])


@register_checkpoint_hooks
class Attributes:
    """Saves the plain attributes of a scheduler, a logger or an early stopper. Several of
    SpeechBrain's have no checkpoint hooks, or only half of them."""

    def __init__(self, owner: Any):
        self.owner = owner

    @mark_as_saver
    def save(self, path: Path) -> None:
        state = {name: value for name, value in vars(self.owner).items() if _is_plain(value)}
        if isinstance(self.owner, EpochCounter):  # its hooks keep its place, and its limit may rise
            del state["current"], state["limit"]
        path.write_text(json.dumps(state))

    @mark_as_loader
    def load(self, path: Path, end_of_epoch: bool) -> None:
        vars(self.owner).update(read_json(path))


def _is_plain(value: object) -> bool:
    """Numbers, alone or in lists and dictionaries."""
    if isinstance(value, list | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float)
