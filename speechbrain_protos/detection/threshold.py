"""Choosing a detector's threshold from its held-out scores."""

import math

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.detection.rows import Rows, class_scores
from speechbrain_protos.detection.windows import (
    CLIP,
    ENOUGH_ALONE,
    GIVEN,
    PLACED,
    WindowSynthesiser,
)
from speechbrain_protos.errors import counted
from speechbrain_protos.runtime.spec import Detection

_MISSED = 0.06, 0.13, 0.25  # the least, usual and largest share of held-out clips that are missed
_MISSED_AMID = 0.4  # the largest share of placed sounds that negatives may cause to be missed
_MAX_THRESHOLDS = 0.5, 0.7  # for the least and the usual share; only negatives raise it further
_MIN_JUDGED, _MIN_TYPICAL = 4, 0.05  # a threshold needs this many held-out clips, and this median
_MIN_SHARE = 0.3  # of that median; below it, clips that are beyond finding would let everything in
_FALSE_ALARMS_AN_HOUR = 8
_TAIL = 20  # the highest held-out scores, from which rarer ones are extrapolated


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
