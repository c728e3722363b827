"""Read a manifest: any table with a row for each clip, such as ours, SpeechBrain's or NeMo's."""

import json
import os
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from speechbrain_protos.audio import AudioError, Recording, duration, is_longer_than
from speechbrain_protos.corpora.cells import column_name, is_blank, is_number, parse_number
from speechbrain_protos.corpora.class_columns import as_label_column
from speechbrain_protos.corpora.columns import (
    OTHER_LABELS,
    OTHER_PATHS,
    PATHS,
    Columns,
    find_columns,
    find_label,
    names_in,
    split_within,
)
from speechbrain_protos.corpora.label_studio import has_regions, local_names, row_for_each_region
from speechbrain_protos.corpora.labels import labels_in
from speechbrain_protos.corpora.records import Clip, Corpus, Detections
from speechbrain_protos.corpora.table import NoRows, Row, read_rows
from speechbrain_protos.corpora.times import Times, refuse_unnamed_times
from speechbrain_protos.errors import counted
from speechbrain_protos.files import unescaped

_DATA_ROOT = re.compile(r"^(\$data_(root|folder)|\{data_(root|folder)\})/+")
_USUAL_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3", ".m4a", ".opus", ".WAV")
_FILES_SAMPLED = 9
SLACK_SECONDS = 0.1  # how far two programs may disagree on a file's length
# The label column for a table that needs none. A row of negatives also must not stand for its
# whole file by mistake, so there any pair of columns that may be times is refused.
UNLABELLED, NEGATIVES = "no_label", "no_class"


def read_table(path: Path, label_column: str) -> list[Row]:
    keys = [*PATHS, label_column], [*OTHER_PATHS, *OTHER_LABELS, "begin_time_(s)"]
    return read_rows(path, *keys, narrow=as_label_column if label_column == "label" else None)


def manifest_corpus(
    table: Path, rows: Sequence[Row], label_column: str, data_root: Path | None
) -> Corpus:
    """The clips of a table's rows. Their paths start at `data_root`, or else at its folder."""
    if not rows:
        raise NoRows(f"{table} lists no clips.")
    if label_column in (UNLABELLED, NEGATIVES):
        rows = [(row, cells | {label_column: "none"}) for row, cells in rows]
    label = find_label(names_in(rows), label_column)
    are_regions = label is not None and any(has_regions(cells.get(label, "")) for _, cells in rows)
    if label and are_regions:
        rows = row_for_each_region(rows, label)
    columns = find_columns(table, rows, label_column)
    if label_column == NEGATIVES and not columns.times.start:
        refuse_unnamed_times(table, rows, columns.unused)
    folders = _audio_folders(table, columns, data_root)
    clips, bad_rows, notes = [], [], []
    # Common Voice's speakers need not give their age, gender or accent.
    given = [row for row in rows if row[1].get(columns.label) or "client_id" not in columns.names]
    for row, cells in given:
        try:
            clips.append(_clip(row, cells, columns, folders))
        except ValueError as error:
            bad_rows.append(f"{row}: {error}")
    clips = _with_groups_spelt_alike(clips)
    warnings = [f"{table.name}: {caution}" for caution in columns.cautions()]
    blank = len(rows) - len(given)
    if blank:
        warnings.append(f"{table.name}: left out {counted(blank, 'row')} with no {columns.label}")
    if "slice_file_name" in columns.paths or _are_already_cut(clips):
        clips = [replace(clip, start=0.0, end=None, in_samples=False) for clip in clips]
        columns = replace(columns, times=Times())
        notes.append(f"{table.name}: its files are already cut to their times, and are read whole")
    notes.insert(0, f"{table.name}: {columns}")
    corpus = Corpus(table.stem, clips, bad_rows=bad_rows, warnings=warnings, notes=notes)
    corpus.marks_events = are_regions or columns.are_detections or columns.label == "event_label"
    if columns.are_detections:
        corpus.corrected = {clip.path: Detections() for clip in clips}
    return corpus


def in_seconds(clip: Clip) -> Clip:
    """Convert the clip's start and end to seconds. This may open the file."""
    if clip.stated_seconds and is_longer_than(clip.path, clip.stated_seconds + SLACK_SECONDS):
        clip = replace(clip, end=clip.stated_seconds)
    if not (clip.in_samples and (clip.start or clip.end)):
        return clip
    with Recording(clip.path) as recording:
        rate = recording.stated_rate
    return replace(
        clip, start=clip.start / rate, end=clip.end and clip.end / rate, in_samples=False
    )


