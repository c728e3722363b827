"""A recipe's data sets, read without disturbing its run."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from speechbrain.dataio.batch import PaddedBatch
from speechbrain.dataio.dataloader import LoopedLoader
from torch.utils.data import DataLoader, IterableDataset

from speechbrain_protos.corpora import Clip
from speechbrain_protos.factors.coder import items_of

_PATHS = ("wav", "path", "file_path", "audio", "file")
_SPEAKERS = ("spk_id", "speaker", "speaker_id", "spk", "client_id", "group")


class RecipeSplit:
    """What `fit` or `evaluate` was given. A `DynamicItemDataset` also has its manifest's rows."""

    def __init__(self, given: Any = None):
        given = given.loader if isinstance(given, LoopedLoader) else given
        self.dataset: Any = given.dataset if isinstance(given, DataLoader) else given
        rows = getattr(self.dataset, "data", None)
        self.rows: Mapping[Any, Mapping[str, Any]] = rows if isinstance(rows, Mapping) else {}

    def with_columns(self, item: Mapping[str, Any]) -> dict[str, Any]:
        return {**self.rows.get(item.get("id"), {}), **item}

    def sample(self, most: int) -> Iterator[Any]:
        """Up to `most` items: drawn at random, or a stream's first."""
        if isinstance(self.dataset, IterableDataset):
            batches = (items_of(i) if isinstance(i, PaddedBatch) else [i] for i in self.dataset)
            return islice((item for batch in batches for item in batch), most)
        chosen = np.random.default_rng(0).permutation(len(self.dataset))[:most]
        return (self.dataset[index] for index in sorted(chosen.tolist()))

    def clip(self, name: Any, label: str, sample_rate: int) -> Clip:
        """The clip with that id. Where the manifest names no file, the id stands in."""
        row = self.rows.get(name, {})
        source = next((row[key] for key in _PATHS if key in row), None)
        if isinstance(source, Mapping):  # as `read_audio` takes it
            row, source = {**row, **source}, source.get("file")
        start, stop = (str(row.get(key, "")) for key in ("start", "stop"))  # in samples
        is_part = start.isdigit() and stop.isdigit() and int(stop) > int(start)
        return Clip(
            Path(source if isinstance(source, str) else str(name)),
            label,
            start=int(start) / sample_rate if is_part else 0.0,
            end=int(stop) / sample_rate if is_part else None,
            group=next(
                (str(row[key]) for key in _SPEAKERS if row.get(key) not in (None, "")), None
            ),
        )


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Recipes crop at random as they load, and the run must draw what it would have drawn."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
