"""Check a corpus's labels and splits for errors and likely mistakes."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from speechbrain_protos.corpora.cells import column_name, folded, is_number
from speechbrain_protos.corpora.columns import SPEAKERS
from speechbrain_protos.corpora.leaks import leaks
from speechbrain_protos.corpora.records import NO_CLASS, Clip, Corpus
from speechbrain_protos.corpora.splits import Copies, Splits, class_sizes
from speechbrain_protos.corpora.targets import unusable_targets
from speechbrain_protos.errors import counted, some

_FEW_CLIPS = 10
_MANY_NUMBERS = 20
_SKEW = 5  # a class is far smaller than the others if they have this many times its clips


@dataclass
class Findings:
    bad_clips: list[str] = field(default_factory=list)  # these stop a run, unless skipped
    errors: list[str] = field(default_factory=list)  # these stop it regardless
    warnings: list[str] = field(default_factory=list)
    leaks: list[str] = field(default_factory=list)  # warnings that are reported with every score


def check_splits(
    corpus: Corpus, splits: Splits, test_fold: int | None, copies: Copies = ()
) -> Findings:
    """Find classes that can't be trained or tested, and leaks from training into test."""
    clips = corpus.clips
    findings = Findings()
    has_classes = corpus.task.has_classes
    if has_classes and len(class_sizes(clips)) < 2:
        findings.errors.append(
            f"training needs two classes, or one class and --negatives, and found "
            f"{len(corpus.labels)}"
        )
        return findings

    column = "split" if test_fold is None else "fold"
    given = [clip.split if test_fold is None else clip.fold for clip in clips]
    if any(value is not None for value in given):
        blank = [clip for clip, value in zip(clips, given, strict=True) if value is None]
        blank = [clip for clip in blank if not clip.trains_only]
        findings.errors += [f"{clip.where}: its {column} is empty" for clip in blank]

    made_here = test_fold is None and "test" not in given
    train, test = ([clips[index] for index in part] for part in (splits.train, splits.test))
    findings.errors += [] if has_classes else unusable_targets(train, test)
    trained, tested = class_sizes(train), class_sizes(test)
    examples = {name: clip for clip in reversed(clips) for name in clip.classes}
    for label in corpus.labels:
        subject = f"{examples[label].where}: the class {label!r}"
        if not trained[label]:
            findings.errors.append(f"{subject} has no clips in the training split")
        elif not tested[label] and made_here:
            findings.errors.append(
                f"{subject} is too small to split; it needs two clips that don't overlap, and "
                "that differ in their speaker or group if they have one"
            )
    findings.warnings += [*few_clips(clips, test), *small_classes(clips)]
    findings.warnings += long_clips(clips)
    unused = len(clips) - sum(map(len, splits))
    if unused:
        findings.warnings.append(
            f"{counted(unused, 'clip')} of the further sources can't be used, since their "
            "speakers or recordings are held out"
        )
    if not made_here:
        findings.warnings += untested_classes(corpus.labels, test)
    if not corpus.official_splits:
        findings.leaks, details = leaks(clips, splits, copies, made_here)
        findings.warnings += findings.leaks + details
    return findings


def conflicting_labels(clips: Sequence[Clip]) -> Iterator[str]:
    by_audio: dict[object, dict[str, Clip]] = defaultdict(dict)
    for clip in clips:
        by_audio[clip.audio_id].setdefault(clip.label, clip)
    for copies in by_audio.values():
        if len(copies) > 1:
            first, second, *_ = copies.values()
            yield (
                f"{second.where}: the same audio has the labels {some(copies)} ({first.where}), "
                "in separate rows; if it holds them all, join them with ; in one row"
            )


def unusable_labels(clips: Sequence[Clip]) -> Iterator[str]:
    """Report labels that can't be used as classes."""
    sizes = class_sizes(clips)
    if _are_numbers(sizes) and (
        statistics.median(sizes.values()) < 3 or any(re.search("[.,]0*[1-9]", n) for n in sizes)
    ):
        yield _about_numbers(list(sizes))


