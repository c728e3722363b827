"""Write files atomically, and escape users' text so that it is never run or interpreted."""

import csv
import errno
import functools
import hashlib
import html
import inspect
import io
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

from speechbrain_protos.errors import InputError, check_format

Stored = TypeVar("Stored")

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)'*[=+\-@\t\r]")
_BREAKS, _BREAK_SYMBOLS = "\t\n\r", "␉␊␍"


def is_absolute(text: str) -> bool:
    """Whether the text is an absolute path, on any system.

    >>> [is_absolute(text) for text in ("/data/a", "C:/a", "~/a", "a/b", "/")]
    [True, True, True, False, False]
    """
    path = PureWindowsPath(text)  # which reads either kind
    return len(path.parts) > 1 and bool(path.root or path.parts[0] == "~")


def check_writable(folder: Path, option: str) -> None:
    """Create the folder, and refuse an unwritable one now, before the work is done."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"Cannot write in {folder} ({error.strerror}). Choose another --{option}, or change "
            "the folder's permissions."
        ) from None


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turn a full disk, a quota or a limit on file size into a message that names the folder."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise InputError(
            f"Cannot write in {folder} ({error.strerror}). Make room there, and run the same "
            "command again. Earlier checkpoints are kept."
        ) from None


@contextmanager
def _naming_a_full_disk(partial: Path) -> Iterator[None]:
    """Find why a write failed by writing again, since torch's RuntimeError gives no cause."""
    try:
        yield
    except RuntimeError:
        for path in filter(Path.is_file, [partial, *partial.rglob("*")]):
            with path.open("ab") as file:
                file.write(bytes(1 << 20))
        raise


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` once it is written. Writers may race."""
    partial = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        with writing(path.parent), _naming_a_full_disk(partial):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            partial.replace(path)
    finally:
        with suppress(FileNotFoundError, NotADirectoryError):
            partial.unlink()


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that replaces `path` once it is filled. For one writer at a time."""
    partial, old = (path.with_name(f".{path.name}.{state}") for state in ("partial", "old"))
    shutil.rmtree(partial, ignore_errors=True)
    try:
        with writing(path.parent), _naming_a_full_disk(partial):
            partial.mkdir(parents=True)
            yield partial
        if path.exists():
            shutil.rmtree(old, ignore_errors=True)
            path.rename(old)
        partial.rename(path)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def flush_to_disk(folder: Path) -> None:
    """Make the files in `folder` survive a power cut."""
    for path in folder.iterdir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.write_bytes(text.encode(errors="replace"))


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8-sig"))


def read_versioned(path: Path, kind: Callable[..., Stored], newest: int, remedy: str) -> Stored:
    """A JSON file of ours, as `kind(**content)`. `remedy` is for a damaged one."""
    try:
        content = read_json(path)
        check_format(path, content["format"], newest)
        return kind(**content)
    except InputError:
        raise
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. {remedy}") from None


def csv_line(cells: Iterable[object]) -> str:
    """One CSV row. Text that a spreadsheet would run as a formula gets a leading apostrophe.

    >>> csv_line(["=1+1", "-5", "a,b", 0.123456789])
    '\\'=1+1,-5,"a,b",0.123457\\n'
    """
    line = io.StringIO()
    csv.writer(line).writerow(map(_csv_cell, cells))
    return line.getvalue().removesuffix("\r\n") + "\n"


def _csv_cell(cell: object) -> object:
    if isinstance(cell, float):
        return f"{round(cell, 6):.12g}" if abs(cell) >= 1e-3 else f"{cell:.4g}"
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def tsv_line(cells: Iterable[object]) -> str:
    r"""One row for Audacity or Raven, which take no tab or line break in a cell.

    >>> tsv_line([0.5, "=1+1", "a\nb"])
    "0.5\t'=1+1\ta␊b\n"
    """
    texts = []
    for cell in cells:
        text = str(_csv_cell(cell)).translate(str.maketrans(_BREAKS, _BREAK_SYMBOLS))
        texts.append('"' + text.replace('"', '""') + '"' if text.startswith('"') else text)
    return "\t".join(texts) + "\n"


def unescaped(cell: str) -> str:
    r"""The text that `csv_line` or `tsv_line` wrote as this cell.

    >>> unescaped("'=1+1"), unescaped("a␊b")
    ('=1+1', 'a\nb')
    """
    text = cell.translate(str.maketrans(_BREAK_SYMBOLS, _BREAKS))
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def read_csv(path: Path) -> list[dict[str, str]]:
    """A table that `write_csv` wrote. `corpora.table` reads those of users."""
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    rows = list(rows)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines: list[Iterable[object]] = [
        columns,
        *([row.get(column) for column in columns] for row in rows),
    ]
    write_text(path, "".join(map(csv_line, lines)))


def markdown_text(text: str) -> str:
    r"""Text that Markdown shows as it is.

    >>> print(markdown_text("<b>*x*"))
    &lt;b&gt;\*x\*
    """
    return re.sub(r"([\\`*_\[\]$|~#]|^[-+])", r"\\\1", html.escape(" ".join(text.split()), False))


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def digest(*parts: object) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def code_digest(code: Any) -> str:
    """A digest of a function or class, which changes with its source or its bound arguments."""
    if isinstance(code, functools.partial):
        return digest(code_digest(code.func), code.args, code.keywords)
    try:
        captured = [cell.cell_contents for cell in getattr(code, "__closure__", None) or ()]
        return digest(
            inspect.getsource(code), repr(captured), repr(getattr(code, "__defaults__", 0))
        )
    except (OSError, TypeError):  # typed at a prompt, compiled, or a callable object
        return digest(repr(code))
