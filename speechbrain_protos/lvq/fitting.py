"""Fitting an LVQ head to a whole table at once."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from speechbrain_protos.lvq.functional import (
    activation_named,
    distances,
    relative_distance_loss,
    unit_trace,
)
from speechbrain_protos.lvq.head import LVQHead

_ROWS_AT_ONCE = 8_192
_SMALLEST_UNIT = 0.05  # of a feature's range; a rarely non-zero feature is not magnified past it


@torch.enable_grad()
def fit_head(
    head: LVQHead,
    points: Tensor,
    labels: Tensor,
    weights: Tensor,
    activation: str,
    slope: float,
    regularization: float,
    max_iter: int,
) -> int:
    """Run L-BFGS, with each row counted `weights` times, and return the number of iterations.

    It works on standardised features, so that their units don't decide where it starts or how
    fast it moves, and converts the result back.
    """
    size = float(weights.sum())
    centre = weights @ points / size
    deviations = (weights @ (points - centre).square() / size).sqrt()
    units = _units(points, deviations, each_its_own=head.q.requires_grad)
    standard = ((points - centre) / units).float()
    head.float().initialise(standard, labels, weights)
    start = unit_trace(head.q.detach().clone())
    shares = (one_hot(labels) * weights[:, None]).float()
    phi = activation_named(activation)

    def metric() -> Tensor:
        if head.q.ndim < 3:
            return head.q
        # Local distances compete with each other, so their traces must be 1 in the true units.
        true = torch.linalg.vector_norm(head.q * (units.min() / units).float(), dim=(1, 2))
        return head.q * (true.mean() / true)[:, None, None]

    def objective() -> Tensor:
        optimizer.zero_grad()
        drift = (unit_trace(head.q) - start).square().sum() * head.q.shape[-1]
        total = regularization * drift / (size * (len(head.q) if head.q.ndim == 3 else 1))
        if total.requires_grad:
            total.backward()
        for rows, batch_labels in zip(
            standard.split(_ROWS_AT_ONCE), shares.split(_ROWS_AT_ONCE), strict=True
        ):
            nearest = distances(rows, head.prototypes, metric())[:, head.members].amin(dim=2)
            loss = relative_distance_loss(nearest, batch_labels, phi, slope) * len(rows) / size
            loss.backward()
            total = total.detach() + loss.detach()
        return total

    learnt = [parameter for parameter in head.parameters() if parameter.requires_grad]
    optimizer = torch.optim.LBFGS(
        learnt, max_iter=max_iter, history_size=10, line_search_fn="strong_wolfe"
    )
    optimizer.step(objective)

    head.double()
    head.prototypes.data = head.prototypes.data * units + centre
    head.q.data = head.q.data * (units.min() / units)
    return max(1, optimizer.state[learnt[0]]["n_iter"])


def _units(points: Tensor, deviations: Tensor, each_its_own: bool) -> Tensor:
    spans = points.amax(dim=0) - points.amin(dim=0)
    units = deviations.maximum(_SMALLEST_UNIT * spans)
    widest = units.max() if spans.any() else units.new_ones(())
    return torch.where(spans > 0, units, widest) if each_its_own else widest.expand_as(units)
