"""Fitting a trained network's detector, in closed form, and choosing its threshold."""

import hashlib
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot
from tqdm import tqdm

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.data.store import Store
from speechbrain_protos.detection.windows import (
    CLIP,
    ENOUGH_ALONE,
    FOLDS,
    GIVEN,
    NEGATIVE,
    PAIR,
    PLACED,
    POSITIVE,
    SYNTHETIC,
    VIEW,
    Audio,
    WindowSynthesiser,
    with_vectors,
)
from speechbrain_protos.encoders.batching import batch_seconds
from speechbrain_protos.errors import counted
from speechbrain_protos.model.detector import Detector
from speechbrain_protos.model.network import Network
from speechbrain_protos.model.ridge import Ridge, SufficientStatistics, mean_and_std
from speechbrain_protos.runtime.spec import Detection

logger = logging.getLogger(__name__)

_WINDOWS_A_CLASS = 5, 36  # single-sound windows per class: the minimum, and the usual number
_WINDOWS_A_CLIP = 0.4  # single-sound windows for each clip, if that gives more
_WINDOWS_WITH_NEGATIVES = 1_000  # the minimum over all classes, if there are negatives
_MAX_SECONDS = 2_400  # the total length of the single-sound windows
_PAIRS_A_WINDOW, _SYNTHETIC_A_WINDOW = 1.5, 0.85  # for each single-sound window
_MIN_SYNTHETIC = 270  # the minimum of synthetic negatives over all classes
_MAX_AXES = 768  # principal axes; the penalty leaves little weight on any further ones
_MAX_ALIKE = 0.5  # drop a kind of synthetic negative if more than this share passes as its class
_NEARLY = 0.9  # it passes if it scores this fraction of the class's lower quartile
_MINED_WEIGHT = 3.0  # the weight of a hard negative is multiplied by this
_VIEW_WEIGHT = 0.4  # views weigh less, since each clip has several and they lack context
_SYNTHETIC_WEIGHT = 2.0
_MISSED = 0.06, 0.13, 0.25  # the least, usual and largest share of held-out clips that are missed
_MISSED_AMID = 0.4  # the largest share of placed sounds that negatives may cause to be missed
_MAX_THRESHOLDS = 0.5, 0.7  # for the least and the usual share; only negatives raise it further
_MIN_JUDGED, _MIN_TYPICAL = 4, 0.05  # a threshold needs this many held-out clips, and this median
_MIN_SHARE = 0.3  # of that median; below it, clips that are beyond finding would let everything in
_FALSE_ALARMS_AN_HOUR = 8
_TAIL = 20  # the highest held-out scores, from which rarer ones are extrapolated


class Rows(NamedTuple):
    """Encoder vectors, each with the fold, labels and kind of its `Audio`."""

    vectors: Tensor
    folds: Tensor
    labels: Tensor
    kinds: np.ndarray
    others: Sequence[tuple[int, ...]]
    are_unchecked: Tensor

    @classmethod
    def of(cls, encoded: Iterable[Audio]) -> "Rows":
        """Stack `Audio` items whose samples have been replaced by encoder vectors."""
        rows = list(encoded)
        return cls(
            vectors=torch.from_numpy(np.array([row.wav - row.shift for row in rows])),
            folds=torch.tensor([row.fold for row in rows]),
            labels=torch.tensor([row.label for row in rows]),
            kinds=np.array([row.kind for row in rows]),
            others=[row.others for row in rows],
            are_unchecked=torch.tensor([row.is_unchecked for row in rows]),
        )

    def are(self, *kinds: str) -> Tensor:
        return torch.from_numpy(np.isin(self.kinds, kinds))

    def targets(self, num_classes: int) -> Tensor:
        """[rows, 1 + C]: whether sounds overlap, and then which classes are present."""
        present = one_hot(self.labels.clamp(min=0), num_classes)
        for row, others in enumerate(self.others):
            present[row, list(others)] = 1
        present *= self.are(*POSITIVE, PAIR)[:, None]
        return torch.cat([present.sum(dim=1, keepdim=True) > 1, present], dim=1).float()


class DetectorFit(NamedTuple):
    sums: SufficientStatistics  # compact
    fold_weights: Tensor  # [FOLDS, D + 1, C], each fitted without the groups of that fold
    scores: Tensor  # [rows, C], held out


def rows_for(
    network: Network,
    synthesiser: WindowSynthesiser,
    overlaps: bool,
    progress: bool,
    cache: Store | None = None,
) -> Rows:
    """The vectors of each of the synthesiser's clips, and then those of its windows."""
    clips = map(with_vectors, synthesiser.clips)
    windows = encoded(network, windows_for(synthesiser, overlaps), progress, cache)
    return Rows.of([*chain(*clips), *windows])


