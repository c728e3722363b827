"""Record what a Brain's `compute_forward` answers for each clip."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import speechbrain as sb
import torch
from torch import Tensor, nn

from speechbrain_protos.data.batch import ClipBatch
from speechbrain_protos.data.items import ClipDataset
from speechbrain_protos.distributed import gather
from speechbrain_protos.errors import InputError


class Outputs(NamedTuple):
    """One row a clip, on the CPU."""

    indices: list[int]  # in the run's corpus
    embeddings: Tensor
    logits: Tensor

    def of(self, indices: list[int]) -> "Outputs":
        """The rows of those of these clips that it has, in their order."""
        row_of = {index: row for row, index in enumerate(self.indices)}
        kept = [index for index in indices if index in row_of]
        rows = [row_of[index] for index in kept]
        return Outputs(kept, self.embeddings[rows], self.logits[rows])


def gathered(indices: list[int], embeddings: list[Tensor], logits: list[Tensor]) -> Outputs:
    """The answers of all the ranks, from each one's batches. Every rank must call this."""
    on_cpu = [[part.float().cpu() for part in parts] for parts in (embeddings, logits)]
    all_indices, *batches = (
        list(chain(*shares)) for shares in zip(*gather([indices, *on_cpu]), strict=True)
    )
    return Outputs(all_indices, *map(torch.cat, batches))


class OutputLog:
    """A stage's answers. They stay on the device until the stage ends.

    Unless it `keeps_all`, it keeps only what the stage's statistics need.
    """

    def __init__(self, clips: ClipDataset, keeps_all: bool):
        self.clips = clips
        self.task = clips.examples.task
        self.keeps_all = keeps_all
        self._indices: list[int] = []
        self._embeddings: list[Tensor] = []
        self._logits: list[Tensor] = []
        self._pairs: list[tuple[Tensor, Tensor]] = []  # each batch's labels and scores
        self._predictions = self._classified = None

    @contextmanager
    def watching(self, brain: sb.Brain, classifier: nn.Module | None) -> Iterator[None]:
        """Note what `compute_forward` returns, even to an `evaluate_batch` of the recipe's own."""
        compute_forward = brain.compute_forward
        was_set = "compute_forward" in vars(brain)

        def compute_and_note(*arguments: Any, **options: Any) -> Any:
            self._predictions = compute_forward(*arguments, **options)
            return self._predictions

        def note_input(module: nn.Module, inputs: Any) -> None:
            self._classified = inputs[0] if inputs else None

        brain.compute_forward = compute_and_note
        try:
            with classifier.register_forward_pre_hook(note_input) if classifier else nullcontext():
                yield
        finally:
            brain.compute_forward = compute_forward
            if not was_set:
                del brain.compute_forward

    def add(self, batch: Any) -> None:
        if isinstance(batch, ClipBatch):
            indices, labels = batch.indices, batch.labels
        else:  # from a recipe's own loader or `collate_fn`
            indices = [self.clips.data.index_of[name] for name in batch["id"]]
            labels = self.clips.examples.labels[indices]
        logits = self._logits_of(len(indices))
        self._pairs.append((labels, self.task.kept(self.task.probabilities(logits.float()))))
        if self.keeps_all:
            embeddings = getattr(self._predictions, "embeddings", self._classified)
            if embeddings is None or len(embeddings) != len(indices):
                embeddings = logits
            self._indices += indices
            self._embeddings.append(embeddings.detach().flatten(1))
            self._logits.append(logits)
        self._predictions = self._classified = None

    def outputs(self) -> Outputs:
        return gathered(self._indices, self._embeddings, self._logits)

    def statistics(self) -> dict[str, float]:
        """The task's summary of the stage. Every rank must call this."""
        own = [[part.numpy(force=True) for part in pair] for pair in self._pairs]
        pairs = list(chain(*gather(own)))
        return self.task.summary(*map(np.concatenate, zip(*pairs, strict=True))) if pairs else {}

    def _logits_of(self, clips: int) -> Tensor:
        """The predictions' `logits`, or else the last of its tensors that has a score a class."""
        returned: Any = getattr(self._predictions, "logits", self._predictions)
        classes = len(self.task.names)
        shapes = (clips, classes), (clips, 1, classes)
        for value in reversed(returned) if isinstance(returned, tuple | list) else [returned]:
            if isinstance(value, Tensor) and value.shape in shapes:
                return value.detach().flatten(1)
        raise InputError(
            "Outside training, compute_forward must return a score for each clip and class, of "
            f"shape [{clips}, {classes}]: alone, in a tuple, or as Predictions.logits."
        )
