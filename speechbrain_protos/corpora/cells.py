"""Parse table cells: the rules for letter case, blanks, numbers and times."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from speechbrain_protos.errors import InputError

_BLANKS = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "-", "–", "—"}
_MINUS_SIGNS = str.maketrans("−–", "--")  # as word processors write them
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,2})?")
# By the decimal mark: a number with the other mark, or a space, between its thousands.
_WITH_THOUSANDS = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([,\s'’]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([.\s'’]\d{3})+(,\d*)?"),
}
_UNCLEAR = "?"  # as a decimal mark: even a point may be there for thousands
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)")


def folded(name: str) -> str:
    """Normalise a name, so that all spellings of a class, group or speaker compare equal.

    >>> folded("Cafe\\u0301 ") == folded("café")
    True
    """
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def speller(names: Iterable[str]) -> Callable[[str], str]:
    """A function that spells a name as `names` do, and leaves any other name as it is.

    >>> list(map(speller(["Dog", "cat"]), ["DOG", "Cat", "Fox"]))
    ['Dog', 'cat', 'Fox']
    """
    exact = dict.fromkeys(names)
    spellings = {folded(name): name for name in reversed(exact)}
    return lambda name: name if name in exact else spellings.get(folded(name), name)


def column_name(text: str) -> str:
    """Normalise a column's header for comparison.

    >>> column_name(" Speaker  ID ")
    'speaker_id'
    """
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", text).strip().casefold())


def with_their_commas(names: Sequence[str], columns: Collection[str]) -> list[str]:
    """Join the names that were parted at a comma, where the comma belongs to a column's name.

    >>> with_their_commas(["site", "room", "age"], ["age", "site,_room"])
    ['site,_room', 'age']
    """
    names = list(names)
    for column in (column for column in columns if "," in column):
        parts = [part.strip("_") for part in column_name(column).split(",")]
        for first in range(len(names)):
            if list(map(column_name, names[first : first + len(parts)])) == parts:
                names[first : first + len(parts)] = [column]
    return names


def is_blank(text: str) -> bool:
    """Whether a cell stands for no value. Labels, paths and speakers are always taken as text."""
    return text.casefold() in _BLANKS


def is_number(text: str) -> bool:
    return bool(_readings(text))


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The decimal mark of a column, if its cells show it.

    >>> decimal_mark(["1,200", "0,5"]), decimal_mark(["1,200", "0.5"]), decimal_mark(["1,200"])
    (',', '.', None)
    """
    texts = set(texts)
    marks = {next(iter(reading)) for reading in map(_readings, texts) if len(reading) == 1}
    if len(marks) == 1:
        return marks.pop()
    has_hundreds = any(len(text) == 3 and text.isdigit() for text in texts)  # 800, beside 1.200
    return _UNCLEAR if has_hundreds and not marks else None


def parse_number(text: str, mark: str | None = None) -> float:
    """A cell's number. `mark` is its column's decimal mark. Raises ValueError if it is unclear.

    >>> parse_number("1,5"), parse_number("–2e-1"), parse_number("1,200", mark=".")
    (1.5, -0.2, 1200.0)
    """
    readings = _readings(text)
    if not readings:
        raise ValueError(f"{text!r} is not a number")
    if mark in readings:
        return readings[mark]
    if len(set(readings.values())) > 1 and ("," in text or mark == _UNCLEAR):
        values = sorted(readings.values(), key=abs, reverse=True)
        raise ValueError(
            f"{text!r} could be {values[0]:g} or {values[1]:g}; write the first with no "
            "separator, or the second with four decimals"
        )
    return next(iter(readings.values()))


def is_time(text: str) -> bool:
    return is_number(text) or bool(_CLOCK.fullmatch(text))


def parse_time(text: str, mark: str | None = None, per_second: float = 1) -> float:
    """Seconds, from a number of units or from the clock that a player shows.

    >>> parse_time("1500", per_second=1000), parse_time("1:02.5"), parse_time("01:00:00")
    (1.5, 62.5, 3600.0)
    """
    clock = _CLOCK.fullmatch(text)
    if not clock:
        if per_second > 1:  # in milliseconds, a mark more likely separates thousands
            mark = mark or _UNCLEAR
        return parse_number(text, mark) / per_second
    hours, minutes, seconds = clock.groups("0")
    return 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))


def _readings(text: str) -> dict[str, float]:
    """Parse `text` under each decimal mark with which it is a valid number."""
    if text.isascii() and text.isdigit():
        return dict.fromkeys(".,", float(text))
    text = text.translate(_MINUS_SIGNS)
    readings = {}
    for mark, other in (".,", ",."):
        if other not in text and _NUMBER.fullmatch(text):
            readings[mark] = float(text.replace(mark, "."))
        elif _WITH_THOUSANDS[mark].fullmatch(text):
            readings[mark] = float(re.sub(rf"[{other}\s'’]", "", text).replace(mark, "."))
    return readings


def read_column(
    name: str, cells: Sequence[Any], places: Sequence[str], numeric: bool | None = None
) -> list[float | str | None]:
    """Numbers, or categories if most cells are words. `places` says where each cell stands.

    >>> read_column("size", ["1,5", "n/a", 2], "abc"), read_column("sex", ["F", ""], "ab")
    ([1.5, None, 2.0], ['F', None])
    """
    texts = ["" if cell is None else str(cell).strip() for cell in cells]
    mark = decimal_mark(texts)
    numbers: list[float | str | None] = []
    words = []
    for place, cell, text in zip(places, cells, texts, strict=True):
        if isinstance(cell, int | float):
            numbers.append(float(cell) if math.isfinite(cell) else None)
        elif is_blank(text) or folded(text) == "none":  # among words, "none" is a category
            numbers.append(None)
        elif not is_number(text):
            words.append(f"{place}: {text!r}")
        else:
            try:
                numbers.append(parse_number(text, mark))
            except ValueError as error:
                raise InputError(f"{place}: in the column {name}, {error}.") from None
    if numeric is None:
        numeric = len(words) <= sum(number is not None for number in numbers)
    if numeric and words:
        raise InputError(
            f"{words[0]} is not a number, but other cells of the column {name} are. Mend the "
            "cell, or leave it empty."
        )
    if numeric:
        return numbers
    return [None if is_blank(text) else unicodedata.normalize("NFC", text) for text in texts]
