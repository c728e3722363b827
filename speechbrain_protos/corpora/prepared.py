"""SpeechBrain's manifests of the three splits: writing them from a corpus, and reading any."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from speechbrain_protos.audio import AudioError, Recording, duration
from speechbrain_protos.corpora.attributes import speaker_attributes
from speechbrain_protos.corpora.cells import column_name
from speechbrain_protos.corpora.label_files import read_file
from speechbrain_protos.corpora.labels import read_labels
from speechbrain_protos.corpora.manifest import UNLABELLED
from speechbrain_protos.corpora.records import SPLITS, Clip, Corpus, clip_ids, join
from speechbrain_protos.corpora.splits import make_splits
from speechbrain_protos.corpora.table import NoRows
from speechbrain_protos.corpora.targets import with_targets
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import digest, read_versioned, write_json, write_text
from speechbrain_protos.migrations.runs import PREPARED_FORMAT

logger = logging.getLogger(__name__)

RECORD = "prepared.json"  # beside the manifests: their digests, and what they can't hold
_ROLES = ("id", "wav", "file", "start", "stop", "duration", "label", "group", "fold")

Manifest = str | Path | None


def write_manifests(
    corpus: Corpus,
    data_folder: str | Path,
    train: str | Path,
    valid: Manifest,
    test: str | Path,
    test_fold: int | None = None,
    valid_fraction: float = 0.0,
    seed: int = 0,
) -> None:
    """Write a corpus as SpeechBrain's JSON manifests, with paths that start at `{data_root}`.

    The splits are `test_fold` and the rest, or else the corpus's own. `valid_fraction` of the
    training speakers are held out if there is no validation split. A manifest that this function
    did not write, or that has been edited since, is never replaced.
    """
    paths = _paths(train, valid, test)
    if has_own_manifests(train, valid, test):
        return
    for path in paths.values():
        if path.suffix.lower() != ".json":
            raise InputError(
                f"The manifest {path} does not exist, and only .json ones are prepared."
            )
    # No file has been read yet, so its path stands in for its digest.
    clips = [replace(clip, digest=str(clip.path)) for clip in corpus.clips]
    balanced = list(speaker_attributes(clips).values())
    how: Any = test_fold, 0.2, valid_fraction if valid else 0, seed
    splits = make_splits(clips, *how, spare_tiny_classes=True, balanced=balanced)._asdict()
    root = Path(data_folder).absolute()
    listing = digest(
        [(c.digest, c.label, c.start, c.end, c.group, c.columns) for c in clips], splits
    )
    record = _record(paths)
    if record and record["listing"] == listing and record["test_fold"] == test_fold:
        return

    logger.info("Writing the manifests of %s into %s.", corpus.name, paths["train"].parent)
    ids = clip_ids(clips)
    record_path = paths["train"].with_name(RECORD)
    texts = {
        split: _as_json({ids[index]: _entry(clips[index], root) for index in splits[split]})
        for split in paths
    }
    about = {
        "name": corpus.name,
        "labels": corpus.labels,
        "official_splits": corpus.official_splits,
    }
    digests = {split: digest(text) for split, text in texts.items()}
    # Old manifests go first, so that a kill never leaves one that looks like the user's own.
    for path in paths.values():
        path.unlink(missing_ok=True)
    content = {"listing": listing, "test_fold": test_fold, "digests": digests, "corpus": about}
    write_json(record_path, {"format": PREPARED_FORMAT, **content})
    for split, text in texts.items():
        write_text(paths[split], text)


def has_own_manifests(train: str | Path, valid: Manifest, test: Manifest) -> bool:
    """Whether one of these files exists, and is not as `write_manifests` left it."""
    paths = _paths(train, valid, test)
    digests = _stored(paths).get("digests", {})
    return any(path.exists() and _digest(path) != digests.get(s) for s, path in paths.items())


def read_manifests(
    train: Path,
    valid: Path | None,
    test: Path | None,
    data_root: Path,
    label_column: str = "label",
    label_separator: str | None = None,
    targets: Sequence[str] = (),
) -> Corpus:
    """The clips of the manifests. One of validation clips need not exist."""
    paths = _paths(train, valid, test)
    parts = []
    record = _record(paths)
    column = UNLABELLED if targets else column_name(label_column)
    for split, path in paths.items():
        if not path.is_file() and split != "valid":
            raise InputError(
                f"The {split}_annotation {path} does not exist. Give a manifest, or run the "
                "recipe's train.py, which prepares them unless it is given one or skip_prep."
            )
        try:
            part = read_file(path, column, data_root) if path.is_file() else None
        except NoRows:
            if split != "valid":
                raise
            part = None
        if part:
            part.clips = [_in_split(clip, split, bool(record)) for clip in part.clips]
            parts.append(part)
    corpus = join(train.parent.name or train.stem, parts)
    corpus = with_targets(corpus, targets) if targets else read_labels(corpus, label_separator)
    if record is None:
        logger.info("The splits are those of %s and the manifests given with it.", train)
        return corpus
    return replace(corpus, **record["corpus"], test_fold=record["test_fold"])


def _paths(*manifests: Manifest) -> dict[str, Path]:
    return {split: Path(path) for split, path in zip(SPLITS, manifests, strict=True) if path}


def _digest(path: Path) -> str:
    return digest(path.read_bytes().decode(errors="replace"))


def _stored(paths: dict[str, Path]) -> dict[str, Any]:
    path = paths["train"].with_name(RECORD)
    return read_versioned(path, dict, PREPARED_FORMAT, "Delete it.") if path.is_file() else {}


def _record(paths: dict[str, Path]) -> dict[str, Any] | None:
    """The record beside the manifests, if all of them are as they were written."""
    record = _stored(paths)
    found = {split: _digest(path) for split, path in paths.items() if path.is_file()}
    return record if record and found == record["digests"] else None


def _entry(clip: Clip, root: Path) -> dict[str, Any]:
    is_inside = clip.path.is_relative_to(root)
    wav: Any = (
        f"{{data_root}}/{clip.path.relative_to(root).as_posix()}" if is_inside else str(clip.path)
    )
    try:
        seconds = (clip.end or duration(clip.path)) - clip.start
        if clip.end:
            with Recording(clip.path) as recording:
                start, stop = (round(t * recording.stated_rate) for t in (clip.start, clip.end))
            wav = {"file": wav, "start": start, "stop": stop}
    except AudioError:  # the run's check of the data reports it, with all the others
        seconds = 0.0
    entry = {"wav": wav, "duration": round(seconds, 4), "label": clip.label}
    return entry | {"group": clip.group or "", "fold": clip.fold, **clip.columns}


def _as_json(entries: dict[str, Any]) -> str:
    """One line a clip."""
    lines = (json.dumps({name: entry}, ensure_ascii=False)[1:-1] for name, entry in entries.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _in_split(clip: Clip, split: str, is_prepared: bool) -> Clip:
    if not is_prepared:
        return replace(clip, split=split, fold=None)
    columns = {name: cell for name, cell in clip.columns.items() if name not in _ROLES}
    group = clip.columns["group"] or None
    return replace(clip, split=split, group=group, columns=columns, stated_seconds=None)
