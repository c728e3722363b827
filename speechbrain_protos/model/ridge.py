"""The pull to fixed prototypes as least squares, solved from sums that more clips can join."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from speechbrain_protos.model.network import Network

_MOST_REACH = 1.5
_CONSTANT = 10.0  # the input that carries the bias; it is large so that the penalty spares it


class Sums(NamedTuple):
    """All that the solution needs of the clips, in a size that does not grow with their number."""

    root: Tensor  # R, with RᵀR = XᵀX
    totals: Tensor  # of each class's rows
    counts: Tensor
    # With a layout: each class's mean target, NaN where it is free; and Xᵀ(target − that mean).
    places: Tensor | None = None
    offsets: Tensor | None = None

    @classmethod
    def empty(cls, width: int) -> "Sums":
        rows = torch.zeros(0, width + 1).double()
        return cls(rows, rows, rows[:, 0])

    def joined(self, batches: Iterable[tuple[Tensor, Tensor]], num_classes: int) -> "Sums":
        """With these batches of standardised vectors and their labels added."""
        new = num_classes - len(self.counts)
        totals, counts = pad(self.totals, (0, 0, 0, new)), pad(self.counts, (0, new))
        held, size = [self.root], len(self.root)
        for vectors, labels in batches:
            held.append(rows := _rows(vectors))
            totals = totals.index_add(0, labels, rows)
            counts = counts + labels.bincount(minlength=num_classes)
            if (size := size + len(rows)) > 2 * rows.shape[1] + 1_024:
                held, size = [_triangle(torch.cat(held))], rows.shape[1]
        return self._replace(root=torch.cat(held), totals=totals, counts=counts)

    def placed(self, vectors: Callable[[int], Tensor], labels: Tensor, codes: Tensor) -> "Sums":
        """With the layout's targets of the clips that have just joined. `vectors` goes by row."""
        codes, classes = codes.double(), len(self.counts)
        parts = codes.nan_to_num(), codes.isfinite().double()
        totals, counts = (
            codes.new_zeros(classes, codes.shape[1]).index_add(0, labels, p) for p in parts
        )
        places, offsets = totals / counts, codes.new_zeros(self.root.shape[1], codes.shape[1])
        if self.places is not None and self.offsets is not None:
            places[: len(self.places)], offsets = self.places, self.offsets
        ratings = (codes - places[labels]).nan_to_num()
        for row in (ratings.abs() > 1e-6).any(dim=1).nonzero()[:, 0].tolist():
            offsets = offsets + _rows(vectors(row)).sum(dim=0).outer(ratings[row])
        return self._replace(places=places, offsets=offsets)

    def stored(self) -> dict[str, Tensor]:
        """The same sums, with no row that is a clip's own vector."""
        sums = self._replace(root=_triangle(self.root).float())._asdict()
        return {name: value for name, value in sums.items() if value is not None}


