"""The loss of the GLVQ family."""

from typing import Any

from torch import Tensor

from speechbrain_protos.losses.base import Loss, Step
from speechbrain_protos.lvq.functional import activation_named, relative_distance_loss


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

    def __init__(self, activation: str = "identity", slope: float = 1.0):
        super().__init__()
        self.activation, self.slope = activation_named(activation), slope

    @property
    def needs(self) -> dict[str, Any]:
        return {"head": "gmlvq"}  # or any of its family

    def compute(self, step: Step) -> dict[str, Tensor]:
        loss = relative_distance_loss(-step.logits, step.shares, self.activation, self.slope)
        return {"lvq": loss}
