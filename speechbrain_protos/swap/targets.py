"""The factors, the layout and the nuisances of a swapped recipe, from its own datasets."""

import hashlib
import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from speechbrain import Stage
from torch import Tensor
from tqdm import tqdm

from speechbrain_protos.corpora.cells import column_name
from speechbrain_protos.data.store import Store
from speechbrain_protos.distributed import to_device
from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.coder import FactorCoder, Item, items_of
from speechbrain_protos.factors.fitted_space import FittedSpace
from speechbrain_protos.factors.layout import Layout, stretched
from speechbrain_protos.factors.nuisance import Nuisance
from speechbrain_protos.factors.space import Space
from speechbrain_protos.factors.table import FactorTable
from speechbrain_protos.losses.prototype import FACTOR_WEIGHT, look_rectified
from speechbrain_protos.own_code import measure_digest
from speechbrain_protos.runtime.factor_coding import Factor
from speechbrain_protos.swap.labels import labels_of
from speechbrain_protos.swap.objective import cache_folder
from speechbrain_protos.swap.options import SwapOptions
from speechbrain_protos.swap.splits import RecipeSplit, random_state_kept
from speechbrain_protos.tasks import numbered
from speechbrain_protos.tasks.classes import ClassTask

_CLIPS_FOR_LEVELS, _CLIPS_FOR_NUISANCES = 5_000, 20_000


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
        self.last: tuple[Any, list[Item]] = (None, [])

    def read_batch(self, batch: Any, stage: Stage, split: RecipeSplit) -> None:
        """Take the batch's values, before the recipe can augment its audio."""
        if self.last[0] is not batch:
            clips = map(split.with_columns, items_of(batch))
            self.last = batch, [self._row(clip, stage) for clip in clips]

    def codes(self) -> Tensor:
        """Return the codes of the batch that `read_batch` saw last."""
        rows = self.last[1]
        self.last = (None, [])
        return FactorTable.of_items(rows).codes(self.factors)

    def fit_to(
        self, space: Space, train: RecipeSplit, label_key: str, task: ClassTask, progress: bool
    ) -> FittedSpace:
        """Fit the factors' levels on a sample of the training set."""
        total = min(len(train.rows), _CLIPS_FOR_LEVELS) or None
        items = tqdm(
            train.sample(_CLIPS_FOR_LEVELS), "Measuring factors", total, False, disable=not progress
        )
        labels, table = _table(
            items, label_key, task, lambda item: self._row(train.with_columns(item), Stage.TRAIN)
        )
        return FittedSpace(replace(space, nuisance=()), task, labels, table, self.names)

    def _measure(self, names: list[str], samples: np.ndarray) -> tuple[float, ...]:
        key = [names, self.sample_rate, hashlib.sha256(samples.tobytes()).hexdigest()]
        values = self.store.get(key)
        if values is None:
            values = np.array(super()._measure(names, samples))
            self.store.put(key, values)
        return tuple(values.tolist())


def fit_nuisance(space: Space, train: RecipeSplit, label_key: str, task: ClassTask) -> Nuisance:
    names = {"id", *space.ignored_columns}

    def row_of(item: Item) -> Item:
        """The other keys stay for an error's message, but their audio would fill the memory."""
        return {
            k: v if column_name(k) in names else None for k, v in train.with_columns(item).items()
        }

    # If the manifest has the columns, no audio need be read.
    is_listed = names <= {"id", *map(column_name, next(iter(train.rows.values()), {}))}
    with train.dataset.output_keys_as(["id", label_key]) if is_listed else nullcontext():
        labels, table = _table(train.sample(_CLIPS_FOR_NUISANCES), label_key, task, row_of)
    return FittedSpace(space, task, labels, table).nuisance


def _table(
    items: Iterable[Item], label_key: str, task: ClassTask, row_of: Callable[[Item], Item]
) -> tuple[Tensor, FactorTable]:
    """The labels of some training clips, and a table with a row for each."""
    labels, rows = [], []
    with random_state_kept():
        for item in items:
            label = torch.as_tensor(item[label_key]).reshape(1, -1)
            labels.append(labels_of({label_key: label}, label_key, task))
            rows.append(row_of(item))
    return torch.cat(labels), FactorTable.of_items(rows)


def layout_codes(layout: list[Factor], places: Tensor, table: FactorTable) -> Tensor:
    """Each clip's own rating, or else its class's place, without waiting for the device."""
    rated = to_device(table.codes(layout), places.device)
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
    factors = layout.factors(used, train.table(list(train.rows)).ratings)
    if not names:
        for factor in factors:
            factor.by_class = dict(zip(numbers, factor.values_for(used), strict=True))
    return factors


def fitted_layout(
    layout: list[Factor], embeddings: Tensor, scaled_prototypes: Tensor | None
) -> tuple[list[Factor], dict[str, Any]]:
    """Fit the layout to the range of the first batch's embeddings, and return its weight too.

    `scaled_prototypes` set its size instead. Give them if the user chose their scale.
    """
    embeddings = embeddings.detach().nan_to_num(0.0, 0.0, 0.0)
    lengths = embeddings.norm(dim=1)
    is_normalised = len(embeddings.unique(dim=0)) > 1 and lengths.std() < 2e-3 * lengths.mean()
    usual = 2 * math.sqrt(len(layout))  # at which each axis has a standard deviation of 1
    length = float(lengths.mean()) if is_normalised else usual
    if scaled_prototypes is not None:
        length = float(scaled_prototypes.nan_to_num().norm(dim=1).mean()) or length
    is_rectified = look_rectified(embeddings).float().mean() > 0.5
    layout = stretched(layout, length, nonnegative=bool(is_rectified))
    return layout, {"factor_weight": FACTOR_WEIGHT * (usual / length) ** 2}
