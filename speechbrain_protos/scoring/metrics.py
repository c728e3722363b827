"""The interval of a score, and the scores of embeddings and of axes. A task has its own."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

TARGET_PRIOR = 0.01  # of minDCF, with equal costs, as in VoxCeleb and SpeechBrain
_PAIRED_CLIPS, _PAIRED_CLASSES = 1_500, 300
GEOMETRY_CLASSES = 1_000  # all their pairs are compared


def class_means(embeddings: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    """[C, k], with zeros for a class that has no clips."""
    sums = embeddings.new_zeros(num_classes, embeddings.shape[1]).index_add_(0, labels, embeddings)
    return sums / labels.bincount(minlength=num_classes).clamp(min=1)[:, None]


def geometry(embeddings: Tensor, labels: Tensor, prototypes: Tensor | None) -> dict[str, float]:
    """How tight and how far apart the classes lie, in units that don't depend on the scale.

    `within_spread` is the RMS distance of a clip from its class's mean, over the RMS distance
    between class means. `between_angle` is the mean angle between class means, in degrees.
    `prototype_distance` is the mean distance from a clip to its fixed prototype, over the
    prototypes' mean length.
    """
    kept = torch.isin(labels, labels.unique()[:GEOMETRY_CLASSES])
    embeddings, labels = embeddings[kept], labels[kept]
    present, dense = labels.unique(return_inverse=True)
    means = class_means(embeddings, dense, len(present))
    figures = {}
    if len(present) > 1:
        within = (embeddings - means[dense]).square().sum(dim=1).mean()
        between = torch.pdist(means).square().mean().clamp(min=1e-12)
        chords = torch.pdist(normalize(means)).clamp(max=2)
        figures["within_spread"] = (within / between).sqrt().item()
        figures["between_angle"] = (2 * (chords / 2).asin()).rad2deg().mean().item()
    if prototypes is not None:
        distance = (embeddings - prototypes[labels]).norm(dim=1).mean()
        figures["prototype_distance"] = (distance / prototypes.norm(dim=1).mean()).item()
    return figures


def pair_eer(embeddings: Tensor, labels: Tensor) -> float | None:
    """The equal error rate of telling, by their cosine, whether two clips are of one class.

    It is over all pairs of a seeded sample of the clips. None if there is only one kind of pair.

    >>> pair_eer(torch.tensor([[1.0, 0], [2, 1], [0, 1]]), torch.tensor([0, 0, 1]))
    0.0
    """
    *_, same, cosines = _pairs(embeddings, labels)
    return verification_scores(same, cosines)["eer"] if 0 < same.sum() < len(same) else None


def pair_errors(embeddings: Tensor, labels: Tensor) -> np.ndarray | None:
    """Each clip's contribution to the pair EER. None if there is only one kind of pair."""
    first, second, same, cosines = _pairs(embeddings, labels)
    if not 0 < same.sum() < len(same):
        return None
    return trial_errors(first, second, same, cosines, len(labels))


def trial_errors(
    first: np.ndarray, second: np.ndarray, same: np.ndarray, cosines: np.ndarray, count: int
) -> np.ndarray:
    """The contribution of each of `count` clips to the EER of these pairs. Their mean is the EER.

    These are the EER's influence values, so their variance gives its standard error.
    """
    figures = verification_scores(same, cosines)
    false_alarms, misses, _ = error_rates(same, cosines)
    # An error of either kind moves the threshold too, by as much as the curve's slope says.
    ends = figures["eer"] * np.array([1, -1])
    gap = false_alarms - misses
    rise, fall = (np.ptp(np.interp(ends, gap, rate)) for rate in (false_alarms, misses))
    of_misses = rise / (rise + fall) if rise + fall else 0.5
    wrong = (cosines >= figures["threshold"]) != same
    parts = np.zeros(count)
    for kind, weight in ((same, of_misses), (~same, 1 - of_misses)):
        excess = weight * (wrong[kind] - wrong[kind].mean()) / kind.sum()
        for clips in (first[kind], second[kind]):
            parts += count * np.bincount(clips, excess, count)
    return figures["eer"] + parts


def _pairs(embeddings: Tensor, labels: Tensor) -> tuple[np.ndarray, ...]:
    """Each pair's two rows, whether they are of one class, and their cosine."""
    draw = np.random.default_rng(0)
    # From few enough classes that many pairs are of one class.
    classes = draw.permutation(labels.unique().numpy())[:_PAIRED_CLASSES]
    rows = draw.permutation(np.flatnonzero(np.isin(labels.numpy(), classes)))[:_PAIRED_CLIPS]
    points = normalize(embeddings[rows].float()).nan_to_num()
    sampled = labels[rows].numpy()
    first, second = np.triu_indices(len(rows), 1)
    cosines = (points @ points.T).numpy()[first, second]
    return rows[first], rows[second], sampled[first] == sampled[second], cosines


def error_rates(same: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rates of false alarms and of misses, at each threshold."""
    from sklearn.metrics import roc_curve  # slow to import

    false_alarms, hits, thresholds = roc_curve(same, scores, drop_intermediate=False)
    return false_alarms, 1 - hits, thresholds


def verification_scores(same: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """Compute the EER and SpeechBrain's minDCF. `min_dcf_normalised` divides by the prior.

    >>> verification_scores(np.array([1, 1, 0, 0]), np.array([0.9, 0.4, 0.6, 0.1]))["eer"]
    0.5
    """
    false_alarms, misses, thresholds = error_rates(same, scores)
    equal = 1 + np.abs(false_alarms - misses)[1:].argmin()  # the first threshold is infinite
    cost = float((TARGET_PRIOR * misses + (1 - TARGET_PRIOR) * false_alarms).min())
    return {
        "count": len(same),
        "eer": float(false_alarms[equal] + misses[equal]) / 2,
        "threshold": float(thresholds[equal : equal + 2].mean()),  # between two trials' scores
        "min_dcf": cost,
        "min_dcf_normalised": cost / TARGET_PRIOR,
    }
