"""What every reader returns."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from speechbrain_protos.errors import InputError

logger = logging.getLogger(__name__)

SPLITS = ("train", "valid", "test")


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
    # The check before training fills these in.
    seconds: float = 0.0
    sample_rate: int = 0
    digest: str = ""  # of the file's bytes
    # A stated length, perhaps rounded. The check ends the clip there if its file is longer.
    stated_seconds: float | None = None

    @property
    def where(self) -> str:
        return f"{self.row}: {self.path}" if self.row else str(self.path)

    @property
    def audio_id(self) -> tuple[str, float, float | None]:
        """The same for the same audio, whatever its file is called."""
        return self.digest, self.start, self.end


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
    official_splits: bool = False  # their leaks are not the user's to mend, and get no warning

    def __post_init__(self) -> None:
        found = {clip.label for clip in self.clips}
        self.labels = [label for label in self.labels if label in found]
        self.labels += sorted(found - set(self.labels))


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
    )


def require(folder: Path, parts: list[str], corpus: str, advice: str) -> None:
    """Name what is missing from a folder that should be a corpus's release."""
    if missing := [part for part in parts if not (folder / part).exists()]:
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
