"""What all losses share: the shapes they accept, full precision, and named terms."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from speechbrain_protos.errors import InputError
from speechbrain_protos.needs import ONE_LABEL, PULL
from speechbrain_protos.prototypes.shapes import as_rows, as_shares
from speechbrain_protos.tasks import task_for

PAPER_WEIGHT = "1/k"


class Step(NamedTuple):
    """A batch as a loss sees it."""

    embeddings: Tensor  # [B, k]
    logits: Tensor  # [B, C]
    targets: Tensor  # as the caller gave them
    shares: Tensor  # the targets as [B, C]
    factors: Tensor | None
    log_variance: Tensor | None  # [B, k], from a variational projection
    weights: Tensor | None = None  # [B], of each clip in the pull


class Loss(nn.Module):
    """A sum of named terms. A subclass writes `compute`, and says what it `needs`.

    With `multi_label`, the targets have a 1 for each class that is present, and the cross-entropy
    is the sum of each class's binary one.
    """

    name = ""  # under which a run records the objective; by default, the class's name
    needs: Collection[str] = (ONE_LABEL,)
    rules_out: Mapping[str, str] = {
        PULL: "this objective has none. Choose one that has, such as prototypes or ridge"
    }

    reads_embeddings = True  # a loss that does not is also a recipe's `compute_cost`
    needs_classifier = ""  # the name of the one class of classifier that it works with, if any

    def __init__(self, label_smoothing: float = 0.0, multi_label: bool = False):
        super().__init__()
        self.label_smoothing = label_smoothing
        self.task = task_for(multi_label)
        self.last_terms: dict[str, Tensor] = {}  # of the last call, for a Brain to log

    def compute(self, step: Step) -> dict[str, Tensor]:
        raise NotImplementedError

    def terms(
        self,
        embeddings: Tensor,
        logits: Tensor,
        targets: Tensor,
        *,
        factors: Tensor | None = None,
        log_variance: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """The weighted terms whose sum is the loss, by name, for logging."""
        embeddings, logits = as_rows(embeddings, "embeddings"), as_rows(logits, "logits")
        shares = as_shares(targets, logits.shape[1]).to(logits)
        if not len(embeddings) == len(logits) == len(shares):
            raise InputError(
                f"Got {len(embeddings)} embeddings, {len(logits)} rows of logits and "
                f"{len(shares)} targets. If augmentation enlarged the batch, replicate the labels."
            )
        if targets.ndim > 1 and targets.shape[-1] == logits.shape[1]:
            self._check_targets(shares)
        with torch.autocast(logits.device.type, enabled=False):
            step = Step(embeddings, logits, targets, shares, factors, log_variance, weights)
            terms = self.compute(step)
        self.last_terms = {name: term.detach() for name, term in terms.items()}
        return terms

    def forward(
        self,
        embeddings: Tensor,
        logits: Tensor,
        targets: Tensor | None = None,
        *,
        factors: Tensor | None = None,
        log_variance: Tensor | None = None,
        weights: Tensor | None = None,
        length: Tensor | None = None,
    ) -> Tensor:
        """Takes `(embeddings, logits, targets)`, or SpeechBrain's `(predictions, labels, length)`.

        A clip has one prediction, so its length is not used.
        """
        if targets is None or not logits.is_floating_point():
            if self.reads_embeddings:
                raise InputError(
                    f"{type(self).__name__} needs the embeddings, and a recipe's compute_cost gets "
                    "only predictions. Use `speechbrain-protos swap --objective`, or call "
                    "loss(embeddings, logits, labels) in compute_objectives."
                )
            logits, targets = self.logits_of(as_rows(embeddings, "predictions")), logits
        terms = self.terms(
            embeddings, logits, targets, factors=factors, log_variance=log_variance, weights=weights
        )
        return torch.stack(list(terms.values())).sum()

    def logits_of(self, predictions: Tensor) -> Tensor:
        """The logits that a recipe's predictions, [B, C], stand for."""
        return predictions

    def cross_entropy(self, step: Step) -> Tensor:
        return self.task.cross_entropy(step.logits, step.shares, self.label_smoothing).mean()

    def _check_targets(self, shares: Tensor) -> None:
        is_wrong = self.task.contradicts(shares)
        if is_wrong is None:
            return
        remedy = "use PrototypeLoss" if ONE_LABEL in self.needs else "pass multi_label=True"
        message = (
            f"{type(self).__name__} takes one label a clip, or a mix that sums to 1, and a row of "
            f"these targets does not. For several labels a clip, {remedy}."
        )
        if not shares.is_cpu or torch.compiler.is_compiling():
            torch._assert_async(~is_wrong, message)  # without waiting for the GPU
        elif is_wrong:
            raise InputError(message)


def one_weight(weight: float | str, dim: int) -> float:
    """A term's weight, given as a number or as "1/k"."""
    if weight == PAPER_WEIGHT:
        return 1 / dim
    if not isinstance(weight, int | float):
        raise InputError(f"This loss takes one weight, a number or 1/k, and not {weight}.")
    return weight


def named_terms(
    loss: nn.Module,
    embeddings: Tensor,
    logits: Tensor,
    targets: Tensor,
    factors: Tensor | None = None,
    weights: Tensor | None = None,
) -> dict[str, Tensor]:
    """The terms of one of our losses, or the whole of a user's as one term."""
    if isinstance(loss, Loss):
        return loss.terms(embeddings, logits, targets, factors=factors, weights=weights)
    from speechbrain_protos.losses.from_speechbrain import call_cost  # it imports SpeechBrain

    return {"own": call_cost(loss, embeddings, logits, targets, factors)}
