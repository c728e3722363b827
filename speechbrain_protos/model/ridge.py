"""Ridge regression onto fixed prototypes, from sufficient statistics that clips can be added to.

A clip belongs at the sum of its classes' prototypes, so one with no class belongs at the origin.
The ridge objective, `teach`, the detector and every other regression use this solver.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from speechbrain_protos.prototypes.shapes import as_shares

if TYPE_CHECKING:
    from speechbrain_protos.model.network import Network

_MAX_OVERSHOOT = 1.5
_BIAS_INPUT = 10.0  # a large constant input keeps the bias almost unpenalised


def with_bias_input(vectors: Tensor) -> Tensor:
    """Append the constant input for the bias: [B, D] to [B, D + 1]."""
    return pad(vectors, (0, 1), value=_BIAS_INPUT)


def mean_and_std(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """What standardises each dimension, even a constant one."""
    return vectors.mean(dim=0), vectors.std(dim=0, correction=0) + 1e-5


class SufficientStatistics(NamedTuple):
    """The sufficient statistics of the inputs X and their label matrix Y."""

    root: Tensor  # R, with RᵀR = XᵀX
    totals: Tensor  # YᵀX
    counts: Tensor  # the sum of each column of Y
    # With a layout: each class's mean target, NaN where it is free; and Xᵀ(target − that mean).
    places: Tensor | None = None
    offsets: Tensor | None = None
    learnt: Tensor | None = None  # an ID for each recording in the sums, so that none counts twice
    # If (codes − mean_code) @ directions was subtracted from the clips' vectors, these two.
    mean_code: Tensor | None = None
    directions: Tensor | None = None

    @classmethod
    def empty(cls, width: int) -> "SufficientStatistics":
        rows = torch.zeros(0, width + 1).double()
        return cls(rows, rows, rows[:, 0])

    def joined(
        self, batches: Iterable[tuple[Tensor, Tensor]], num_classes: int
    ) -> "SufficientStatistics":
        """Add batches of standardised vectors and their labels, in bounded memory."""
        sums = self
        for vectors, labels in batches:
            rows = with_bias_input(vectors.double())
            sums = sums.with_rows(rows, as_shares(labels, num_classes))
            if len(sums.root) > 2 * rows.shape[1] + 1_024:
                sums = sums.compact()
        return sums

    def with_rows(
        self, rows: Tensor, labels: Tensor, weights: Tensor | None = None
    ) -> "SufficientStatistics":
        """Add rows and their label matrix, which may have columns for new classes."""
        labels = labels.to(rows)
        root = rows
        if weights is not None:
            labels = labels * weights[:, None]
            root = (rows * weights.sqrt()[:, None])[weights > 0]
        new_classes = labels.shape[1] - len(self.counts)
        return self._replace(
            root=torch.cat([self.root.to(rows), root]),
            totals=pad(self.totals.to(rows), (0, 0, 0, new_classes)) + labels.T.to_sparse() @ rows,
            counts=pad(self.counts.to(rows), (0, new_classes)) + labels.sum(dim=0),
        )

    def projected(self, axes: Tensor) -> "SufficientStatistics":
        """The sums of `rows @ axes`."""
        return self._replace(root=self.root.to(axes) @ axes, totals=self.totals.to(axes) @ axes)

    def compact(self) -> "SufficientStatistics":
        """Reduce `root` to at most one row for each column. No row is then a clip's vector."""
        return self._replace(root=torch.linalg.qr(self.root, mode="r").R)

    def placed(
        self, vectors: Callable[[int], Tensor], labels: Tensor, codes: Tensor
    ) -> "SufficientStatistics":
        """With the layout's targets of the clips that have just joined. `vectors` goes by row."""
        codes = codes.double()
        zeros = codes.new_zeros(len(self.counts), codes.shape[1])
        totals = zeros.index_add(0, labels, codes.nan_to_num())
        counts = zeros.index_add(0, labels, codes.isfinite().double())
        places = totals / counts
        offsets = codes.new_zeros(self.root.shape[1], codes.shape[1])
        if self.places is not None and self.offsets is not None:
            places[: len(self.places)], offsets = self.places, self.offsets
        ratings = (codes - places[labels]).nan_to_num()
        for row in (ratings.abs() > 1e-6).any(dim=1).nonzero()[:, 0].tolist():
            total = with_bias_input(vectors(row).double()).sum(dim=0)
            offsets = offsets + total.outer(ratings[row])
        return self._replace(places=places, offsets=offsets)

    def has_learnt(self, digests: Sequence[str]) -> list[bool]:
        """For each recording's hexadecimal digest, whether it is already in the sums."""
        if self.learnt is None:
            return [False] * len(digests)
        return torch.isin(_ids(digests), self.learnt).tolist()

    def remembering(self, digests: Sequence[str]) -> "SufficientStatistics":
        earlier = [] if self.learnt is None else [self.learnt]
        return self._replace(learnt=torch.cat([*earlier, _ids(digests)]).unique())


