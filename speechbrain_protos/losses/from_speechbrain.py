"""One of SpeechBrain's own losses, as a run's `compute_cost`."""

import inspect
from collections.abc import Callable
from typing import Any

from speechbrain.nnet.losses import AngularMargin
from torch import Tensor, nn

from speechbrain_protos.errors import InputError
from speechbrain_protos.losses.base import Loss, Step


class SpeechBrainLoss(Loss):
    """Calls `cost(predictions, labels)`, in the shapes that a stock recipe gives it.

    An angular margin gets cosines, and any other loss gets log-probabilities.

    >>> import torch
    >>> from speechbrain.nnet.losses import nll_loss
    >>> SpeechBrainLoss(nll_loss)(torch.zeros(1, 8), torch.zeros(1, 2), torch.tensor([0]))
    tensor(0.6931)
    """

    def __init__(self, cost: Callable[..., Tensor]):
        super().__init__()
        self.cost = cost
        self.takes_cosines = isinstance(getattr(cost, "loss_fn", None), AngularMargin)

    @property
    def needs(self) -> dict[str, Any]:
        return {"head": "cosine", "cosine_scale": 1.0} if self.takes_cosines else {}

    def compute(self, step: Step) -> dict[str, Tensor]:
        if step.targets.is_floating_point():
            raise InputError(
                "SpeechBrain's losses take one label a clip. For mixup or several labels, choose a "
                "compute_cost from speechbrain_protos.losses."
            )
        predictions = step.logits if self.takes_cosines else step.logits.log_softmax(dim=1)
        return {"cost": self.cost(predictions[:, None], step.targets.reshape(-1, 1))}


def as_loss(cost: Any) -> nn.Module:
    """A YAML file's `compute_cost` as a module that takes embeddings, logits and targets."""
    if not callable(cost):
        raise InputError("Your loss must be a torch module, made with !new: in the YAML file.")
    if isinstance(cost, nn.Module):
        arguments = inspect.getfullargspec(cost.forward)
        if "factors" in arguments.args + arguments.kwonlyargs or arguments.varkw:
            return cost
    return SpeechBrainLoss(cost)
