"""A checked corpus, and its splits."""

import copy
import logging
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from speechbrain_protos.config.settings import DataSettings
from speechbrain_protos.corpora import Corpus, check, read_audio_folder
from speechbrain_protos.corpora.attributes import speaker_attributes
from speechbrain_protos.corpora.audio_folder import READING, read_any_layout
from speechbrain_protos.corpora.check import Findings, check_splits
from speechbrain_protos.corpora.columns import NoLabels
from speechbrain_protos.corpora.copies import find_copies
from speechbrain_protos.corpora.labels import read_labels
from speechbrain_protos.corpora.more_data import with_more_data
from speechbrain_protos.corpora.prepared import read_manifests
from speechbrain_protos.corpora.splits import (
    Copies,
    Splits,
    copies_to_keep_together,
    default_test_fold,
    groups_of,
    is_undivided,
    make_splits,
    with_folds,
)
from speechbrain_protos.corpora.targets import read_targets, with_targets
from speechbrain_protos.data.one_class import with_negative_clips
from speechbrain_protos.data.table import ClipTable
from speechbrain_protos.distributed import on_main
from speechbrain_protos.errors import InputError, counted, unknown_name
from speechbrain_protos.files import check_writable, digest
from speechbrain_protos.needs import ONE_LABEL, Part, refuse_conflicts
from speechbrain_protos.tasks.base import Task

logger = logging.getLogger(__name__)

_HOW = {"label_column", "label_separator", "data_root"}
_PROBLEMS_SHOWN = 200
_WARNINGS_SHOWN = 10


def read_corpus(settings: DataSettings) -> Corpus:
    folder = settings.data_folder.absolute()
    negatives = settings.negatives
    if settings.train_annotation:
        manifests = settings.train_annotation, settings.valid_annotation, settings.test_annotation
        corpus = read_manifests(
            *manifests,
            settings.data_root or folder,
            settings.label_column,
            settings.label_separator,
            settings.targets,
        )
        if settings.test_fold not in (None, corpus.test_fold):
            logger.warning("test_fold has no effect: the manifests give the splits.")
    elif callable(settings.corpus):
        corpus = settings.corpus(folder)
        corpus = with_targets(corpus, settings.targets) if settings.targets else corpus
    elif settings.corpus is None:
        corpus = _read_source(folder, settings, is_first=True)
    else:
        raise InputError(
            "corpus must name a reader in the YAML file, as in corpus: !name:my.reader."
        )
    if settings.more_data:
        further = [_read_further(source, settings, corpus.task) for source in settings.more_data]
        corpus = with_more_data(corpus, further)
    is_one_class = len(corpus.labels) == 1 and all(clip.classes for clip in corpus.clips)
    if is_one_class and (negatives or corpus.corrected):
        return with_negative_clips(corpus, negatives, folder, settings.skip_bad_files)
    return corpus


def _read_source(source: Path, settings: DataSettings, is_first: bool = False) -> Corpus:
    if settings.targets:
        return read_targets(source, settings.targets, settings.data_root, needs_all=is_first)
    one_class = not is_first or bool(settings.negatives or settings.more_data)
    return read_audio_folder(source, **settings.model_dump(include=_HOW), one_class=one_class)


def _read_further(source: Path, settings: DataSettings, first: Task) -> Corpus:
    """Detections that overlap must not make multi-label data of a corpus that is not."""
    if settings.targets:
        return read_targets(source, settings.targets, None, needs_all=False)
    try:
        listed = read_any_layout(source, settings.label_column, None, one_class=True)
    except NoLabels:  # `label_column` is the first source's, and `detect` writes its own
        listed = read_any_layout(source, "label", None, one_class=True)
    shares_labels = ONE_LABEL not in first.needs or not listed.corrected
    return read_labels(listed, settings.label_separator, shares_labels)


