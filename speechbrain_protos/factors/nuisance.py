"""Nuisances: attributes that correlate with the class in training, but must not decide it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from speechbrain_protos.corpora.cells import is_blank, is_number
from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.layout import read_column
from speechbrain_protos.prototypes.shapes import as_rows, as_shares
from speechbrain_protos.runtime.factor_coding import Factor, Value, encode, varies

_MOST_NUMBERED = 12  # a column with at most this many numbers is categorical
_MOST_VALUES = 256  # each takes a dimension
_MOST_WEIGHT = 10.0  # the cap on a clip's weight, so that one rare clip can't dominate a batch

Columns = Mapping[str, Sequence[Any]]
"""Each nuisance's value for each clip, by the nuisance's name. None or "" is a blank."""


class Nuisance(nn.Module):
    """Keeps a classifier from learning the class from a recorder, a site or a speaker's sex.

    In training it adds log P(class | nuisance) to the logits. The network then gains nothing by
    learning that itself, and prediction needs no value of the nuisance.

    Arguments
    ---------
    num_classes : int

    Example
    -------
    >>> labels, sites = torch.tensor([0, 0, 0, 1, 1, 1]), ["a", "a", "b", "b", "b", "a"]
    >>> nuisance = Nuisance(num_classes=2).fit(labels, {"site": sites})  # once, before training
    >>> codes = nuisance.code({"site": ["a", "b"]})  # for each batch
    >>> nuisance(torch.zeros(2, 2), codes).argmax(dim=1)
    tensor([0, 1])
    >>> usual, rare = nuisance.clip_weights(torch.tensor([0, 0]), codes)
    >>> bool(rare > usual)
    True
    """

    weight: Tensor  # with `bias`, a logistic regression from the codes to the class
    bias: Tensor
    mean_code: Tensor  # used for a missing value

    def __init__(self, num_classes: int):
        super().__init__()
        self.num_classes = num_classes
        self.factors: list[Factor] = []
        for name in ("weight", "bias", "mean_code"):  # `fit` always gives the same ones again
            self.register_buffer(name, torch.zeros(0), persistent=False)

    def fit(self, labels: Tensor | Sequence[int], columns: Columns) -> "Nuisance":
        """Fit how the nuisances predict the class. Pass training clips only."""
        self.factors = [nuisance_factor(name, cells) for name, cells in columns.items()]
        return self.fit_codes(torch.as_tensor(labels).reshape(-1), self.code(columns))

    def fit_codes(self, labels: Tensor, codes: Tensor) -> "Nuisance":
        """Like `fit`, for values that are already coded."""
        from sklearn.linear_model import LogisticRegression

        device = self.weight.device
        self.mean_code = codes.nanmean(dim=0).cpu()
        inputs = codes.cpu().where(codes.cpu().isfinite(), self.mean_code)
        # Balanced class weights make it model the nuisance's evidence, and not the class priors.
        model = LogisticRegression(C=3.0, class_weight="balanced", max_iter=500)
        model.fit(inputs.numpy(), labels.cpu().numpy())
        # A binary model scores class two.
        seen = torch.as_tensor(model.classes_[-len(model.coef_) :])
        self.weight = torch.zeros(self.num_classes, codes.shape[1])
        self.bias = torch.zeros(self.num_classes)
        self.weight[seen] = torch.tensor(model.coef_, dtype=torch.float32)
        self.bias[seen] = torch.tensor(model.intercept_, dtype=torch.float32)
        return self.to(device)

    def code(self, columns: Columns) -> Tensor:
        """[B, n] on the CPU, with NaN for a blank or a new value. Replicate it like the labels."""
        if not self.factors:
            raise InputError("Call the Nuisance's fit first, on the training clips.")
        values = {f.name: nuisance_values(f, columns[f.name]) for f in self.factors}
        return torch.tensor(encode(self.factors, values))

    def forward(self, logits: Tensor, codes: Tensor) -> Tensor:
        """The logits to train on. In evaluation they are returned as they are."""
        if not self.training:
            return logits
        return logits + self.evidence(codes).to(logits).reshape(logits.shape)

    def evidence(self, codes: Tensor) -> Tensor:
        """log [P(class | nuisance) / P(class)], as [B, C]."""
        codes = as_rows(codes, "codes").to(self.weight, non_blocking=True)
        scores = codes.where(codes.isfinite(), self.mean_code) @ self.weight.T + self.bias
        return scores.log_softmax(dim=1) + math.log(self.num_classes)

    def clip_weights(self, targets: Tensor, codes: Tensor) -> Tensor:
        """The `weights` for `PrototypeLoss` that balance the (class, nuisance) pairs.

        A pull that went by the usual pairings alone would teach the shortcut again.
        """
        ratios = self.evidence(codes).exp()
        shares = as_shares(targets, self.num_classes).to(ratios)
        return 1 / (shares * ratios).sum(dim=1).clamp(min=1 / _MOST_WEIGHT)


def nuisance_factor(name: str, cells: Sequence[Any]) -> Factor:
    """Make a nuisance's `Factor`: one-hot for categories, or one standardised number."""
    values = _read(name, cells)
    if not varies(values):
        raise InputError(
            f"The nuisance {name!r} is blank or the same throughout the training split, so it "
            "can't mislead the model. Leave it out."
        )
    if len(set(values) - {None}) <= _MOST_NUMBERED:
        values = _as_words(values)
    factor = Factor.fit(name, values, levels=3, continuous=True)
    if factor.width > _MOST_VALUES:
        raise InputError(
            f"The nuisance {name!r} has {factor.width} values, and the most is {_MOST_VALUES}. "
            "Give a coarser column, such as the site in place of the recording."
        )
    return factor.model_copy(update={"is_nuisance": True})


def nuisance_values(factor: Factor, cells: Sequence[Any]) -> list[Value]:
    """The cells of its column, as the factor codes them."""
    if factor.continuous:
        return _read(factor.name, cells, numeric=True)
    if all(map(is_number, factor.levels)):
        return _as_words(_read(factor.name, cells, numeric=True))
    return _read(factor.name, cells, numeric=False)


def _read(name: str, cells: Sequence[Any], numeric: bool | None = None) -> list[Value]:
    cells = cells.tolist() if hasattr(cells, "tolist") else cells
    if numeric is None and not all(is_blank(str(c or "")) or is_number(str(c)) for c in cells):
        numeric = False  # names such as 1, 2 and 2b
    return read_column(name, cells, [f"The value {cell!r}" for cell in cells], numeric)


def _as_words(values: list[Value]) -> list[Value]:
    return [f"{value:.12g}" if isinstance(value, float) else value for value in values]
