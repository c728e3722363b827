"""Store a run's clips and splits, so that later versions resume it on the same data."""

import json
import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from speechbrain_protos.config.record import RunRecord
from speechbrain_protos.config.settings import DataSettings, Settings
from speechbrain_protos.corpora import Clip, Corpus
from speechbrain_protos.corpora.audio_folder import read_any_layout
from speechbrain_protos.corpora.labels import without_unlabelled
from speechbrain_protos.corpora.records import Detections
from speechbrain_protos.corpora.splits import Splits, make_splits
from speechbrain_protos.data.dataset import Data, read_corpus
from speechbrain_protos.data.segments import stored_name
from speechbrain_protos.distributed import on_main
from speechbrain_protos.files import file_digest, read_versioned, write_json, write_text
from speechbrain_protos.migrations import runs
from speechbrain_protos.own_code import package_digest

logger = logging.getLogger(__name__)

CLIPS, SPLITS = "clips.json", "splits.json"
_FIELDS = ("label", "start", "end", "channel", "overshoot", "group", "fold", "split", "columns")


def reader_digest() -> str:
    return package_digest("corpora", "data/one_class.py")[:12]


def record_clips(folder: Path, data: Data, splits: Splits) -> None:
    names = _names_of(data.clips)
    parts = {split: [names[i] for i in part] for split, part in splits._asdict().items()}
    write_json(folder / SPLITS, {"format": runs.SPLITS_FORMAT, **parts})
    table: dict[str, Any] = {
        "format": runs.CLIPS_FORMAT,
        "name": data.corpus.name,
        "labels": data.names,
        "official_splits": data.corpus.official_splits,
        "test_fold": data.corpus.test_fold,
        "data_folder": str(data.source),
        "path": [str(clip.path) for clip in data.clips],
        **{field: [getattr(clip, field) for clip in data.clips] for field in _FIELDS},
    }
    if any(clip.labels is not None for clip in data.clips):
        table["classes"] = [clip.labels for clip in data.clips]
    if any(clip.targets for clip in data.clips):
        table["targets"] = [clip.targets for clip in data.clips]
    table["corrected"] = {str(path): found for path, found in data.corpus.corrected.items()}
    write_text(folder / CLIPS, json.dumps(table, default=dict))


def data_for_run(
    settings: Settings, folder: Path, record: RunRecord | None, cached: bool = True
) -> Data:
    """The data as it is read today, unless only our readers have changed since the run began.

    The run refuses any other change, since that is the user's.
    """
    progress = not settings.noprogressbar
    is_resumed = record is not None
    checked = partial(Data, settings, progress, is_resumed=is_resumed, cached=cached)
    if record is None or record.reader == reader_digest():
        return checked()
    if (folder / CLIPS).exists():
        logger.info("Another version began this run. It goes on with the clips in its %s.", CLIPS)
        stored = on_main(lambda: _stored_corpus(folder / CLIPS, settings.data_folder.absolute()))
        return checked(stored)

    corpus = on_main(lambda: _with_one_label_a_clip(settings))
    data = checked(corpus)
    if data.description != record.identity.get("data"):
        for clips in runs.former_readings(corpus.clips):
            if clips == corpus.clips:
                continue
            former = checked(replace(corpus, clips=clips))
            if former.description == record.identity.get("data"):
                return former
    return data


def splits_of_run(folder: Path, data: Data) -> tuple[Splits, bool] | None:
    """The splits that a run began with, and whether some of its test clips are gone or mended.

    None if the data has changed in any other way.
    """
    if not (folder / SPLITS).exists():
        settings = data.settings
        fractions = settings.test_fraction, settings.valid_fraction
        how = data.test_fold, *fractions, settings.split_seed
        return make_splits(data.clips, *how, **runs.split_options(folder)), False

    stored: dict = read_versioned(folder / SPLITS, dict, runs.SPLITS_FORMAT, "Delete it.")
    index_of = {name: index for index, name in enumerate(_names_of(data.clips))}
    train, valid = ([index_of.pop(name, -1) for name in stored[s]] for s in ("train", "valid"))
    if -1 in train + valid or train != sorted(train) or valid != sorted(valid):
        return None
    if not 0 < len(index_of) <= len(stored["test"]):
        return None
    lost = set(stored["test"]) - index_of.keys()
    if lost:
        logger.warning(
            "Of the %d test clips that this run began with, %d are gone or have changed. It goes "
            "on, and is tested on the %d that there are now.",
            *(len(stored["test"]), len(lost), len(index_of)),
        )
    return Splits(train, valid, list(index_of.values())), bool(lost)


def recordings_trained_on(folder: Path, recordings: Collection[Path]) -> set[Path]:
    """Those of these recordings that the run in `folder` has trained on, as far as it can tell."""
    if not ((folder / CLIPS).is_file() and (folder / SPLITS).is_file()):
        return set()
    table: dict = read_versioned(folder / CLIPS, dict, runs.CLIPS_FORMAT, "Delete it.")
    corpus = _stored_corpus(folder / CLIPS, Path(table["data_folder"]))
    splits: dict = read_versioned(folder / SPLITS, dict, runs.SPLITS_FORMAT, "Delete it.")
    tested = set(splits["test"])
    clips = [clip for clip in corpus.clips if clip.path in recordings]
    digests = {path: file_digest(path) for path in {clip.path for clip in clips}}
    names = _names_of([replace(clip, digest=digests[clip.path]) for clip in clips])
    trained = {clip.path for clip, name in zip(clips, names, strict=True) if name not in tested}
    return trained | (corpus.corrected.keys() - digests.keys()).intersection(recordings)


def _with_one_label_a_clip(settings: DataSettings) -> Corpus:
    """Read the data as older runs without a table of clips did, with exactly one label a clip."""
    if settings.corpus is not None:
        return read_corpus(settings)
    how = settings.label_column, settings.data_root
    return without_unlabelled(read_any_layout(settings.data_folder, *how, one_class=False))


def _stored_corpus(path: Path, source: Path) -> Corpus:
    """Read the stored table of clips, moving its paths from its `data_folder` to `source`."""
    table: dict[str, Any] = read_versioned(path, dict, runs.CLIPS_FORMAT, "Delete it.")
    old_root = Path(table["data_folder"])
    new_root = source
    if source.is_file():
        old_root, new_root = old_root.parent, new_root.parent

    def moved(name: str) -> Path:
        file = Path(name)
        return new_root / file.relative_to(old_root) if file.is_relative_to(old_root) else file

    rows = zip(table["path"], *(table[field] for field in _FIELDS), strict=True)
    clips = [Clip(moved(name), **dict(zip(_FIELDS, values, strict=True))) for name, *values in rows]
    if "classes" in table:
        clips = list(map(Clip.with_labels, clips, table["classes"]))
    if "targets" in table:
        clips = [replace(c, targets=t) for c, t in zip(clips, table["targets"], strict=True)]
    official = runs.had_official_splits(table)
    fold = table.get("test_fold")
    corpus = Corpus(table["name"], clips, table["labels"], official_splits=official, test_fold=fold)
    corrected = table.get("corrected", {})
    corpus.corrected = {moved(name): Detections(*found) for name, found in corrected.items()}
    return corpus


def _names_of(clips: list[Clip]) -> list[str]:
    """A name for each clip that does not depend on its path, or on the clips around it."""
    copies = Counter[object]()
    names = []
    for clip in clips:
        key = clip.audio_id, clip.label, clip.split
        copies[key] += 1
        names.append(stored_name(clip, clip.split, copies[key]))
    return names
