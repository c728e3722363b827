"""Fit a trained network's `NuisanceReader`.

A model that has learnt the class from a nuisance moves its embedding towards the classes that go
with each value. So the network estimates the nuisance by ridge regression, and undoes that shift.
The size of the correction is chosen on held-out speakers, with equal weight for each combination of
class and nuisance value.
"""

import logging
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from speechbrain_protos.data.ridge_cv import Vectors
from speechbrain_protos.lvq.functional import fit_temperature
from speechbrain_protos.model.network import Network
from speechbrain_protos.training.run import Run

logger = logging.getLogger(__name__)

_PENALTY = 0.3  # times the size of the encoder's vector, and the rows of each clip
_STRENGTHS = torch.linspace(0, 2.5, 26)


@torch.no_grad()
def solve_nuisance(
    run: Run,
    network: Network,
    sample: list[int],
    vectors_of: Callable[[int], Tensor],
    centres: Tensor,
) -> None:
    """Fit the `NuisanceReader`. `vectors_of` gives the vectors of a clip and its views."""
    nuisance, reader = run.factors.nuisance, network.nuisance
    assert reader is not None and run.factors.codes is not None
    labels, classes = run.data.labels, run.shape.num_classes
    codes = run.factors.codes[:, : run.shape.nuisance_dim]
    codes = codes.where(codes.isfinite(), nuisance.mean_code)

    rows = torch.cat([vectors_of(index) for index in sample])
    mean, std = rows.mean(dim=0), rows.std(dim=0, correction=0) + 1e-5
    targets = torch.cat([one_hot(labels, classes), codes], dim=1)
    vectors = Vectors(sample, lambda i: (vectors_of(i) - mean) / std, targets, run.data.groups)
    ridge = vectors.ridge(torch.eye(targets.shape[1]), balance=False)
    penalty = _PENALTY * rows.shape[1] * len(rows) / len(sample)
    weight, bias = (part[classes:] for part in ridge.solve(penalty))
    reader.weight.copy_(weight / std)
    reader.bias.copy_(bias - weight @ (mean / std))
    reader.mean_code.copy_(nuisance.mean_code)
    # An encoder that was trained has had `Nuisance` in its loss, and knows its clips too well for
    # any of them to be held out.
    if not network.encoder.frozen:
        return

    # How each code shifts the odds of the classes: for a plain column, P(class | value) − P(class).
    centred = codes[sample] - nuisance.mean_code
    gram = centred.T @ centred + torch.eye(centred.shape[1])
    shifts = torch.linalg.solve(gram, centred.T @ targets[sample, :classes])
    held, (answers,) = vectors.held_out(ridge, [penalty])
    scores = answers[:, :classes]
    bias_of_nuisance = (answers[:, classes:] - nuisance.mean_code) @ shifts
    weights = (
        nuisance.clip_weights(labels[held], codes[held]) / labels[held].bincount()[labels[held]]
    )
    weights *= len(held) / weights.sum()
    losses = [_loss(scores - s * bias_of_nuisance, labels[held], weights) for s in _STRENGTHS]
    strength = _STRENGTHS[torch.stack(losses).argmin()]
    logger.debug("The nuisance's effect is taken out %.1f times.", strength)
    reader.effect.copy_(strength * shifts @ centres.cpu())


def _loss(scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The weighted cross-entropy, at the best temperature."""
    temperature = fit_temperature(-scores, labels, weights)
    return weights @ cross_entropy(scores / temperature, labels, reduction="none")
