"""How much each embedding dimension adds to each logit."""

import torch
from torch import Tensor

from speechbrain_protos.errors import InputError
from speechbrain_protos.prototypes.shapes import as_rows
from speechbrain_protos.tasks.base import Task


def relevance(embeddings: Tensor, weight: Tensor) -> Tensor:
    """The relevance matrices Γ[b, j, c] = z[b, j] · W[c, j]. Column c sums to the logit of class c.

    `weight` is the [C, k] weight of a linear classifier with no bias.

    >>> relevance(torch.tensor([[1.0, 2.0]]), torch.tensor([[3.0, 4.0]]))
    tensor([[[3.],
             [8.]]])
    """
    embeddings = as_rows(embeddings, "embeddings")
    if weight.ndim != 2 or weight.shape[1] != embeddings.shape[1]:
        raise InputError(
            f"weight must have torch's shape [C, k] with k = {embeddings.shape[1]}, "
            f"not {list(weight.shape)}."
        )
    return embeddings[:, :, None] * weight.T


def dimension_shares(task: Task, relevances: Tensor) -> Tensor:
    """Each dimension's share of a prediction, [B, k]. A row sums to 1."""
    return torch.nn.functional.normalize(task.centred(relevances).abs().sum(dim=-1), p=1, dim=-1)


def support_for(task: Task, relevances: Tensor, answer: int) -> Tensor:
    """What a class's log odds would lose without each dimension, to first order.

    >>> from speechbrain_protos.tasks import OneLabel
    >>> support_for(OneLabel(), torch.tensor([[1.0, 3.0], [4.0, 0.0]]), answer=0)
    tensor([-2.,  4.])
    """
    return relevances @ torch.func.grad(task.for_classes().log_odds)(relevances.sum(dim=0), answer)
