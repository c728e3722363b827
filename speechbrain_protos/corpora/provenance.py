"""The hidden record that `detect` keeps beside each label file that it writes.

Without it, an empty label file or Audacity's would name no recording, and a finished one could not
be told from another recording's of the same name.
"""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from speechbrain_protos.corpora.records import Detections, stamp_of
from speechbrain_protos.files import file_digest, read_versioned, write_json

PROVENANCE_FORMAT = 2


@dataclass
class Provenance:
    """Which recording a label file is for, and what found its events."""

    paths: list[str]  # from the label file's folder, and then from the root
    stamp: list[int]
    sha256: str
    detector: str  # a digest of the model and the options
    spans: Sequence[tuple[float, float]] | None = None  # these two are from format 2
    channel: int | None = None
    format: int = PROVENANCE_FORMAT

    def is_for(self, recording: Path) -> bool:
        """Whether this record is for `recording`. An untouched file is not read again."""
        if os.path.abspath(recording) == self.paths[-1] and list(stamp_of(recording)) == self.stamp:
            return True
        return recording.is_file() and file_digest(recording) == self.sha256


def write_provenance(label_file: Path, recording: Path, detector: str, found: Detections) -> None:
    paths = [os.path.relpath(recording, label_file.parent), os.path.abspath(recording)]
    record = Provenance(paths, list(stamp_of(recording)), file_digest(recording), detector, *found)
    write_json(_record_path(label_file), asdict(record))


def has_provenance(label_file: Path) -> bool:
    return label_file.suffix in (".csv", ".txt") and os.path.isfile(_record_path(label_file))


def read_provenance(label_file: Path) -> Provenance | None:
    if not has_provenance(label_file):
        return None
    return read_versioned(_record_path(label_file), Provenance, PROVENANCE_FORMAT, "Delete it.")


def recording_of(label_file: Path) -> Path | None:
    """The recording that `detect` wrote this file for, if it is still where it was."""
    record = read_provenance(label_file)
    if record is None:
        return None
    paths = (Path(os.path.abspath(label_file.parent / path)) for path in record.paths)
    return next(filter(os.path.isfile, paths), None)


def _record_path(label_file: Path) -> Path:
    return label_file.with_name(f".{label_file.name}.json")
