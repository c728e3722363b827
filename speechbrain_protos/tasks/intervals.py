"""The interval of a score that is a share, such as the accuracy."""

import numpy as np

_PRIOR_CORRELATION, _PRIOR_GROUPS = 0.1, 3


def interval(parts: np.ndarray, groups: np.ndarray) -> dict[str, float]:
    """A 95% interval for a score on new speakers or sources, by Korn and Graubard's method.

    The score is the mean of `parts`, such as whether each clip is right, and lies from 0 to 1.

    It is Clopper and Pearson's, for as many independent clips as would give the variance that is
    seen between the groups. Two or three groups say little about that variance, so it is pooled
    with a prior one, in which a group's clips are correlated.

    >>> interval(np.arange(100) < 90, groups=np.arange(100))
    {'ci_low': 0.8238, 'ci_high': 0.951}
    """
    from scipy import stats

    members = np.unique(groups, return_inverse=True)[1]
    count = len(parts)
    clusters = members.max() + 1
    score = round(float(parts.mean()), 9)
    residuals = np.square(np.bincount(members, parts - score)).sum()
    mates = np.square(np.bincount(members)).sum() / count - 1  # others in a typical clip's group
    effect = 1 + _PRIOR_CORRELATION * mates
    seen = clusters - 1
    if seen and 0 < score < 1:
        observed = residuals / (count * score * (1 - score)) * (1 - 1 / count) * clusters / seen
        effect = (_PRIOR_GROUPS * effect + seen * observed) / (_PRIOR_GROUPS + seen)
    quantiles = stats.t.isf(0.025, np.array([count - 1, seen]) + _PRIOR_GROUPS)
    worth = count / max(1.0, effect) * (quantiles[0] / quantiles[1]) ** 2
    right = worth * score
    wrong = worth * (1 - score)
    low = stats.beta.ppf(0.025, right, wrong + 1) if right else 0
    high = stats.beta.isf(0.025, right + 1, wrong) if wrong else 1
    return {"ci_low": round(float(low), 4), "ci_high": round(float(high), 4)}
