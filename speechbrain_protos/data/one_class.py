"""One class against everything else, as a corpus in which the negatives are clips with no label."""

import random
import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from speechbrain_protos.corpora import Clip, Corpus
from speechbrain_protos.corpora.spans import checked_span
from speechbrain_protos.corpora.splits import STRETCH
from speechbrain_protos.data.negatives import (
    UNCHECKED,
    corrected_negatives,
    listed_negatives,
    stretches_of,
)
from speechbrain_protos.errors import InputError
from speechbrain_protos.runtime.segmenter import is_silent

_NEGATIVES_A_CLIP, _MIN_NEGATIVES = 3, 300
_CLIPS_A_GROUP = 10  # pieces per group, in a long recording with no speaker or source


def with_negative_clips(
    corpus: Corpus, source: Path | None, data_folder: Path, skip_bad: bool
) -> Corpus:
    """Add a sample of the negatives, cut to the length of the class's clips.

    The classifier then learns from both, and is tested on both.
    """
    spans = []
    for clip in corpus.clips:
        with suppress(InputError):  # the check reports it
            span = checked_span(clip)
            spans.append(replace(span, seconds=(span.end or 0.0) - span.start))
    if not spans:
        return corpus
    own = [span for span in spans if not span.trains_only]
    seconds = round(max(0.1, statistics.median(span.seconds for span in own)), 2)
    limit = max(_MIN_NEGATIVES, _NEGATIVES_A_CLIP * len(own))

    def pieces_of(listed: list[Clip]) -> list[Clip]:
        stretches = stretches_of(listed, spans, skip_bad) if listed else []
        return list(islice(_pieces(stretches, seconds), limit))

    given = pieces_of(listed_negatives(source, data_folder, corpus))
    corrected = corrected_negatives(corpus, spans)
    if given:  # the test clips then stay as they were, and no missed event is taken for a negative
        added = pieces_of([clip for clip in corrected if clip.label != UNCHECKED])
        added = [replace(clip, trains_only=True) for clip in added]
    else:
        given, added = pieces_of(corrected), []
    if not given:
        raise InputError(f"The negatives {source or 'between the labels'} hold no sound.")
    clips = [clip.with_labels(clip.classes) for clip in corpus.clips]
    divided = [clip for clip in corpus.clips if not clip.trains_only]
    clips += [clip.with_labels([]) for clip in (*_divided_like(divided, given), *added)]
    return replace(corpus, clips=clips)


def _pieces(stretches: Sequence[Clip], seconds: float) -> Iterator[Clip]:
    """Cut the stretches into pieces, and yield one from each in turn, skipping silent ones."""
    draw = random.Random(0)
    turns = []
    for stretch in stretches:
        count = max(1, int(((stretch.end or 0.0) - stretch.start) / seconds))
        numbers = draw.sample(range(count), count)
        turns += [(turn, number, count, stretch) for turn, number in enumerate(numbers)]
    for _, number, count, stretch in sorted(turns, key=lambda entry: entry[0]):
        start = stretch.start + number * seconds
        end = min(start + seconds, stretch.end or 0.0)
        group = stretch.group
        if group is None and count > _CLIPS_A_GROUP:  # or it would all fall into one split
            group = f"{STRETCH}{stretch.path.name}, number {number // _CLIPS_A_GROUP}"
        piece = replace(stretch, start=start, end=end, group=group, stated_seconds=None)
        if end - start >= seconds / 2 and not is_silent(piece.load()):
            yield piece


def _divided_like(clips: Sequence[Clip], negatives: list[Clip]) -> Iterator[Clip]:
    """Give the negatives folds and splits in the same proportions as the class's clips.

    A negative gets the fold and split of any clip with the same speaker or recording.
    """
    side_of: dict[Any, Clip] = {clip.group or clip.path: clip for clip in clips}
    folds, splits = {clip.fold for clip in clips}, {clip.split for clip in clips}
    sides = sorted(clips, key=lambda clip: (clip.fold or 0, clip.split or ""))
    for negative in negatives:
        source = negative.group or negative.path
        if source not in side_of:
            if negative.fold in folds and negative.split in splits:
                yield negative
                continue
            # Steps of the golden ratio keep the proportions, however few sources there are.
            side_of[source] = sides[int(len(side_of) * 0.618 % 1 * len(sides))]
        yield replace(negative, fold=side_of[source].fold, split=side_of[source].split)
