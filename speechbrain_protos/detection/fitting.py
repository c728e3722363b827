"""Fitting a trained network's detector, in closed form."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.detection.rows import Rows, class_scores
from speechbrain_protos.detection.windows import (
    CLIP,
    FOLDS,
    NEGATIVE,
    POSITIVE,
    SYNTHETIC,
    VIEW,
)
from speechbrain_protos.model.detector import Detector
from speechbrain_protos.model.ridge import Ridge, SufficientStatistics, mean_and_std

logger = logging.getLogger(__name__)

_MAX_AXES = 768  # principal axes; the penalty leaves little weight on any further ones
_MAX_ALIKE = 0.5  # drop a kind of synthetic negative if more than this share passes as its class
_NEARLY = 0.9  # it passes if it scores this fraction of the class's lower quartile
_MINED_WEIGHT = 3.0  # the weight of a hard negative is multiplied by this
_VIEW_WEIGHT = 0.4  # views weigh less, since each clip has several and they lack context
_SYNTHETIC_WEIGHT = 2.0


class DetectorFit(NamedTuple):
    sums: SufficientStatistics  # compact
    fold_weights: Tensor  # [FOLDS, D + 1, C], each fitted without the groups of that fold
    scores: Tensor  # [rows, C], held out


def folds_for(labels: Sequence[int], groups: Sequence[int]) -> list[int]:
    """Each clip's fold. A group goes whole to the fold that has least of its classes so far.

    The clips of a class that has only one group go their own ways.

    >>> folds_for([0, 0, 0, 1, 1], [4, 4, 8, 7, 7])
    [0, 0, 1, 2, 3]
    """
    groups_of_class = Counter(label for label, _ in {*zip(labels, groups, strict=True)})
    members = defaultdict(list)
    for index, (label, group) in enumerate(zip(labels, groups, strict=True)):
        members[group if groups_of_class[label] > 1 else (index,)].append(index)
    folds = np.zeros(len(labels), int)
    sizes = np.zeros((FOLDS, max(labels) + 2), int)
    for indices in sorted(members.values(), key=len, reverse=True):
        classes = [labels[index] for index in indices]  # -1, for several or none, is the last
        folds[indices] = fold = np.lexsort((sizes.sum(axis=1), sizes[:, classes].sum(axis=1)))[0]
        np.add.at(sizes[fold], classes, 1)
    return folds.tolist()


def new_detector(rows: Rows, num_classes: int) -> Detector:
    detector = Detector(rows.vectors.shape[1], num_classes)
    detector.mean, detector.std = mean_and_std(rows.vectors)
    return detector


def fit(
    detector: Detector,
    rows: Rows,
    names: Sequence[str],
    weights: Tensor,
    earlier: SufficientStatistics | None = None,
    ceiling: float = math.inf,
) -> DetectorFit:
    """Set the detector's weights from these rows and any `earlier` sums.

    A first, cross-validated fit drops synthetic negatives that still sound like their class, and
    gives more weight to the user's hard negatives. While any of the user's scores above `ceiling`,
    its weight is raised again, up to eight times.
    """
    weights = weights.clone()
    weights[rows.are(VIEW)] *= _VIEW_WEIGHT
    weights[rows.are(*SYNTHETIC)] *= _SYNTHETIC_WEIGHT
    inputs = detector.rows(rows.vectors)
    targets = rows.targets(len(names))
    earlier = earlier or SufficientStatistics.empty(len(detector.mean))
    axes = _principal_axes(earlier.root.float(), inputs)
    inputs = inputs @ axes
    earlier = earlier.projected(axes)
    folds = rows.folds

    def solved(weights: Tensor) -> Tensor:
        sums = earlier.with_rows(inputs, targets, weights)
        return Ridge(sums, torch.eye(targets.shape[1]), balance=False).weights(len(detector.mean))

    def cross_validated() -> tuple[Tensor, Tensor]:
        by_fold = torch.stack([solved(weights * (folds != fold))[:, 1:] for fold in range(FOLDS)])
        return by_fold, (inputs @ by_fold)[folds, torch.arange(len(folds))]

    _, scores = cross_validated()
    weights[_like_their_class(rows, scores, names)] = 0
    is_given = rows.are(*NEGATIVE)
    usual = class_scores(rows, scores).median() if rows.are(CLIP).any() else ceiling
    is_hard = is_given & (scores.amax(dim=1) > usual / 4)
    may_be_event = is_hard & rows.are_unchecked
    weights[is_hard] *= _MINED_WEIGHT
    weights[may_be_event] = 0
    by_fold, scores = cross_validated()
    scores[may_be_event] = 0  # nor do they raise the threshold
    solution = solved(weights)
    for _ in range(8):
        fooling = is_given & ((inputs @ solution[:, 1:]).amax(dim=1) > ceiling)
        if not fooling.any():
            break
        weights[fooling] *= _MINED_WEIGHT
        solution = solved(weights)

    detector.overlap_weight = axes @ solution[:, :1]
    detector.weight = axes @ solution[:, 1:]
    sums = earlier.with_rows(inputs, targets, weights).compact().projected(axes.T)
    return DetectorFit(sums, axes @ by_fold, scores)


def _principal_axes(earlier: Tensor, rows: Tensor) -> Tensor:
    """The directions [width, few] of most variance, from `earlier` and a sample of `rows`."""
    sample = torch.cat([earlier, rows[:: 1 + len(rows) // (4 * _MAX_AXES)]])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        mixtures = torch.randn(len(sample), min(_MAX_AXES, *sample.shape))
    # Only their span matters, which a randomised range finder gives in a fraction of an SVD's time.
    return torch.linalg.qr(sample.T @ mixtures).Q


def _like_their_class(rows: Rows, scores: Tensor, names: Sequence[str]) -> Tensor:
    """Mark synthetic negatives that score like their class, as reversed rain does."""
    alike = torch.zeros(len(scores), dtype=torch.bool)
    is_positive = rows.are(*POSITIVE)
    synthetic = {kind: rows.are(kind) for kind in SYNTHETIC}
    for label in rows.labels[is_positive].unique().tolist():
        is_from = rows.labels == label
        low = scores[is_positive & is_from, label].quantile(0.25)
        passes = scores[:, label] >= _NEARLY * low
        for kind, is_kind in synthetic.items():
            if (is_kind & passes).sum() > _MAX_ALIKE * (is_kind & is_from).sum():
                logger.debug("%s audio is no negative for %r.", kind, names[label])
                alike |= is_kind & (is_from | passes)
    return alike
