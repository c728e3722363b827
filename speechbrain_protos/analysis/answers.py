"""What a model made of labelled clips. Every command scores and reports from these."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.analysis import metrics
from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.splits import groups_of
from speechbrain_protos.model.folder import Model


class Answers(NamedTuple):
    """A few numbers a clip, however many classes there are."""

    names: Sequence[str]
    clips: Sequence[Clip]
    labels: Tensor
    guesses: Tensor
    confidence: Tensor  # the probability of the guess

    @classmethod
    def of(
        cls, names: Sequence[str], clips: Sequence[Clip], labels: Tensor, batches: Iterable[Tensor]
    ) -> "Answers":
        """From batches of probabilities, [B, C]."""
        confidence, guesses = zip(*(batch.cpu().max(dim=1) for batch in batches), strict=True)
        return cls(names, clips, labels, torch.cat(guesses), torch.cat(confidence))

    def scores(self) -> dict[str, float]:
        correct, groups = (self.guesses == self.labels).numpy(), np.array(groups_of(self.clips))
        scores = metrics.scores(self.guesses, self.confidence, self.labels)
        return scores | metrics.interval(correct, groups)

    def by_class(self) -> dict[str, dict[str, float | None]]:
        rows = metrics.by_class(self.guesses, self.labels, len(self.names))
        return dict(zip(self.names, rows, strict=True))


class Split(NamedTuple):
    """Clips as a trained network sees them, on the CPU."""

    clips: Sequence[Clip]
    labels: Tensor
    embeddings: Tensor
    levels: dict[str, np.ndarray]  # by factor
    indices: Sequence[int]  # in the corpus

    @torch.no_grad()
    def answers(self, model: Model) -> Answers:
        head, device = model.network.head, model.network.prototypes.device
        batches = (head(rows.to(device)).softmax(dim=1) for rows in self.embeddings.split(1_024))
        return Answers.of(model.description.labels, self.clips, self.labels, batches)
