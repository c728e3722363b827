"""A checked corpus, its splits, and what runs on it can share."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch

from speechbrain_protos.corpora import Corpus, read_audio_folder
from speechbrain_protos.corpora.check import Findings, check_audio, check_splits
from speechbrain_protos.corpora.splits import Splits, default_test_fold, make_splits, with_folds
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import digest
from speechbrain_protos.training.build import build_encoder, encoder_arguments
from speechbrain_protos.training.cache import FeatureCache
from speechbrain_protos.training.distributed import device_of, on_main, rank
from speechbrain_protos.training.settings import Settings

logger = logging.getLogger(__name__)

_PROBLEMS_SHOWN = 200
_WARNINGS_SHOWN = 10


class Data:
    """The usable clips of a corpus. The check runs once, on the main process."""

    def __init__(self, settings: Settings):
        self.corpus, self.findings = on_main(lambda: _read_and_check(settings))
        self.clips, self.names = self.corpus.clips, self.corpus.labels
        index = {label: number for number, label in enumerate(self.names)}
        self.labels = torch.tensor([index[clip.label] for clip in self.clips], dtype=torch.long)
        self._shared: dict[str, Any] = {}
        if settings.num_folds:
            self.make_folds(settings)

    def make_folds(self, settings: Settings) -> None:
        assert settings.num_folds
        self.clips = with_folds(self.clips, settings.num_folds, settings.split_seed)
        self.corpus.clips = self.clips

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the audio, the labels, the splits or the order, but not with the paths."""
        return digest(
            self.names, [(c.audio_id, c.label, c.group, c.fold, c.split) for c in self.clips]
        )

    def test_fold(self, settings: Settings) -> int | None:
        return default_test_fold(self.clips) if settings.test_fold is None else settings.test_fold

    def inspect(self, settings: Settings) -> tuple[Splits, Findings]:
        """The splits, and every problem with them or with the audio."""
        splits, fold = Splits([], [], []), self.test_fold(settings)
        if self.clips:
            fractions = settings.test_fraction, settings.valid_fraction
            splits = make_splits(self.clips, fold, *fractions, settings.split_seed)
        found = check_splits(self.corpus, splits, fold)
        found.bad_clips = self.findings.bad_clips
        found.warnings = self.findings.warnings + found.warnings
        return splits, found

    def splits(self, settings: Settings) -> Splits:
        """The splits, or an error that lists every problem."""
        splits, found = self.inspect(settings)
        if problems := found.errors + ([] if settings.skip_bad_files else found.bad_clips):
            advice = "" if found.errors else " Mend them, or pass --skip_bad_files True."
            count = "1 problem" if len(problems) == 1 else f"{len(problems)} problems"
            raise InputError(f"The data has {count}.{advice}{_listed(problems, _PROBLEMS_SHOWN)}")
        if found.bad_clips:
            logger.warning("Skipping these:%s", _listed(found.bad_clips, _PROBLEMS_SHOWN))
        if found.warnings:
            logger.warning("In the data:%s", _listed(found.warnings, _WARNINGS_SHOWN))
        return splits

    def encoder(self, settings: Settings, splits: Splits) -> Encoder:
        """A fresh encoder, or for a frozen one of ours the one that earlier runs loaded."""
        longest = max(self.clips[index].seconds for index in splits.train)
        if not settings.freeze or not isinstance(settings.encoder, str):
            return build_encoder(settings, longest)
        key = settings.encoder, encoder_arguments(settings, longest)
        return self._once(key, lambda: build_encoder(settings, longest))

    def _once(self, key: object, make: Callable[[], Any]) -> Any:
        """Make something once for all the runs of a comparison."""
        if (name := digest(key)) not in self._shared:
            self._shared[name] = make()
        return self._shared[name]

    def cache(self, encoder: Encoder, settings: Settings) -> FeatureCache:
        def filled() -> FeatureCache:
            progress = not settings.noprogressbar and rank() == 0
            cache.fill(encoder, device_of(settings), progress)
            return cache

        cache = FeatureCache(settings.cache_folder, encoder, self.clips)
        return self._once(cache.folder, filled)


def _read_and_check(settings: Settings) -> tuple[Corpus, Findings]:
    folder = settings.data_folder.absolute()
    if settings.corpus is None:
        corpus = read_audio_folder(folder, settings.label_column, settings.data_root)
    elif callable(settings.corpus):
        corpus = settings.corpus(folder)
    else:
        raise InputError(
            "corpus must name a reader in the YAML file, as in corpus: !name:my.reader."
        )
    return check_audio(corpus, progress=not settings.noprogressbar)


def _listed(lines: list[str], most: int) -> str:
    rest = [f"and {len(lines) - most} more, which `speechbrain-protos check` lists"]
    return "".join(f"\n  {line}" for line in lines[:most] + rest * (len(lines) > most))
