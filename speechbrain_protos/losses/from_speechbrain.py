"""Calling any `compute_cost`: ours, a user's, or one of SpeechBrain's own."""

import inspect
from collections.abc import Callable
from functools import cache

from speechbrain.nnet.losses import AngularMargin
from torch import Tensor, nn

from speechbrain_protos.distributed import unwrapped
from speechbrain_protos.errors import InputError


def call_cost(
    cost: Callable[..., Tensor],
    embeddings: Tensor,
    logits: Tensor,
    targets: Tensor,
    factors: Tensor | None = None,
) -> Tensor:
    """SpeechBrain's losses get `(predictions, labels)`, in the shapes of a stock recipe.

    An angular margin gets the classifier's cosines, and any other gets log-probabilities.

    >>> import torch
    >>> from speechbrain.nnet.losses import nll_loss
    >>> call_cost(nll_loss, torch.zeros(1, 8), torch.zeros(1, 2), torch.tensor([0]))
    tensor(0.6931)
    """
    plain = unwrapped(cost)
    if takes_embeddings(plain):
        return cost(embeddings, logits, targets, factors=factors)
    if isinstance(plain, nn.CrossEntropyLoss | nn.BCEWithLogitsLoss):
        return cost(logits, targets)
    if targets.is_floating_point():
        raise InputError(
            "SpeechBrain's losses take one class number a clip, and these targets are shares of "
            "the classes, as under mixup. Choose a compute_cost from speechbrain_protos.losses."
        )
    takes_cosines = isinstance(getattr(plain, "loss_fn", None), AngularMargin)
    predictions = logits if takes_cosines else logits.log_softmax(dim=1)
    return cost(predictions[:, None], targets.reshape(-1, 1))


def takes_embeddings(cost: object) -> bool:
    """Whether it is a module that is called as ours are."""
    return isinstance(cost, nn.Module) and _takes_factors(type(cost).forward)


@cache
def _takes_factors(forward: Callable[..., Tensor]) -> bool:
    arguments = inspect.getfullargspec(forward)
    return "factors" in arguments.args + arguments.kwonlyargs or bool(arguments.varkw)
