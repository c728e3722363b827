"""Events as CSV, as Audacity's labels or as a Raven selection table."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.files import csv_line
from speechbrain_protos.runtime.events import Event


class Format(NamedTuple):
    suffix: str  # under which `train` finds the file beside its recording
    header: str
    line: Callable[[int, Path, int, Event], str]  # the row's number, recording, channel and event


def _tabs(*cells: object) -> str:
    return "\t".join(" ".join(str(cell).replace("\t", " ").splitlines()) for cell in cells) + "\n"


def _csv(number: int, path: Path, channel: int, event: Event) -> str:
    return csv_line([str(path), event.start, event.end, event.label, event.probability])


def _audacity(number: int, path: Path, channel: int, event: Event) -> str:
    return _tabs(f"{event.start:.6f}", f"{event.end:.6f}", event.label)


def _raven(number: int, path: Path, channel: int, event: Event) -> str:
    box = event.start, event.end, 0, SAMPLE_RATE // 2
    answer = event.label, f"{event.probability:.4f}"
    return _tabs(number, "Spectrogram 1", channel, *box, path.absolute(), event.start, *answer)


_RAVEN_COLUMNS = (
    "Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)",
    "High Freq (Hz)", "Begin Path", "File Offset (s)", "Annotation", "Probability",
)  # fmt: skip
FORMATS = {
    "csv": Format(".csv", csv_line(["path", "start", "end", "label", "probability"]), _csv),
    "audacity": Format(".txt", "", _audacity),
    "raven": Format(".selections.txt", _tabs(*_RAVEN_COLUMNS), _raven),
}
