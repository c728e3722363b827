"""The running totals and the history of a training run, which are saved with its checkpoints."""

import json
from collections.abc import Iterable
from pathlib import Path

import torch
from speechbrain.utils.checkpoints import mark_as_loader, mark_as_saver, register_checkpoint_hooks
from torch import Tensor

from speechbrain_protos.files import read_json

Epoch = dict[str, dict[str, float]]
"""The figures of one epoch, under "train" and "valid"."""


class Totals:
    """Weighted sums of named values. They stay on the device until they are read."""

    def __init__(self, sums: dict[str, float] | None = None):
        self._base = sums or {}
        self._names: list[str] = []
        self._sums: Tensor | None = None

    def add(self, values: dict[str, Tensor], weight: Tensor | float) -> None:
        self._names = [*values, "weight"]
        stacked = torch.stack([value.detach().float() for value in values.values()])
        # A skipped step has weight 0, and 0 × NaN is NaN.
        weighted = torch.nn.functional.pad(stacked.nan_to_num(0, 0, 0), (0, 1), value=1) * weight
        self._sums = weighted if self._sums is None else self._sums + weighted

    def read(self) -> dict[str, float]:
        new = {} if self._sums is None else dict(zip(self._names, self._sums.tolist(), strict=True))
        return _added([self._base, new])

    @staticmethod
    def means(sums: Iterable[dict[str, float]]) -> dict[str, float]:
        """The weighted means, from what `read` gave on each rank."""
        total = _added(sums)
        weight = total.pop("weight", 0)
        return {name: value / weight for name, value in total.items()} if weight else {}


def _added(parts: Iterable[dict[str, float]]) -> dict[str, float]:
    total: dict[str, float] = {}
    for part in parts:
        for name, value in part.items():
            total[name] = total.get(name, 0.0) + value
    return total


@register_checkpoint_hooks
class Progress:
    def __init__(self) -> None:
        self.history: list[Epoch] = []
        self.totals = Totals()  # of the training stage under way

    @mark_as_saver
    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"history": self.history, "totals": self.totals.read()}))

    @mark_as_loader
    def load(self, path: Path, end_of_epoch: bool) -> None:
        state = read_json(path)
        self.history, self.totals = state["history"], Totals(state["totals"])
