"""Columns of numbers as the clips' targets, in place of their labels."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from speechbrain_protos.corpora.audio_folder import read_any_layout
from speechbrain_protos.corpora.cells import column_name, is_blank, is_number, read_column
from speechbrain_protos.corpora.columns import NoLabels
from speechbrain_protos.corpora.manifest import UNLABELLED
from speechbrain_protos.corpora.records import Clip, Corpus
from speechbrain_protos.errors import InputError, counted, some, unknown_name
from speechbrain_protos.tasks.numbers import with_bounds

_FAR = 100  # a value this many times the others' range from them stands for something else
_MIN_VALUES = 20  # to tell that by


def read_targets(
    source: Path, names: Sequence[str], data_root: Path | None, needs_all: bool
) -> Corpus:
    """Read a table that needs no labels. Unless it `needs_all` the columns, one is enough."""
    # Some formats list only the column that is asked for. A duration also places a segment.
    first = next((name for name in names if column_name(name) != "duration"), UNLABELLED)
    try:
        corpus = read_any_layout(source, first, data_root, one_class=True)
    except NoLabels:  # `with_targets` then says which columns there are
        first = UNLABELLED
        corpus = read_any_layout(source, first, data_root, one_class=True)
    as_label = f"label from {column_name(first)!r}"
    as_targets = f"targets from {some(names)}"
    corpus.notes = [
        note.partition("; not used")[0].replace(as_label, as_targets) for note in corpus.notes
    ]
    return with_targets(corpus, names, needs_all)


def with_targets(corpus: Corpus, names: Sequence[str], needs_all: bool = True) -> Corpus:
    """An empty cell is a missing value. A clip that has no value at all is left out."""
    keys = {column_name(name): name for name in names}
    _check_names(corpus.clips, keys, needs_all)
    columns = {key: _numbers(corpus.clips, key) for key in keys}
    far = {row: key for key, column in columns.items() for row in _far_off(column)}
    clips, dropped, bad_rows = [], {*keys, UNLABELLED}, list(corpus.bad_rows)
    for row, clip in enumerate(corpus.clips):
        targets = {name: columns[key][row] for key, name in keys.items()}
        if row in far:
            bad_rows.append(
                f"{clip.where}: its {far[row]}, {clip.columns[far[row]]}, lies far from all the "
                "others; if it stands for a missing value, leave the cell empty"
            )
        elif any(value is not None for value in targets.values()):
            others = {key: cell for key, cell in clip.columns.items() if key not in dropped}
            # To cut a file to the duration that is to be predicted would give the answer away.
            seconds = None if "duration" in keys else clip.stated_seconds
            clip = replace(clip, label="", labels=None, stated_seconds=seconds)
            clips.append(replace(clip, targets=targets, columns=others))
    blank = len(corpus.clips) - len(clips) - len(far)
    warnings = [f"left out {counted(blank, 'clip')} with no value for any target"] if blank else []
    warnings = corpus.warnings + warnings
    return replace(corpus, clips=clips, labels=[], warnings=warnings, bad_rows=bad_rows)


def unusable_targets(train: Sequence[Clip], test: Sequence[Clip]) -> Iterator[str]:
    for name in [*train, *test][0].targets or ():
        values = {clip.targets[name] for clip in train if clip.targets} - {None}
        if len(values) < 2:
            state = f"{values.pop():g} throughout" if values else "empty in"
            yield f"the target {name!r} is {state} the training split, so there is nothing to learn"
    if not test:
        yield "no clip can be held out for testing; that needs at least two speakers or groups"


def _check_names(clips: Sequence[Clip], keys: Collection[str], needs_all: bool) -> None:
    known = dict.fromkeys(name for clip in clips for name in clip.columns if name != UNLABELLED)
    missing = [key for key in keys if key not in known]
    if clips and missing and (needs_all or len(missing) == len(keys)):
        raise unknown_name("column of a target", missing[0], known or ["(the data has no table)"])
    for name, count in Counter(name for key in keys for name in with_bounds(key)).items():
        if count > 1:
            raise InputError(f"{name} is also the name of an interval's end. Rename that column.")


def _far_off(column: Sequence[float | None]) -> list[int]:
    """The rows of values such as -9999."""
    values = np.array(column, float)
    if np.isfinite(values).sum() < _MIN_VALUES:
        return []
    low, high = np.nanquantile(values, [0.05, 0.95], method="nearest")
    limit = _FAR * (high - low) or np.inf
    return np.flatnonzero((values < low - limit) | (values > high + limit)).tolist()


def _numbers(clips: Sequence[Clip], key: str) -> list[float | None]:
    cells = [clip.columns.get(key, "") for clip in clips]
    if not (any(map(is_number, cells)) or all(map(is_blank, cells))):
        raise InputError(
            f"The column {key} holds no numbers. If it holds classes, give it as --label_column."
        )
    places = [clip.row or str(clip.path) for clip in clips]
    return cast(list[float | None], read_column(key, cells, places, numeric=True))
