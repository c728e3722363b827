"""Scores of a system that says whether two recordings are of the same speaker."""

import numpy as np
from sklearn.metrics import roc_curve

TARGET_PRIOR = 0.01  # with equal costs, as in VoxCeleb and SpeechBrain


def error_rates(same: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rates of false alarms and of misses, at each threshold."""
    false_alarms, hits, thresholds = roc_curve(same, scores, drop_intermediate=False)
    return false_alarms, 1 - hits, thresholds


def verification_scores(same: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """`min_dcf` is SpeechBrain's. Papers divide it by the prior, as `min_dcf_normalised` does.

    >>> verification_scores(np.array([1, 1, 0, 0]), np.array([0.9, 0.4, 0.6, 0.1]))["eer"]
    0.5
    """
    false_alarms, misses, thresholds = error_rates(same, scores)
    equal = 1 + np.abs(false_alarms - misses)[1:].argmin()  # the first threshold is infinite
    cost = float((TARGET_PRIOR * misses + (1 - TARGET_PRIOR) * false_alarms).min())
    return {
        "count": len(same),
        "eer": float(false_alarms[equal] + misses[equal]) / 2,
        "threshold": float(thresholds[equal]),
        "min_dcf": cost,
        "min_dcf_normalised": cost / TARGET_PRIOR,
    }