def doubtful_labels(clips: Sequence[Clip]) -> Iterator[str]:
    """
    >>> labels = ["angry", "angry,sad", "sad", "rock & roll"]
    >>> len(list(doubtful_labels([Clip("1.wav", label) for label in labels])))
    1
    """
    sizes = class_sizes(clips)
    known = set(map(folded, sizes))
    for label in sizes:
        parts = re.split(r"\s*[,+&]\s*|[ _]and[ _]", folded(label))
        if len(parts) > 1 and known & set(parts):
            yield (
                f"the class {label!r} looks like several labels, but is trained as a class of its "
                "own; to part its labels, give --label_separator"
            )
    speakers = any(clips[0].columns.get(name) == clips[0].label for name in SPEAKERS if clips)
    if len(sizes) >= 100 and _are_numbers(sizes) and not speakers:
        yield from [] if any(unusable_labels(clips)) else [_about_numbers(list(sizes))]


def _are_numbers(sizes: Counter[str]) -> bool:
    return len(sizes) > _MANY_NUMBERS and all(map(is_number, sizes))


def _about_numbers(labels: list[str]) -> str:
    return (
        f"the labels are {len(labels)} different numbers, such as {some(labels[:3])}, and each is "
        "taken for a class; if they are quantities, predict them with --targets COLUMN"
    )


def lookalike_labels(labels: Sequence[str]) -> Iterator[str]:
    """
    >>> list(lookalike_labels(["C", "C#", "dog bark", "Dog_bark."]))
    ["the classes 'dog bark' and 'Dog_bark.' may be one; if so, spell them alike"]
    """
    seen: dict[str, str] = {}
    for label in labels:
        plain = column_name(label).rstrip("._")
        other = seen.setdefault(plain, label)
        if other != label:
            yield f"the classes {other!r} and {label!r} may be one; if so, spell them alike"


def ultrasonic_classes(clips: Sequence[Clip], unheard: Sequence[Clip]) -> Iterator[str]:
    sizes, high = class_sizes(clips), class_sizes(unheard)
    labels = sorted(label for label, count in high.items() if label and 2 * count >= sizes[label])
    if labels:
        yield (
            f"in {some(labels)}, most of the energy is above 8 kHz, any low rumble aside, and the "
            "model does not hear that; if the classes differ there, slow the recordings down"
        )


def longest_trained(clips: Sequence[Clip]) -> float:
    """The limit on a clip's seconds in a training batch, whose clips are padded alike."""
    typical = statistics.median(clip.seconds for clip in clips)
    return max(10, math.ceil(min(10 * typical, typical + 40)))


def long_clips(clips: Sequence[Clip]) -> Iterator[str]:
    max_seconds = longest_trained(clips)
    long = sorted((c for c in clips if c.seconds > max_seconds), key=lambda clip: -clip.seconds)
    if long:
        others = f"; {len(long) - 1} more last over {max_seconds} s" if len(long) > 1 else ""
        yield (
            f"{long[0].where}: it lasts {long[0].seconds:.0f} s, far longer than most clips{others}"
            f"; an encoder that is trained gets a random {max_seconds} s at a time, or "
            "--sentence_len"
        )


def few_clips(clips: Sequence[Clip], test: Sequence[Clip]) -> Iterator[str]:
    sizes = class_sizes(clips)
    sizes.pop(NO_CLASS, None)
    typical = statistics.median_high(sizes.values() or [0])
    if 0 < typical < _FEW_CLIPS and test:
        yield (
            f"most classes have very few clips, so the score means little: it rests on "
            f"{len(test)} test clips, each worth {100 / len(test):.2g} points, and the "
            "probabilities will be overconfident"
        )


def small_classes(clips: Sequence[Clip]) -> Iterator[str]:
    sizes = class_sizes(clips)
    sizes.pop(NO_CLASS, None)
    largest = max(sizes.values(), default=0)
    small = {
        label: size
        for label, size in sorted(sizes.items(), key=lambda item: item[::-1])
        if size < _FEW_CLIPS or _SKEW * size <= largest
    }
    if small:
        listed = [f"{label!r} ({size})" for label, size in small.items()]
        names = ", ".join(listed[:20])
        if len(listed) > 20:
            names += f" and {len(listed) - 20} more"
        if largest not in small.values():
            names += f"; the largest has {largest}"
        yield (
            f"these classes have very few clips: {names}; accuracy hides how they fare, so read "
            "their recall"
        )


def untested_classes(labels: Sequence[str], test: Sequence[Clip]) -> Iterator[str]:
    tested = class_sizes(test)
    untested = [label for label in labels if label not in tested]
    if untested:
        yield (
            f"these classes have no test clip and stay untested, so the scores leave them out: "
            f"{some(untested, 20)}"
        )
