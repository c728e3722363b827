"""Several labels a clip: in one cell, or as marked sounds that overlap."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from speechbrain_protos.corpora.cells import is_number
from speechbrain_protos.corpora.columns import SPEAKERS
from speechbrain_protos.corpora.records import Clip, Corpus
from speechbrain_protos.corpora.serialised import looks_serialised, parsed
from speechbrain_protos.errors import InputError, counted

_SEPARATORS = re.compile("[;|；｜]")
_VECTOR = re.compile(r"[01](\.0*)?|true|false", re.IGNORECASE)  # one item of a multi-hot vector
_MIN_OVERLAP = 0.25  # of the shorter sound; less is taken for loosely drawn edges
_RARE, _MIN_ROWS = 0.01, 10  # a separator in a smaller share of the rows may be a slip


def labels_in(cell: str, separator: str | None = None, is_list: bool = False) -> list[str]:
    """Raises ValueError for a list or an object that holds anything but names.

    >>> labels_in("dog; rain"), labels_in("['dog', 'rain']"), labels_in('{"dog": 1, "rain": 0}')
    (['dog', 'rain'], ['dog', 'rain'], ['dog'])
    >>> labels_in("Chirp, tweet"), labels_in("Bark,Dog", separator=",")
    (['Chirp, tweet'], ['Bark', 'Dog'])
    """
    if is_list or looks_serialised(cell):
        names = _names_in(parsed(cell))
    else:
        names = _SEPARATORS.split(cell.replace(separator or ";", ";"))
    return [unicodedata.normalize("NFC", name.strip()) for name in names if name.strip()]


def _names_in(value: Any) -> list[str]:
    if isinstance(value, dict):
        if value.keys() in ({"choices"}, {"labels"}):  # Label Studio
            return _names_in(*value.values())
        if all(_VECTOR.fullmatch(str(mark)) for mark in value.values()):
            return [str(name) for name, mark in value.items() if str(mark)[0] in "1tT"]
    elif isinstance(value, str):
        return [value]
    elif isinstance(value, list | tuple | set) and all(
        isinstance(v, str | int | float) for v in value
    ):
        return list(map(str, value))
    raise ValueError("it holds more than the classes' names")


def labels_of_cells(
    clips: Sequence[Clip], separator: str | None
) -> tuple[dict[str, list[str]], set[str]]:
    """The labels in each of the clips' cells, and the cells that are lists."""
    rows = {clip.label: clip.row for clip in reversed(clips)}
    # "[noise]" may name a class, but not if every cell is in brackets. A folder's name is no list.
    filled = [cell for cell, row in rows.items() if cell and row]
    are_all_lists = all(cell[0] + cell[-1] == "[]" for cell in filled)
    lists = {cell for cell in filled if are_all_lists or looks_serialised(cell)}
    labels = {}
    for cell, row in rows.items():
        try:
            is_name = not row and looks_serialised(cell)
            labels[cell] = [cell] if is_name else labels_in(cell, separator, cell in lists)
        except ValueError as error:
            raise InputError(
                f"{row}: the label {cell[:60]!r} is no class's name: {error}. Write the names, "
                "joined by ;"
            ) from None
    _refuse_vectors({cell: labels[cell] for cell in filled}, rows)
    return labels, lists


def _refuse_vectors(labels: Mapping[str, list[str]], rows: Mapping[str, str]) -> None:
    """Lists of numbers are the classes' numbers, unless they give a number for each class."""
    items = {cell: re.split(r"[\s,]+", " ".join(names)) for cell, names in labels.items() if names}
    lengths = set(map(len, items.values()))
    values = {item for row in items.values() for item in row}
    are_marks = all(_VECTOR.fullmatch(value) for value in values)
    are_scores = all(map(is_number, values)) and any("." in value for value in values)
    if min(lengths, default=0) > 1 and (are_marks or are_scores):
        cell = next(reversed(items))
        raise InputError(
            f"{rows[cell]}: {cell[:60]!r} has a number for each class, so the classes have no "
            "names. Write the names, joined by ; or give each class a column under its name."
        )


