"""The check before training, which finds every problem at once."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import soundfile
from tqdm import tqdm

from speechbrain_protos.audio import AudioError, looks_truncated, open_audio, read_mono
from speechbrain_protos.corpora.records import Clip, Corpus
from speechbrain_protos.corpora.splits import Splits
from speechbrain_protos.files import file_digest
from speechbrain_protos.parallel import map_ahead

MAX_CLIP_SECONDS = 600
_ROUNDING_SECONDS = 0.02  # a segment's end may overshoot its file by this much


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
    files = list(by_file.values())

    def check(indices: list[int]) -> tuple[list[Clip | str], bool]:
        return _check_file([corpus.clips[index] for index in indices])

    outcomes: dict[int, Clip | str] = {}
    findings = Findings(list(corpus.bad_rows))
    results = tqdm(
        map_ahead(check, files), "Checking audio", len(files), unit="file", disable=not progress
    )
    for indices, (checked, truncated) in zip(files, results, strict=True):
        outcomes.update(zip(indices, checked, strict=True))
        if truncated:
            findings.warnings.append(f"{corpus.clips[indices[0]].where}: the file seems cut off")

    good = []
    for index, clip in enumerate(corpus.clips):
        if isinstance(outcome := outcomes[index], Clip):
            good.append(outcome)
        else:
            findings.bad_clips.append(f"{clip.where}: {outcome}")
    return Corpus(corpus.name, good, corpus.labels), findings


def _check_file(clips: list[Clip]) -> tuple[list[Clip | str], bool]:
    """Each clip of one file, or the reason why it is bad; and whether the file seems cut off."""
    path = clips[0].path
    try:
        with open_audio(path) as file:
            outcomes = [_check_clip(clip, file) for clip in clips]
            good = [clip for clip in outcomes if isinstance(clip, Clip)]
            promised = file.frames / file.samplerate
            short = any(c.end is None and c.start + c.seconds < promised - 0.1 for c in good)
            truncated = bool(good) and (short or looks_truncated(file))
        digest = file_digest(path) if good else ""
    except (AudioError, OSError) as error:
        return [error.reason if isinstance(error, AudioError) else str(error)] * len(clips), False
    return [replace(c, digest=digest) if isinstance(c, Clip) else c for c in outcomes], truncated


def _check_clip(clip: Clip, file: soundfile.SoundFile) -> Clip | str:
    rate, length = file.samplerate, file.frames / file.samplerate
    unit = rate if clip.in_samples else 1
    start, end = clip.start / unit, None if clip.end is None else clip.end / unit
    last = length if end is None else end
    outside = f"the segment from {start:g} to {last:g} s is not inside the file's {length:g} s"
    if not 0 <= start < min(last, length) or last > length + _ROUNDING_SECONDS:
        return outside
    if last - start > MAX_CLIP_SECONDS:
        return (
            f"it lasts {last - start:.0f} s, and the limit for a training clip is "
            f"{MAX_CLIP_SECONDS} s; cut it up with the columns start and end"
        )
    first = round(start * rate)
    file.seek(first)
    try:
        seconds = len(read_mono(file, round(last * rate) - first)) / rate
    except AudioError as error:
        return error.reason
    if end is not None and seconds < last - start - 0.1:
        return f"the file is cut off before the segment's end, {last:g} s"
    if not seconds:
        return "it is empty: no samples could be decoded"
    return replace(clip, start=start, end=end, in_samples=False, seconds=seconds, sample_rate=rate)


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
                f"{subject} is too small to split; it needs clips from at least two recordings, "
                "speakers or groups"
            )
    findings.warnings += _leaks(train, test)
    return findings


def _leaks(train: Sequence[Clip], test: Sequence[Clip]) -> list[str]:
    trained = {clip.digest: clip for clip in train}
    repeated = {clip.digest: clip for clip in test if clip.digest in trained}
    leaks = [
        f"{clip.where}: the same recording is in both test and training ({trained[digest].where})"
        for digest, clip in repeated.items()
    ]
    groups = sorted({c.group for c in train if c.group} & {c.group for c in test if c.group})
    if groups:
        names = ", ".join(map(repr, groups[:10])) + (", ..." if len(groups) > 10 else "")
        leaks.append(f"{len(groups)} speakers or groups are in both training and test: {names}")
    return leaks
