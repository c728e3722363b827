"""Hugging Face's audiofolder: `metadata` files, whose `file_name` starts at their own folder."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from speechbrain_protos.corpora.columns import find_label, names_in, split_called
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
    parts = []
    for table in tables:
        rows = read_table(table, label_column)
        above = PurePosixPath(table.parent.relative_to(folder).as_posix())
        _fill_in_from_folders(rows, above, label_column)
        rows = [(str(above / row), cells) for row, cells in rows]
        parts.append(manifest_corpus(table, rows, label_column, None))
    corpus = join(folder.name, parts)
    corpus.clips.sort(key=lambda clip: clip.path)  # the order of plain class folders
    listed = {clip.path for clip in corpus.clips}
    if idle := [path.relative_to(folder) for path in recordings if path not in listed]:
        corpus.warnings.append(f"no usable row lists these, so they are not used: {some(idle)}")
    return corpus


def _fill_in_from_folders(rows: list[Row], above: PurePosixPath, label_column: str) -> None:
    """Where the table has no splits or no labels, the folders on a file's path may give them."""
    names = names_in(rows)
    needs_label = label_column == "label" and not find_label(names, label_column)
    for _, cells in rows:
        name = cells.get("file_name") or cells.get("audio_file_name", "")
        folders = (above / name.replace("\\", "/")).parent.parts if name else ()
        label = cells.get(find_label(names, label_column) or "")
        # A class may be called "train" too.
        splits = [split for part in folders if part != label and (split := split_called(part))]
        if splits and "split" not in names:
            cells["split"] = splits[0]
        classes = [p for p in folders if not split_called(p) and p.lower() not in _PLAIN_FOLDERS]
        if classes and needs_label:
            cells["label"] = classes[0]