def read_labels(corpus: Corpus, separator: str | None = None, shares_labels: bool = True) -> Corpus:
    """The corpus as multi-label if some clip has several labels, or if `separator` is given.

    Unless it `shares_labels`, spans that overlap keep their own.
    """
    if corpus.marks_events:
        corpus = without_unlabelled(without_eventless(corpus))
    names_in, lists = labels_of_cells(corpus.clips, separator)
    labels = [names_in[clip.label] for clip in corpus.clips]
    has_several = any(len(set(names)) > 1 for names in names_in.values())
    has_empty_list = any(not names_in[cell] for cell in lists)
    overlapping = _overlapping_labels(corpus.clips, labels) if shares_labels else {}
    if not (separator or has_several or has_empty_list or overlapping):
        clips = [
            replace(clip, label=names_in[clip.label][0]) if clip.label in lists else clip
            for clip in corpus.clips
        ]
        return without_unlabelled(replace(corpus, clips=clips, labels=[]))

    if not (separator or lists or overlapping):
        _refuse_stray_separator(corpus.clips, labels)
    clips = [
        clip.with_labels([*labels[index], *overlapping.get(index, ())])
        for index, clip in enumerate(corpus.clips)
    ]
    # One span may have been marked once for each of its classes.
    keys = (
        (c.path, c.channel, c.start, c.end) if n in overlapping else n for n, c in enumerate(clips)
    )
    return replace(corpus, clips=list(dict(zip(keys, clips, strict=True)).values()), labels=[])


def _refuse_stray_separator(clips: Sequence[Clip], labels: Sequence[list[str]]) -> None:
    """One slip must not turn the rows that nobody has labelled yet into negatives."""
    several = [clip for clip, names in zip(clips, labels, strict=True) if len(names) > 1]
    empty = sum(not names for names in labels)
    is_rare = len(several) == 1 or len(several) < min(empty, _RARE * len(clips))
    if empty and is_rare and len(clips) >= _MIN_ROWS:
        raise InputError(
            f"{several[0].where} has several labels, {several[0].label!r}, which hardly any row "
            f"has. There are {counted(empty, 'empty label')}. If an empty one means none of the "
            "classes, pass --label_separator ';'. If not, mend those rows."
        )


def without_eventless(corpus: Corpus) -> Corpus:
    """Among events, a row with no label and no times names a recording that has none."""
    if not any(clip.end for clip in corpus.clips):
        return corpus
    clips = [clip for clip in corpus.clips if clip.label or clip.start or clip.end is not None]
    eventless = [c.path for c in corpus.clips if not (c.label or c.start or c.end is not None)]
    return replace(corpus, clips=clips, reviewed=[*corpus.reviewed, *eventless])


def without_unlabelled(corpus: Corpus) -> Corpus:
    """Report rows without a label as bad rows, for data in which each clip needs one."""
    bad_rows = [f"{clip.row}: the label is empty" for clip in corpus.clips if not clip.label]
    clips = [clip for clip in corpus.clips if clip.label]
    return replace(corpus, clips=clips, bad_rows=bad_rows + corpus.bad_rows)


def _overlapping_labels(clips: list[Clip], labels: list[list[str]]) -> dict[int, set[str]]:
    """By index, the labels that a clip gains from other sounds that are marked during it.

    Speakers who talk at once keep their own labels, as do the chunks of SpeechBrain's manifests.
    """
    gained = defaultdict[int, set[str]](set)
    ongoing = defaultdict[tuple, list[tuple[int, float, float]]](list)
    timed = [
        (clip.start, clip.end or clip.stated_seconds or 0.0, index)
        for index, clip in enumerate(clips)
        if (clip.end or clip.stated_seconds)
        and not clip.in_samples
        and not any(clip.columns.get(name) == clip.label for name in SPEAKERS)
    ]
    for start, end, index in sorted(timed):
        source = clips[index].path, clips[index].channel, clips[index].group
        earlier = [span for span in ongoing[source] if span[2] > start]
        for other, other_start, other_end in earlier:
            shorter = min(end - start, other_end - other_start)
            overlaps = min(end, other_end) - start >= _MIN_OVERLAP * shorter
            if overlaps and set(labels[index]) != set(labels[other]):
                gained[index].update(labels[other])
                gained[other].update(labels[index])
        ongoing[source] = [*earlier, (index, start, end)]
    return gained
