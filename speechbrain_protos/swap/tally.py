"""Collect a stage's answers batch by batch, with the embeddings of only a sample."""

import zlib
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.scoring.metrics import GEOMETRY_CLASSES
from speechbrain_protos.tasks.classes import ClassTask

_MAX_EMBEDDINGS = 20_000
_BATCHES_APART = 256  # more are joined, since each tensor has an overhead


class BatchOutputs(NamedTuple):
    """A batch's labels and model outputs, with a row for each embedding."""

    ids: list[Any] | None
    labels: Tensor
    embeddings: Tensor
    logits: Tensor
    codes: Tensor | None  # of the factors
    loss_logits: Tensor  # the logits, with any temperature that the recipe's loss applies


class Tally:
    """The sample is chosen by hashing the clips' ids."""

    def __init__(self, task: ClassTask) -> None:
        self.task = task
        self.ids = list[Any]()
        self.stride = 1
        self.batches: list[list[Tensor]] = []  # the labels and the scores
        self.sample: list[tuple[int, int, np.ndarray]] = []  # a hash, the row, and its values

    def add(self, seen: BatchOutputs) -> None:
        """Add a batch. Clips without ids are numbered."""
        first = len(self.ids)
        self.dim = seen.embeddings.shape[1]
        labels = seen.labels.cpu()
        self.ids += seen.ids or range(first, first + len(labels))
        probabilities = self.task.probabilities(seen.logits.detach()).nan_to_num()
        self.batches.append([labels, self.task.kept(probabilities).cpu()])
        if len(self.batches) > _BATCHES_APART:
            self.batches = [self._joined()]
        values = (
            seen.embeddings if seen.codes is None else torch.cat([seen.embeddings, seen.codes], 1)
        )
        classes = self.task.only_classes(labels)
        for row, vector in enumerate(values.numpy(force=True), first):
            key = zlib.crc32(str(self.ids[row]).encode(errors="replace"))
            if key % self.stride == 0 and classes[row - first] < GEOMETRY_CLASSES:
                self.sample.append((key, row, vector.copy()))
        if len(self.sample) > _MAX_EMBEDDINGS:
            self.stride *= 2
            self.sample = [entry for entry in self.sample if entry[0] % self.stride == 0]

    def columns(self) -> dict[str, Any]:
        """The fields of `Answers` that need no manifest, in a form that torch can store."""
        sample = sorted(self.sample, key=lambda entry: entry[:2])
        (labels, scores) = self._joined()
        values = torch.tensor(
            np.array([vector for *_, vector in sample] or np.zeros((0, self.dim)))
        )
        return {
            "ids": self.ids,
            "labels": labels,
            "scores": scores,
            "embedded": torch.tensor([row for _, row, _ in sample], dtype=torch.long),
            "embeddings": values[:, : self.dim].float(),
            "codes": values[:, self.dim :].float(),
        }

    def _joined(self) -> list[Tensor]:
        return [torch.cat(parts) for parts in zip(*self.batches, strict=True)]
