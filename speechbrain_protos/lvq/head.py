"""A classifier head that answers with the class of the nearest prototype."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.lvq.functional import class_centres, distances, unit_trace
from speechbrain_protos.prototypes.shapes import as_rows, as_shares
from speechbrain_protos.tasks.one_label import OneLabel

METRICS = {"glvq": "identity", "grlvq": "diagonal", "gmlvq": "full", "lgmlvq": "local"}


class LVQHead(nn.Module):
    """Embeddings to logits: minus the distance to each class, over a calibrated temperature.

    [B, k] gives [B, C], and SpeechBrain's [B, 1, k] gives [B, 1, C]. Train it with
    `speechbrain_protos.losses.RelativeDistanceLoss`.

    Arguments
    ---------
    num_classes, dim : int
        The number of classes C and the embedding size k.
    metric : str
        The relevance matrix R = QᵀQ, whose trace is held at 1: "identity" (GLVQ), "diagonal"
        (GRLVQ), "full" (GMLVQ), or "local", one a prototype (LGMLVQ).
    prototypes_per_class : int or list of int
        One number for all classes, or one for each. The first class's prototypes come first.
    rank : int, optional
        Limits the rank of a full or local R.
    codes : torch.Tensor, optional
        Fixed prototypes, such as `ClassPrototypes(...).codes`. Only the metric is then learnt.
    seed : int
        For the starting values. The global random state is left alone.

    Example
    -------
    >>> head = LVQHead(num_classes=2, dim=2)
    >>> head.initialise(torch.tensor([[0.0, 0.0], [4.0, 4.0]]), torch.tensor([0, 1]))
    >>> head(torch.tensor([[3.0, 3.0]])).argmax(dim=1)
    tensor([1])
    """

    temperature: Tensor
    members: Tensor

    def __init__(
        self,
        num_classes: int,
        dim: int,
        metric: str = "full",
        prototypes_per_class: int | Sequence[int] = 1,
        rank: int | None = None,
        codes: Tensor | None = None,
        seed: int = 0,
    ):
        super().__init__()
        if metric not in METRICS.values():
            raise unknown_name("metric", metric, METRICS.values())
        counts = np.asarray(prototypes_per_class)
        if counts.shape not in [(), (num_classes,)] or counts.dtype.kind not in "iu":
            raise InputError(
                f"prototypes_per_class must be a whole number, or a list of {num_classes}, one for "
                f"each class, not {prototypes_per_class!r}."
            )
        if num_classes < 2 or counts.min() < 1:
            raise InputError("LVQ needs more than one class, and prototypes_per_class >= 1.")
        if rank is not None and (metric not in ("full", "local") or not 1 <= rank <= dim):
            raise InputError(f"rank is for a full or local metric, and must be 1 to {dim}.")
        self.counts: list[int] = np.broadcast_to(counts, num_classes).tolist()
        count = sum(self.counts)
        if codes is not None and codes.shape != (count, dim):
            raise InputError(f"codes must have shape [{count}, {dim}], not {list(codes.shape)}.")
        self.num_classes, self.per_class, self.seed = num_classes, prototypes_per_class, seed
        self.metric, self.rank = metric, rank

        generator = torch.Generator().manual_seed(seed)
        start = torch.randn(count, dim, generator=generator) if codes is None else codes.clone()
        self.prototypes = nn.Parameter(start, requires_grad=codes is None)
        if metric in ("identity", "diagonal"):
            q = torch.ones(dim)
        elif rank in (None, dim):
            q = torch.eye(dim)
        else:
            q = torch.linalg.qr(torch.randn((dim, rank or dim), generator=generator)).Q.T
        q = q.repeat(count, 1, 1) if metric == "local" else q.contiguous()
        self.q = nn.Parameter(q, requires_grad=metric != "identity")
        self.register_buffer("temperature", torch.tensor(1.0))
        # Each class's prototypes, [C, max count], where a class with fewer repeats its last.
        sizes = torch.tensor(self.counts)[:, None]
        members = sizes.cumsum(0) - sizes + torch.arange(max(self.counts)).minimum(sizes - 1)
        self.register_buffer("members", members, persistent=False)

    @torch.no_grad()
    def initialise(self, embeddings: Tensor, labels: Tensor, weights: Tensor | None = None) -> None:
        """Start the prototypes, unless fixed, at their classes' means or k-means centres.

        A metric of limited rank starts along the prototypes first, and then along the data.
        `weights` says how many times each embedding counts.
        """
        points = as_rows(embeddings, "embeddings").detach().cpu()
        labels = labels.cpu().reshape(-1)
        weights = _weights_of(points, weights)
        by_class = self.prototypes.split(self.counts)
        for label in labels.unique().tolist() if self.prototypes.requires_grad else ():
            in_class = labels == label
            count = self.counts[label]
            by_class[label].copy_(
                class_centres(points[in_class], weights[in_class], count, self.seed)
            )
        if self.q.ndim > 1 and self.q.shape[-2] < self.q.shape[-1]:
            spread = points.T.cov(correction=0, aweights=weights)
            scatter = self.prototypes.cpu().T.cov(correction=0) + 0.01 * spread
            self.q.copy_(torch.linalg.eigh(scatter).eigenvectors.T.flip(0)[: self.q.shape[-2]])

    @torch.no_grad()
    def calibrate(self, embeddings: Tensor, labels: Tensor, weights: Tensor | None = None) -> None:
        """Set the temperature, on held-out data, so that the softmax is a probability."""
        class_distances = self.class_distances(embeddings.to(self.q.device)).cpu()
        shares = as_shares(labels.cpu().reshape(-1), self.num_classes)
        weights = _weights_of(class_distances, weights)
        self.temperature.fill_(OneLabel().temperature(-class_distances, shares, weights)[0])

    def distances(self, embeddings: Tensor) -> Tensor:
        """The squared distance to every prototype, [B, P]."""
        points = as_rows(embeddings, "embeddings")
        if points.shape[1] != self.prototypes.shape[1]:
            raise InputError(f"Set the head's dim to the embedding size, {points.shape[1]}.")
        with torch.autocast(points.device.type, enabled=False):
            return distances(points, self.prototypes.to(points), unit_trace(self.q).to(points))

    def class_distances(self, embeddings: Tensor) -> Tensor:
        """The squared distance to each class's nearest prototype, [B, C]."""
        return self.distances(embeddings)[:, self.members].amin(dim=2)

    def relevance_matrix(self) -> Tensor:
        """R as [k, k], or [P, k, k] for a local metric."""
        q = unit_trace(self.q.detach())
        return torch.diag(q.square()) if q.ndim == 1 else q.mT @ q

    def forward(self, embeddings: Tensor) -> Tensor:
        logits = -self.class_distances(embeddings) / self.temperature
        return logits[:, None] if embeddings.ndim == 3 else logits


def _weights_of(rows: Tensor, weights: Tensor | None) -> Tensor:
    return rows.new_ones(len(rows)) if weights is None else weights.to(rows).reshape(-1)
