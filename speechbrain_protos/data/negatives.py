"""A user's recordings that hold none of the classes."""

import logging
import random
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speechbrain_protos.audio import find_files, is_audio
from speechbrain_protos.audio.reading import duration
from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.audio_folder import read_any_layout
from speechbrain_protos.corpora.manifest import NEGATIVES
from speechbrain_protos.corpora.provenance import has_provenance
from speechbrain_protos.corpora.records import Corpus
from speechbrain_protos.corpora.spans import checked_span
from speechbrain_protos.corpora.splits import Splits
from speechbrain_protos.data.segments import Backgrounds
from speechbrain_protos.errors import InputError, counted, some

if TYPE_CHECKING:
    from speechbrain_protos.data.dataset import Data

logger = logging.getLogger(__name__)

_MAX_LISTED = 3_000  # the most files or rows that are opened
FALSE_ALARM = "a false alarm"  # the label of a negative that someone has heard and deleted
UNCHECKED = "unchecked"  # the label of a recording that may still hold events which were missed
_AROUND = 0.75  # seconds on each side of a false alarm
_CLEARANCE = 0.25  # seconds on each side of a labelled clip, whose sound may outlast its label


def read_negatives(source: Path) -> list[Clip]:
    """Read negatives from audio files, a manifest, label files or the output of `detect`."""
    source = source.absolute()
    if not source.exists():
        raise InputError(f"The negatives {source} do not exist. Give a folder or a manifest.")
    files = find_files(source) if source.is_dir() else [source]
    clips = [Clip(path, "") for path in files if is_audio(path)]
    if files and (not clips or any(map(has_provenance, files))):
        clips = read_any_layout(source, NEGATIVES, None, one_class=True).accepted_clips()
    if not clips:
        raise InputError(f"The negatives {source} hold no recordings.")
    return clips


def listed_negatives(source: Path | None, data_folder: Path, corpus: Corpus) -> list[Clip]:
    """Those of `source`, which may be the data itself."""
    if source and source.resolve() == data_folder.resolve():
        # A recording with no labels at all may simply not have been annotated.
        labelled = dict.fromkeys(clip.path for clip in corpus.clips)
        return [Clip(path, "") for path in labelled if path not in corpus.corrected]
    return read_negatives(source) if source else []


def corrected_negatives(corpus: Corpus, labelled: Sequence[Clip]) -> list[Clip]:
    """Each corrected recording, and each detection in it where no label stands now.

    A recording counts as checked if a label stands where nothing was detected.
    """
    negatives, spans_in = [], defaultdict(list)
    for clip in labelled:
        if clip.classes:
            spans_in[clip.path].append((clip.start, clip.start + clip.seconds))
    for path, (spans, channel) in corpus.corrected.items():
        labels, found = (np.reshape(part or [], (-1, 2)) for part in (spans_in[path], spans))
        is_added = (~((found[:, 0] < end) & (start < found[:, 1])).any() for start, end in labels)
        is_checked = spans is not None and any(is_added)
        negatives.append(Clip(path, "" if is_checked else UNCHECKED, channel=channel))
        length = duration(path)
        for start, end in spans or ():
            if not ((labels[:, 0] < (start + end) / 2) & ((start + end) / 2 < labels[:, 1])).any():
                span = max(0, start - _AROUND), min(length, end + _AROUND)
                negatives.append(Clip(path, FALSE_ALARM, *span, channel=channel))
    return negatives


def negatives_for(data: "Data", splits: Splits) -> Backgrounds | None:
    """Select the negatives for training, leaving out test folds, speakers and recordings."""
    settings, corpus = data.settings, data.corpus
    if settings.negatives is None and not corpus.corrected:
        if corpus.marks_events:
            logger.info(
                "If every event in these recordings is labelled, add --negatives %s: the stretches "
                "between the labels then teach `detect` what to ignore.",
                shlex.quote(str(settings.data_folder)),
            )
        return None
    listed = listed_negatives(settings.negatives, settings.data_folder, corpus)
    listed += corrected_negatives(corpus, corpus.clips)
    trained, tested = (
        {mark for i in part for mark in (data.clips[i].path, data.clips[i].group) if mark}
        for part in (splits.train, splits.test)
    )
    unseen = tested - trained
    fold = data.test_fold
    kept = [c for c in listed if c.split != "test" and not {c.path, c.group} & unseen]
    kept = [clip for clip in kept if fold is None or clip.fold != fold]
    test = set(splits.test)
    excluded = [clip for index, clip in enumerate(data.clips) if clip.classes or index in test]
    stretches = stretches_of(kept, excluded, settings.skip_bad_files)
    minutes = sum((clip.end or 0) - clip.start for clip in stretches) / 60
    left_out = f", without {len(listed) - len(kept)} from the test side" if kept != listed else ""
    logger.info("Negatives: %.1f min in %d stretches%s.", minutes, len(stretches), left_out)
    return Backgrounds(stretches)


def stretches_of(negatives: Sequence[Clip], labelled: Sequence[Clip], skip_bad: bool) -> list[Clip]:
    """Sample stretches of the negatives, with any labelled clip cut out of them."""
    excluded = defaultdict(list)
    stretches = []
    problems = []
    for clip in labelled:
        excluded[clip.path].append(
            (clip.start - _CLEARANCE, clip.start + clip.seconds + _CLEARANCE)
        )
    for clip in random.Random(0).sample(negatives, min(len(negatives), _MAX_LISTED)):
        try:
            clip = checked_span(clip)
        except InputError as error:
            problems.append(str(error).removesuffix("."))
            continue
        start = clip.start
        end = clip.end or 0.0
        for first, last in sorted([*excluded[clip.path], (end, end)]):
            # `seconds` is set where the stretch can't be widened, since a class lies beside it.
            stop = min(first, end)
            if stop > start + 0.01:
                seconds = stop - start if excluded[clip.path] else 0.0
                stretches.append(replace(clip, start=start, end=stop, seconds=seconds))
            start = max(start, last)
    if problems and not skip_bad:
        raise InputError(
            f"{counted(len(problems), 'negative')} can't be used: {some(problems, 3)}. Mend them, "
            "or pass --skip_bad_files True."
        )
    if problems:
        logger.warning("Skipping these negatives: %s.", some(problems, 3))
    if not stretches:
        raise InputError(
            "No negatives are left once the labelled clips and the test side are taken out."
        )
    return stretches
