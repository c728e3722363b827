"""Fitting a trained network's detector, in closed form, and choosing its threshold."""

import logging
import math
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, compress, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot
from tqdm import tqdm

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.corpora import Clip
from speechbrain_protos.data.negatives import load_pieces
from speechbrain_protos.data.windows import (
    CLIP,
    GIVEN,
    MADE,
    NEGATIVE,
    OWN,
    STAGED,
    VIEW,
    Audio,
    Stage,
    heard_as,
)
from speechbrain_protos.errors import InputError, some
from speechbrain_protos.model.detector import Detector, Equations
from speechbrain_protos.model.folder import Model
from speechbrain_protos.model.network import Network
from speechbrain_protos.runtime.spec import Detection

logger = logging.getLogger(__name__)

LONGEST_WINDOW = 2.0  # seconds; a brief sound would be lost in a longer one
FOLDS = 4
_WINDOWS_A_CLASS = 10, 80  # at least, with very many classes and otherwise
_WINDOWS_WITH_NEGATIVES = 1_000  # of all classes together, at least
_MOST_SECONDS = 2_400  # of the classes' windows
_MOST_ALIKE = 0.5  # the share of a kind of made negative that may pass for its class
_MINED = 3.0  # a window that fools the model counts this many times more
_WEIGHT_OF_A_VIEW = 0.4  # there are several of each clip, and none has other sound around it
_MISSED = 0.06, 0.1, 0.25  # the least, usual and largest share of held-out clips that are missed
_MISSED_AMID = 0.4  # negatives don't raise the threshold to miss more of the staged windows
_HALFWAY = 0.5  # to a prototype; only negatives can raise the threshold past it
_FALSE_ALARMS_AN_HOUR = 8
_TAUGHT_CEILING = 0.7  # of the threshold: how low a taught negative is to score
_MOST_GAIN, _LEAST_KEPT = 1.5, 0.75  # of a taught class's scores, and of an old one's
_TAIL = 20  # the highest held-out scores, from which rarer ones are extrapolated


class Rows(NamedTuple):
    """The encoder's vectors, each with the fields of its `Audio`."""

    vectors: Tensor
    groups: Tensor
    labels: Tensor
    kinds: np.ndarray

    def are(self, *kinds: str) -> Tensor:
        return torch.from_numpy(np.isin(self.kinds, kinds))


class Fit(NamedTuple):
    equations: Equations  # compact
    fold_weights: Tensor  # [FOLDS, D + 1, C], each fitted without the groups of that fold
    scores: Tensor  # [rows, C], held out