class Ridge:
    """Minimises Σ ‖Wᵀx − prototype of x's class‖² + penalty · ‖W‖².

    With `balance`, each class is filled up to the largest one's size with copies of its mean. That
    weighs the classes equally, and unlike a weight for each clip it stays exact when a class grows.
    New clips of a small class would still fall short of its prototype, so it aims past it.

    >>> points, labels = torch.tensor([[-1.0], [1.0]]), torch.tensor([0, 1])
    >>> ridge = Ridge(Sums.empty(1).joined([(points, labels)], 2), torch.eye(2), balance=True)
    >>> ridge.solve(penalty=2.0)[0]
    tensor([[-0.2500],
            [ 0.2500]])
    """

    def __init__(
        self,
        sums: Sums,
        prototypes: Tensor,
        balance: bool,
        rows_a_clip: int = 1,
        dtype: torch.dtype = torch.float32,
    ):
        self.sums, self.prototypes, self.counts = sums, prototypes.to(dtype), sums.counts.to(dtype)
        self.size = self.counts.max() if balance else None
        means, copies = self._means_and_copies(totals := sums.totals.to(dtype), self.counts)
        rows = torch.cat([sums.root.to(dtype), (copies.sqrt()[:, None] * means)[copies > 0]])
        self.axes = None
        if 3 * len(rows) < rows.shape[1]:  # the solution lies in the span of these few rows
            self.axes, along = torch.linalg.qr(rows.T)
            rows = along.T
        self.gram, self.totals = rows.T @ rows, self._along(totals)
        clips = (self.counts / rows_a_clip).clamp(min=1)
        reach = ((1 + 2 / clips) / (1 + 2 / clips.max())).clamp(max=_MOST_REACH if balance else 1)
        self.targets = self.prototypes * reach[:, None]
        self.pulls = (self._along(means) * (self.counts + copies)[:, None]).T @ self.targets
        self._factors: dict[float, tuple[Tensor, Tensor]] = {}

    def solve(self, penalty: float) -> tuple[Tensor, Tensor]:
        """A linear layer's weight [k, D] and bias [k]."""
        return self._layer(self._factor(penalty)[1])

    def solve_layout(self, penalty: float) -> tuple[Tensor, Tensor]:
        """The same for the layout. A class that is free somewhere gets the place that fits best."""
        assert self.sums.places is not None and self.sums.offsets is not None
        lower, places = self._factor(penalty)[0], self.sums.places.to(self.gram)
        means, copies = self._means_and_copies(self.totals, self.counts)
        by_class = torch.cholesky_solve((means * (self.counts + copies)[:, None]).T, lower)
        offsets = self._along(self.sums.offsets.T.to(self.gram)).T
        weights = by_class @ places.nan_to_num() + torch.cholesky_solve(offsets, lower)
        for column, free in zip(weights.T, places.isnan().T, strict=True):
            system = torch.eye(int(free.sum())) - means[free] @ by_class[:, free]
            column += by_class[:, free] @ torch.linalg.solve(system, means[free] @ column)
        return self._layer(weights)

    def _layer(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        weights = (weights if self.axes is None else self.axes @ weights).float()
        return weights[:-1].T, _CONSTANT * weights[-1]

    def held_out(self, vectors: Tensor, labels: Tensor, penalties: Sequence[float]) -> Tensor:
        """[penalties, rows, k]: these rows' embeddings, had the sums never included them.

        Taking them out changes the system by a low rank, which Woodbury's identity inverts.
        """
        own = self._along(_rows(vectors).to(self.gram))
        classes, dense, removed = labels.unique(return_inverse=True, return_counts=True)
        before = self.totals[classes], self.counts[classes]
        after = before[0].index_add(0, dense, -own), before[1] - removed
        (old, old_copies), (new, copies) = (self._means_and_copies(*s) for s in (before, after))
        rows = torch.cat([own, old, new])
        weights = torch.cat([-torch.ones(len(own)), -old_copies, copies])[:, None]
        targets = self.targets[torch.cat([labels, classes, classes])]
        embeddings = []
        for penalty in penalties:
            lower, solution = self._factor(penalty)
            white = torch.linalg.solve_triangular(lower, rows.T, upper=False)
            overlap, plain = white.T @ white, rows @ solution
            system = torch.eye(len(rows)) + weights * overlap
            change = torch.linalg.solve(system, weights * (targets - plain))
            embeddings.append((plain + overlap @ change)[: len(own)])
        return torch.stack(embeddings).float()

    def _along(self, rows: Tensor) -> Tensor:
        return rows if self.axes is None else rows @ self.axes

    def _factor(self, penalty: float) -> tuple[Tensor, Tensor]:
        """Cholesky's factor of the system, and its solution."""
        if penalty not in self._factors:
            system = self.gram.clone()
            # No penalty may be smaller than the rounding error.
            rounding = torch.finfo(system.dtype).eps * float(system.trace())
            system.diagonal().add_(max(penalty, rounding))
            lower = torch.linalg.cholesky(system)
            self._factors[penalty] = lower, torch.cholesky_solve(self.pulls, lower)
        return self._factors[penalty]

    def _means_and_copies(self, totals: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        copies = 0 * counts if self.size is None else (self.size - counts) * (counts > 0)
        return totals / counts.clamp(min=1)[:, None], copies


@torch.no_grad()
def set_solution(network: Network, ridge: Ridge, penalty: float) -> None:
    """The head answers with the nearest prototype: its logits are −½‖z − p‖², plus a constant."""
    prototypes, (weight, bias) = ridge.prototypes.float(), ridge.solve(penalty)
    network.projection.embedding.load_state_dict({"weight": weight, "bias": bias})
    if network.layout is not None:
        weight, bias = ridge.solve_layout(penalty)
        network.layout.load_state_dict({"weight": weight, "bias": bias})
        prototypes = pad(prototypes, (len(bias), 0))
    head = {"weight": prototypes, "bias": -prototypes.square().sum(dim=1) / 2}
    network.head.load_state_dict(head, strict=False)
    network.prototypes.copy_(prototypes)


def _rows(vectors: Tensor) -> Tensor:
    return pad(vectors.double(), (0, 1), value=_CONSTANT)


def _triangle(rows: Tensor) -> Tensor:
    return torch.linalg.qr(rows, mode="r").R
