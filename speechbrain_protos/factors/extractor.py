"""A layout as a prototype extractor, for a recipe's own `compute_objectives`."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import Any

import torch
from speechbrain.dataio.encoder import CategoricalEncoder
from torch import Tensor, nn

from speechbrain_protos.factors.layout import Layout, check_room, class_codes, stretched
from speechbrain_protos.prototypes import ClassPrototypes
from speechbrain_protos.prototypes.shapes import as_rows, as_shares
from speechbrain_protos.runtime.factor_coding import Factor, read_axes


class LayoutPrototypes(nn.Module):
    """A layout's axes and groups in the first dimensions, and class prototypes in the rest.

    Arguments
    ---------
    layout : str or dict
        The table's file, or a mapping from class to row.
    labels : list of str or CategoricalEncoder
        The classes, as the recipe numbers them. An encoder may be filled until the first call.
    dim : int
        The embedding size k.
    scale : float, optional
        The length of the class prototypes, as in `ClassPrototypes`. If it is given, the layout's
        part is about half as long. By default each axis has a standard deviation of 1.

    Example
    -------
    >>> layout = {"calm": {"arousal": 1}, "angry": {"arousal": 5}}
    >>> prototypes = LayoutPrototypes(layout, ["angry", "calm"], dim=8)
    >>> prototypes.read(prototypes(torch.tensor([[1.0, 0.0], [0.5, 0.5]])))
    {'arousal': tensor([5., 3.])}
    """

    def __init__(
        self,
        layout: str | PathLike | Mapping[str, Mapping[str, Any]],
        labels: Sequence[str] | CategoricalEncoder,
        dim: int,
        scale: float | None = None,
    ):
        super().__init__()
        self.layout = Layout(layout)
        self.labels = labels
        self.dim = dim
        self.scale = scale

    @cached_property
    def _placed(self) -> tuple[list[Factor], Tensor]:
        labels = self.labels
        if isinstance(labels, CategoricalEncoder):
            labels = [labels.ind2lab[index] for index in range(len(labels))]
        names = list(map(str, labels))
        factors = self.layout.factors(names)
        if self.scale is not None:
            factors = stretched(factors, self.scale, nonnegative=False)
        places = class_codes(factors, names)
        self.factor_dim = places.shape[1]
        class_dim = self.dim - self.factor_dim
        check_room(factors, class_dim)
        classes = ClassPrototypes(len(names), class_dim, scale=self.scale, labels=names)
        return factors, torch.cat([places, classes.codes], dim=1)

    def forward(self, targets: Tensor, *, factors: Tensor | None = None) -> Tensor:
        """Return the prototypes, with NaN where the layout leaves a target's class free."""
        shares = as_shares(targets, len(self._placed[1]))
        codes = self._placed[1].to(shares)
        self._placed = self._placed[0], codes
        with torch.autocast(shares.device.type, enabled=False):
            is_free = shares @ codes.isnan().to(shares) > 0
            return (shares @ codes.nan_to_num()).masked_fill(is_free, torch.nan)

    def read(self, embeddings: Tensor) -> dict[str, Tensor]:
        """Each axis's value for each embedding, in the layout's units."""
        axes = read_axes(self._placed[0], as_rows(embeddings, "embeddings").numpy(force=True))
        return {name: torch.tensor(values).float() for name, values in axes.items()}