def _audio_folders(table: Path, columns: Columns, data_root: Path | None) -> list[Path]:
    """The folders against which a relative path may be resolved."""
    root = Path(os.path.abspath(data_root or table.parent))
    folders = [root]
    if {"wav", "audio_filepath", "probability"} & set(columns.names):
        folders.append(Path.cwd())  # as SpeechBrain, NeMo, Kaldi and `detect` write them
    if table.name == "wav.scp":
        folders += [root.parent, root.parent.parent]  # a recipe's folder, above data/train
    if "client_id" in columns.names:
        folders.append(root / "clips")
    if "path" not in columns.paths:
        folders += [root / "audio", root / "train_audio"]  # the second is BirdCLEF's
        if "mids" in columns.names:
            folders.append(root.parent / f"FSD50K.{table.stem}_audio")
        if root.name in ("meta", "metadata"):
            folders.append(root.parent / "audio")
    return folders


def _clip(row: str, cells: dict[str, str], columns: Columns, folders: list[Path]) -> Clip:
    surplus = cells.pop("", "")
    if surplus:
        raise ValueError(
            f"{surplus!r} lies past the last column that has a name; quote any cell that holds the "
            "separator"
        )
    given = [cells[column].replace("\\", "/") for column in columns.paths if cells.get(column)]
    name = next(iter(given), "")
    label = unicodedata.normalize("NFC", _label_cell(cells, columns))
    if not name:
        raise ValueError("the path is empty")
    group = next(filter(None, map(cells.get, columns.groups)), None)

    split = cells.get(columns.split or "")
    if split and not split_within(split):
        raise ValueError(f"split must be train, valid or test, not {split!r}")
    fold = _fold(cells.get(columns.fold or "", ""))

    names = [_DATA_ROOT.sub("", name) for name in given]
    names += local_names(name)
    if fold is not None and "slice_file_name" in cells:
        names.append(f"fold{fold}/{name}")
    if "probability" in cells:  # what `detect` wrote, perhaps since moved beside its recordings
        name, label = unescaped(name), unescaped(label)
        names += [name, name.rpartition("/")[2]]

    start, end, seconds = columns.times.read(cells)
    if columns.label == NEGATIVES and start and end is None and not columns.times.in_samples:
        raise ValueError("it has a start, so it needs an end")
    return Clip(
        path=locate(names, folders),
        label=label,
        start=start,
        end=end,
        group=group and group.casefold(),
        fold=fold,
        split=split_within(split) if split else None,
        columns=cells,
        row=row,
        in_samples=columns.times.in_samples and "stop" in cells,
        stated_seconds=seconds,
    )


def _label_cell(cells: dict[str, str], columns: Columns) -> str:
    """A row's labels in one cell, for the formats that have their own way to list them."""
    cell = cells.get(columns.label, "")
    if columns.label == "primary_label" and cell and cells.get("secondary_labels"):  # BirdCLEF
        return json.dumps([cell, *labels_in(cells["secondary_labels"])], ensure_ascii=False)
    is_fsd50k = "mids" in cells and columns.label in ("labels", "mids")
    return cell.replace(",", ";") if is_fsd50k or columns.label == "event_labels" else cell


def _with_groups_spelt_alike(clips: list[Clip]) -> list[Clip]:
    """Unify the spellings of each speaker, so that none ends up on both sides of a split."""
    first: dict[str, str] = {}
    spelt: dict[str | None, str | None] = {None: None}
    for group in dict.fromkeys(clip.group for clip in clips if clip.group):
        spelt[group] = first.setdefault(column_name(group).rstrip("."), group)
    return [c if spelt[c.group] == c.group else replace(c, group=spelt[c.group]) for c in clips]


def _fold(cell: str) -> int | None:
    if is_blank(cell):
        return None
    if not is_number(cell) or not parse_number(cell).is_integer():
        raise ValueError(f"fold must be a whole number, not {cell!r}")
    return int(parse_number(cell))


def locate(names: Sequence[str], folders: Sequence[Path]) -> Path:
    """The first of `names` that exists in one of `folders`, or else the first of each.

    A name may lack its suffix, as in FSD50K.
    """
    bare = [name for name in names if not name.lower().endswith(_USUAL_SUFFIXES)]
    for name in chain(names, (name + suffix for suffix in _USUAL_SUFFIXES for name in bare)):
        # macOS stores accents decomposed.
        spellings = dict.fromkeys(
            [name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]
        )
        for folder in folders:
            for spelling in spellings:
                path = os.path.join(folder, spelling)
                if os.path.exists(path) and not os.path.isdir(path):
                    return Path(os.path.abspath(path))
    return Path(os.path.abspath(os.path.join(folders[0], names[0])))


def _are_already_cut(clips: list[Clip]) -> bool:
    """Whether each file is as long as its span, so that the times only give its origin."""
    if len({clip.path for clip in clips}) < len(clips):
        return False
    late = [clip for clip in clips if clip.start > 0.25 and not clip.in_samples]
    votes = []
    for clip in late[:: len(late) // _FILES_SAMPLED + 1]:
        with suppress(AudioError):  # the check reports it
            span = (clip.end or 0) - clip.start
            votes.append(abs(duration(clip.path) - span) < 0.1)
    return bool(votes) and all(votes)
