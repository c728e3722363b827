"""Scoring a stage as its batches go by, with a few numbers a clip."""

from array import array
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.scoring import metrics
from speechbrain_protos.swap.objective import levels_in
from speechbrain_protos.swap.record import Record

# Geometry needs embeddings and compares all pairs of classes, so it is taken from a sample.
_GEOMETRY_CLASSES, _GEOMETRY_CLIPS = 1_000, 20_000


class Scored(NamedTuple):
    ids: list[Any]
    labels: Tensor
    guesses: Tensor
    confidence: Tensor
    num_classes: int
    scores: dict[str, float]
    factors: dict[str, dict[str, float | None]]


class Tally:
    def __init__(self, record: Record):
        self.record, self.ids = record, list[Any]()
        self.labels, self.guesses, self.confidence = array("q"), array("q"), array("f")
        self.sample: list[tuple[int, np.ndarray]] = []
        self.stride, self.seen = 1, 0
        self.levels = np.zeros((len(record.factors), 3))  # known, read, guessed from the class

    def add(
        self,
        ids: list[Any] | None,
        labels: Tensor,
        embeddings: Tensor,
        logits: Tensor,
        codes: Tensor | None,
    ) -> None:
        """Clips without `ids` are numbered."""
        self.num_classes, classes = logits.shape[1], labels.tolist()
        self.ids += ids or range(len(self.ids), len(self.ids) + len(labels))
        self.labels.extend(classes)
        self.guesses.extend(logits.argmax(dim=1).tolist())
        self.confidence.extend(logits.softmax(dim=1).amax(dim=1).nan_to_num().tolist())
        for label, row in zip(classes, embeddings.numpy(force=True), strict=True):
            if label < _GEOMETRY_CLASSES:
                self._offer(label, row)
        if codes is not None:
            true, read = (levels_in(self.record.factors, rows) for rows in (codes, embeddings))
            usual = [[levels[label] for label in classes] for levels in self.record.usual_levels]
            known = np.array(true) >= 0
            hits = [known, known & np.equal(read, true), np.equal(usual, true)]
            self.levels += np.sum(hits, axis=2).T

    def _offer(self, label: int, embedding: np.ndarray) -> None:
        """Keep every `stride`th embedding, and thin them out when there are too many."""
        if self.seen % self.stride == 0:
            self.sample.append((label, embedding.copy()))
        self.seen += 1
        if len(self.sample) > _GEOMETRY_CLIPS:
            self.sample, self.stride = self.sample[::2], 2 * self.stride

    def scored(self) -> Scored:
        labels, guesses, confidence = (
            torch.tensor(np.asarray(column))
            for column in (self.labels, self.guesses, self.confidence)
        )
        scores = metrics.scores(guesses, confidence, labels) | self._geometry()
        factors = {
            factor.name: {
                "readout": read / known if known else None,
                "label_only": usual / known if known else None,
                "missing": len(labels) - int(known),
            }
            for factor, (known, read, usual) in zip(
                self.record.factors, self.levels.tolist(), strict=True
            )
        }
        return Scored(self.ids, labels, guesses, confidence, self.num_classes, scores, factors)

    def _geometry(self) -> dict[str, float]:
        if not self.sample:
            return {}
        labels, embeddings = (torch.tensor(np.array(c)) for c in zip(*self.sample, strict=True))
        pairs: Any = {"pair_eer": metrics.pair_eer(embeddings, labels) or 0.0}
        if not self.record.prototypes:
            return pairs | metrics.geometry(embeddings, labels, None)
        prototypes = torch.tensor(self.record.prototypes)
        return pairs | metrics.geometry(embeddings[:, -prototypes.shape[1] :], labels, prototypes)
