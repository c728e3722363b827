"""The check before training, which finds every problem at once."""

from collections import Counter
from dataclasses import dataclass, field

from speechbrain_protos.corpora import cautions
from speechbrain_protos.corpora.records import Corpus
from speechbrain_protos.corpora.splits import Splits


@dataclass
class Findings:
    bad_clips: list[str] = field(default_factory=list)  # these stop a run, unless skipped
    errors: list[str] = field(default_factory=list)  # these stop it regardless
    warnings: list[str] = field(default_factory=list)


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
    findings.warnings += cautions.long_clips(clips)
    if not made_here:
        findings.warnings += cautions.untested_classes(corpus.labels, test)
    if not corpus.official_splits:
        findings.warnings += cautions.leaks(train, test, made_here)
    return findings