class Data:
    """The usable clips of a corpus. Unless `cached`, every file is read and nothing is written.

    `corpus` stands in for reading `data_folder`. A run that `is_resumed` is past some checks.
    """

    def __init__(
        self,
        settings: DataSettings,
        progress: bool = True,
        corpus: Corpus | None = None,
        *,
        is_resumed: bool = False,
        cached: bool = True,
    ):
        self.settings = settings
        self.source = settings.data_folder.absolute()
        self.is_resumed = is_resumed
        folder = None
        listed = corpus or on_main(lambda: read_corpus(settings))
        if cached:
            check_writable(settings.cache_folder, "cache_folder")
            place = settings.data_folder.absolute()
            folder = settings.cache_folder / "clips" / f"{place.stem[:40]}-{digest(place)[:8]}"
        # An earlier version may have begun this run, and drawn folds without copies or balance.
        self._splits_plainly = is_resumed and corpus is not None
        self.table = ClipTable(listed, folder, progress)
        self.corpus, self.findings = self.table.corpus, self.table.findings
        self.clips, self.names = self.corpus.clips, self.corpus.labels
        self.task = self.corpus.task
        if settings.num_folds and (corpus is None or is_undivided(self.clips)):
            self.make_folds(settings.num_folds)

    @cached_property
    def labels(self) -> Tensor:
        return torch.from_numpy(self.task.encode(self.clips))

    def coded_for(self, train: Sequence[int]) -> "Data":
        """The same clips, with a task of their own that is fitted to this training split."""
        other = copy.copy(self)
        other.task = self.corpus.task
        other.task.fit_coding([self.clips[index] for index in train])
        vars(other).pop("labels", None)
        return other

    def make_folds(self, count: int) -> None:
        self.clips = with_folds(self.clips, count, self.settings.split_seed, **self._split_options)
        self.corpus.clips = self.clips

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the audio, the labels, the splits or the order, but not with the paths."""
        rows = [(c.audio_id, c.targets or c.label, c.group, c.fold, c.split) for c in self.clips]
        return digest(self.names, rows)

    @property
    def description(self) -> str:
        return f"{len(self.clips)} clips with the fingerprint {self.fingerprint[:12]}"

    @property
    def outputs_in_words(self) -> str:
        count = len(self.task.names)
        if not self.task.has_classes:
            return counted(count, "target")
        return "1 class" if count == 1 else f"{count} classes"

    @cached_property
    def groups(self) -> list[int]:
        """Return each clip's speaker or source as a number."""
        return groups_of(self.clips, copies_to_keep_together(self.clips, self.copies))

    @cached_property
    def copies(self) -> Copies:
        if self.corpus.official_splits:
            return []
        return find_copies(self.clips, self.table.rows["outline"])

    @cached_property
    def _split_options(self) -> dict[str, Any]:
        if self._splits_plainly:
            return {}
        balanced = list(speaker_attributes(self.clips).values())
        return {"copies": copies_to_keep_together(self.clips, self.copies), "balanced": balanced}

    @property
    def test_fold(self) -> int | None:
        if self.settings.train_annotation:
            return self.corpus.test_fold
        asked = self.settings.test_fold
        return default_test_fold(self.clips) if asked is None else asked

    def with_settings(self, **changes: Any) -> "Data":
        """The same clips, to be split in another way."""
        _ = self.copies  # so that the search is not repeated for each
        other = copy.copy(self)
        other.settings = self.settings.model_copy(update=changes)
        return other

    def inspect(self) -> tuple[Splits, Findings]:
        """The splits, and every problem with them or with the audio."""
        settings = self.settings
        splits = Splits([], [], [])
        fold = self.test_fold
        if self.clips:
            fractions = settings.test_fraction, settings.valid_fraction
            seed = settings.split_seed
            splits = make_splits(
                self.clips,
                None if settings.train_annotation else fold,
                *fractions,
                seed,
                spare_tiny_classes=True,
                **self._split_options,
            )
        found = self.findings_for(splits)
        if not self.is_resumed:
            found.errors = list(check.unusable_labels(self.clips)) or found.errors
        found.bad_clips = self.findings.bad_clips
        found.warnings += self.findings.warnings  # these may be many, and only the first are shown
        return splits, found

    def findings_for(self, splits: Splits) -> Findings:
        return check_splits(self.corpus, splits, self.test_fold, self.copies)

    def counts(self, splits: Splits) -> dict[str, Any]:
        """What `results.json` says of the corpus."""
        return {
            "name": self.corpus.name,
            "test_fold": self.test_fold,
            "train": len(splits.train),
            "valid": len(splits.valid),
            "skipped": self.findings.bad_clips,
        }

    def splits(self) -> Splits:
        """The splits, or an error that lists every problem."""
        splits, found = self.inspect()
        _report(found, self.settings.skip_bad_files)
        return splits

    def refuse_problems(self) -> None:
        """For a use that needs no splits, raise an error that lists every problem."""
        errors = [] if self.clips else ["it holds no clips"]
        _report(replace(self.findings, errors=errors), self.settings.skip_bad_files)

    def sample(self, indices: list[int], size: int = 4_096) -> list[int]:
        """All of `indices` or, if they are more than `size`, an equal number from each class."""
        if len(indices) <= size:
            return indices
        limit = max(4, size // max(1, len(self.names)))
        taken = Counter[str]()
        sample = []
        for index in random.Random(0).sample(indices, len(indices)):
            strata = self.clips[index].strata
            taken.update(strata)
            if any(taken[name] <= limit for name in strata):
                sample.append(index)
        return sorted(sample)


def data_for(
    task: Task, source: Path, options: dict[str, Any], cache_folder: Path | None = None
) -> Data:
    """Read and check more data for a trained model. `options` say how, as the flags do."""
    unknown = options.keys() - set(READING)
    if unknown:
        raise unknown_name("option", min(unknown), READING)
    given = {name: value for name, value in options.items() if value is not None}
    cache: dict[str, Any] = {"cache_folder": cache_folder} if cache_folder else {}
    settings = DataSettings(data_folder=source, **{**task.reading, **given, **cache})
    corpus = _read_source(source.absolute(), settings)
    data = Data(settings, corpus=corpus, cached=cache_folder is not None)
    refuse_conflicts([Part.of("The model", task), Part.of("The data", data.task)])
    data.refuse_problems()
    return data


def _report(found: Findings, skips_bad_clips: bool) -> None:
    problems = found.errors + ([] if skips_bad_clips else found.bad_clips)
    if problems:
        advice = "" if found.errors else " Mend them, or pass --skip_bad_files True."
        count = counted(len(problems), "problem")
        raise InputError(f"The data has {count}.{advice}{_listed(problems, _PROBLEMS_SHOWN)}")
    if found.bad_clips:
        logger.warning("Skipping these:%s", _listed(found.bad_clips, _PROBLEMS_SHOWN))
    if found.warnings:
        logger.warning("In the data:%s", _listed(found.warnings, _WARNINGS_SHOWN))


def _listed(lines: list[str], limit: int) -> str:
    shown = lines[:limit]
    if len(lines) > limit:
        shown.append(f"and {len(lines) - limit} more, which `speechbrain-protos check` lists")
    return "".join(f"\n  {line}" for line in shown)
