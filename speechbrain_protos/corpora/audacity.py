"""Audacity's label files: a line of start, end and label for each region of one recording."""

import re
import unicodedata
from pathlib import Path

from speechbrain_protos.corpora.cells import decimal_mark, parse_time
from speechbrain_protos.corpora.records import Clip, Corpus
from speechbrain_protos.corpora.table import read_lines, unquoted
from speechbrain_protos.files import unescaped

_TIMES = r'^ *"?[+-]?[\d.,][\d.,eE+-]*"?{0}+"?[+-]?[\d.,][\d.,eE+-]*"?(\s|$)'


def is_audacity(path: Path, separator: str = "[ \t]") -> bool:
    """Whether one of a file's first lines starts with two times."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(re.search(_TIMES.format(separator), file.read(1_000), re.MULTILINE))


def read_audacity(path: Path, recording: Path) -> Corpus:
    clips: list[Clip] = []
    bad_rows = []
    lines = list(read_lines(path))
    mark = decimal_mark(unquoted(time) for _, line in lines for time in line.split()[:2])
    for number, line in lines:
        row = f"{path.name}, line {number}"
        fields = line.split(maxsplit=2)
        is_title = not clips and not re.match(r'[-"\s]*[.,]?\d', line) and "\t" not in line
        # A line that starts with a backslash holds the frequencies of the one above.
        if fields[0] != "\\" and not is_title:
            try:
                clips.append(_clip(list(map(unquoted, fields)), mark, recording, row))
            except ValueError as error:
                bad_rows.append(f"{row}: {error}")
    notes = ["read Audacity labels"]
    return Corpus(recording.stem, clips, bad_rows=bad_rows, notes=notes, marks_events=True)


def _clip(fields: list[str], mark: str | None, recording: Path, row: str) -> Clip:
    label = fields[2].strip() if len(fields) == 3 else ""
    if not label:
        raise ValueError("it needs a start, an end and a label, with tabs between them")
    if "\t" in label:
        raise ValueError(f"{label!r} is more than a label; keep just start, end and label")
    start, end = parse_time(fields[0], mark), parse_time(fields[1], mark)
    if start == end:
        raise ValueError("it marks a point; drag it out to a region, or delete it")
    return Clip(recording, unicodedata.normalize("NFC", unescaped(label)), start, end, row=row)