def windows_for(synthesiser: WindowSynthesiser, overlaps: bool) -> Iterator[Audio]:
    """Yield the training windows: as few as will do, since each must be encoded."""
    clips = synthesiser.clips
    seconds = synthesiser.size / SAMPLE_RATE
    classes = max(1, len({clip.label for clip in clips}))
    limit = max(_WINDOWS_A_CLASS[0], _MAX_SECONDS / seconds / classes)
    usual = min(limit, max(_WINDOWS_A_CLASS[1], _WINDOWS_A_CLIP * len(clips) / classes))
    singles = usual
    if synthesiser.negatives:  # even with few classes, many negatives must serve as background
        singles = min(limit, max(usual, _WINDOWS_WITH_NEGATIVES / classes))
    yield from synthesiser.single_sounds(round(singles))
    if overlaps:
        yield from synthesiser.pairs(round(_PAIRS_A_WINDOW * usual))
    synthetic = max(_SYNTHETIC_A_WINDOW * usual, min(_MIN_SYNTHETIC / classes, 3 * usual))
    yield from synthesiser.synthetic_negatives(round(synthetic))
    yield from synthesiser.given_negatives()


def encoded(
    network: Network, windows: Iterable[Audio], progress: bool, cache: Store | None
) -> Iterator[Audio]:
    """Encode windows of equal length, replacing their samples with encoder vectors."""
    if not progress:
        logger.info("Fitting the detector.")
    shown = tqdm(
        windows, "Fitting the detector", unit=" windows", disable=not progress, leave=False
    )
    remaining = iter(shown)
    for first in remaining:
        size = int(batch_seconds(network.device) * SAMPLE_RATE / len(first.wav))
        batch = [first, *islice(remaining, size - 1)]
        wavs = np.array([window.wav for window in batch], np.float32)
        # The whole batch is the key, since a vector's last bits depend on its batch.
        key = "windows", hashlib.sha256(wavs.data).hexdigest(), wavs.shape, network.device.type
        vectors = cache.get(key) if cache else None
        if vectors is None:
            with network.encoder.for_augmented_audio(network.device):
                output = network.encoder(torch.from_numpy(wavs).to(network.device))
            vectors = output.float().numpy(force=True)
            if cache:
                cache.put(key, vectors)
        yield from (window._replace(wav=v) for window, v in zip(batch, vectors, strict=True))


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


def detection_for(
    rows: Rows, scores: Tensor, judged: Tensor, synthesiser: WindowSynthesiser
) -> Detection:
    """Choose a threshold that few held-out negatives pass, unless it misses too many clips.

    `judged` marks the rows that the encoder was not trained on.
    """
    is_alone = torch.tensor([not others for others in rows.others])
    if (judged & is_alone & rows.are(CLIP)).sum() >= ENOUGH_ALONE * scores.shape[1]:
        judged = judged & is_alone
    clips, amid = (class_scores(rows, scores, k)[judged[rows.are(k)]] for k in (CLIP, PLACED))
    percentiles = np.quantile(clips.numpy(), np.linspace(0, 1, 101)).clip(0.01, 1)
    low, usual, high = np.quantile(percentiles, _MISSED)
    low, threshold = min(low, _MAX_THRESHOLDS[0]), min(usual, _MAX_THRESHOLDS[1])
    if scores.shape[1] == 1:  # with one class, the user's negatives are taken as representative
        threshold = low
    rare = _rare_score(scores[rows.are(GIVEN)].amax(dim=1), synthesiser.negative_seconds)
    if rare > low:  # negatives that are all easy say nothing about other sounds
        reach = float(amid.quantile(_MISSED_AMID)) if len(amid) else high
        least = threshold if rows.are_unchecked.any() else low  # their hardest were left out
        threshold = max(least, min(rare, high, reach))
    typical = float(np.median(percentiles))
    problem = None
    if len(clips) < _MIN_JUDGED:
        problem = f"it had only {counted(len(clips), 'clip')} to fit one on"
    elif typical < _MIN_TYPICAL:
        problem = "most clips score like no class when their speaker or source is held out"
    return Detection(
        window_seconds=synthesiser.size / SAMPLE_RATE,
        threshold=round(max(float(threshold), _MIN_SHARE * typical), 3),
        problem=problem,
        scores=percentiles.round(4).tolist(),
        negative_seconds=round(synthesiser.negative_seconds, 1),
        overlaps=True,
    )


def _rare_score(scores: Tensor, seconds: float) -> float:
    """Estimate the score that gives `_FALSE_ALARMS_AN_HOUR`, assuming an exponential tail."""
    if len(scores) <= _TAIL:
        return 0.0
    *tail, base = scores.topk(_TAIL + 1).values.tolist()
    allowed = _FALSE_ALARMS_AN_HOUR * seconds / 3_600
    return base + (sum(tail) / _TAIL - base) * math.log(_TAIL / allowed)


def class_scores(rows: Rows, scores: Tensor, kind: str = CLIP) -> Tensor:
    """Return the score of each row of this kind for its true class."""
    return scores[rows.are(kind), rows.labels[rows.are(kind)]]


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
