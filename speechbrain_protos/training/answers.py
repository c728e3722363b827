"""Record what a Brain's `compute_forward` answers for each clip."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from typing import Any, NamedTuple

import speechbrain as sb
import torch
from torch import Tensor, nn

from speechbrain_protos.data.batch import ClipBatch
from speechbrain_protos.data.items import ClipDataset
from speechbrain_protos.distributed import gather
from speechbrain_protos.errors import InputError
from speechbrain_protos.scoring.multi_label import mean_average_precision


class Answers(NamedTuple):
    """One row a clip, on the CPU."""

    indices: list[int]  # in the run's corpus
    embeddings: Tensor
    logits: Tensor

    def of(self, indices: list[int]) -> "Answers":
        """The rows of those of these clips that it has, in their order."""
        row_of = {index: row for row, index in enumerate(self.indices)}
        kept = [index for index in indices if index in row_of]
        rows = [row_of[index] for index in kept]
        return Answers(kept, self.embeddings[rows], self.logits[rows])


def gathered(indices: list[int], embeddings: list[Tensor], logits: list[Tensor]) -> Answers:
    """The answers of all the ranks, from each one's batches. Every rank must call this."""
    on_cpu = [[part.float().cpu() for part in parts] for parts in (embeddings, logits)]
    all_indices, *batches = (
        list(chain(*shares)) for shares in zip(*gather([indices, *on_cpu]), strict=True)
    )
    return Answers(all_indices, *map(torch.cat, batches))


class AnswerLog:
    """A stage's answers. They stay on the device until the stage ends.

    Unless it `keeps_all`, it keeps only what the stage's statistics need.
    """

    def __init__(self, clips: ClipDataset, keeps_all: bool):
        self.clips, self.num_classes, self.keeps_all = clips, clips.num_classes, keeps_all
        self._indices: list[int] = []
        self._embeddings: list[Tensor] = []
        self._logits: list[Tensor] = []
        self._pairs: list[Tensor] = []  # each batch's labels and guesses
        self._predictions = self._classified = None

    @contextmanager
    def watching(self, brain: sb.Brain, classifier: nn.Module | None) -> Iterator[None]:
        """Note what `compute_forward` returns, even to an `evaluate_batch` of the recipe's own."""
        compute_forward, was_set = brain.compute_forward, "compute_forward" in vars(brain)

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
        guesses = logits.argmax(dim=1) if labels.ndim == 1 else logits
        self._pairs.append(torch.stack([labels, guesses.to(labels)]))
        if self.keeps_all:
            embeddings = getattr(self._predictions, "embeddings", self._classified)
            if embeddings is None or len(embeddings) != len(indices):
                embeddings = logits
            self._indices += indices
            self._embeddings.append(embeddings.detach().flatten(1))
            self._logits.append(logits)
        self._predictions = self._classified = None

    def answers(self) -> Answers:
        return gathered(self._indices, self._embeddings, self._logits)

    def statistics(self) -> dict[str, float]:
        """Accuracy and UAR, or for multi-label data mAP. Every rank must call this."""
        pairs = [pair for share in gather([pair.cpu() for pair in self._pairs]) for pair in share]
        if not pairs:
            return {}
        labels, guesses = torch.cat(pairs, dim=1)
        if labels.ndim == 2:  # `guesses` holds each class's logit
            return {"map": mean_average_precision(guesses, labels)}
        is_right, sizes = (labels == guesses).double(), labels.bincount()
        recalls = labels.bincount(is_right)[sizes > 0] / sizes[sizes > 0]
        return {"accuracy": is_right.mean().item(), "uar": recalls.mean().item()}

    def _logits_of(self, clips: int) -> Tensor:
        """The predictions' `logits`, or else the last of its tensors that has a score a class."""
        returned: Any = getattr(self._predictions, "logits", self._predictions)
        shapes = (clips, self.num_classes), (clips, 1, self.num_classes)
        for value in reversed(returned) if isinstance(returned, tuple | list) else [returned]:
            if isinstance(value, Tensor) and value.shape in shapes:
                return value.detach().flatten(1)
        raise InputError(
            "Outside training, compute_forward must return a score for each clip and class, of "
            f"shape [{clips}, {self.num_classes}]: alone, in a tuple, or as Predictions.logits."
        )
