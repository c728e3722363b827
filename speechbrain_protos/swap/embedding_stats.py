"""Statistics of a recipe's embeddings, to place a layout in them and to detect collapse."""

import math
from typing import Any

import torch
from torch import Tensor

from speechbrain_protos.factors.layout import stretched
from speechbrain_protos.losses.prototype import FACTOR_WEIGHT, look_rectified
from speechbrain_protos.runtime.factor_coding import Factor


def fitted_layout(
    layout: list[Factor], embeddings: Tensor, scaled_length: float | None
) -> tuple[list[Factor], dict[str, Any]]:
    """Fit the layout to the range of the first batch's embeddings, and return its weight too.

    `scaled_length` is that of the prototypes, if the user gave them a scale.
    """
    embeddings = embeddings.detach().nan_to_num(0.0, 0.0, 0.0)
    lengths = embeddings.norm(dim=1)
    is_normalised = len(embeddings.unique(dim=0)) > 1 and lengths.std() < 2e-3 * lengths.mean()
    usual = 2 * math.sqrt(len(layout))  # at which each axis has a standard deviation of 1
    length = scaled_length or (float(lengths.mean()) if is_normalised else usual)
    layout = stretched(layout, length, nonnegative=bool(look_rectified(embeddings)))
    return layout, {"factor_weight": FACTOR_WEIGHT * (usual / length) ** 2}


class CollapseCheck:
    """Checks one training epoch for collapsed embeddings. Only `problem` synchronises."""

    def __init__(self) -> None:
        self._is_alive: Tensor | bool = False  # for each unit
        self._class_sizes: Tensor | int = 0

    def add(self, embeddings: Tensor, labels: Tensor, num_classes: int) -> None:
        varies = embeddings.amax(dim=0) - embeddings.amin(dim=0) > 1e-4 * embeddings.abs().max()
        self._is_alive = self._is_alive | varies | (len(embeddings) == 1)
        sizes = torch.zeros(num_classes, device=labels.device)
        self._class_sizes = self._class_sizes + sizes.index_add(
            0, labels, sizes.new_ones(len(labels))
        )

    def problem(self, accuracy: float) -> str:
        """Return a warning if most units never varied and the accuracy is a constant answer's."""
        if not (isinstance(self._is_alive, Tensor) and isinstance(self._class_sizes, Tensor)):
            return ""
        dead, units = int((~self._is_alive).sum()), len(self._is_alive)
        chance = float(self._class_sizes.max() / self._class_sizes.sum())
        if 2 * dead < units or accuracy > chance + 0.05:
            return ""
        return (
            f"The embedding has collapsed: {dead} of its {units} units did not vary in a whole "
            f"epoch, and the training accuracy is {accuracy:.0%}. Start again in another "
            "output_folder, without --scale and --weight, or with a lower learning rate."
        )


def mean_length(prototypes: Tensor) -> float:
    return float(prototypes.nan_to_num().norm(dim=1).mean())
