"""Load the negatives that a detector is fitted on."""

import logging
import random
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from speechbrain_protos.audio import load_audio
from speechbrain_protos.audio.recording import AudioError
from speechbrain_protos.corpora.records import Clip
from speechbrain_protos.data.negatives import FALSE_ALARM, UNCHECKED
from speechbrain_protos.detection.windows import FOLDS, Audio

logger = logging.getLogger(__name__)

_MAX_SECONDS = 2_400  # the most audio that is held in memory
_PIECE = 5  # the length of a piece, in windows


def load_pieces(stretches: Sequence[Clip], window: float) -> list[Audio]:
    """Load a bounded sample, in pieces of a few windows. A short file counts as one piece."""
    pieces = []
    groups = dict[object, int]()
    seconds_left = float(_MAX_SECONDS)
    spans = [(clip, span) for clip in stretches for span in _spans(clip, window)]
    spans = random.Random(0).sample(spans, len(spans))
    for clip, (start, end) in sorted(spans, key=lambda pair: pair[0].label != FALSE_ALARM):
        seconds_left -= end - start
        if seconds_left < 0:
            break
        # Each minute of a long recording counts as a separate source.
        group = groups.setdefault(clip.group or (clip.path, start // 60), len(groups))
        try:
            wav = load_audio(clip.path, start, end, clip.channel)
            pieces.append(Audio(wav, group % FOLDS, is_unchecked=clip.label == UNCHECKED))
        except AudioError as error:  # training is finished, so a bad negative must not fail the run
            logger.warning("Skipping a negative: %s.", error)
    return pieces


def _spans(stretch: Clip, window: float) -> Iterator[tuple[float, float]]:
    start = stretch.start
    end = stretch.end or 0.0
    if start and not stretch.seconds and end - start < 2 * window:
        # Widen a short negative, such as a false alarm, with the audio around it.
        start = max(0.0, start - window / 2)
        end = end + window / 2
    count = max(1, round((end - start) / (_PIECE * window)))
    edges = np.linspace(start, end, count + 1).tolist()
    if not stretch.seconds or stretch.seconds >= window / 2:
        yield from pairwise(edges)
