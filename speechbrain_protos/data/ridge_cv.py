"""Cross-validated ridge regression on a frozen encoder's cached vectors, in closed form."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from speechbrain_protos.model.ridge import Ridge, Sums

_BATCH = 256  # clips
_HELD_OUT_CLIPS = 512  # in all
_LEFT_OUT_AT_ONCE = 32, 512  # the least and the most clips that are left out together


class Vectors(NamedTuple):
    """Labelled clips. `of(index)` gives the standardised vectors of a clip and of its views."""

    indices: Sequence[int]
    of: Callable[[int], Tensor]
    labels: Tensor  # by clip index, as are the groups: class indices [N], or a label matrix [N, C]
    groups: Sequence[int]

    def guesses(self, penalty: float = 0.3) -> tuple[list[int], Tensor]:
        """Return a sample of the clips, with cross-validated scores for each class.

        The vectors are standardised here, and `penalty` is relative to their size.
        """
        rows = torch.cat([vectors for vectors, _ in self.batches()])
        mean, std = rows.mean(dim=0), rows.std(dim=0, correction=0) + 1e-5
        scaled = self._replace(of=lambda index: (self.of(index) - mean) / std)
        if self.labels.ndim == 1:
            ridge = scaled.ridge(torch.eye(int(self.labels[list(self.indices)].max()) + 1))
        else:
            ridge = scaled.ridge(torch.eye(self.labels.shape[1]), balance=False)
        indices, scores = scaled.held_out(ridge, [penalty * len(mean)])
        return indices, scores[0]

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        for first in range(0, len(self.indices), _BATCH):
            yield self._rows(self.indices[first : first + _BATCH])[:2]

    def ridge(self, prototypes: Tensor, balance: bool = True) -> Ridge:
        rows_a_clip, width = self.of(self.indices[0]).shape
        sums = Sums.empty(width).joined(self.batches(), len(prototypes))
        return Ridge(sums, prototypes, balance, rows_a_clip)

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
        part, clips_left = list[int](), _HELD_OUT_CLIPS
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
        labels = self.labels[index]
        return labels.nonzero()[:, 0].tolist() if labels.ndim else [int(labels)]

    def _rows(self, indices: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        """The vectors, their labels, and the rows of the unchanged clips."""
        vectors = [self.of(index) for index in indices]
        sizes = torch.tensor([len(rows) for rows in vectors])
        labels = self.labels[list(indices)].repeat_interleave(sizes, dim=0)
        return torch.cat(vectors), labels, sizes.cumsum(0) - sizes
