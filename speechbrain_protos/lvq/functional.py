"""The mathematics of generalised matrix LVQ (Schneider, Biehl and Hammer, 2009)."""

from collections.abc import Callable

import torch
from torch import Tensor

from speechbrain_protos.errors import unknown_name

Activation = Callable[[Tensor], Tensor]
ACTIVATIONS: dict[str, Activation] = {
    "identity": torch.positive,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
}


def activation_named(name: str) -> Activation:
    if name not in ACTIVATIONS:
        raise unknown_name("activation", name, ACTIVATIONS)
    return ACTIVATIONS[name]


def unit_trace(q: Tensor) -> Tensor:
    """Scale Q (a diagonal [k], a matrix [r, k] or a stack [P, r, k]) so that trace(QᵀQ) = 1."""
    return q / torch.linalg.vector_norm(q, dim=(-2, -1) if q.ndim > 1 else -1, keepdim=True)


def distances(points: Tensor, prototypes: Tensor, q: Tensor) -> Tensor:
    """‖Q(x − w)‖² for points [B, k] and prototypes [P, k], as [B, P].

    >>> distances(torch.tensor([[3.0, 4.0]]), torch.zeros(1, 2), torch.ones(2))
    tensor([[25.]])
    """
    # Distances ignore the origin. Moving it here keeps the differences below from cancelling.
    centre = prototypes.detach().mean(dim=0)
    points, prototypes = points - centre, prototypes - centre
    if q.ndim == 3:
        projected = (points @ q.flatten(0, 1).T).unflatten(1, q.shape[:2])
        return (projected - torch.einsum("prk,pk->pr", q, prototypes)).square().sum(dim=2)
    x, w = (points * q, prototypes * q) if q.ndim == 1 else (points @ q.T, prototypes @ q.T)
    return (x.square().sum(1, keepdim=True) - 2 * x @ w.T + w.square().sum(1)).clamp(min=0)


def relative_distance_loss(
    class_distances: Tensor, shares: Tensor, activation: Activation, slope: float = 1.0
) -> Tensor:
    """Mean φ((d⁺ − d⁻) / (d⁺ + d⁻)), from the distance to each class's nearest prototype, [B, C].

    With soft labels each class takes its turn as the right one, weighted by its share.
    """
    nearest, which = class_distances.topk(2, dim=1, largest=False)
    classes = torch.arange(class_distances.shape[1], device=which.device)
    rival = torch.where(classes == which[:, :1], nearest[:, 1:], nearest[:, :1])
    total = class_distances + rival
    # Both distances are 0 where a point lies on prototypes of two classes.
    relative = (class_distances - rival) / total.masked_fill(total == 0, 1.0)
    return (shares * activation(slope * relative)).sum(dim=1).mean()


def class_centres(points: Tensor, weights: Tensor, count: int, seed: int) -> Tensor:
    """The mean of one class's points, or `count` k-means centres, repeated if points are few."""
    if count == 1:
        return (weights @ points / weights.sum())[None]
    from sklearn.cluster import KMeans  # slow to import
    from threadpoolctl import threadpool_limits

    k_means = KMeans(min(count, len(points.unique(dim=0))), n_init=3, random_state=seed % 2**32)
    with threadpool_limits(1):  # threads add in any order, and every rank must get the same centres
        centres = k_means.fit(points.numpy(), sample_weight=weights.numpy()).cluster_centers_
    return torch.from_numpy(centres)[torch.arange(count) % len(centres)]
