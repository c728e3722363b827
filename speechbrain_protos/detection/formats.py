"""Events as CSV, as Audacity's labels or as a Raven selection table."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.detection.events import Event
from speechbrain_protos.files import csv_line, tsv_line


class EventRow(NamedTuple):
    number: int
    recording: Path
    channel: int
    event: Event
    elapsed: float = 0.0  # the seconds of the table's earlier recordings


class Format(NamedTuple):
    suffix: str  # under which `train` finds the file beside its recording
    header: str
    line: Callable[[EventRow], str]
    times_run_on: bool = False  # whether times continue from one recording to the next


def _csv(row: EventRow) -> str:
    event = row.event
    return csv_line([str(row.recording), event.start, event.end, event.label, event.probability])


def _audacity(row: EventRow) -> str:
    return tsv_line([f"{row.event.start:.6f}", f"{row.event.end:.6f}", row.event.label])


def _raven(row: EventRow) -> str:
    event = row.event
    box = row.elapsed + event.start, row.elapsed + event.end, 0, SAMPLE_RATE // 2
    place = row.recording.absolute(), event.start
    answer = event.label, f"{event.probability:.4f}"
    return tsv_line([row.number, "Spectrogram 1", row.channel, *box, *place, *answer])


_RAVEN_COLUMNS = (
    "Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)",
    "High Freq (Hz)", "Begin Path", "File Offset (s)", "Annotation", "Probability",
)  # fmt: skip
FORMATS = {
    "csv": Format(".csv", csv_line(["path", "start", "end", "label", "probability"]), _csv),
    "audacity": Format(".txt", "", _audacity),
    "raven": Format(".selections.txt", tsv_line(_RAVEN_COLUMNS), _raven, times_run_on=True),
}
