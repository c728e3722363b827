"""From a run's answers to its scores, with the temperature and thresholds that they need."""

from typing import Any

import torch
from torch import Tensor, nn

from speechbrain_protos.model.heads import Head
from speechbrain_protos.scoring.multi_label import MultiLabelScored, fit_thresholds
from speechbrain_protos.scoring.scored import Scored
from speechbrain_protos.training.run import Run


class Scorer:
    """A `head` gives the logits of its `inputs`, which are the embeddings unless they are given."""

    def __init__(self, run: Run):
        self.run, self.data = run, run.data
        # For multi-label data, each class's threshold.
        self.thresholds = [0.5] * len(run.data.names) if run.data.multi_label else None

    def calibrate(self, indices: list[int], inputs: Tensor, head: Head) -> None:
        """Fit the head's temperature, and any thresholds, on these held-out clips."""
        head.calibrate(inputs, self.data.labels[indices])
        self.fit_thresholds(indices, inputs, head)

    def fit_thresholds(self, indices: list[int], inputs: Tensor, head: nn.Module) -> None:
        if self.data.multi_label:
            scored = self.scored(indices, inputs, head)
            self.thresholds = fit_thresholds(scored.confidence, scored.labels)

    @torch.no_grad()
    def scored(
        self, indices: list[int], embeddings: Tensor, head: nn.Module, inputs: Tensor | None = None
    ) -> Scored:
        fields: dict[str, Any] = {
            "names": self.data.names,
            "clips": [self.data.clips[index] for index in indices],
            "labels": self.data.labels[indices],
            "embeddings": embeddings,
            "indices": indices,
        }
        device = next(iter(head.state_dict().values())).device
        parts = (embeddings if inputs is None else inputs).split(1_024)  # C may be large
        logits = (head(part.to(device)) for part in parts)
        if self.thresholds is not None:
            probabilities = torch.cat(list(logits)).sigmoid().cpu()
            return MultiLabelScored.at_thresholds(self.thresholds, probabilities, **fields)
        best = [part.softmax(dim=1).cpu().max(dim=1) for part in logits]
        confidence, guesses = map(torch.cat, zip(*best, strict=True))
        factors = self.run.factors
        codes = None if factors.codes is None else factors.codes[indices]
        return Scored(
            guesses=guesses, confidence=confidence, factors=factors.factors, codes=codes, **fields
        )


def results_of(
    run: Run, test: Scored, valid: Scored | None, prototypes: Tensor | None, **details: Any
) -> dict[str, Any]:
    """The content of `results.json`. `prototypes` are the fixed ones, if there are any."""
    audit = run.data.audit(run.settings, run.splits)
    counts = run.data.counts(run.settings, run.splits)
    valid_scores = valid.scores(prototypes) if valid else None
    return test.results(prototypes, audit, counts, valid=valid_scores, **details)
