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
from speechbrain_protos.data.negatives import load_pieces
from speechbrain_protos.data.windows import CLIP, GIVEN, Audio, WindowSynthesiser, with_vectors
from speechbrain_protos.errors import InputError, some
from speechbrain_protos.model.folder import Model
from speechbrain_protos.model.ridge import Sums
from speechbrain_protos.training.detector import Rows, encoded, fit, windows_for

logger = logging.getLogger(__name__)

_CEILING = 0.7  # a taught negative should score below this fraction of the threshold
# A new class's scores are scaled up by at most the first. Warn if an old class's scores fall below
# the second, as a share of what they were.
_MAX_GAIN, _MIN_KEPT = 1.5, 0.75


def teach_detector(
    model: Model, earlier: Sums, clips: list[tuple[Audio, Tensor]], negatives: Sequence[Clip]
) -> Sums:
    """Add clips, each with its vectors, and negatives. The threshold stays."""
    (network, description), detection = model, model.description.detection
    assert detection and network.detector
    seconds, known = detection.window_seconds, len(earlier.counts) - 1
    pieces = load_pieces(negatives, seconds)
    if not (clips or any(piece.wav.any() for piece in pieces)):
        raise InputError("The negatives hold no sound.")
    digests = [hashlib.sha256(piece.wav.tobytes()).hexdigest() for piece in pieces]
    pieces = list(compress(pieces, np.logical_not(earlier.has_learnt(digests))))
    if not (clips or pieces):
        logger.info("Skipping the negatives: the model has been taught them already.")
        return earlier
    synthesiser = WindowSynthesiser([clip for clip, _ in clips], pieces, seconds, views=True)
    windows = encoded(network, windows_for(synthesiser, detection.overlaps), sys.stderr.isatty())
    cached = (row for clip, vectors in clips for row in with_vectors(clip, vectors.numpy()))
    rows, detector = Rows.of([*cached, *windows]), network.detector.cpu()

    def fooled() -> int:
        scores = detector(rows.vectors[rows.are(GIVEN)]).amax(dim=1)
        return int((scores >= detection.threshold).sum())

    def old_class_scores() -> Tensor:
        """The sum of each old class's scores over its training windows."""
        return (earlier.totals[1:] * detector.weight[:, :known].T).sum(dim=1)

    fooled_before, scores_before, weights = (
        fooled(),
        old_class_scores(),
        torch.ones(len(rows.labels)),
    )
    ceiling = _CEILING * detection.threshold
    sums, _, scores = fit(detector, rows, description.labels, weights, earlier, ceiling)
    # A new class has fewer windows than the old ones had, and would score lower.
    for label in range(known, len(description.labels)):
        usual = scores[rows.are(CLIP) & (rows.labels == label), label].median().clamp(min=0.01)
        gain = (np.median(detection.scores) / usual).clamp(1, _MAX_GAIN)
        detector.weight[:, label] *= gain
        sums.totals[1 + label] *= gain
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
