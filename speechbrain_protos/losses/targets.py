"""The pull towards a clip's own numbers, where there is no class."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from speechbrain_protos.errors import InputError
from speechbrain_protos.losses.base import Loss
from speechbrain_protos.needs import NUMBERS
from speechbrain_protos.prototypes.shapes import as_rows

_QUADRATIC_WITHIN = 0.1  # standard deviations


class TargetLoss(Loss):
    """The smoothed absolute error of predicted numbers. A target that is NaN is left out.

    With a `TargetHead`, the predictions are the embedding's first dimensions, and so a clip's
    prototype is its own numbers. A run standardises them. In a loop of your own, do so yourself,
    and call it as `loss(predictions, targets)`.

    >>> import torch
    >>> TargetLoss()(torch.zeros(1, 2), torch.tensor([[2.05, torch.nan]]))
    tensor(1.)
    """

    name = "prototypes"
    needs = (NUMBERS,)
    rules_out: Mapping[str, str] = {}
    reads_embeddings = False

    def __init__(self) -> None:
        super().__init__()

    def terms(
        self, embeddings: Tensor, logits: Tensor, targets: Tensor, **_: Any
    ) -> dict[str, Tensor]:
        predictions = as_rows(logits, "predictions")
        if len(targets) != len(predictions) or targets.numel() != predictions.numel():
            raise InputError(
                f"The predictions have shape {list(predictions.shape)}, but their targets "
                f"{list(targets.shape)}. Give one number for each clip and target."
            )
        targets = targets.reshape(predictions.shape).to(predictions)
        errors = smooth_l1_loss(
            predictions, targets.nan_to_num(), reduction="none", beta=_QUADRATIC_WITHIN
        )
        error = (errors * ~targets.isnan()).mean()
        self.last_terms = {"prototype": error.detach()}
        return {"prototype": error}
