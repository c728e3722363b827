"""Raven's selection tables, which list each selection once for every view and channel."""

from collections.abc import Callable, Sequence
from pathlib import Path

from speechbrain_protos.corpora.cells import decimal_mark, is_blank, parse_time
from speechbrain_protos.corpora.columns import find_label
from speechbrain_protos.corpora.manifest import locate, manifest_corpus
from speechbrain_protos.corpora.records import Corpus
from speechbrain_protos.corpora.table import Row
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import unescaped

BEGIN, _END, _OFFSET = "begin_time_(s)", "end_time_(s)", "file_offset_(s)"
_FILES = ("begin_path", "begin_file")
_BUILT_IN = (BEGIN, _END, _OFFSET, *_FILES, "selection", "view", "channel", "probability")


def read_raven(
    table: Path,
    rows: Sequence[Row],
    label_column: str,
    data_root: Path | None,
    recording: Callable[[], Path],
) -> Corpus:
    """Read a table. If it names no files, `recording` finds the one that it belongs to."""
    header = rows[0][1]
    if _END not in header:
        raise InputError(f"{table} has no column 'End Time (s)'.")
    files = dict.fromkeys(filter(None, (_file_of(cells) for _, cells in rows)))
    if len(files) > 1 and _OFFSET not in header:
        raise InputError(
            f"{table} spans several files, so its times run on from one to the next. In Raven, "
            "add the measurement 'File Offset (s)'."
        )
    # Tables are moved with their recordings, so the bare file name comes before a path from another
    # machine.
    folders = [(data_root or table.parent).absolute(), Path.cwd()]
    paths = {name: locate([name, name.rpartition("/")[2]], folders) for name in files}
    if not files:
        paths[""] = recording()

    selections: dict[object, Row] = {}
    shifts: dict[Path, float] = {}
    mark = decimal_mark(cells[name] for _, cells in rows for name in (BEGIN, _END))
    bad_rows = []
    for row, cells in rows:
        try:
            name = _file_of(cells) if len(paths) > 1 else next(iter(paths))
            if name not in paths:
                raise ValueError("its Begin File is empty")
            path = paths[name]
            start, end = _span(cells, mark, path, shifts)
        except ValueError as error:
            bad_rows.append(f"{row}: {error}")
            continue
        ours = {name: unescaped(cell) for name, cell in cells.items() if name not in _BUILT_IN}
        ours |= {"path": str(path), "start": f"{start:.6f}", "end": f"{end:.6f}"}
        selections.setdefault((cells.get("selection") or row, path, start, end), (row, ours))
    if not selections:
        return Corpus(table.stem, [], bad_rows=bad_rows)

    corpus = manifest_corpus(table, list(selections.values()), label_column, data_root)
    corpus.name = table.name.partition(".")[0]
    corpus.bad_rows = bad_rows + corpus.bad_rows
    corpus.marks_events = True
    label = find_label(list(header), label_column)
    corpus.notes = [f"read Raven selections, with the labels from {label!r}"]
    if len({cells.get("channel") for _, cells in rows} - {None, ""}) > 1:
        corpus.warnings.append(f"{table.name}: it tells channels apart, but they are mixed down")
    return corpus


def _file_of(cells: dict[str, str]) -> str:
    return unescaped(next(filter(None, map(cells.get, _FILES)), "")).replace("\\", "/")


def _span(
    cells: dict[str, str], mark: str | None, path: Path, shifts: dict[Path, float]
) -> tuple[float, float]:
    """A selection's times within its file. `shifts` remembers where in the sequence each begins."""
    texts = [cells.get(column, "") for column in (BEGIN, _END, _OFFSET)]
    begin, end, offset = (None if is_blank(text) else parse_time(text, mark) for text in texts)
    if begin is None or end is None:
        raise ValueError("its Begin Time or End Time is empty")
    if offset is None:
        offset = begin - shifts.get(path, 0.0)
    if abs(shifts.setdefault(path, begin - offset) - (begin - offset)) > 0.01:
        raise ValueError(
            "its Begin Time and File Offset differ by another amount than in the rows above; "
            "if you changed one, change both"
        )
    return offset, offset + end - begin
