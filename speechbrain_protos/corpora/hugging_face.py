"""Hugging Face's audiofolder: `metadata` files, whose `file_name` starts at their own folder."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from speechbrain_protos.corpora.columns import (
    file_name_column,
    find_label,
    names_in,
    split_called,
    split_within,
    splits_called,
)
from speechbrain_protos.corpora.manifest import manifest_corpus, read_table
from speechbrain_protos.corpora.records import Corpus, join
from speechbrain_protos.corpora.table import Row
from speechbrain_protos.errors import some

METADATA = ("metadata.csv", "metadata.tsv", "metadata.jsonl", "metadata.json")
_PLAIN_FOLDERS = ("data", "audio", "clips", "wav", "wavs", "..")


def is_metadata(path: Path) -> bool:
    """Whether a file is an audiofolder's, and not some other tool's of the same name."""
    if path.name.lower() not in METADATA:
        return False
    with path.open("rb") as file:  # any encoding passes here, so that reading can name a wrong one
        start = file.read(10_000).replace(b"\0", b"").lower()
    return b"file_name" in start or b"file name" in start


def read_hugging_face(
    folder: Path, tables: Sequence[Path], recordings: Sequence[Path], label_column: str
) -> Corpus:
    rows = {table: read_table(table, label_column) for table in tables}
    rows = {table: found for table, found in rows.items() if found} or rows  # a split may be empty
    above = {table: PurePosixPath(table.parent.relative_to(folder).as_posix()) for table in rows}
    folders = {t: [_folders(cells, above[t], label_column) for _, cells in rows[t]] for t in rows}
    # Each file's outermost folder that may be a split.
    tops = {next(filter(split_within, path), "") for part in folders.values() for path in part}
    splits = splits_called(tops)
    parts = []
    for table in rows:
        _fill_in(rows[table], folders[table], splits, label_column)
        placed = [(str(above[table] / row), cells) for row, cells in rows[table]]
        parts.append(manifest_corpus(table, placed, label_column, None))
    corpus = join(folder.name, parts)
    corpus.clips.sort(key=lambda clip: clip.path)  # the order of plain class folders
    listed = {clip.path for clip in corpus.clips}
    idle = [path.relative_to(folder) for path in recordings if path not in listed]
    if idle:
        corpus.warnings.append(f"no usable row lists these, so they are not used: {some(idle)}")
    return corpus


def _folders(cells: dict[str, str], above: PurePosixPath, label_column: str) -> list[str]:
    """The folders on a file's path, except one named as its label, which may be "train"."""
    name = cells.get(file_name_column(list(cells)) or "", "").replace("\\", "/")
    label = cells.get(find_label(list(cells), label_column) or "")
    return [part for part in (above / name).parent.parts if part != label] if name else []


def _fill_in(
    rows: list[Row], folders: list[list[str]], splits: dict[str, str], label_column: str
) -> None:
    """Where the table has no splits or no labels, the folders on a file's path may give them."""
    names = names_in(rows)
    needs_label = label_column == "label" and not find_label(names, label_column)
    for (_, cells), parts in zip(rows, folders, strict=True):
        found = {part: split for part in parts if (split := splits.get(part) or split_called(part))}
        if found and "split" not in names:
            cells["split"] = next(iter(found.values()))
        classes = [p for p in parts if p not in found and p.lower() not in _PLAIN_FOLDERS]
        if classes and needs_label:
            cells["label"] = classes[0]
