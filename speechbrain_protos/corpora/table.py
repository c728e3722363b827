"""Read a table, as people, spreadsheets or toolkits save it, into rows of named text cells."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from speechbrain_protos.corpora.cells import column_name
from speechbrain_protos.corpora.label_studio import as_flat_task
from speechbrain_protos.errors import InputError

MAX_BYTES = 1_000_000_000
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_SWALLOWED_ROW = re.compile(r"\n.*\.(wav|flac|mp3|ogg|opus|m4a)\b", re.IGNORECASE)
_DATA_LINE = re.compile(r"\d[\d.,]*\t")  # as Audacity's and Raven's start, whatever their label
_SPACE = re.compile(r"\s*")

Row = tuple[str, dict[str, str]]
"""Where a row stands, and its cells by column. Cells under no header have the name ""."""

Records = Iterator[tuple[int, list[str]]]
"""Each row's line number and cells."""

Narrowing = Callable[[Path, list[str], Records], tuple[list[str], Records]]
"""From a table's header, as it is spelt, and its rows to others."""


class NoHeader(InputError):
    """Raised for a text file that is not a table of clips."""


class NoRows(InputError):
    """Raised for a table that has only a header."""


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than 1 GB, the limit for a manifest.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as UTF-8, or in a spreadsheet as 'CSV UTF-8'."
        ) from None
    return text


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that hold anything, with their numbers, for the formats that have no header."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            yield number, line.strip()


def split_line(line: str, separator: str) -> list[str]:
    """One line's cells.

    >>> split_line('1  "a b.wav" c.wav', " ")
    ['1', 'a b.wav', 'c.wav']
    """
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a cell is too long, so this is not the line's separator
        return []
    return [cell.strip() for cell in cells]


def read_rows(
    path: Path, *key_columns: Collection[str], narrow: Narrowing | None = None
) -> list[Row]:
    """Read JSON, JSON lines, or a delimited table.

    A table's header is the line that names most of the first `key_columns`, then of the next.
    `narrow` may replace a delimited table's columns by fewer, before its rows take up memory.
    """
    text = read_text(path)
    if path.suffix.lower() not in (".json", ".jsonl", ".ndjson"):
        return list(_csv_rows(path, text, key_columns, narrow))
    try:
        return list(_json_rows(path, text))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def _csv_rows(
    path: Path, text: str, key_columns: tuple[Collection[str], ...], narrow: Narrowing | None
) -> Iterator[Row]:
    lines = re.findall(".*\n|.+", text)
    skipped, separator = _find_header(path, lines, key_columns)
    spelt = split_line(lines[skipped - 1], separator)
    header = list(map(column_name, spelt))
    repeated = [name for name, count in Counter(header).items() if name and count > 1]
    if repeated:
        raise InputError(f"{path} has more than one column called {repeated[0]!r}.")

    def is_header(cells: list[str]) -> bool:
        return column_name(cells[0]) == header[0] and list(map(column_name, cells)) == header

    records: Records = (
        (line, cells)
        for line, cells in _records(path, lines, skipped, separator)
        if any(map(str.strip, cells)) and not is_header(cells)
    )
    if narrow:
        spelt, records = narrow(path, spelt, records)
    names = list(map(column_name, spelt))
    # Before the first name, pandas writes its index.
    first = next(index for index, name in enumerate(names) if name)
    for line, cells in records:
        cells = [cell.strip() for cell in cells]
        row = dict.fromkeys(names, "") | dict(zip(names, cells, strict=False))
        columns = zip_longest(names[first:], cells[first:], fillvalue="")
        row[""] = separator.join(cell for name, cell in columns if cell and not name)
        yield f"{path.name}, row {line}", row


