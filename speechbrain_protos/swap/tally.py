"""Collect a stage's predictions batch by batch, keeping only a few numbers for each clip."""

import zlib
from array import array
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.scoring.metrics import GEOMETRY_CLASSES

_MAX_EMBEDDINGS = 20_000


class BatchOutputs(NamedTuple):
    """A batch's labels and model outputs, with a row for each embedding."""

    ids: list[Any] | None
    labels: Tensor
    embeddings: Tensor
    logits: Tensor
    codes: Tensor | None  # of the factors


class Tally:
    """Collects predictions, and the embeddings of a sample that is chosen by hashing clip ids."""

    def __init__(self) -> None:
        self.ids: list[Any] = []
        self.labels, self.guesses, self.confidence = array("q"), array("q"), array("f")
        self.sample: list[tuple[int, int, np.ndarray]] = []  # a hash, the row, and its values
        self.stride = 1
        self.matrices: list[Tensor] = []  # in a multi-label recipe: labels and probabilities

    def add(self, seen: BatchOutputs) -> None:
        """Add a batch. Clips without ids are numbered."""
        first, self.dim = len(self.ids), seen.embeddings.shape[1]
        self.ids += seen.ids or range(first, first + len(seen.labels))
        if seen.labels.ndim == 2:
            probabilities = seen.logits.detach().sigmoid().nan_to_num()
            self.matrices.append(torch.stack([seen.labels, probabilities]).cpu())
            seen = seen._replace(labels=seen.labels.argmax(dim=1))
        self.labels.extend(seen.labels.tolist())
        self.guesses.extend(seen.logits.argmax(dim=1).tolist())
        self.confidence.extend(seen.logits.softmax(dim=1).amax(dim=1).nan_to_num().tolist())
        values = (
            seen.embeddings if seen.codes is None else torch.cat([seen.embeddings, seen.codes], 1)
        )
        for row, vector in enumerate(values.numpy(force=True), first):
            key = zlib.crc32(str(self.ids[row]).encode(errors="replace"))
            if key % self.stride == 0 and self.labels[row] < GEOMETRY_CLASSES:
                self.sample.append((key, row, vector.copy()))
        if len(self.sample) > _MAX_EMBEDDINGS:
            self.stride *= 2
            self.sample = [entry for entry in self.sample if entry[0] % self.stride == 0]

    def columns(self) -> dict[str, Any]:
        """The `ids`, and the fields of a `Scored` that need no manifest."""
        sample = sorted(self.sample, key=lambda entry: entry[:2])
        values = torch.tensor(
            np.array([vector for *_, vector in sample] or np.zeros((0, self.dim)))
        )
        if self.matrices:
            labels, confidence = torch.cat(self.matrices, dim=1)
            answers = {"labels": labels, "confidence": confidence}
        else:
            names = ("labels", "guesses", "confidence")
            answers = {name: torch.tensor(np.asarray(getattr(self, name))) for name in names}
        return {
            "ids": self.ids,
            **answers,
            "embedded": torch.tensor([row for _, row, _ in sample], dtype=torch.long),
            "embeddings": values[:, : self.dim].float(),
            "codes": values[:, self.dim :].float(),
        }
