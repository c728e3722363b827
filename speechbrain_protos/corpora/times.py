"""Which columns of a table give a segment's times, and in which unit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from speechbrain_protos.corpora.cells import (
    decimal_mark,
    is_blank,
    is_number,
    is_time,
    parse_time,
)
from speechbrain_protos.corpora.table import Row
from speechbrain_protos.errors import InputError

_STARTS = ["start", "onset", "start_time", "begin", "begin_time", "t_start", "tmin", "starttime"]
_ENDS = ["end", "end_time", "stop_time", "t_end", "tmax", "endtime"]
_UNIT = re.compile(r"(?:_?[(\[]|_)(?:(s|secs?|seconds)|(ms|msecs?|millis|milliseconds))[)\]]?$")
_LIKE_A_TIME = re.compile(
    r"(^|[^a-z])(t|time|seg|segment|event)?(start|end|beg|begin|stop|onset|offset|finish)"
    r"(s|time)?(s|ms|secs?|seconds|samples?|frames?)?($|[^a-z])"
    r"|^(t_|time_)?(from|to|until)(_?[(\[].*|_(min|minutes|samples?|frames?|time))?$"
    r"|^(t|time|timestamp|timecode|position|seconds)_?(\d|min|max|in|out|[(\[].*)?$"
)
_LATEST = 1e9  # a larger number is a date, in seconds since 1970
_FEWEST_SAMPLES = 100


class UnknownTimes(InputError):
    """A table that seems to list segments, in columns that we can't read."""


@dataclass
class Times:
    """The columns of a segment's start, and of its end or else its duration."""

    start: str | None = None
    end: str | None = None
    duration: str | None = None
    decimal_mark: str | None = None

    @property
    def in_samples(self) -> bool:
        """As in SpeechBrain's manifests."""
        return self.end == "stop"

    def read(self, cells: dict[str, str]) -> tuple[float, float | None, float | None]:
        """A row's start, end and duration. Raises ValueError if they are unclear."""
        start, end, duration = (self._time(cells, c) for c in (self.start, self.end, self.duration))
        if self.start and start is None and end is not None and self.start in cells:
            raise ValueError(
                f"its {self.start} is empty and its {self.end} is not; write 0 for 0 s"
            )
        start = start or 0.0
        if self.in_samples and end is not None:
            if start == end:  # SpeechBrain's way to say "to the end"
                return start, None, None
            self._check_samples(start, end, cells.get("duration", ""))
        if duration and start:
            return start, round(start + duration, 6), None
        return start, end, duration

    def _time(self, cells: dict[str, str], column: str | None) -> float | None:
        if column is None or is_blank(cells.get(column, "")):
            return None
        unit = _UNIT.search(column)
        try:
            return parse_time(cells[column], self.decimal_mark, 1000 if unit and unit[2] else 1)
        except ValueError as error:
            raise ValueError(f"in the column {column}, {error}") from None

    def _check_samples(self, start: float, stop: float, duration: str) -> None:
        count = stop - start
        seconds = parse_time(duration, self.decimal_mark or ".") if is_time(duration) else 0
        in_other_units = any(abs(count - seconds * unit) < 1 for unit in (1, 1000))
        if count > 0 and (count < _FEWEST_SAMPLES or in_other_units or start % 1 or stop % 1):
            raise ValueError(
                f"start and stop count samples, as in SpeechBrain, and {start:g} to {stop:g} seems "
                "to be in another unit; for seconds, call the columns start and end"
            )


def find_times(table: Path, rows: Sequence[Row], names: Sequence[str]) -> Times:
    """Find the time columns among `names`. An unreadable one that looks like a time is an error."""
    found = {}  # each column by its name without the unit
    for name in sorted(names, key=len, reverse=True):
        plain = _UNIT.sub("", name)
        if plain not in (*_STARTS, *_ENDS, "offset", "duration"):
            continue
        # In columns with other names than ours, the values may be dates.
        values = _values(rows, name)
        starts_at_zero = name == "offset" and not values
        if name in ("start", "end") or starts_at_zero or any(map(is_number, values)):
            found[plain] = name

    times = _roles(names, found)
    used = [name for name in (times.start, times.end, times.duration) if name]
    times.decimal_mark = decimal_mark(cells.get(name, "") for _, cells in rows for name in used)
    if times.start and (times.end or times.duration):
        return times
    for name in names:
        is_suspect = name not in used and _LIKE_A_TIME.search(_UNIT.sub("", name))
        if is_suspect and any(map(_is_time_within_a_recording, _values(rows, name))):
            raise _unknown(table, f"the column {name!r} looks like a time")
    return times


def refuse_unnamed_times(table: Path, rows: Sequence[Row], names: Sequence[str]) -> None:
    """Refuse two neighbouring columns that could be a start and an end, whatever their names."""
    for first, second in pairwise(names):
        pairs = [(cells.get(first, ""), cells.get(second, "")) for _, cells in rows]
        if all(is_time(a) and is_time(b) and _seconds(a) < _seconds(b) for a, b in pairs):
            raise _unknown(table, f"the columns {first!r} and {second!r} look like times")


def _roles(names: Sequence[str], found: dict[str, str]) -> Times:
    start = next((found[name] for name in _STARTS if name in found), None)
    end = next((found[name] for name in _ENDS if name in found), None)
    if "stop" in names and "wav" in names and "path" not in names:
        return Times("start" if "start" in names else None, "stop")
    # An offset is an end beside an onset, and otherwise a start, as in NeMo.
    if "audio_filepath" in names and not start and not end:
        return Times(found.get("offset"), duration=found.get("duration"))
    if start and not end and start == found.get("onset"):
        end = found.get("offset")
    if end and (start or end == "end"):
        return Times(start, end)
    if (start or "offset" in found) and "duration" in found:
        return Times(start or found["offset"], duration=found["duration"])
    return Times(found.get("start"))


def _values(rows: Sequence[Row], name: str) -> set[str]:
    return {cells[name] for _, cells in rows if cells.get(name)}


def _seconds(text: str) -> float:
    return parse_time(text, ".")


def _is_time_within_a_recording(text: str) -> bool:
    """Whether a cell is a time, perhaps with a unit, and not a date or a word."""
    number = text.rstrip("abcdefghijklmnopqrstuvwxyz ")
    return is_time(number) and _seconds(number) < _LATEST


def _unknown(table: Path, finding: str) -> UnknownTimes:
    return UnknownTimes(
        f"In {table}, {finding}, which can't be read as a segment. Call a segment's columns start "
        "and end, in seconds, or start_ms and end_ms. Rename or remove any other time."
    )
