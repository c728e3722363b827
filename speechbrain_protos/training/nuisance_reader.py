"""Fit the layer that reads a nuisance's named dimensions from the encoder's vector."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from speechbrain_protos.data.ridge_cv import Vectors
from speechbrain_protos.training.run import Run

_PENALTY = 0.3  # times the size of the encoder's vector, and the rows of each clip


@torch.no_grad()
def solve_nuisance(
    run: Run, reader: nn.Linear, sample: list[int], vectors_of: Callable[[int], Tensor]
) -> None:
    """Fit `reader` by ridge regression. `vectors_of` gives the vectors of a clip and its views."""
    assert run.factors.codes is not None
    codes = run.factors.codes[:, : run.space.nuisance_dim]
    codes = codes.where(codes.isfinite(), run.factors.nuisance.mean_code)

    rows = torch.cat([vectors_of(index) for index in sample])
    mean, std = rows.mean(dim=0), rows.std(dim=0, correction=0) + 1e-5
    vectors = Vectors(sample, lambda i: (vectors_of(i) - mean) / std, codes, run.data.groups)
    ridge = vectors.ridge(torch.eye(codes.shape[1]), balance=False)
    weight, bias = ridge.solve(_PENALTY * rows.shape[1] * len(rows) / len(sample))
    reader.weight.copy_(weight / std)
    reader.bias.copy_(bias - weight @ (mean / std))
