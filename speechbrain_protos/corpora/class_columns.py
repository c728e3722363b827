"""Tables that have a column for each class, with a mark where a clip has it."""

import json
import re
from itertools import chain, compress, islice
from operator import itemgetter
from pathlib import Path

from speechbrain_protos.corpora.cells import column_name
from speechbrain_protos.corpora.columns import OTHER_PATHS, PATHS, find_label, is_about_the_clip
from speechbrain_protos.corpora.table import Records
from speechbrain_protos.errors import InputError

_PRESENT = {"1", "true", "yes", "y", "x", "✓"}
_ABSENT = {"0", "false", "no", "n"}
_ZERO_OR_ONE = re.compile(r"[01]([.,]0*)?(e[+-]?0+)?")
_ROWS_SAMPLED = 1_000  # to tell which columns are classes
_MIN_MARKS = 0.8  # the share of a class's cells that are marks. The others are mistakes


def as_label_column(path: Path, header: list[str], records: Records) -> tuple[list[str], Records]:
    """Replace the classes' columns by the column `label`, if the table has no such column."""
    names, sample = list(map(column_name, header)), list(islice(records, _ROWS_SAMPLED))
    records = chain(sample, records)
    if not sample or find_label(names, "label") or not {*names} & {*PATHS, *OTHER_PATHS}:
        return header, records
    filled_up = (cells + [""] * len(names) for _, cells in sample)
    columns = [list(map(_mark, column)) for column in zip(*filled_up, strict=False)][: len(names)]
    classes = [n for n, name in enumerate(names) if _is_class(name, columns[n])]
    if len(classes) < 2 or not any(_PRESENT.intersection(columns[n]) for n in classes):
        return header, records

    # Where absence is written out, an empty cell may mean that nobody has listened.
    blank_is_absent = not any(_ABSENT.intersection(columns[n]) for n in classes)
    is_present = _Marks({"": False} if blank_is_absent else {})
    marks_in = itemgetter(*classes)
    class_names = [header[n] for n in classes]
    others = sorted(set(range(len(names))) - set(classes))

    def narrowed() -> Records:
        for line, cells in records:
            cells += [""] * (len(names) - len(cells))
            try:
                labels = list(compress(class_names, map(is_present.__getitem__, marks_in(cells))))
            except KeyError as error:
                column = class_names[marks_in(cells).index(error.args[0])]
                raise InputError(
                    f"{path}, row {line}: the class {column!r} has {error.args[0]!r}. Write 1 if "
                    "the clip has it, and 0 if not."
                ) from None
            label = json.dumps(labels, ensure_ascii=False)
            yield line, [*(cells[n] for n in others), label, *cells[len(names) :]]

    return [*(header[n] for n in others), "label"], narrowed()


class _Marks(dict[str, bool]):
    """Whether a cell marks its class as present. Each spelling is worked out only once."""

    def __missing__(self, cell: str) -> bool:
        mark = _mark(cell)
        if mark not in _PRESENT | _ABSENT and mark not in self:
            raise KeyError(cell)
        self[cell] = mark in _PRESENT
        return self[cell]


def _mark(cell: str) -> str:
    """
    >>> [_mark(cell) for cell in ("1,0", "0.00E+00", " Yes")]
    ['1', '0', 'yes']
    """
    cell = cell.strip().casefold()
    return f"{float(cell.replace(',', '.')):g}" if _ZERO_OR_ONE.fullmatch(cell) else cell


def _is_class(name: str, marks: list[str]) -> bool:
    filled = list(filter(None, marks))
    known = sum(mark in _PRESENT or mark in _ABSENT for mark in filled)
    return bool(name) and known >= _MIN_MARKS * len(filled) and not is_about_the_clip(name)
