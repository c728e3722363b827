"""A classifier head that answers with the class of the nearest prototype."""

import torch
from torch import Tensor, nn

from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.lvq.functional import distances, fit_temperature, k_means, unit_trace
from speechbrain_protos.prototypes.shapes import as_rows

METRICS = {"glvq": "identity", "grlvq": "diagonal", "gmlvq": "full", "lgmlvq": "local"}


class LVQHead(nn.Module):
    """Embeddings to logits: minus the distance to each class, over a calibrated temperature.

    Train it with `speechbrain_protos.losses.RelativeDistanceLoss`.

    Arguments
    ---------
    num_classes, dim : int
        The number of classes C and the embedding size k.
    metric : str
        The relevance matrix R = QᵀQ, whose trace is held at 1: "identity" (GLVQ), "diagonal"
        (GRLVQ), "full" (GMLVQ), or "local", one a prototype (LGMLVQ).
    prototypes_per_class : int
        Prototype p belongs to class `p // prototypes_per_class`.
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

    def __init__(
        self,
        num_classes: int,
        dim: int,
        metric: str = "full",
        prototypes_per_class: int = 1,
        rank: int | None = None,
        codes: Tensor | None = None,
        seed: int = 0,
    ):
        super().__init__()
        if metric not in METRICS.values():
            raise unknown_name("metric", metric, METRICS.values())
        if num_classes < 2 or prototypes_per_class < 1:
            raise InputError("LVQ needs more than one class, and prototypes_per_class >= 1.")
        if rank is not None and (metric not in ("full", "local") or not 1 <= rank <= dim):
            raise InputError(f"rank is for a full or local metric, and must be 1 to {dim}.")
        count = num_classes * prototypes_per_class
        if codes is not None and codes.shape != (count, dim):
            raise InputError(f"codes must have shape [{count}, {dim}], not {list(codes.shape)}.")
        self.num_classes, self.per_class, self.seed = num_classes, prototypes_per_class, seed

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

    @torch.no_grad()
    def initialise(self, embeddings: Tensor, labels: Tensor) -> None:
        """Start the prototypes, unless fixed, at their classes' means or k-means centres.

        A metric of limited rank starts along the prototypes first, and then along the data.
        """
        generator = torch.Generator().manual_seed(self.seed)
        points, labels = as_rows(embeddings, "embeddings").cpu(), labels.cpu().reshape(-1)
        by_class = self.prototypes.view(self.num_classes, self.per_class, -1)
        for label in labels.unique() if self.prototypes.requires_grad else ():
            by_class[label] = k_means(points[labels == label], self.per_class, generator)
        if self.q.ndim > 1 and (rank := self.q.shape[-2]) < self.q.shape[-1]:
            scatter = self.prototypes.cpu().T.cov(correction=0) + 0.01 * points.T.cov(correction=0)
            self.q.copy_(torch.linalg.eigh(scatter).eigenvectors.T.flip(0)[:rank])

    @torch.no_grad()
    def calibrate(self, embeddings: Tensor, labels: Tensor) -> None:
        """Set the temperature, on held-out data, so that the softmax is a probability."""
        class_distances = self.class_distances(embeddings.to(self.q.device)).cpu()
        self.temperature.fill_(fit_temperature(class_distances, labels.cpu().reshape(-1)))

    def distances(self, embeddings: Tensor) -> Tensor:
        """The squared distance to every prototype, [B, P]."""
        points = as_rows(embeddings, "embeddings")
        if points.shape[1] != self.prototypes.shape[1]:
            raise InputError(f"Set the head's dim to the embedding size, {points.shape[1]}.")
        with torch.autocast(points.device.type, enabled=False):
            return distances(points, self.prototypes.to(points), unit_trace(self.q).to(points))

    def class_distances(self, embeddings: Tensor) -> Tensor:
        """The squared distance to each class's nearest prototype, [B, C]."""
        return self.distances(embeddings).unflatten(1, (self.num_classes, -1)).amin(dim=2)

    def relevance_matrix(self) -> Tensor:
        """R as [k, k], or [P, k, k] for a local metric."""
        q = unit_trace(self.q.detach())
        return torch.diag(q.square()) if q.ndim == 1 else q.mT @ q

    def forward(self, embeddings: Tensor) -> Tensor:
        return -self.class_distances(embeddings) / self.temperature
