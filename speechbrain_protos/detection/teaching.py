"""Update a model's detector with new clips and negatives."""

import hashlib
import logging
import sys
from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.corpora import Clip
from speechbrain_protos.data.vectors import ClipVectors
from speechbrain_protos.detection.fitting import fit, folds_for
from speechbrain_protos.detection.pieces import load_pieces
from speechbrain_protos.detection.rows import rows_for
from speechbrain_protos.detection.sounds import sounds_of
from speechbrain_protos.detection.windows import CLIP, GIVEN, Audio, WindowSynthesiser
from speechbrain_protos.errors import InputError, some
from speechbrain_protos.model.model import Model
from speechbrain_protos.model.ridge import SufficientStatistics

logger = logging.getLogger(__name__)

_CEILING = 0.7  # a taught negative should score below this fraction of the threshold
# A new class's scores are scaled up by at most the first. Warn if an old class's scores fall below
# the second, as a share of what they were.
_MAX_GAIN, _MIN_KEPT = 1.5, 0.75


def teach_detector(
    model: Model, vectors: ClipVectors | None, sample: Sequence[int], negatives: Sequence[Clip]
) -> None:
    """Add a sample of the clips that the classifier was taught, and negatives."""
    earlier = model.sums.detector
    description = model.description
    assert earlier
    assert description.detection
    clips = []
    if vectors:
        examples = vectors.examples
        seconds = description.detection.window_seconds
        folds = folds_for(examples.task.only_classes(examples.labels).tolist(), examples.groups)
        clips = list(sounds_of(vectors, sample, folds, seconds))
    if clips or negatives:
        model.sums = model.sums._replace(detector=_taught(model, earlier, clips, negatives))


def _taught(
    model: Model, earlier: SufficientStatistics, clips: list[Audio], negatives: Sequence[Clip]
) -> SufficientStatistics:
    """Fit the detector again, and return its sums. The threshold stays."""
    network = model.network
    description = model.description
    detection = model.description.detection
    assert detection and network.detector
    seconds = detection.window_seconds
    known = len(earlier.counts) - 1
    pieces = load_pieces(negatives, seconds)
    if not (clips or any(piece.wav.any() for piece in pieces)):
        raise InputError("The negatives hold no sound.")
    digests = [hashlib.sha256(piece.wav.tobytes()).hexdigest() for piece in pieces]
    pieces = list(compress(pieces, np.logical_not(earlier.has_learnt(digests))))
    if not (clips or pieces):
        logger.info("Skipping the negatives: the model has been taught them already.")
        return earlier
    synthesiser = WindowSynthesiser(clips, pieces, seconds, views=True)
    rows = rows_for(network, synthesiser, detection.overlaps, sys.stderr.isatty())
    detector = network.detector.cpu()
    threshold = description.event_threshold or detection.threshold

    def fooled() -> int:
        scores = detector(rows.vectors[rows.are(GIVEN)]).amax(dim=1)
        return int((scores >= threshold).sum())

    def old_class_scores() -> Tensor:
        """The sum of each old class's scores over its training windows."""
        return (earlier.totals[1:] * detector.weight[:, :known].T).sum(dim=1)

    fooled_before = fooled()
    scores_before = old_class_scores()
    weights = torch.ones(len(rows.labels))
    ceiling = _CEILING * threshold
    sums, _, scores = fit(detector, rows, description.labels, weights, earlier, ceiling)
    # A new class has fewer windows than the old ones had, and would score lower.
    for label in range(known, len(description.labels)):
        usual = scores[rows.are(CLIP) & (rows.labels == label), label].median().clamp(min=0.01)
        gain = (np.median(detection.scores) / usual).clamp(1, _MAX_GAIN)
        detector.weight[:, label] *= gain
        sums.totals[1 + label] *= gain
    detection.brief += [description.labels[n] for n in synthesiser.brief_classes() if n >= known]
    if pieces:
        detection.negative_seconds += round(synthesiser.negative_seconds, 1)
        logger.info(
            "Of the negatives' %d windows, %d passed for a class before, and %d do now.",
            *(rows.are(GIVEN).sum(), fooled_before, fooled()),
        )
        fallen = (old_class_scores() < _MIN_KEPT * scores_before).tolist()
        if any(fallen):
            names = some(list(compress(description.labels, fallen)))
            logger.warning("The scores of %s fell a lot. Do the negatives hold it?", names)
    return sums.remembering(digests)
