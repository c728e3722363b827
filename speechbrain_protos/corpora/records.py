"""`Clip` and `Corpus`, which every reader returns."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechbrain_protos.audio import AudioError, load_audio
from speechbrain_protos.errors import InputError, counted
from speechbrain_protos.files import file_digest
from speechbrain_protos.tasks import task_of
from speechbrain_protos.tasks.base import Task

logger = logging.getLogger(__name__)

SPLITS = ("train", "valid", "test")
NO_CLASS = ""  # the label of a clip that holds none of the classes
_PROBLEMS_SHOWN = 20

Stamp = tuple[int, ...]
"""A file's size and times, which change when it does."""


def stamp_of(path: Path) -> Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True, slots=True)
class Clip:
    """One labelled recording, or its segment from `start` to `end` seconds.

    >>> Clip(Path("dog/1.wav"), "dog", group="rex").label
    'dog'
    """

    path: Path
    label: str
    start: float = 0.0
    end: float | None = None
    group: str | None = None  # a speaker or source; the splits that we make keep it together
    fold: int | None = None
    split: str | None = None  # "train", "valid" or "test"
    columns: Mapping[str, str] = field(default_factory=dict)  # candidates for factors
    row: str = ""  # where the clip is listed, for messages
    in_samples: bool = False  # start and end count samples, as in SpeechBrain's manifests
    # Filled in when the clip is decoded and checked, before training.
    seconds: float = 0.0
    sample_rate: int = 0
    digest: str = ""  # a digest of the file's bytes
    # The duration that the manifest gives, perhaps rounded. A longer file is cut to it.
    stated_seconds: float | None = None
    channel: int | None = None  # from 1 up; by default they are mixed down
    overshoot: float = 0.0  # an end up to this far past the file's end is moved to it
    # Where a clip may have any number of classes: those, which `label` joins with semicolons.
    labels: tuple[str, ...] | None = None
    targets: Mapping[str, float | None] | None = None  # numbers by name, in place of any class
    trains_only: bool = False  # no split that we make holds it out
    # The file's size and times when it was checked, and a lookup of cached samples by `audio_id`.
    stamp: Stamp = field(default=(), compare=False, repr=False)
    kept: Callable[[object], np.ndarray | None] | None = field(
        default=None, compare=False, repr=False
    )

    def __post_init__(self) -> None:
        if isinstance(self.path, str):
            object.__setattr__(self, "path", Path(self.path))

    @property
    def classes(self) -> tuple[str, ...]:
        if self.targets is not None:
            return ()
        return (self.label,) if self.labels is None else self.labels

    @property
    def strata(self) -> tuple[str, ...]:
        """The classes that splits and samples balance. Having no class counts as one."""
        return self.classes or (NO_CLASS,)

    def with_labels(self, labels: Iterable[str]) -> "Clip":
        """Return the clip with these labels, in a corpus where it may have any number."""
        names = tuple(sorted(set(labels)))
        return replace(self, label=";".join(names), labels=names)

    def respelt(self, spelt: Callable[[str], str]) -> "Clip":
        """Return the clip with each of its classes spelt in another way."""
        if self.labels is None:
            return replace(self, label=spelt(self.label))
        return self.with_labels(map(spelt, self.labels))

    @property
    def where(self) -> str:
        return f"{self.row}: {self.path}" if self.row else str(self.path)

    @property
    def audio_id(self) -> tuple:
        """An ID of the clip's audio that does not depend on its file name."""
        span = self.digest, self.start, self.end
        return (*span, self.channel) if self.channel else span

    def load(self) -> np.ndarray:
        """Load the samples at 16 kHz. Raises if they must be read from a file that has changed."""
        wav = self.kept(self.audio_id) if self.kept else None
        if wav is not None:
            return wav * np.float32(2**-15) if wav.dtype == np.int16 else wav
        try:
            wav = load_audio(self.path, self.start, self.end, self.channel)
            if self.has_changed():
                raise AudioError(self.path, "the file has changed since it was checked")
        except AudioError as error:
            if not self.stamp:
                raise
            advice = ". Put it back as it was, and run the same command again"
            raise AudioError(self.path, error.reason + advice) from None
        return wav

    def is_kept(self) -> bool:
        return self.kept is not None and self.kept(self.audio_id) is not None

    def has_changed(self) -> bool:
        """Whether the file is gone, or has other bytes than the check found."""
        if not self.stamp or stamp_of(self.path) == self.stamp:
            return False
        return not os.path.isfile(self.path) or file_digest(self.path) != self.digest


