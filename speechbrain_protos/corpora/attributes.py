"""Clip attributes other than the class: extra manifest columns, and properties of the file."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from speechbrain_protos.corpora.cells import decimal_mark, folded, is_blank, parse_number
from speechbrain_protos.corpora.columns import OTHER_PATHS, PATHS
from speechbrain_protos.corpora.records import Clip

FILE_PROPERTIES = ("sample_rate", "channels", "codec", "bandwidth")  # the check adds these columns
_NO_ATTRIBUTES = {
    *PATHS,
    *OTHER_PATHS,
    *("id", "label", "split", "fold", "start", "end", "stop", "duration", "onset", "offset"),
    *("labels", "event_labels", "primary_label", "secondary_labels", "mids"),
    *("start_time", "end_time", "start_ms", "end_ms"),
}
_MAX_NUMBERS = 12  # a column with more distinct numbers is a quantity, not a category
_NUMBERED = re.compile(r"(^|_)(id|speaker|group|site|recorder|device|session)$")  # these are names

Column = list[str | None]
"""Each clip's value, or None for an empty cell."""


def attribute_names(clips: Sequence[Clip]) -> list[str]:
    """The names of the clips' columns, except those for the audio, the class or the split."""
    is_label: dict[str, bool] = {}
    for clip in clips:
        for name, cell in clip.columns.items():
            is_label[name] = is_label.get(name, True) and cell == clip.label
    return [name for name in is_label if not is_label[name] and name not in _NO_ATTRIBUTES]


def attributes(clips: Sequence[Clip]) -> dict[str, Column]:
    """The columns that divide the clips into categories. A quantity is cut into thirds.

    >>> rows = [{"site": site, "note": str(n), "rate": "8"} for n, site in enumerate("AaB-")]
    >>> attributes([Clip("1.wav", "dog", columns=row) for row in rows])
    {'site': ['A', 'A', 'B', None]}
    """
    columns = {}
    for name in attribute_names(clips):
        cells = [clip.columns.get(name, "") for clip in clips]
        is_speaker = all(folded(c) == clip.group for c, clip in zip(cells, clips, strict=True))
        column = _categories(cells)
        if not (is_speaker or name in FILE_PROPERTIES or _NUMBERED.search(name)):
            column = _thirds(column) or column
        sizes = Counter(value for value in column if value is not None)
        if 1 < len(sizes) < sizes.total():
            columns[name] = column
    return columns


def speaker_attributes(clips: Sequence[Clip]) -> dict[str, Column]:
    """The manifest's columns that have one value for each speaker, such as `sex`."""
    speakers = {clip.group for clip in clips}
    if None in speakers:
        return {}
    found = {}
    for name, column in attributes(clips).items():
        describes_speakers = _follows(column, [clip.group for clip in clips])
        describes_classes = _follows(column, [clip.label for clip in clips])
        is_shared = 2 * len(set(column) - {None}) <= len(speakers)
        if describes_speakers and is_shared and not (describes_classes or name in FILE_PROPERTIES):
            found[name] = column
    return found


def _follows(column: Column, keys: Sequence[object]) -> bool:
    """Whether clips with the same key always have the same value."""
    values = defaultdict(set)
    for key, value in zip(keys, column, strict=True):
        if value is not None:
            values[key].add(value)
    return all(len(found) == 1 for found in values.values())


def _categories(cells: Sequence[str]) -> Column:
    """Read the cells as categories, each under the first spelling that it has."""
    first: dict[str, str] = {}
    spelt = {
        cell: None if is_blank(cell) else first.setdefault(folded(cell), cell)
        for cell in dict.fromkeys(cells)
    }
    return [spelt[cell] for cell in cells]


def _thirds(column: Column) -> Column | None:
    """The range that each number lies in, or None if the column is not a quantity."""
    texts = {text for text in column if text is not None}
    if len(texts) <= _MAX_NUMBERS:
        return None
    mark = decimal_mark(texts)
    try:
        number_of = {text: parse_number(text, mark) for text in texts}
    except ValueError:
        return None
    numbers = [number_of[text] for text in column if text is not None]
    low, high = np.quantile(numbers, [1 / 3, 2 / 3], method="lower")
    ranges = f"up to {low:g}", f"over {low:g}, up to {high:g}", f"over {high:g}"
    range_of = {text: ranges[np.searchsorted([low, high], n)] for text, n in number_of.items()}
    return [None if text is None else range_of[text] for text in column]
