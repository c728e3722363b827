"""Nuisances: attributes that correlate with the class in training, but must not decide it."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from speechbrain_protos.corpora.cells import column_name, is_blank, is_number
from speechbrain_protos.distributed import to_device
from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.factors.table import FactorTable, as_words
from speechbrain_protos.losses.base import Loss, Step, named_terms
from speechbrain_protos.prototypes.shapes import as_rows, as_shares
from speechbrain_protos.runtime.factor_coding import Factor, varies
from speechbrain_protos.tasks import task_of_labels
from speechbrain_protos.tasks.base import Task
from speechbrain_protos.tasks.classes import ClassTask
from speechbrain_protos.tasks.one_label import OneLabel

_MAX_WEIGHT = 10.0  # the cap on a clip's weight, so that one rare clip can't dominate a batch
_MAX_NUMBERED = 12  # a nuisance with at most this many numbers is categorical
_MAX_NUISANCE_VALUES = 256  # each takes a dimension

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
        self.task: ClassTask = OneLabel()
        self.factors: list[Factor] = []
        for name in ("weight", "bias", "mean_code"):  # `fit` always gives the same ones again
            self.register_buffer(name, torch.zeros(0), persistent=False)

    def fit(self, labels: Tensor | Sequence[int], columns: Columns) -> "Nuisance":
        """Fit how the nuisances predict the class. Pass training clips only.

        `labels` are the classes' numbers, or [N, C] with a 1 for each class that is present.
        """
        task, encoded = task_of_labels(torch.as_tensor(labels), self.num_classes)
        return self.fit_table(task, encoded, _table(columns), list(columns))

    def fit_table(
        self, task: Task, labels: Tensor, table: FactorTable, names: Sequence[str]
    ) -> "Nuisance":
        """Like `fit`, for these columns of a table."""
        self.factors = [nuisance_factor(table, name) for name in names]
        if not task.has_classes:  # then it is only taken out of the encoder's vectors
            return self
        self.task = task = task.for_classes()
        codes = table.codes(self.factors)
        device = self.weight.device
        self.mean_code = codes.nanmean(dim=0)
        inputs = codes.where(codes.isfinite(), self.mean_code)
        # Balanced class weights make it model the nuisance's evidence, and not the class priors.
        options = {"C": 3.0, "class_weight": "balanced", "max_iter": 500}
        rows = torch.tensor(task.fit_logistic(inputs.numpy(), labels.cpu().numpy(), **options))
        self.weight = rows[:, :-1].float()
        self.bias = rows[:, -1].float()
        return self.to(device)

    def code(self, columns: Columns) -> Tensor:
        """[B, n] on the CPU, with NaN for a blank or a new value. Replicate it like the labels."""
        if not self.factors:
            raise InputError("Call the Nuisance's fit first, on the training clips.")
        return _table({f.name: columns[f.name] for f in self.factors}).codes(self.factors)

    def forward(self, logits: Tensor, codes: Tensor) -> Tensor:
        """The logits to train on. In evaluation they are returned as they are."""
        if not self.training:
            return logits
        return logits + self.evidence(codes).to(logits).reshape(logits.shape)

    def evidence(self, codes: Tensor) -> Tensor:
        """log [P(class | nuisance) / P(class)], as [B, C]."""
        return self.task.evidence(self._logits(codes))[0]

    def clip_weights(self, targets: Tensor, codes: Tensor) -> Tensor:
        """The `weights` for `PrototypeLoss` that balance the (class, nuisance) pairs.

        A pull that went by the usual pairings alone would teach the shortcut again.
        """
        ratios = self.task.evidence(self._logits(codes))[1]
        shares = as_shares(targets, self.num_classes).to(ratios)
        # The mean ratio of a clip's classes, or 1 if it has none
        excess = (shares * (ratios - 1)).sum(dim=1) / shares.sum(dim=1).clamp(min=1)
        return 1 / (1 + excess).clamp(min=1 / _MAX_WEIGHT)

    def _logits(self, codes: Tensor) -> Tensor:
        codes = to_device(as_rows(codes, "codes"), self.weight.device, dtype=self.weight.dtype)
        return codes.where(codes.isfinite(), self.mean_code) @ self.weight.T + self.bias


class NuisanceLoss(Loss):
    """Another loss, on logits and with weights that a `Nuisance` has adjusted.

    It keeps a trained encoder, or named factors, from teaching the nuisance to the classifier. The
    first `nuisance_dim` columns of `factors` are its codes. A run fits `nuisance` before training.

    >>> from speechbrain_protos.losses import CrossEntropyLoss
    >>> loss = NuisanceLoss(CrossEntropyLoss(), num_classes=2, nuisance_dim=2).eval()
    >>> loss(torch.zeros(1, 4), torch.zeros(1, 2), torch.tensor([0]), factors=torch.eye(2)[:1])
    tensor(0.6931)
    """

    def __init__(self, loss: nn.Module, num_classes: int, nuisance_dim: int):
        super().__init__()
        self.loss, self.nuisance_dim = loss, nuisance_dim
        self.nuisance = Nuisance(num_classes)

    def use(self, nuisance: Nuisance) -> None:
        self.nuisance = nuisance
        self.task = nuisance.task

    def compute(self, step: Step) -> dict[str, Tensor]:
        assert step.factors is not None
        codes, others = step.factors.tensor_split([self.nuisance_dim], dim=1)
        # The nuisance's own dimensions are solved after training, so nothing pulls on them.
        factors = torch.cat([torch.full_like(codes, torch.nan), others], dim=1)
        logits = step.logits
        weights = None
        if self.training:
            logits = self.nuisance(logits, codes)
            weights = self.nuisance.clip_weights(step.targets, codes)
        return named_terms(self.loss, step.embeddings, logits, step.targets, factors, weights)


def nuisance_factor(table: FactorTable, name: str) -> Factor:
    """Fit a nuisance's coding: one-hot for categories, or one standardised number."""
    if name not in table.keys:
        known = dict.fromkeys(map(column_name, table.keys))
        raise unknown_name("column for --nuisance", name, known or ["(the data has none)"])
    texts = (str(cell or "") for cell in table.cells(name))
    # A single word makes names of all the cells, as in 1, 2 and 2b.
    values = table.read(name, numeric=all(is_blank(t) or is_number(t) for t in texts))
    if not varies(values):
        raise InputError(
            f"The nuisance {name!r} is blank or the same throughout the training split, so it "
            "can't mislead the model. Leave it out."
        )
    if len(set(values) - {None}) <= _MAX_NUMBERED:
        values = as_words(values)
    factor = Factor.fit(name, values, levels=3, continuous=True)
    if factor.width > _MAX_NUISANCE_VALUES:
        raise InputError(
            f"The nuisance {name!r} has {factor.width} values, and the most is "
            f"{_MAX_NUISANCE_VALUES}. Give a coarser column, such as the site in place of the "
            "recording."
        )
    return factor.model_copy(update={"is_nuisance": True})


def _table(columns: Columns) -> FactorTable:
    cells = (c.tolist() if hasattr(c, "tolist") else c for c in columns.values())
    rows = zip(*cells, strict=True)
    return FactorTable.of_items([dict(zip(columns, row, strict=True)) for row in rows])
