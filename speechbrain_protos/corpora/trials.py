"""A trial list as VoxCeleb has it: `1 PATH PATH` for the same speaker, and `0` for two."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from speechbrain_protos.corpora.table import read_text
from speechbrain_protos.errors import InputError

_FORM = "A trial is '1 PATH PATH' (same) or '0 PATH PATH'; quote a path that holds a space."


class Trial(NamedTuple):
    same: bool
    first: str
    second: str


def read_trials(path: Path) -> list[Trial]:
    """Tabs, commas or semicolons may stand for the spaces, and a title or header is passed over."""
    if not path.is_file():
        raise InputError(f"The trial list {path} does not exist.")
    trials = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        cells = _cells(line)
        if len(cells) == 3 and cells[0] in ("0", "1"):
            trials.append(Trial(cells[0] == "1", *cells[1:]))
        elif cells and (trials or cells[0] in ("0", "1") or number > 50):
            raise InputError(f"{path}, line {number} is no trial. {_FORM}")
    if len({trial.same for trial in trials}) < 2:
        raise InputError(f"{path} needs trials of both kinds. {_FORM}")
    return trials


def _cells(line: str) -> list[str]:
    mark = re.match(r'\s*"?\w*"? *([\t,;]?)', line)
    separators = mark[1] if mark and mark[1] else " \t"
    if '"' not in line:  # shlex is slow, and lists run to a million lines
        cells = re.split(f"[{separators}]", line)
    else:
        lexer = shlex.shlex(line, posix=True)
        lexer.whitespace, lexer.whitespace_split = separators, True
        lexer.quotes, lexer.escape, lexer.commenters = '"', "", ""
        try:
            cells = list(lexer)
        except ValueError:
            return [line]
    return [cell.strip() for cell in cells if cell.strip()]