class Detections(NamedTuple):
    """What `detect` found in a recording, before its labels were corrected."""

    spans: Sequence[tuple[float, float]] | None = None  # None if that is not known
    channel: int | None = None


@dataclass
class Corpus:
    """Clips, and their labels in the order of the classifier's outputs (sorted by default).

    >>> Corpus("pets", [Clip(Path("1.wav"), "dog"), Clip(Path("2.wav"), "cat")]).labels
    ['cat', 'dog']
    """

    name: str
    clips: list[Clip]
    labels: list[str] = field(default_factory=list)
    bad_rows: list[str] = field(default_factory=list)  # the check lists these with the bad files
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # how the data was read, which `check` prints
    official_splits: bool = False  # leaks in official splits get no warning
    reviewed: list[Path] = field(default_factory=list)  # recordings with a label file, even empty
    corrected: dict[Path, Detections] = field(default_factory=dict)
    # Reasons why a recording's labels may be stale or incomplete. Training only warns of these.
    ambiguities: list[str] = field(default_factory=list)
    marks_events: bool = False  # its clips are sounds that were marked in longer recordings
    test_fold: int | None = None  # the fold that its test split was made from, if any

    def __post_init__(self) -> None:
        found = {name for clip in self.clips for name in clip.classes}
        self.labels = [label for label in self.labels if label in found]
        self.labels += sorted(found - set(self.labels))

    @property
    def task(self) -> Task:
        targets = [name for clip in self.clips[:1] for name in clip.targets or ()]
        return task_of(self.clips, targets or self.labels)

    def accepted_clips(self, warns: bool = True) -> list[Clip]:
        """The clips, not decoded. Raises if any row is bad. Warnings are about training."""
        problems = self.bad_rows + self.ambiguities
        if problems:
            listed = "".join(f"\n  {problem}" for problem in problems[:_PROBLEMS_SHOWN])
            raise InputError(f"{self.name} has {counted(len(problems), 'problem')}:{listed}")
        for warning in self.warnings if warns else ():
            logger.warning("%s.", warning)
        return self.clips


def clip_ids(clips: Sequence[Clip]) -> list[str]:
    """Each clip's ID in its manifest, or else its file's name with whatever tells it apart.

    >>> clip_ids([Clip(Path(name), "") for name in ("yes/1.wav", "no/1.wav", "2.wav", "2.wav")])
    ['yes/1', 'no/1', '2', '2#2']
    """
    files_named = Counter(path.stem for path in {clip.path for clip in clips})
    ids = []
    uses = Counter[str]()
    for clip in clips:
        name = clip.path.stem
        if files_named[name] > 1:
            name = f"{clip.path.parent.name}/{name}"
        if clip.start:
            name = f"{name}_{clip.start:.3f}"
        name = clip.columns.get("id") or name
        uses[name] += 1
        ids.append(name if uses[name] == 1 else f"{name}#{uses[name]}")
    return ids


def join(name: str, parts: Sequence[Corpus]) -> Corpus:
    """Several corpora as one.

    >>> join("pets", [Corpus("a", [Clip(Path("1.wav"), "dog")]), Corpus("b", [])]).labels
    ['dog']
    """
    return Corpus(
        name,
        [clip for part in parts for clip in part.clips],
        bad_rows=[row for part in parts for row in part.bad_rows],
        warnings=list(dict.fromkeys(warning for part in parts for warning in part.warnings)),
        notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
        reviewed=[path for part in parts for path in part.reviewed],
        corrected={path: found for part in parts for path, found in part.corrected.items()},
        ambiguities=[text for part in parts for text in part.ambiguities],
        marks_events=any(part.marks_events for part in parts),
    )


def require(folder: Path, parts: list[str], corpus: str, advice: str) -> None:
    """Name what is missing from a folder that should be a corpus's release."""
    missing = [part for part in parts if not (folder / part).exists()]
    if missing:
        raise InputError(f"{folder} is not {corpus}: it lacks {', '.join(missing)}. {advice}")


def compare_counts(corpus: str, found: Mapping[str, int], official: Mapping[str, int]) -> None:
    """Warn when a folder is not the whole official release."""
    differences = [
        f"{name}: {found.get(name, 0):,} instead of {count:,}"
        for name, count in official.items()
        if found.get(name, 0) != count
    ]
    if differences:
        logger.warning(
            "These counts differ from the official %s, so scores can't be compared with "
            "published ones (%s).",
            corpus,
            "; ".join(differences),
        )
