"""A nuisance in a swapped recipe, whose values come from that recipe's own manifest."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from speechbrain_protos.corpora.cells import column_name
from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.factors.coder import items_of
from speechbrain_protos.factors.nuisance import Nuisance
from speechbrain_protos.swap.splits import RecipeSplit, random_state_kept

_CLIPS_FITTED = 20_000


class RecipeNuisance:
    def __init__(self, names: Sequence[str], train: RecipeSplit, label_key: str, num_classes: int):
        if train.dataset is None:
            raise InputError("--nuisance is fitted on the training set that Brain.fit gets.")
        self.names, self.train = [column_name(name) for name in names], train
        # If the manifest has the columns, no audio need be read.
        first_row = next(iter(train.rows.values()), {})
        is_listed = set(self.names) <= set(map(column_name, first_row))
        only_labels = (
            train.dataset.output_keys_as(["id", label_key]) if is_listed else nullcontext()
        )
        labels, items = [], []
        with random_state_kept(), only_labels:
            for item in train.sample(_CLIPS_FITTED):
                labels.append(int(item[label_key]))
                items.append(self._cells(item))
        self.module = Nuisance(num_classes).fit(labels, self._columns(items))

    def codes(self, batch: Any) -> Tensor:
        """Return the nuisance codes of a training batch, on the CPU."""
        clips = items_of(batch)
        return self.module.code(self._columns([self._cells(clip) for clip in clips]))

    def _cells(self, item: Mapping[str, Any]) -> list[Any]:
        row = {column_name(key): value for key, value in self.train.with_columns(item).items()}
        for name in self.names:
            if name not in row:
                raise unknown_name("column for --nuisance", name, row)
        return [row[n].item() if torch.is_tensor(row[n]) else row[n] for n in self.names]

    def _columns(self, rows: list[list[Any]]) -> dict[str, Sequence[Any]]:
        return dict(zip(self.names, zip(*rows, strict=True), strict=True))
