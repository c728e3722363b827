"""A Gaussian embedding, pulled towards a Gaussian around its prototype."""

from typing import Any

from torch import Tensor, nn

from speechbrain_protos.losses.base import PAPER_WEIGHT, Step
from speechbrain_protos.losses.prototype import PrototypeLoss, Weight


class VariationalLoss(PrototypeLoss):
    """CE + λ·KL(N(z, σ²) ‖ N(P(y), I)), where `weight` is λ, and by default 1/k.

    Pass the mean as `embeddings`, log σ² as `log_variance` (0 if left out), and the logits of a
    sample. `embeddings` may also be the two side by side, as a `ProjectedEncoder` gives them.
    `options` are those of `PrototypeLoss`.

    >>> import torch
    >>> from speechbrain_protos import ClassPrototypes
    >>> loss = VariationalLoss(ClassPrototypes(num_classes=2, dim=4, scale=1.0), weight=1.0)
    >>> loss.terms(torch.zeros(1, 4), torch.zeros(1, 2), torch.tensor([0]))["kl"]
    tensor(0.5000)
    """

    name = "variational"

    def __init__(
        self,
        prototypes: nn.Module,
        weight: Weight = None,
        label_smoothing: float = 0.0,
        **options: Any,
    ):
        weight = PAPER_WEIGHT if weight is None else weight
        super().__init__(prototypes, weight, label_smoothing, **options)

    def compute(self, step: Step) -> dict[str, Tensor]:
        if step.embeddings.shape[1] == 2 * getattr(self.prototypes, "dim", 0):
            means, log_variance = step.embeddings.chunk(2, dim=1)
            step = step._replace(embeddings=means, log_variance=log_variance)
        terms = super().compute(step)
        divergence = terms.pop("prototype")
        if step.log_variance is not None:
            log_variance = step.log_variance.to(step.embeddings)
            weight = self.term.weights_like(log_variance)
            spread = log_variance.exp() - 1 - log_variance
            divergence = divergence + (weight * spread).sum(dim=-1).mean()
        return {**terms, "kl": divergence / 2}
