"""Lin's concordance correlation coefficient (CCC) of predicted and true numbers."""

import numpy as np

_NORMAL_QUANTILE = 1.96
_NEARLY_ONE = 1 - 1e-6  # Fisher's transformation is infinite at 1


def regression_scores(read: np.ndarray, true: np.ndarray) -> dict[str, float | None]:
    """Pearson's r, the RMSE and Lin's concordance correlation, where `true` is not NaN.

    >>> regression_scores(np.array([2.0, 4.0, 9.0]), np.array([1.0, 3.0, np.nan]))
    {'count': 2, 'r': 1.0, 'rmse': 1.0, 'ccc': 0.6666666666666666}
    """
    read, true = read[np.isfinite(true)], true[np.isfinite(true)]
    if not len(true):
        return {"count": 0, "r": None, "rmse": None, "ccc": None}
    covariance = np.cov(read, true, bias=True)[0, 1]
    squares = np.square(read - true).mean()
    varies = np.ptp(read) > 0 and np.ptp(true) > 0
    return {
        "count": len(true),
        "r": float(covariance / read.std() / true.std()) if varies else None,
        "rmse": float(np.sqrt(squares)),
        "ccc": float(concordance_parts(read, true).mean()) if np.ptp(true) else None,
    }


def concordance_parts(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """The CCC plus each clip's influence on it. Their spread gives its standard error.

    >>> float(concordance_parts(np.array([2.0, 4.0]), np.array([1.0, 3.0])).mean().round(3))
    0.667
    """
    centred, centred_true = predicted - predicted.mean(), true - true.mean()
    shift = predicted.mean() - true.mean()
    covariances = centred * centred_true
    denominators = centred**2 + centred_true**2 + shift**2 + 2 * shift * (centred - centred_true)
    if not denominators.mean() > 0:
        return np.zeros(len(true))
    ccc = 2 * covariances.mean() / denominators.mean()
    return ccc + (2 * covariances - ccc * denominators) / denominators.mean()


def concordance_interval(
    predicted: np.ndarray, true: np.ndarray, groups: np.ndarray
) -> tuple[float, float]:
    """A 95% interval for new speakers or sources, on Fisher's scale.

    Its variance is that between the groups, which a few of them may understate. So it is at least
    that of a correlation over as many independent cases as the clips are worth. For a number that
    is constant within each speaker, those are the speakers.
    """
    parts = concordance_parts(predicted, true)
    members = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(members)
    ccc = np.clip(parts.mean(), -_NEARLY_ONE, _NEARLY_ONE)
    others = np.square(sizes).sum() / len(true) - 1  # in a typical clip's group
    alike = max(_share_between(values, members) for values in (true, predicted - true)) ** 2
    cases = len(true) / (1 + alike * others)
    if cases <= 3:
        return -1.0, 1.0
    between = np.square(np.bincount(members, parts - parts.mean()) / len(true)).sum()
    error = np.sqrt(max(between / (1 - ccc**2) ** 2, 1 / (cases - 3)))
    low, high = np.tanh(np.arctanh(ccc) + np.array([-1, 1]) * _NORMAL_QUANTILE * error)
    return float(low), float(high)


def _share_between(values: np.ndarray, members: np.ndarray) -> float:
    """The share of the variance that lies between the groups."""
    sizes = np.bincount(members)
    if len(sizes) == len(values) or not values.var():
        return 0.0
    within = np.square(values - (np.bincount(members, values) / sizes)[members]).sum()
    return max(0.0, 1 - within / (len(values) - len(sizes)) / values.var(ddof=1))
