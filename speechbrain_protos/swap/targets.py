"""The factors of a swapped recipe's clips, and their places in a layout."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from speechbrain import Stage
from torch import Tensor
from tqdm import tqdm

from speechbrain_protos.corpora.cells import column_name
from speechbrain_protos.data.store import Store
from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.coder import FactorCoder, items_of
from speechbrain_protos.factors.layout import Layout, class_codes, read_column
from speechbrain_protos.own_code import measure_digest
from speechbrain_protos.runtime.factor_coding import Factor, Value, encode, spans
from speechbrain_protos.scoring.readout import joint_probability
from speechbrain_protos.swap.discover import numbered
from speechbrain_protos.swap.objective import cache_folder
from speechbrain_protos.swap.options import SwapOptions
from speechbrain_protos.swap.splits import RecipeSplit, random_state_kept

_CLIPS_FOR_LEVELS = 5_000


class RecipeFactors(FactorCoder):
    """A coder that also reads the manifest, and shares its measurements with other runs."""

    def __init__(self, options: SwapOptions, sample_rate: int):
        super().__init__(
            options.factors,
            levels=options.factor_levels,
            audio_key=options.audio_key,
            sample_rate=sample_rate,
        )
        kind = [(name, measure_digest(code)) for name, code in self._measures.items()]
        self.store = Store(cache_folder(options) / "factors", kind)
        self.last: tuple[Any, list[list[Any]]] = (None, [])

    def read_batch(self, batch: Any, stage: Stage, split: RecipeSplit) -> None:
        """Take the batch's values, before the recipe can augment its audio."""
        if self.last[0] is not batch:
            clips = map(split.with_columns, items_of(batch))
            self.last = batch, [self._values(clip, stage) for clip in clips]

    def codes(self) -> Tensor:
        """Return the codes of the batch that `read_batch` saw last."""
        rows, self.last = self.last[1], (None, [])
        return self._code(rows)

    def fit_to(
        self, train: RecipeSplit, label_key: str, num_classes: int, progress: bool
    ) -> list[list[int]]:
        """Fit the level boundaries, and return each class's commonest level of each factor."""
        if train.dataset is None:
            raise InputError("The factors' levels are cut on the training set that Brain.fit gets.")
        rows, labels = [], []
        total = min(len(train.rows), _CLIPS_FOR_LEVELS) or None
        with random_state_kept():
            items = train.sample(_CLIPS_FOR_LEVELS)
            for item in tqdm(items, "Measuring factors", total, leave=False, disable=not progress):
                rows.append(self._values(train.with_columns(item), Stage.TRAIN))
                labels.append(int(item[label_key]))
        self._fit(rows)
        codes, commonest = self._code(rows).numpy(), []
        for factor, span in spans(self.factors):
            levels = factor.read(codes[:, span])
            joint = joint_probability(np.array(labels), levels, (num_classes, len(factor.levels)))
            commonest.append(joint.argmax(1).tolist())
        return commonest

    def _measure(self, names: list[str], samples: np.ndarray) -> tuple[float, ...]:
        key = [names, self.sample_rate, hashlib.sha256(samples.tobytes()).hexdigest()]
        values = self.store.get(key)
        if values is None:
            values = np.array(super()._measure(names, samples))
            self.store.put(key, values)
        return tuple(values.tolist())


class RecipeLayout:
    """Gives each clip's layout target: its rating in the manifest, or else its class's place."""

    def __init__(self, factors: list[Factor], names: list[str], device: torch.device):
        self.factors = factors
        self.places = torch.tensor(class_codes(factors, names), device=device)

    def codes(self, labels: Tensor, ids: list[Any] | None, split: RecipeSplit) -> Tensor:
        places = self.places[labels]
        if not (ids and any(_column(split, f.name) for f in self.factors if f.is_axis)):
            return places
        unrated: list[Value] = [None] * len(ids)
        ratings = {
            f.name: _ratings(split, ids, f.name) if f.is_axis else unrated for f in self.factors
        }
        rated = torch.tensor(encode(self.factors, ratings)).to(places.device, non_blocking=True)
        return rated.where(rated.isfinite(), places)


def read_layout(
    source: Any, names: list[str], num_classes: int, train: RecipeSplit
) -> list[Factor]:
    """Read the layout for the recipe's classes. Without `names`, its rows are taken in order."""
    layout, numbers = Layout(source), numbered(num_classes)
    if not names and len(layout.places) != num_classes:
        raise InputError(
            "The recipe gives no class names, so the order is all that there is, but the layout "
            f"has {len(layout.places)} rows for {num_classes} classes."
        )
    used = [name for name in names if name not in numbers] or list(layout.places)
    factors = layout.factors(used, lambda name: _ratings(train, train.rows, name))
    for factor in factors if not names else ():
        factor.by_class = dict(zip(numbers, factor.values_for(used), strict=True))
    return factors


def _column(split: RecipeSplit, name: str) -> str | None:
    first = next(iter(split.rows.values()), {})
    return next((key for key in first if column_name(key) == name), None)


def _ratings(split: RecipeSplit, ids: Iterable[Any], name: str) -> list[Value]:
    key = _column(split, name) or ""
    cells = [split.rows.get(clip, {}).get(key) for clip in ids]
    return read_column(name, cells, [f"Clip {clip}" for clip in ids], numeric=True)
