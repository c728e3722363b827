"""Kaldi data folders: `wav.scp`, with `segments`, `utt2spk` and a file of labels."""

import re
from dataclasses import replace
from pathlib import Path

from speechbrain_protos.corpora.cells import column_name
from speechbrain_protos.corpora.manifest import manifest_corpus
from speechbrain_protos.corpora.records import Corpus
from speechbrain_protos.corpora.table import Row, read_lines
from speechbrain_protos.errors import InputError

_NOT_A_FILE = re.compile(r"^\||\|$|^-$|\.ark:\d+$")
_LABELS = ("label", "class", "category", "lang", "emo", "emotion")
_TIMES = re.compile(r"(\S+)\s+(\S+)\s+(\S+)(?:\s+(\d+|[AB]))?")  # a channel may follow
_OVERSHOOT = 0.5  # seconds, as in Kaldi's extract-segments
UTTERANCE = "utterance"  # as a label column, it labels each clip with its name


def read_kaldi(folder: Path, label_column: str, data_root: Path | None) -> Corpus:
    """Read each `utt2NAME` or `spk2NAME` file, and `text`, as a manifest's column of that name."""
    recordings = _entries(folder / "wav.scp")
    files = [*sorted(folder.glob("utt2*")), folder / "text", *sorted(folder.glob("spk2*"))]
    tables = {
        file.name: {key: value for key, (_, value) in _entries(file).items()}
        for file in files
        if file.is_file() and not file.suffix and file.name not in ("spk2utt", "utt2dur")
    }
    speakers = tables.pop("utt2spk", {})
    # Kaldi makes each utterance its own speaker when the speakers are unknown.
    if any(utterance != speaker for utterance, speaker in speakers.items()):
        tables["utt2speaker"] = speakers

    has_segments = (folder / "segments").is_file()
    utterances = _entries(folder / "segments") if has_segments else recordings
    rows: list[Row] = []
    bad_rows = []
    channels = {}
    for utterance, (row, value) in utterances.items():
        try:
            cells = {"wav": value}
            if has_segments:
                cells, channels[row] = _segment(value, recordings)
            if _NOT_A_FILE.search(cells["wav"]):
                raise ValueError(
                    f"the entry for {utterance!r} is a command or an archive, {cells['wav']!r}, "
                    "and commands are never run; give the path of the audio file, in any format"
                )
        except ValueError as error:
            bad_rows.append(f"{row}: {error}")
            continue
        for name, table in tables.items():
            key = speakers.get(utterance, "") if name.startswith("spk2") else utterance
            cells.setdefault(column_name(re.sub("^(utt|spk)2", "", name)), table.get(key, ""))
        rows.append((row, cells | {UTTERANCE: utterance} if label_column == UTTERANCE else cells))
    if bad_rows and not rows:
        raise InputError(f"{folder} has no usable entry. {bad_rows[0]}.")

    if label_column == "label":
        label_column = next((name for name in _LABELS if f"utt2{name}" in tables), "label")
    label_column = label_column.removeprefix("utt2")
    if label_column == "spk":
        label_column = "speaker"
    corpus = manifest_corpus(folder / "wav.scp", rows, label_column, data_root)
    corpus.name = folder.name
    corpus.bad_rows = bad_rows + corpus.bad_rows
    if has_segments:
        corpus.clips = [
            replace(c, channel=channels[c.row], overshoot=_OVERSHOOT) for c in corpus.clips
        ]
    return corpus


def _segment(
    value: str, recordings: dict[str, tuple[str, str]]
) -> tuple[dict[str, str], int | None]:
    """The cells, and the channel. Kaldi counts channels from 0, and we from 1."""
    fields = _TIMES.fullmatch(value)
    if not fields:
        raise ValueError("it must read 'utterance recording start end', and perhaps a channel")
    recording, start, end, channel = fields.groups()
    if recording not in recordings:
        raise ValueError(f"the recording {recording!r} is not in wav.scp")
    to_the_end = re.fullmatch(r"-1(\.0*)?", end)
    cells = {"wav": recordings[recording][1], "start": start, "end": "" if to_the_end else end}
    return cells, 1 + int({"A": "0", "B": "1"}.get(channel, channel)) if channel else None


def _entries(file: Path) -> dict[str, tuple[str, str]]:
    """Map each line's first word to the line's location and the rest of its text."""
    entries: dict[str, tuple[str, str]] = {}
    for number, line in read_lines(file):
        key, *rest = line.split(maxsplit=1)
        if key in entries:
            raise InputError(f"{file}, line {number} lists {key!r} a second time.")
        entries[key] = f"{file.parent.name}/{file.name}, line {number}", "".join(rest)
    return entries
