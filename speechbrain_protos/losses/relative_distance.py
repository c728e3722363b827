"""The loss of the GLVQ family."""

import warnings
from collections.abc import Mapping

from torch import Tensor

from speechbrain_protos.errors import InputError
from speechbrain_protos.losses.base import Loss, Step
from speechbrain_protos.lvq.functional import activation_named, relative_distance_loss
from speechbrain_protos.needs import LOG_PROBABILITIES


class RelativeDistanceLoss(Loss):
    """φ((d⁺ − d⁻) / (d⁺ + d⁻)), for the logits of an `LVQHead`, which are minus the distances.

    Arguments
    ---------
    activation : str
        φ: "identity", "sigmoid" or "relu".
    slope : float
        Multiplies φ's argument.

    Example
    -------
    >>> import torch
    >>> logits = -torch.tensor([[1.0, 3.0]])
    >>> RelativeDistanceLoss("identity")(torch.zeros(1, 8), logits, torch.tensor([0]))
    tensor(-0.5000)
    """

    rules_out: Mapping[str, str] = {
        **Loss.rules_out,
        LOG_PROBABILITIES: "LVQ's are distances. Choose another objective, or freeze the encoder",
    }
    reads_embeddings = False
    needs_classifier = "LVQHead"

    def __init__(self, activation: str = "identity", slope: float = 1.0):
        super().__init__()
        self.activation = activation_named(activation)
        self.slope = slope

    def logits_of(self, predictions: Tensor) -> Tensor:
        if predictions.max() > 0:
            raise InputError(
                "RelativeDistanceLoss takes minus the distances, and these predictions are not. "
                "Make the classifier a speechbrain_protos.lvq.LVQHead."
            )
        if predictions.logsumexp(dim=1).abs().max() < 1e-5:
            warnings.warn(
                "RelativeDistanceLoss got log-probabilities in place of distances. For LVQ's own "
                "loss, make the recipe's softmax `!new:torch.nn.Identity`.",
                stacklevel=1,
            )
        return predictions

    def compute(self, step: Step) -> dict[str, Tensor]:
        loss = relative_distance_loss(-step.logits, step.shares, self.activation, self.slope)
        return {"lvq": loss}