def _records(path: Path, lines: list[str], skipped: int, separator: str) -> Records:
    """The cells of each row below the header, with its line number."""
    tabs = lines[skipped - 1].count("\t")
    if separator == "\t" and all(x.count("\t") == tabs for x in lines[skipped:] if x.strip()):
        # Every line is a whole row, so a stray quotation mark is text, as in Common Voice.
        for line, text in enumerate(lines[skipped:], start=skipped + 1):
            cells = text.rstrip("\n").split("\t")
            yield line, [unquoted(cell.strip()) for cell in cells] if '"' in text else cells
        return
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            spans_lines = skipped + reader.line_num > line
            if spans_lines and any(_SWALLOWED_ROW.search(c) and separator in c for c in cells):
                raise csv.Error("a quoted cell runs on into the next row")
            yield line, cells or [""]
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(
                f"{path}, row {line}: a cell has over {csv.field_size_limit():,} characters, which "
                "is the limit. If it should not, check the row's quotation marks."
            ) from None
        raise InputError(f"{path}, row {line}: check the quotation marks ({error}).") from None


def unquoted(cell: str) -> str:
    """A cell without the quotation marks that a spreadsheet put around it.

    >>> unquoted('"a, b"'), unquoted('"Hi," she said')
    ('a, b', '"Hi," she said')
    """
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell


def _find_header(
    path: Path, lines: list[str], key_columns: tuple[Collection[str], ...]
) -> tuple[int, str]:
    """The number of the first line that a separator splits into the most `key_columns`, and that.

    Titles may stand above it, and may even say "path".
    """
    candidates = []
    for number, line in enumerate(lines[:_TITLE_ROWS], start=1):
        if _DATA_LINE.match(line):
            continue
        for separator in _SEPARATORS:
            names = list(map(column_name, split_line(line, separator)))
            plain = {"file_name" for name in names if name.endswith("_file_name")}  # as on the Hub
            known = [len({*names, *plain} & set(keys)) for keys in key_columns]
            if sum(map(bool, names)) > 1 and any(known):
                candidates.append((known, (number, separator)))
            elif separator == "\t" and known[0] and len(names) == 1:  # a list, as of negatives
                candidates.append(([], (number, separator)))
    if not candidates:
        raise NoHeader(
            f"{path} has no header row. It needs one that names the columns path and label."
        )
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    for place, entry in _json_entries(text):
        if not isinstance(entry, dict):
            raise InputError(f'{path}, {place} must look like {{"path": ..., "label": ...}}.')
        entry = as_flat_task(entry, f"{path}, {place}")
        segment = entry.get("wav")
        if isinstance(segment, dict):
            entry = {**entry, **segment, "wav": segment.get("file")}
        yield f"{path.name}, {place}", {column_name(k): _cell(v) for k, v in entry.items()}


def _json_entries(text: str) -> Iterator[tuple[str, Any]]:
    """The entries of SpeechBrain's mapping, of a list, or of one object after another."""
    constants = {"Infinity": "inf", "-Infinity": "-inf"}  # NaN is how pandas leaves a cell empty
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=constants.get)
    line, counted, end = 1, 0, 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line = line + text.count("\n", counted, start)
        counted = start
        value, end = decoder.raw_decode(text, start)
        if isinstance(value, dict) and isinstance(value.get("data"), list):  # as AST takes them
            value = list(map(_with_listed_labels, value["data"]))
        if isinstance(value, list):
            yield from ((f"entry {number}", entry) for number, entry in enumerate(value, start=1))
        elif isinstance(value, dict) and all(isinstance(entry, dict) for entry in value.values()):
            yield from ((f"entry {name!r}", {"id": name} | entry) for name, entry in value.items())
        else:
            yield f"line {line}", value


def _with_listed_labels(entry: Any) -> Any:
    has_labels = isinstance(entry, dict) and isinstance(entry.get("labels"), str)
    return entry | {"labels": entry["labels"].split(",")} if has_labels else entry


def _cell(value: object) -> str:
    if isinstance(value, list) and not any(isinstance(item, dict | list) for item in value):
        return ";".join(map(_cell, value))
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value).strip()
