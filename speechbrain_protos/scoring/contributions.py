"""How much each embedding dimension adds to each logit."""

import torch
from torch import Tensor

from speechbrain_protos.errors import InputError
from speechbrain_protos.prototypes.shapes import as_rows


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


def centred(relevances: Tensor) -> Tensor:
    """Γ minus its mean over the classes: a constant added to every logit changes nothing."""
    return relevances - relevances.mean(dim=-1, keepdim=True)


def dimension_shares(relevances: Tensor) -> Tensor:
    """Each dimension's share of a prediction, [B, k]. A row sums to 1."""
    return torch.nn.functional.normalize(centred(relevances).abs().sum(dim=-1), p=1, dim=-1)


def support_for(relevances: Tensor, answer: int) -> Tensor:
    """Each dimension's support for a class over its rivals, weighted by their probability.

    To first order, this is what the class's log odds would lose without that dimension.

    >>> support_for(torch.tensor([[1.0, 3.0], [4.0, 0.0]]), answer=0)
    tensor([-2.,  4.])
    """
    logits = relevances.sum(dim=0)
    logits[answer] = -torch.inf
    return relevances[:, answer] - relevances @ logits.softmax(dim=0)
