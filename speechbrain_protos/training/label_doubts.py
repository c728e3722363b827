"""Find labels that may be wrong, with a linear model on the encoder's vectors."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from speechbrain_protos.corpora.splits import Splits, sample_by_class
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.data.ridge_cv import Vectors
from speechbrain_protos.reporting.results import Doubt

_MAX_FITTED, _MAX_RANKED = 2_000, 50_000
_AT_ONCE = 256  # clips; up to this many, `Vectors.held_out` scores all and takes no sample
_PENALTY = 1.0  # times the vector's size; a strong penalty keeps wrong labels from being fitted


def rank_labels(data: Data, splits: Splits, embed: Callable[[list[int]], Tensor]) -> list[Doubt]:
    """Every clip, the most doubtful first. `embed` gives the encoder's vectors of some clips.

    The model is fitted on training clips, and cross-validated by speaker or source.
    """
    labels = data.labels
    sample = sample_by_class(labels[splits.train].tolist(), max(_MAX_FITTED, len(data.names)))
    fitted = sorted((splits.train[row] for row in sample), key=data.groups.__getitem__)
    rows = embed(fitted)
    mean, std = rows.mean(dim=0), rows.std(dim=0, correction=0) + 1e-5
    scaled = dict(zip(fitted, (rows - mean) / std, strict=True))
    vectors = Vectors(fitted, lambda index: scaled[index][None], labels, data.groups)
    ridge, penalty = vectors.ridge(torch.eye(len(data.names))), _PENALTY * len(mean)
    split_of = {index: name for name, part in splits._asdict().items() for index in part}

    def doubts(indices: Sequence[int], scores: Tensor) -> Iterator[Doubt]:
        given = labels[list(indices), None]
        best, others = scores.scatter(1, given, -torch.inf).max(dim=1)
        margins = best - scores.gather(1, given)[:, 0]
        for index, other, margin in zip(indices, others.tolist(), margins.tolist(), strict=True):
            yield Doubt(data.clips[index], split_of.get(index, ""), data.names[other], margin)

    ranked: list[Doubt] = []
    for part in _parts(fitted):
        indices, scores = vectors._replace(indices=part).held_out(ridge, [penalty])
        ranked += doubts(indices, scores[0])
    weight, bias = ridge.solve(penalty)
    rest = [index for index in range(len(labels)) if index not in scaled]
    for part in _parts(rest[:: 1 + len(rest) // _MAX_RANKED]):
        ranked += doubts(part, (embed(part) - mean) / std @ weight.T + bias)
    return sorted(ranked, key=lambda row: -row.doubt)


def _parts(indices: list[int]) -> Iterator[list[int]]:
    return (indices[first : first + _AT_ONCE] for first in range(0, len(indices), _AT_ONCE))
