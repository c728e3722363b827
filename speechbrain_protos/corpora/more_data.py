"""Join further sources, such as corrected detections, to a corpus."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from speechbrain_protos.audio.reading import duration
from speechbrain_protos.corpora.cells import speller
from speechbrain_protos.corpora.records import Clip, Corpus, join
from speechbrain_protos.corpora.spans import checked_span
from speechbrain_protos.corpora.splits import folds_of, is_undivided
from speechbrain_protos.errors import InputError

_LONGEST_CONTEXT = 2.0  # seconds; a brief event would be lost in more
_CLIPS_MEASURED = 50


def with_more_data(first: Corpus, further: Iterable[Corpus]) -> Corpus:
    """Corrected recordings are only trained on, so that every correction counts."""
    parts = [first]
    spelt = speller(first.labels)
    has_folds = bool(folds_of(first.clips))
    has_splits = any(clip.split for clip in first.clips)
    for part in further:
        clips = [clip.respelt(spelt) for clip in part.clips]
        corrected = [clip for clip in clips if clip.path in part.corrected]
        clips = [clip for clip in clips if clip.path not in part.corrected]
        clips = [_on_a_side(clip, has_folds, has_splits) for clip in clips]
        if corrected:
            clips += _in_context(corrected, min(_usual_seconds(first.clips), _LONGEST_CONTEXT))
        parts.append(replace(part, clips=clips))

    joined = join(first.name, parts)
    if any(clip.labels is not None for clip in joined.clips):
        joined.clips = [clip.with_labels(clip.classes) for clip in joined.clips]
    return replace(joined, labels=first.labels, test_fold=first.test_fold)


def _on_a_side(clip: Clip, has_folds: bool, has_splits: bool) -> Clip:
    """A clip that can't be placed in the first source's folds or splits is only trained on."""
    if clip.split == "test" and not has_splits:
        raise InputError(
            f"{clip.where} is marked as a test clip, and the first source has no splits. Give the "
            "source that has them first."
        )
    clip = replace(
        clip, fold=clip.fold if has_folds else None, split=clip.split if has_splits else None
    )
    return replace(clip, trains_only=(has_folds or has_splits) and is_undivided([clip]))


def _usual_seconds(clips: Sequence[Clip]) -> float:
    lengths = []
    for clip in clips[:: 1 + len(clips) // _CLIPS_MEASURED]:
        with suppress(InputError):  # the check reports it
            span = checked_span(clip)
            lengths.append((span.end or 0.0) - span.start)
    return statistics.median(lengths or [0.0])


def _in_context(events: Sequence[Clip], seconds: float) -> list[Clip]:
    """Widen each event towards `seconds`, but not into its neighbours.

    Tight spans would shorten the model's windows, and would not show it the place around them.
    """
    widened = []
    recordings = defaultdict[Path, list[Clip]](list)
    for event in events:
        try:
            recordings[event.path].append(checked_span(event))
        except InputError:  # the check reports it
            widened.append(event)
    for path, clips in recordings.items():
        clips.sort(key=lambda clip: clip.start)
        reach = 0.0
        next_starts = [*(clip.start for clip in clips[1:]), duration(path)]
        for clip, next_start in zip(clips, next_starts, strict=False):
            start = clip.start
            end = clip.end or 0.0
            margin = max(0.0, seconds - (end - start)) / 2
            first = min(start, max(reach, round(start - margin, 3)))
            last = max(end, min(next_start, round(end + margin, 3)))
            widened.append(replace(clip, start=first, end=last, trains_only=True))
            reach = max(reach, end)
    return widened
