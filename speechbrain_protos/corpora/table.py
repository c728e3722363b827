"""Tables as people, spreadsheets and SpeechBrain save them, as rows of named text cells."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from speechbrain_protos.errors import InputError

MAX_BYTES = 1_000_000_000
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50

Row = tuple[str, dict[str, str]]
"""Where a row stands, and its cells by column. A cell past the header's end has the name ""."""


def column_name(text: str) -> str:
    """
    >>> column_name(" Speaker  ID ")
    'speaker_id'
    """
    return re.sub(r"[\s_-]+", "_", text.strip().casefold())


def parse_number(text: str) -> float:
    """A number with a decimal point or comma. Raises ValueError otherwise.

    >>> parse_number("1,5"), parse_number("2e-1")
    (1.5, 0.2)
    """
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?", text):
        raise ValueError(f"{text!r} is not a number")
    return float(text.replace(",", "."))


def read_rows(path: Path, key_columns: Collection[str]) -> list[Row]:
    """Read a CSV table whose header names one of `key_columns`, or SpeechBrain's JSON."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than 1 GB, the limit for a manifest.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
        if path.suffix.lower() == ".json":
            return list(_json_rows(path, text))
        return list(_csv_rows(path, text, key_columns))
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def _csv_rows(path: Path, text: str, key_columns: Collection[str]) -> Iterator[Row]:
    lines = io.StringIO(text).readlines()
    skipped, separator, header = _find_header(path, lines, key_columns)
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path} has more than one column called {repeated[0]!r}.")
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells) and list(map(column_name, cells)) != header:
                row = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
                row[""] = separator.join(filter(None, cells[len(header) :]))
                yield f"{path.name}, row {line}", row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {line}: check the quotation marks ({error}).") from None


def _find_header(
    path: Path, lines: list[str], key_columns: Collection[str]
) -> tuple[int, str, list[str]]:
    """The first line that some separator splits into the most `key_columns`.

    Titles may stand above it, and may even say "path".
    """
    candidates = []
    for number, line in enumerate(lines[:_TITLE_ROWS], start=1):
        for separator in _SEPARATORS:
            cells = csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True)
            names = list(map(column_name, next(cells, [])))
            if sum(map(bool, names)) > 1 and (known := len(set(names) & set(key_columns))):
                candidates.append((known, (number, separator, names)))
    if not candidates:
        raise InputError(
            f"{path} has no header row. It needs one that names the columns path and label."
        )
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    entries = json.loads(text, parse_int=str, parse_float=str)
    if not isinstance(entries, dict) or not all(isinstance(e, dict) for e in entries.values()):
        raise InputError(f'{path} must look like {{"ID": {{"wav": ..., "label": ...}}, ...}}.')
    for name, entry in entries.items():
        if isinstance(segment := entry.get("wav"), dict):
            entry = {**entry, **segment, "wav": segment.get("file")}
        cells = {column_name(key): "" if v is None else str(v).strip() for key, v in entry.items()}
        yield f"{path.name}, entry {name!r}", cells
