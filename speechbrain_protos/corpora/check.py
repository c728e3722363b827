"""The check before training, which finds every problem at once."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from speechbrain_protos.audio import CUT_OFF
from speechbrain_protos.corpora import cautions
from speechbrain_protos.corpora.check_file import check_file
from speechbrain_protos.corpora.records import Clip, Corpus
from speechbrain_protos.corpora.splits import Splits
from speechbrain_protos.parallel import map_ahead

_FILES_A_TASK = 64
_BYTES_FETCHED = 1 << 16


@dataclass
class Findings:
    bad_clips: list[str] = field(default_factory=list)  # these stop a run, unless skipped
    errors: list[str] = field(default_factory=list)  # these stop it regardless
    warnings: list[str] = field(default_factory=list)


def check_audio(corpus: Corpus, progress: bool = True) -> tuple[Corpus, Findings]:
    """Decode every clip. Returns the good ones, with their durations and digests filled in."""
    by_file: dict[Path, list[int]] = defaultdict(list)
    for index, clip in enumerate(corpus.clips):
        by_file[clip.path].append(index)

    # Decoding takes the GIL for every packet, so threads slow it. They only hide a slow disk.
    paths = list(by_file)
    tasks = (paths[first : first + _FILES_A_TASK] for first in range(0, len(paths), _FILES_A_TASK))
    fetched = chain.from_iterable(map_ahead(_fetch, tasks))
    outcomes: dict[int, Clip | str] = {}
    cut_off, unheard = [], []
    for path in tqdm(
        fetched, "Checking audio", len(paths), unit="file", disable=not progress, leave=False
    ):
        clips = [corpus.clips[index] for index in by_file[path]]
        checked = check_file(clips)
        outcomes.update(zip(by_file[path], checked.outcomes, strict=True))
        cut_off += clips[:1] * checked.cut_off
        unheard += checked.unheard

    good, bad = [], list(corpus.bad_rows)
    for index, clip in enumerate(corpus.clips):
        if isinstance(outcome := outcomes[index], Clip):
            good.append(outcome)
        else:
            bad.append(f"{clip.where}: {outcome}")
    warnings = [
        *corpus.warnings,
        *cautions.joined_labels(corpus.labels),
        *cautions.lookalike_labels(corpus.labels),
        *cautions.unheard_classes(good, unheard),
        *cautions.conflicting_labels(good),
        *(f"{clip.where}: {CUT_OFF}" for clip in cut_off),
    ]
    return replace(corpus, clips=good, bad_rows=[], warnings=[]), Findings(bad, [], warnings)


def _fetch(paths: list[Path]) -> list[Path]:
    """Bring the start of each file into the system's cache."""
    for path in paths:
        with suppress(OSError, ValueError):  # the check reports it
            if path.is_file():
                with path.open("rb", buffering=0) as file:
                    file.read(_BYTES_FETCHED)
    return paths


def check_splits(corpus: Corpus, splits: Splits, test_fold: int | None) -> Findings:
    """Find classes that can't be trained or tested, and leaks from training into test."""
    clips, findings = corpus.clips, Findings()
    if len(corpus.labels) < 2:
        findings.errors.append(f"training needs two classes, and found {len(corpus.labels)}")
        return findings

    column = "split" if test_fold is None else "fold"
    given = [clip.split if test_fold is None else clip.fold for clip in clips]
    if any(value is not None for value in given):
        blank = [clip for clip, value in zip(clips, given, strict=True) if value is None]
        findings.errors += [f"{clip.where}: its {column} is empty" for clip in blank]

    made_here = test_fold is None and "test" not in given
    train, test = ([clips[index] for index in part] for part in (splits.train, splits.test))
    trained, tested = Counter(c.label for c in train), Counter(c.label for c in test)
    examples = {clip.label: clip for clip in reversed(clips)}
    for label in corpus.labels:
        subject = f"{examples[label].where}: the class {label!r}"
        if not trained[label]:
            findings.errors.append(f"{subject} has no clips in the training split")
        elif not tested[label] and made_here:
            findings.errors.append(
                f"{subject} is too small to split; it needs two clips that don't overlap, and "
                "that differ in their speaker or group if they have one"
            )
    findings.warnings += cautions.small_classes(clips, test)
    if not made_here:
        findings.warnings += cautions.untested_classes(corpus.labels, test)
    if not corpus.official_splits:
        findings.warnings += cautions.leaks(train, test, made_here)
    return findings
