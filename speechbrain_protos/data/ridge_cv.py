"""Cross-validated ridge regression on an encoder's vectors, in closed form."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from speechbrain_protos.data.examples import Examples
from speechbrain_protos.model.ridge import Ridge, SufficientStatistics, mean_and_std
from speechbrain_protos.tasks.base import Task

_BATCH = 256  # clips
_HELD_OUT_CLIPS = 512  # in all
_LEFT_OUT_AT_ONCE = 32, 512  # the least and the most clips that are left out together


class RidgeInputs(NamedTuple):
    """Labelled clips. `of(index)` gives the standardised vectors of a clip and of its views."""

    indices: Sequence[int]
    of: Callable[[int], Tensor]
    labels: Tensor  # by clip index, as are the groups
    groups: Sequence[int]
    task: Task

    @classmethod
    def of_examples(
        cls, examples: Examples, indices: Sequence[int], of: Callable[[int], Tensor]
    ) -> "RidgeInputs":
        return cls(indices, of, examples.labels, examples.groups, examples.task)

    def standardised(self) -> tuple["RidgeInputs", Tensor, Tensor]:
        """For vectors that are not standardised yet. Also returns their mean and deviation."""
        mean, std = mean_and_std(torch.cat([vectors for vectors, _ in self.batches()]))
        return self._replace(of=lambda index: (self.of(index) - mean) / std), mean, std

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        for first in range(0, len(self.indices), _BATCH):
            yield self._rows(self.indices[first : first + _BATCH])[:2]

    def ridge(self, prototypes: Tensor, balance: bool = True) -> Ridge:
        rows_a_clip, width = self.of(self.indices[0]).shape
        sums = SufficientStatistics.empty(width).joined(self.batches(), len(prototypes))
        return Ridge(sums, prototypes, balance and self.task.balances_ridge, rows_a_clip)

    def held_out(
        self, ridge: Ridge, penalties: Sequence[float], at_once: int = _LEFT_OUT_AT_ONCE[0]
    ) -> tuple[list[int], Tensor]:
        """Return a sample of the clips, and their embeddings [penalties, clips, k].

        Each clip is embedded by a model that was fitted without its speaker or source.
        """
        indices, embeddings = [], []
        for part in self._parts(min(at_once, len(self.indices) // 20)):
            vectors, labels, clip_rows = self._rows(part)
            embeddings.append(ridge.held_out(vectors, labels, penalties)[:, clip_rows])
            indices += part
        return indices, torch.cat(embeddings, dim=1)

    def _parts(self, min_size: int) -> Iterator[list[int]]:
        members, groups_with = defaultdict(list), defaultdict(set)
        for index in self.indices:
            for label in self._classes_of(index):
                groups_with[label].add(self.groups[index])
        for index in self.indices:
            # Leaving out a class's only speaker would leave out the class.
            alone = any(len(groups_with[label]) == 1 for label in self._classes_of(index))
            members[self.groups[index], index if alone else None].append(index)
        part = list[int]()
        clips_left = _HELD_OUT_CLIPS
        for group in random.Random(0).sample(list(members.values()), len(members)):
            part += group[:: 1 + len(group) // _LEFT_OUT_AT_ONCE[1]]
            if len(part) >= min_size:
                yield part
                part, clips_left = [], clips_left - len(part)
            if clips_left <= 0:
                return
        if part:
            yield part

    def _classes_of(self, index: int) -> list[int]:
        """Having no class counts as one."""
        return self.task.memberships(self.labels[index : index + 1])[1].tolist() or [-1]

    def _rows(self, indices: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        """The vectors, their labels, and the rows of the unchanged clips."""
        vectors = [self.of(index) for index in indices]
        sizes = torch.tensor([len(rows) for rows in vectors])
        labels = self.labels[list(indices)].repeat_interleave(sizes, dim=0)
        return torch.cat(vectors), labels, sizes.cumsum(0) - sizes
