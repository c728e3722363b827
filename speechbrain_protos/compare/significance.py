"""A paired significance test that accounts for variation over both speakers and seeds."""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

ALPHA = 0.05
METHOD = (
    "a paired t-test with two-way cluster-robust variance (speakers or folds, crossed with "
    "seeds), Satterthwaite's degrees of freedom and Bonferroni's correction"
)


class Difference(NamedTuple):
    estimate: float
    low: float
    high: float
    p_value: float


def paired_difference(
    differences: np.ndarray, groups: np.ndarray, folds: np.ndarray, comparisons: int = 1
) -> Difference:
    """Test the mean of `differences`, [seeds, clips]: one system's scores less the other's.

    The mean's variance has two parts. One is which clips were drawn: clips of a speaker go
    together, and so do clips of a fold, which share a trained model, so the larger of those two
    estimates counts. The other is which seeds were drawn. Noise that belongs to neither is
    counted in both, which errs on the side of caution.

    >>> better = np.tile([1, 1, 1, 0], (3, 10))
    >>> paired_difference(better, groups=np.arange(40), folds=np.zeros(40)).p_value < 0.001
    True
    """
    estimate = float(differences.mean())
    by_clip, by_seed = differences.mean(axis=0), differences.mean(axis=1)
    clips = max(_variance_of_mean(by_clip, groups), _variance_of_mean(by_clip, folds))
    parts = [clips, _variance_of_mean(by_seed, np.arange(len(by_seed)))]
    if not clips[1]:  # one speaker gives no estimate of the variance
        return Difference(estimate, -1.0, 1.0, 1.0)
    variance = sum(part for part, _ in parts)
    if variance < 1e-20:
        # Every speaker shows the very same difference: fall back on the sign test.
        count = len(np.unique(groups))
        p_value = min(1.0, comparisons * 2.0 ** (1 - count)) if estimate else 1.0
        unseen = 1 - (ALPHA / 2 / comparisons) ** (1 / count)
        low = estimate - unseen * (1 + estimate)
        high = estimate + unseen * (1 - estimate)
        return Difference(estimate, low, high, p_value)

    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts if degrees)
    error = math.sqrt(variance)
    margin = float(stats.t.isf(ALPHA / 2 / comparisons, freedom)) * error
    p_value = min(1.0, 2 * comparisons * float(stats.t.sf(abs(estimate) / error, freedom)))
    return Difference(estimate, max(-1.0, estimate - margin), min(1.0, estimate + margin), p_value)


def _variance_of_mean(values: np.ndarray, clusters: np.ndarray) -> tuple[float, int]:
    """The cluster-robust variance of a mean, and its degrees of freedom."""
    members = np.unique(clusters, return_inverse=True)[1]
    shares = np.bincount(members) / len(values)
    if len(shares) < 2:
        return 0.0, 0
    residuals = np.bincount(members, values - values.mean()) / len(values)
    # Bell and McCaffrey's correction. A few large clusters count as fewer than their number.
    effective = round(1 / np.square(shares).sum())
    return float((residuals**2 / (1 - shares)).sum()), max(1, effective - 1)
