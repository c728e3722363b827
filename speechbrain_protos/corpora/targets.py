"""Columns of numbers as the clips' targets, in place of their labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from speechbrain_protos.corpora.audio_folder import read_any_layout
from speechbrain_protos.corpora.cells import column_name, is_number, read_column
from speechbrain_protos.corpora.columns import NoLabels
from speechbrain_protos.corpora.manifest import UNLABELLED
from speechbrain_protos.corpora.records import Clip, Corpus
from speechbrain_protos.errors import InputError, counted, some, unknown_name


def read_targets(source: Path, names: Sequence[str], data_root: Path | None) -> Corpus:
    """Read a table that needs no labels."""
    try:  # some formats list only the column that is asked for
        corpus = read_any_layout(source, names[0], data_root, one_class=True)
    except NoLabels:  # `with_targets` then says which columns there are
        corpus = read_any_layout(source, UNLABELLED, data_root, one_class=True)
    as_label = f"label from {column_name(names[0])!r}"
    as_targets = f"targets from {some(names)}"
    corpus.notes = [
        note.partition("; not used")[0].replace(as_label, as_targets) for note in corpus.notes
    ]
    return with_targets(corpus, names)


def with_targets(corpus: Corpus, names: Sequence[str]) -> Corpus:
    """An empty cell is a missing value. A clip that has no value at all is left out."""
    keys = {column_name(name): name for name in names}
    columns = [_numbers(corpus.clips, key) for key in keys]
    clips = []
    dropped = {*keys, UNLABELLED}
    for clip, values in zip(corpus.clips, zip(*columns, strict=True), strict=True):
        if any(value is not None for value in values):
            others = {key: cell for key, cell in clip.columns.items() if key not in dropped}
            targets = dict(zip(keys.values(), values, strict=True))
            clips.append(replace(clip, label="", labels=None, targets=targets, columns=others))
    blank = len(corpus.clips) - len(clips)
    warnings = [f"left out {counted(blank, 'clip')} with no value for any target"] if blank else []
    return replace(corpus, clips=clips, labels=[], warnings=corpus.warnings + warnings)


def unusable_targets(train: Sequence[Clip], test: Sequence[Clip]) -> Iterator[str]:
    for name in [*train, *test][0].targets or ():
        values = {clip.targets[name] for clip in train if clip.targets} - {None}
        if len(values) < 2:
            state = f"{values.pop():g} throughout" if values else "empty in"
            yield f"the target {name!r} is {state} the training split, so there is nothing to learn"
    if not test:
        yield "no clip can be held out for testing; that needs at least two speakers or groups"


def _numbers(clips: Sequence[Clip], key: str) -> list[float | None]:
    known = dict.fromkeys(name for clip in clips for name in clip.columns if name != UNLABELLED)
    if clips and key not in known:
        raise unknown_name("column for --targets", key, known or ["(the data has no table)"])
    cells = [clip.columns.get(key, "") for clip in clips]
    if clips and not any(map(is_number, cells)):
        raise InputError(
            f"The column {key} holds no numbers. If it holds classes, give it as --label_column."
        )
    places = [clip.row or str(clip.path) for clip in clips]
    return cast(list[float | None], read_column(key, cells, places, numeric=True))
