"""Taking a nuisance's effect out of the table of vectors, and reading its value in a vector."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from speechbrain_protos.data.vectors import ClipVectors
from speechbrain_protos.factors.nuisance import nuisance_factor
from speechbrain_protos.factors.table import FactorTable
from speechbrain_protos.model.ridge import SufficientStatistics, mean_and_std, regression
from speechbrain_protos.prototypes.shapes import as_shares
from speechbrain_protos.runtime.factor_coding import Factor
from speechbrain_protos.tasks.base import Task

_PENALTY = 0.1  # keeps the regression solvable, since one-hot codes sum to 1
_CLASS_PENALTY = 1e-3  # the same for the classes, which are to be fitted in full
_READER_PENALTY = 0.3  # times the size of the encoder's vector, and the rows of each clip
# If the class explains this share of a code's variance, all of the code's effect is removed.
_CONFOUNDED = 0.1


class NuisanceShift(NamedTuple):
    """How far the nuisance moves each clip's vector, under an additive model.

    The model is `vector = labels @ classes + code @ directions`. The directions are fitted on what
    the labels leave of the codes, so they hold nothing of the class, however strongly the two go
    together.

    Example
    -------
    >>> from speechbrain_protos.tasks import OneLabel
    >>> labels = torch.tensor([0, 0, 0, 1, 1, 1] * 50)
    >>> codes = torch.tensor([0.0, 0, 0, 1, 1, 0] * 50)[:, None]
    >>> vectors = labels[:, None] + 10 * codes
    >>> shift = NuisanceShift.fit(OneLabel("ab"), codes, labels, range(300), vectors)
    >>> shifted = vectors - shift.of(range(300))
    >>> round(float(shifted[3] - shifted[0]), 1)  # 11 before
    1.0
    """

    codes: Tensor  # [N, n], by clip index, less their mean in training
    directions: Tensor  # [n, D]

    @classmethod
    def fit(
        cls, task: Task, codes: Tensor, labels: Tensor, train: Sequence[int], vectors: Tensor
    ) -> "NuisanceShift":
        """Fit on the `vectors` of the clips in `train`. `codes` has NaN for a blank."""
        train = list(train)
        expected = _expected_codes(task, codes, labels, train)
        codes = codes.where(codes.isfinite(), expected)
        centred = codes - codes[train].mean(dim=0)
        within = (codes - expected)[train]
        directions = regression(within, vectors - vectors.mean(dim=0), _PENALTY)[0].T
        # A nuisance that is unrelated to the class is kept, so the network learns to ignore it.
        total = centred[train].square().sum(dim=0).clamp(min=1e-12)
        explained = 1 - within.square().sum(dim=0) / total
        return cls(centred * (explained / _CONFOUNDED).clamp(0, 1), directions)

    def of(self, indices: Sequence[int]) -> Tensor:
        """The shifts of these clips, [clips, D]."""
        return self.codes[list(indices)] @ self.directions


def remove_nuisance(vectors: ClipVectors, codes: Tensor, train: Sequence[int]) -> NuisanceShift:
    """Fit the shift of these codes, so that whatever is fitted from `vectors` ignores them."""
    examples = vectors.examples
    means = torch.stack([vectors.to_fit(index).mean(dim=0) for index in train])
    shift = NuisanceShift.fit(examples.task, codes, examples.labels, train, means)
    if isinstance(vectors.shift, NuisanceShift):
        shift = NuisanceShift(
            torch.cat([vectors.shift.codes, shift.codes], dim=1),
            torch.cat([vectors.shift.directions, shift.directions]),
        )
    vectors.shift = shift
    return shift


@torch.no_grad()
def store_nuisance(vectors: ClipVectors, codes: Tensor, train: Sequence[int]) -> None:
    """Once the encoder is final, have the table and the network allow for any nuisance.

    `codes` are every clip's named dimensions, of which the nuisance's come first.
    """
    reader = vectors.network.nuisance
    if reader is None:
        return
    codes = codes[:, : reader.out_features]
    if vectors.shift is None:  # the encoder was trained, so its vectors are only now known
        remove_nuisance(vectors, codes, train)
    codes = codes[list(train)]

    copies = [vectors.with_views(index) for index in train]
    rows = torch.cat(copies)
    counts = torch.tensor(list(map(len, copies)))
    targets = codes.where(codes.isfinite(), codes.nanmean(dim=0)).repeat_interleave(counts, dim=0)
    mean, std = mean_and_std(rows)
    penalty = _READER_PENALTY * rows.shape[1] * len(rows) / len(train)
    weight, bias = regression((rows - mean) / std, targets, penalty)
    reader.weight.copy_(weight / std)
    reader.bias.copy_(bias - weight @ (mean / std))


def with_shift(
    sums: SufficientStatistics, vectors: ClipVectors, codes: Tensor
) -> SufficientStatistics:
    """Note what was subtracted, for `teach`. `codes` are the training clips' named dimensions.

    A direction is the mean sound of a site or a speaker, so it is not stored with the model.
    """
    if not isinstance(vectors.shift, NuisanceShift):
        return sums
    directions = vectors.shift.directions
    return sums._replace(
        mean_code=codes[:, : len(directions)].nanmean(dim=0), directions=directions
    )


@torch.no_grad()
def remove_from_new_clips(
    vectors: ClipVectors,
    sums: SufficientStatistics,
    known: Sequence[Factor],
    asked: Sequence[str],
    table: FactorTable,
) -> list[str]:
    """Remove the nuisances that a model knows, and then any `asked` columns, from new clips.

    Where the table does not give a known one, the model's own reading of it stands in.
    Returns the names of the known ones that were removed.
    """
    reader = vectors.network.nuisance
    everyone = range(len(table.rows))
    factors = []
    if reader is not None and sums.mean_code is not None and sums.directions is not None:
        factors = [factor for factor in known if factor.is_nuisance]
        codes = table.codes(factors)
        codes = codes.where(codes.isfinite(), reader(vectors.plain(everyone)))
        vectors.shift = NuisanceShift(codes - sums.mean_code, sums.directions)
    removed = [factor.name for factor in factors]
    others = [nuisance_factor(table, name) for name in asked if name not in removed]
    if others:
        remove_nuisance(vectors, table.codes(others), everyone)
    return removed


def _expected_codes(task: Task, codes: Tensor, labels: Tensor, train: list[int]) -> Tensor:
    """Each clip's code, as a regression on its labels would have it."""
    labels = labels.nan_to_num()  # a missing number counts as the mean
    shares = as_shares(labels[train], len(task.names))
    is_known = codes[train].isfinite().T
    expected = torch.empty_like(codes)
    for known in is_known.unique(dim=0):  # each nuisance has its own blanks
        columns = (is_known == known).all(dim=1)
        weight, bias = regression(shares[known], codes[train][known][:, columns], _CLASS_PENALTY)
        expected[:, columns] = bias + (labels @ weight.T if labels.ndim > 1 else weight.T[labels])
    return expected
