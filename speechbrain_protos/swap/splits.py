"""Read a recipe's datasets without changing the random state of its run."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from speechbrain.dataio.batch import PaddedBatch
from speechbrain.dataio.dataloader import LoopedLoader
from torch.utils.data import DataLoader, IterableDataset

from speechbrain_protos.audit.findings import Audit
from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.cells import column_name
from speechbrain_protos.corpora.labels import read_labels
from speechbrain_protos.corpora.leaks import leaks
from speechbrain_protos.corpora.records import Corpus
from speechbrain_protos.corpora.splits import Splits, groups_of
from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.coder import items_of
from speechbrain_protos.factors.space import Space
from speechbrain_protos.factors.table import FactorTable

_PATHS = ("wav", "path", "file_path", "audio", "file")
_SPEAKERS = ("spk_id", "speaker", "speaker_id", "spk", "client_id", "group")
_CELLS = (str, int, float)
_MAX_AUDITED = 20_000  # clips of each split


class RecipeSplit:
    """The dataset passed to `fit` or `evaluate`, with its manifest's rows if it has any."""

    def __init__(self, given: Any = None):
        given = given.loader if isinstance(given, LoopedLoader) else given
        self.dataset: Any = given.dataset if isinstance(given, DataLoader) else given
        rows = getattr(self.dataset, "data", None)
        self.rows: Mapping[Any, Mapping[str, Any]] = rows if isinstance(rows, Mapping) else {}

    def with_columns(self, item: Mapping[str, Any]) -> dict[str, Any]:
        return {**self.rows.get(item.get("id"), {}), **item}

    def table(self, ids: Sequence[Any]) -> FactorTable:
        """The manifest's rows for these clips."""
        return FactorTable([self.rows.get(i, {}) for i in ids], [f"Clip {i}" for i in ids])

    def sample(self, limit: int) -> Iterator[Any]:
        """Yield up to `limit` items: a random sample, or the first items of a stream."""
        if self.dataset is None:
            raise InputError("The named dimensions are fitted on the set that Brain.fit trains on.")
        if isinstance(self.dataset, IterableDataset):
            batches = (items_of(i) if isinstance(i, PaddedBatch) else [i] for i in self.dataset)
            return islice((item for batch in batches for item in batch), limit)
        chosen = np.random.default_rng(0).permutation(len(self.dataset))[:limit]
        return (self.dataset[index] for index in sorted(chosen.tolist()))

    def clip(self, name: Any, label: str, sample_rate: int) -> Clip:
        """The clip with that id. Where the manifest names no file, the id stands in."""
        row = self.rows.get(name, {})
        source = next((row[key] for key in _PATHS if key in row), None)
        if isinstance(source, Mapping):  # as `read_audio` takes it
            row = {**row, **source}
            source = source.get("file")
        start, stop = (str(row.get(key, "")) for key in ("start", "stop"))  # in samples
        is_part = start.isdigit() and stop.isdigit() and int(stop) > int(start)
        return Clip(
            Path(source if isinstance(source, str) else str(name)),
            label,
            start=int(start) / sample_rate if is_part else 0.0,
            end=int(stop) / sample_rate if is_part else None,
            columns={
                column_name(key): str(cell) for key, cell in row.items() if isinstance(cell, _CELLS)
            },
            group=next(
                (str(row[key]) for key in _SPEAKERS if row.get(key) not in (None, "")), None
            ),
        )


def audit_of(train: RecipeSplit, tested: Sequence[Clip], space: Space, sample_rate: int) -> Audit:
    """Find confounds and leaks in the recipe's manifests. Large manifests are sampled."""
    test = [tested[row] for row in _sample(range(len(tested)))]
    trained = [train.clip(name, "", sample_rate) for name in _sample(list(train.rows))]
    # Without audio to compare, the same stretch of the same file is the same recording.
    # An id that stands in for a file may recur in another split, for another clip.
    clips = [
        replace(clip, digest=f"{clip.path} {clip.start if clip.path.suffix else -1 - number}")
        for number, clip in enumerate([*trained, *test])
    ]
    splits = Splits(list(range(len(trained))), [], list(range(len(trained), len(clips))))
    if _names_the_class([clip.group for clip in test], test):  # such a group is the label
        clips = [replace(clip, group=None) for clip in clips]
    found = leaks(clips, splits)[0]

    # The recipe encodes its labels itself, so its test clips must show which column holds them.
    names = test[0].columns
    label_columns = [n for n in names if _names_the_class([c.columns.get(n) for c in test], test)]
    label_columns.sort(
        key=lambda name: (names[name] != test[0].label, name in space.ignored_columns)
    )
    if label_columns:
        cells = [replace(c, label=c.columns.get(label_columns[0], ""), labels=None) for c in clips]
        clips = read_labels(Corpus("", cells), ";").clips if test[0].labels is not None else cells
    else:
        splits = splits._replace(train=[])
    return Audit.of(clips, groups_of(clips), splits, space, found)


def _sample(items: Sequence[Any]) -> Sequence[Any]:
    return items if len(items) <= _MAX_AUDITED else random.Random(0).sample(items, _MAX_AUDITED)


def _names_the_class(values: Sequence[str | None], clips: Sequence[Clip]) -> bool:
    """Whether the values and the clips' labels correspond one to one."""
    labels = [clip.label for clip in clips]
    return len(set(zip(values, labels, strict=True))) == len(set(values)) == len(set(labels))


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Restore the random state afterwards, since loading an item may draw a random crop."""
    python = random.getstate()
    numpy = np.random.get_state()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices=gpus):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
