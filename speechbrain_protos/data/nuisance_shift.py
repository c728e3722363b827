"""Taking a nuisance's effect out of a frozen encoder's training vectors."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

_PENALTY = 0.1  # keeps the regression solvable, since one-hot codes sum to 1
# If the class explains this share of a code's variance, all of the code's effect is removed.
_CONFOUNDED = 0.1


class NuisanceShift(NamedTuple):
    """How far the nuisance moves each clip's vector, under an additive model.

    The model is `vector = class mean + code @ directions`. The directions are fitted within the
    classes, so they hold nothing of the class, however strongly the two go together.

    Example
    -------
    >>> labels = torch.tensor([0, 0, 0, 1, 1, 1] * 50)
    >>> codes = torch.tensor([0.0, 0, 0, 1, 1, 0] * 50)[:, None]
    >>> vectors = labels[:, None] + 10 * codes
    >>> shift = NuisanceShift.fit(codes, labels, range(300), vectors)
    >>> shifted = vectors - shift.of(range(300))
    >>> round(float(shifted[3] - shifted[0]), 1)  # 11 before
    1.0
    """

    codes: Tensor  # [N, n], by clip index
    directions: Tensor  # [n, D]

    @classmethod
    def fit(
        cls, codes: Tensor, labels: Tensor, train: Sequence[int], vectors: Tensor
    ) -> "NuisanceShift":
        """Fit on the `vectors` of the clips in `train`. `codes` has NaN for a blank."""
        train, is_known = list(train), codes.isfinite()
        members = one_hot(labels).float()[train].T
        counts = members @ is_known[train].float()
        class_means = members @ codes[train].nan_to_num() / counts
        class_means = class_means.where(counts > 0, codes[train].nanmean(dim=0))
        codes = codes.where(is_known, class_means[labels])
        centred, within = codes - codes[train].mean(dim=0), (codes - class_means[labels])[train]

        gram = within.T @ within + _PENALTY * torch.eye(codes.shape[1])
        directions = torch.linalg.solve(gram, within.T @ (vectors - vectors.mean(dim=0)))
        # A nuisance that is unrelated to the class is kept, so the network learns to ignore it.
        total = centred[train].square().sum(dim=0).clamp(min=1e-12)
        explained = 1 - within.square().sum(dim=0) / total
        return cls(centred * (explained / _CONFOUNDED).clamp(0, 1), directions)

    def of(self, indices: Sequence[int]) -> Tensor:
        """The shifts of these clips, [clips, D]."""
        return self.codes[list(indices)] @ self.directions
