"""Manifests: our own CSV columns, and SpeechBrain's CSV and JSON."""

import logging
import os
import re
import unicodedata
from pathlib import Path

from speechbrain_protos.corpora.records import Clip, Corpus
from speechbrain_protos.corpora.table import column_name, parse_number, read_rows
from speechbrain_protos.errors import InputError

logger = logging.getLogger(__name__)

_PATH_COLUMNS = ("path", "wav")
_GROUP_COLUMNS = ("group", "speaker", "speaker_id", "spk_id")
_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["valid", "validation", "val", "dev"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_DATA_ROOT = re.compile(r"^(\$data_(root|folder)|\{data_(root|folder)\})/+")


def read_manifest(path: Path, label_column: str = "label", data_root: Path | None = None) -> Corpus:
    """Read a manifest. Its paths are relative to `data_root`, by default its own folder."""
    label_column = column_name(label_column)
    rows = read_rows(path, [*_PATH_COLUMNS, label_column])
    if not rows:
        raise InputError(f"{path} lists no clips.")
    columns = [name for name in rows[0][1] if name]
    if not set(_PATH_COLUMNS) & set(columns):
        raise InputError(f"{path} has no column 'path'; its columns are {', '.join(columns)}.")
    if label_column not in columns:
        raise InputError(
            f"{path} has no column {label_column!r}. Name the one that holds the labels with "
            f"--label_column; its columns are {', '.join(columns)}."
        )

    if len(ties := [c for c in _GROUP_COLUMNS if c in columns and c != label_column]) > 1:
        logger.warning("Splits keep each %s together, and go by no other column.", ties[0])

    root = Path(os.path.abspath(data_root or path.parent))
    clips, bad_rows = [], []
    for row, cells in rows:
        try:
            clips.append(_clip(row, cells, root, label_column))
        except ValueError as error:
            bad_rows.append(f"{row}: {error}")
    _refuse_mixed_case(path, {clip.label for clip in clips})
    return Corpus(path.stem, clips, bad_rows=bad_rows)


def _clip(row: str, cells: dict[str, str], root: Path, label_column: str) -> Clip:
    if surplus := cells.pop("", ""):
        raise ValueError(
            f"{surplus!r} lies past the last column; quote any cell that holds the separator"
        )
    name = next((cells[column] for column in _PATH_COLUMNS if cells.get(column)), None)
    label = unicodedata.normalize("NFC", cells.get(label_column, ""))
    if not name or not label:
        raise ValueError(f"the {'label' if name else 'path'} is empty")
    # When the labels are the speakers, every speaker has to be on both sides of a split.
    groups = [cells[c] for c in _GROUP_COLUMNS if c != label_column and cells.get(c)]

    split = cells.get("split", "").casefold()
    if split and split not in _SPLIT_NAMES:
        raise ValueError(f"split must be train, valid or test, not {cells['split']!r}")
    fold = _number(cells, "fold")
    if fold is not None and not fold.is_integer():
        raise ValueError(f"fold must be a whole number, not {cells['fold']!r}")
    in_samples = "stop" in cells and "path" not in cells
    if "stop" in cells and not in_samples and "end" not in cells:
        raise ValueError("call the column 'end' (in seconds), not 'stop'")
    start, end = _number(cells, "start") or 0.0, _number(cells, "stop" if in_samples else "end")
    return Clip(
        path=_locate(name, root, from_speechbrain="path" not in cells),
        label=label,
        start=start,
        end=None if in_samples and start == end else end,  # SpeechBrain's "to the end"
        group=groups[0].casefold() if groups else None,
        fold=None if fold is None else int(fold),
        split=_SPLIT_NAMES.get(split),
        columns=cells,
        row=row,
        in_samples=in_samples,
    )


def _number(cells: dict[str, str], column: str) -> float | None:
    try:
        return parse_number(cells[column]) if cells.get(column) else None
    except ValueError as error:
        raise ValueError(f"in the column {column}, {error}") from None


def _locate(name: str, root: Path, from_speechbrain: bool) -> Path:
    name = _DATA_ROOT.sub("", name.replace("\\", "/"))
    # macOS stores accents decomposed, and SpeechBrain's paths start at the working directory.
    spellings = [name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]  # type: ignore[arg-type]
    candidates = [os.path.join(root, spelling) for spelling in spellings]
    if from_speechbrain:
        candidates.append(name)
    return Path(os.path.abspath(next(filter(os.path.exists, candidates), candidates[0])))


def _refuse_mixed_case(path: Path, names: set[str]) -> None:
    spellings: dict[str, str] = {}
    for name in sorted(names):
        if (other := spellings.setdefault(name.casefold(), name)) != name:
            raise InputError(
                f"In {path}, the labels {other!r} and {name!r} differ only in letter case. Spell "
                "them alike if they are one class, or rename one if they are two."
            )