def rows_for(network: Network, stage: Stage, known: Iterable[Audio], progress: bool) -> Rows:
    """The stage's windows through the encoder. `known` has vectors in place of samples."""
    classes, seconds = len({clip.label for clip in stage.clips}), stage.size / SAMPLE_RATE
    wanted = max(_WINDOWS_A_CLASS[1], 2 * len(stage.clips) // max(1, classes))
    if stage.negatives:  # a few classes must be heard over as many of them as many classes are
        wanted = max(wanted, _WINDOWS_WITH_NEGATIVES // max(1, classes))
    count = min(wanted, max(_WINDOWS_A_CLASS[0], int(_MOST_SECONDS / seconds / max(1, classes))))
    windows = chain(stage.of_classes(count), stage.of_negatives())
    bar = tqdm(windows, "Fitting the detector", unit=" windows", disable=not progress, leave=False)
    shown, heard = iter(bar), list(known)
    while batch := list(islice(shown, max(1, int(32 / seconds)))):
        wavs = torch.from_numpy(np.array([window.wav for window in batch], np.float32))
        vectors = network.encoder(wavs.to(network.device)).float().numpy(force=True)
        heard += [window._replace(wav=v) for window, v in zip(batch, vectors, strict=True)]
    values, groups, labels, kinds = (np.array(column) for column in zip(*heard, strict=True))
    return Rows(torch.from_numpy(values), torch.tensor(groups), torch.tensor(labels), kinds)


def groups_for(labels: Sequence[int], groups: Sequence[int]) -> list[int]:
    """Each clip's own, unless leaving that fold out would leave out all of its class.

    >>> groups_for([0, 0, 1, 1], [5, 6, 7, 7])
    [5, 6, 2, 3]
    """
    folds = Counter(label for label, _ in {*zip(labels, np.mod(groups, FOLDS), strict=True)})
    return [groups[n] if folds[label] > 1 else n for n, label in enumerate(labels)]


def new_detector(rows: Rows, num_classes: int) -> Detector:
    detector = Detector(rows.vectors.shape[1], num_classes)
    detector.mean, detector.std = rows.vectors.mean(dim=0), rows.vectors.std(dim=0) + 1e-5
    return detector


def fit(
    detector: Detector,
    rows: Rows,
    names: Sequence[str],
    weights: Tensor,
    earlier: Equations | None = None,
    ceiling: float = math.inf,
) -> Fit:
    """Set the detector's weights from these rows and any `earlier` equations.

    A first, cross-validated solution shows which made negatives are really their class, and which
    given ones fool it. Those that still score over `ceiling` then count ever more.
    """
    is_own, weights = rows.are(*OWN), weights * torch.where(rows.are(VIEW), _WEIGHT_OF_A_VIEW, 1)
    targets = one_hot(rows.labels.clamp(min=0), len(names)) * is_own[:, None].float()
    new, penalty = Equations(detector.rows(rows.vectors), targets), float(len(detector.mean))
    earlier = earlier or Equations(new.rows[:0], targets[:0])
    axes = earlier.joined(new).axes()
    old, new = (part._replace(rows=part.rows @ axes) for part in (earlier, new))
    folds = rows.groups % FOLDS

    def solved(weights: Tensor) -> Tensor:
        return old.joined(new.weighted(weights)).solve(penalty)

    def cross_validated() -> tuple[Tensor, Tensor]:
        solutions = torch.stack([solved(weights * (folds != fold)) for fold in range(FOLDS)])
        return solutions, (new.rows @ solutions)[folds, torch.arange(len(folds))]

    _, scores = cross_validated()
    weights[_like_their_class(rows, scores, names)] = 0
    is_given = rows.are(*NEGATIVE)
    usual = _own_scores(rows, scores).median() if is_own.any() else ceiling
    weights[is_given & (scores.amax(dim=1) > usual / 4)] *= _MINED
    solutions, scores = cross_validated()
    for _ in range(8 * math.isfinite(ceiling)):
        if not (fooling := is_given & ((new.rows @ solved(weights)).amax(dim=1) > ceiling)).any():
            break
        weights[fooling] *= _MINED

    compact = old.joined(new.weighted(weights)).compact()
    detector.weight = axes @ compact.solve(penalty)
    return Fit(compact._replace(rows=compact.rows @ axes.T), axes @ solutions, scores)


def detection_for(rows: Rows, scores: Tensor, judged: Tensor, stage: Stage) -> Detection:
    """With the threshold that few held-out negatives would pass, unless it misses too much.

    `judged` marks the rows that the encoder was not trained on.
    """
    clips, amid = (_own_scores(rows, scores, k)[judged[rows.are(k)]] for k in (CLIP, STAGED))
    percentiles = np.quantile(clips.numpy(), np.linspace(0, 1, 101)).clip(0.01, 1)
    low, usual, high = np.quantile(percentiles, _MISSED)
    low, threshold = min(low, _HALFWAY), min(usual, _HALFWAY)
    rare = _rare_score(scores[rows.are(GIVEN)].amax(dim=1), stage.negative_seconds)
    if rare > low:  # negatives that are all easy say nothing about other sounds
        reach = float(amid.quantile(_MISSED_AMID)) if len(amid) else high
        threshold = min(rare, max(low, min(high, reach)))
    return Detection(
        window_seconds=stage.size / SAMPLE_RATE,
        threshold=round(float(threshold), 3),
        scores=percentiles.round(4).tolist(),
        negative_seconds=round(stage.negative_seconds, 1),
    )


def _rare_score(scores: Tensor, seconds: float) -> float:
    """The one that `_FALSE_ALARMS_AN_HOUR` windows pass, if the tail is exponential."""
    if len(scores) <= _TAIL:
        return 0.0
    *tail, base = scores.topk(_TAIL + 1).values.tolist()
    allowed = _FALSE_ALARMS_AN_HOUR * seconds / 3_600
    return base + (sum(tail) / _TAIL - base) * math.log(_TAIL / allowed)


def teach_detector(
    model: Model, earlier: Equations, clips: list[tuple[Audio, Tensor]], negatives: Sequence[Clip]
) -> Equations:
    """Add clips, each with its vectors, and negatives. The threshold stays."""
    (network, description), detection = model, model.description.detection
    assert detection and network.detector
    seconds, known = detection.window_seconds, earlier.targets.shape[1]
    stage = Stage([clip for clip, _ in clips], load_pieces(negatives, seconds), seconds, views=True)
    if not (clips or any(piece.wav.any() for piece in stage.negatives)):
        raise InputError("The negatives hold no sound.")
    vectors = (row for clip, own in clips for row in heard_as(clip, own.numpy()))
    rows, detector = rows_for(network, stage, vectors, sys.stderr.isatty()), network.detector.cpu()

    def fooled() -> int:
        scores = detector(rows.vectors[rows.are(GIVEN)]).amax(dim=1)
        return int((scores >= detection.threshold).sum())

    def old_scores() -> Tensor:
        """The sum of the old classes' training windows' scores, which the equations still hold."""
        return (earlier.rows @ detector.weight[:, :known] * earlier.targets).sum(dim=0)

    before, own_before, weights = fooled(), old_scores(), torch.ones(len(rows.labels))
    ceiling = _TAUGHT_CEILING * detection.threshold
    equations, _, scores = fit(detector, rows, description.labels, weights, earlier, ceiling)
    # A new class has fewer windows than the old ones had, and would score lower.
    for label in range(known, len(description.labels)):
        usual = scores[rows.are(CLIP) & (rows.labels == label), label].median().clamp(min=0.01)
        gain = (np.median(detection.scores) / usual).clamp(1, _MOST_GAIN)
        detector.weight[:, label] *= gain
        equations.targets[:, label] *= gain
    if negatives:
        detection.negative_seconds += round(stage.negative_seconds, 1)
        logger.info(
            "Of the negatives' %d windows, %d passed for a class before, and %d do now.",
            *(rows.are(GIVEN).sum(), before, fooled()),
        )
        fallen = (old_scores() < _LEAST_KEPT * own_before).tolist()
        if names := list(compress(description.labels, fallen)):
            logger.warning("The scores of %s fell a lot. Do the negatives hold it?", some(names))
    return equations


def _own_scores(rows: Rows, scores: Tensor, kind: str = CLIP) -> Tensor:
    """Of each row of this kind, for its own class."""
    return scores[rows.are(kind), rows.labels[rows.are(kind)]]


def _like_their_class(rows: Rows, scores: Tensor, names: Sequence[str]) -> Tensor:
    """The made negatives that held-out scores can't tell from a class: reversed rain is rain."""
    alike = torch.zeros(len(scores), dtype=torch.bool)
    is_own, made = rows.are(*OWN), {kind: rows.are(kind) for kind in MADE}
    for label in rows.labels[is_own].unique().tolist():
        is_from = rows.labels == label
        passes = scores[:, label] >= scores[is_own & is_from, label].quantile(0.25)
        for kind, is_kind in made.items():
            if (is_kind & passes).sum() > _MOST_ALIKE * (is_kind & is_from).sum():
                logger.debug("%s audio is no negative for %r.", kind, names[label])
                alike |= is_kind & (is_from | passes)
    return alike