def _ids(digests: Sequence[str]) -> Tensor:
    return torch.tensor([int(digest[:15], 16) for digest in digests], dtype=torch.int64)


class Ridge:
    """Minimises Σ ‖Wᵀx − sum of the prototypes of x's classes‖² + penalty · ‖W‖².

    `balance` is for clips of one class each. It fills each class up to the largest one's size with
    copies of its mean. That weighs the classes equally, and unlike a weight for each clip it stays
    exact when a class grows. New clips of a small class would still fall short of its prototype,
    so its target overshoots.

    >>> points, labels = torch.tensor([[-1.0], [1.0]]), torch.tensor([0, 1])
    >>> sums = SufficientStatistics.empty(1).joined([(points, labels)], 2)
    >>> ridge = Ridge(sums, torch.eye(2), balance=True)
    >>> ridge.solve(penalty=2.0)[0]
    tensor([[-0.2500],
            [ 0.2500]])
    """

    def __init__(
        self,
        sums: SufficientStatistics,
        prototypes: Tensor,
        balance: bool,
        rows_a_clip: int = 1,
        dtype: torch.dtype = torch.float32,
    ):
        self.sums = sums
        self.prototypes = prototypes.to(dtype)
        self.counts = sums.counts.to(dtype)
        self.size = self.counts.max() if balance else None
        totals = sums.totals.to(dtype)
        means, copies = self._means_and_copies(totals, self.counts)
        rows = torch.cat([sums.root.to(dtype), (copies.sqrt()[:, None] * means)[copies > 0]])
        self.axes = None
        if 3 * len(rows) < rows.shape[1]:  # the solution lies in the span of these few rows
            self.axes, coordinates = torch.linalg.qr(rows.T)
            rows = coordinates.T
        self.gram, self.totals = rows.T @ rows, self._along_axes(totals)
        self.targets = self.prototypes
        if balance:
            clips = (self.counts / rows_a_clip).clamp(min=1)
            overshoot = ((1 + 2 / clips) / (1 + 2 / clips.max())).clamp(max=_MAX_OVERSHOOT)
            self.targets = self.prototypes * overshoot[:, None]
        self.filled_totals = self._along_axes(totals + copies[:, None] * means)
        self._factors: dict[float, tuple[Tensor, Tensor]] = {}

    def weights(self, penalty: float) -> Tensor:
        """W, with a row for each column of the sums."""
        return self._from_axes(self._factor(penalty)[1])

    def solve(self, penalty: float) -> tuple[Tensor, Tensor]:
        """W as a linear layer's weight [k, D] and bias [k]."""
        return _as_layer(self.weights(penalty))

    def solve_layout(self, penalty: float) -> tuple[Tensor, Tensor]:
        """Solve the layout's linear layer. A class with no given place gets the best fit."""
        assert self.sums.places is not None and self.sums.offsets is not None
        lower = self._factor(penalty)[0]
        places = self.sums.places.to(self.gram)
        means, _ = self._means_and_copies(self.totals, self.counts)
        by_class = torch.cholesky_solve(self.filled_totals.T, lower)
        offsets = self._along_axes(self.sums.offsets.T.to(self.gram)).T
        weights = by_class @ places.nan_to_num() + torch.cholesky_solve(offsets, lower)
        for column, free in zip(weights.T, places.isnan().T, strict=True):
            system = torch.eye(int(free.sum())) - means[free] @ by_class[:, free]
            column += by_class[:, free] @ torch.linalg.solve(system, means[free] @ column)
        return _as_layer(self._from_axes(weights))

    def held_out(self, vectors: Tensor, labels: Tensor, penalties: Sequence[float]) -> Tensor:
        """[penalties, rows, k]: these rows' embeddings, had the sums never included them.

        Taking them out changes the system by a low rank, which Woodbury's identity inverts.
        """
        rows = self._along_axes(with_bias_input(vectors.to(self.gram)))
        labels = as_shares(labels, len(self.counts)).to(rows)
        classes = labels.any(dim=0)
        labels = labels[:, classes]
        class_targets = self.targets[classes]
        totals, counts = self.totals[classes], self.counts[classes]
        old_means, old_copies = self._means_and_copies(totals, counts)
        means, copies = self._means_and_copies(totals - labels.T @ rows, counts - labels.sum(dim=0))
        # The rows and the old copies of the means leave, and the new copies come in.
        changed = torch.cat([rows, old_means, means])
        weights = torch.cat([-torch.ones(len(rows)), -old_copies, copies])[:, None]
        targets = torch.cat([labels @ class_targets, class_targets, class_targets])
        embeddings = []
        for penalty in penalties:
            lower, solution = self._factor(penalty)
            white = torch.linalg.solve_triangular(lower, changed.T, upper=False)
            overlap = white.T @ white
            fitted = changed @ solution
            system = torch.eye(len(changed)) + weights * overlap
            correction = torch.linalg.solve(system, weights * (targets - fitted))
            embeddings.append((fitted + overlap @ correction)[: len(rows)])
        return torch.stack(embeddings).float()

    def _along_axes(self, rows: Tensor) -> Tensor:
        return rows if self.axes is None else rows @ self.axes

    def _from_axes(self, weights: Tensor) -> Tensor:
        return (weights if self.axes is None else self.axes @ weights).float()

    def _factor(self, penalty: float) -> tuple[Tensor, Tensor]:
        """Return the Cholesky factor of the system, and its solution."""
        if penalty not in self._factors:
            system = self.gram.clone()
            # No penalty may be smaller than the rounding error.
            rounding = torch.finfo(system.dtype).eps * float(system.trace())
            system.diagonal().add_(max(penalty, rounding))
            lower = torch.linalg.cholesky(system)
            solution = torch.cholesky_solve(self.filled_totals.T @ self.targets, lower)
            self._factors[penalty] = lower, solution
        return self._factors[penalty]

    def _means_and_copies(self, totals: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        copies = torch.zeros_like(counts)
        if self.size is not None:
            copies = torch.where(counts > 0, self.size - counts, 0)
        return totals / counts.clamp(min=1)[:, None], copies


def _as_layer(weights: Tensor) -> tuple[Tensor, Tensor]:
    return weights[:-1].T, _BIAS_INPUT * weights[-1]


def regression(inputs: Tensor, targets: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """The weight [n, D] and bias [n] of a plain ridge regression onto any numbers."""
    sums = SufficientStatistics.empty(inputs.shape[1]).with_rows(
        with_bias_input(inputs.double()), targets
    )
    return Ridge(sums, torch.eye(targets.shape[1]), False, dtype=torch.float64).solve(penalty)


@torch.no_grad()
def set_solution(network: "Network", ridge: Ridge, penalty: float) -> None:
    """Write the solution into the network, with a head that reads it."""
    prototypes = ridge.prototypes.float()
    (weight, bias) = ridge.solve(penalty)
    network.projection.embedding.load_state_dict({"weight": weight, "bias": bias})
    if network.layout is not None:
        weight, bias = ridge.solve_layout(penalty)
        network.layout.load_state_dict({"weight": weight, "bias": bias})
    prototypes = pad(prototypes, (network.architecture.layout_dim, 0))
    network.head.load_state_dict(
        network.task.for_classes().prototype_layer(prototypes), strict=False
    )
    network.prototypes.copy_(prototypes)
