"""Average precision as a mean over clips, so that it can be given an interval."""

import numpy as np


def precision_parts(probabilities: np.ndarray, present: np.ndarray) -> np.ndarray:
    """For one class, a number for each clip. Their mean is the average precision.

    Each is that mean plus the clip's influence on it, so their spread gives its standard error.

    >>> precision_parts(np.array([0.9, 0.8, 0.1]), np.array([1, 0, 1])).mean().round(3).item()
    0.833
    """
    order = np.argsort(-probabilities, kind="stable")
    ranked = -probabilities[order]
    hits = present[order].astype(float)
    first, last = np.searchsorted(ranked, ranked), np.searchsorted(ranked, ranked, "right")  # ties
    precision = hits.cumsum()[last - 1] / last
    average = hits @ precision / hits.sum()

    def sum_from_here_down(values: np.ndarray) -> np.ndarray:
        return values[::-1].cumsum()[::-1][first]

    influence = hits * (precision - average + sum_from_here_down(hits / last))
    influence -= sum_from_here_down(hits * precision / last)
    return (average + len(hits) * influence / hits.sum())[order.argsort()]
