"""Check with a linear model on the encoder's vectors whether augmented views cost accuracy."""

import logging

import torch
from torch import Tensor

from speechbrain_protos.data.dataset import Data
from speechbrain_protos.data.examples import Examples
from speechbrain_protos.data.ridge_cv import Vectors
from speechbrain_protos.model.ridge import label_matrix

logger = logging.getLogger(__name__)

_MAX_CLASSES = 100  # the check uses only this many classes
_STATISTICS_SUFFICE = 0.8  # the check of an untrained encoder counts only from this accuracy up


def views_hurt(examples: Examples, data: Data, train: list[int]) -> bool:
    """Whether views lower accuracy, as when classes differ in level, noise or bandwidth.

    An encoder that is yet to be trained has no vectors, so statistics of its frames are used.
    """
    sample = [i for i in data.sample(train, 200) if data.labels[i].max() < _MAX_CLASSES]
    cache = examples.caches[0]

    def vectors_of(index: int) -> Tensor:
        if cache.frozen:
            return examples.vectors(index)
        copies = (cache[s] for s in (examples.segments[index], *examples.views[index][:2]))
        return torch.stack([torch.cat(torch.std_mean(f, dim=0, correction=0)) for f in copies])

    def answers(views: int) -> Tensor:
        vectors = Vectors(sample, lambda i: vectors_of(i)[: 1 + views], data.labels, data.groups)
        indices, scores = vectors.guesses()
        labels = label_matrix(data.labels[indices], scores.shape[1])
        return labels.gather(1, scores.argmax(dim=1, keepdim=True))[:, 0].double()

    right = answers(views=0), answers(views=2)
    without, with_views = (part.mean().item() for part in right)
    if not cache.frozen and without < _STATISTICS_SUFFICE:
        return False  # the encoder will learn from what the statistics miss
    # A sign test on the clips whose result changes, so that views are seldom dropped by chance.
    lost, changed = (right[0] - right[1]).sum(), (right[0] != right[1]).sum()
    hurt = bool(without - with_views > 0.05 and lost > 2.3 * changed.sqrt())
    if hurt:
        logger.warning(
            "Using no views: with them a linear model falls from %.0f%% to %.0f%% on held-out "
            "training clips. The classes may differ in level, noise or bandwidth.",
            *(100 * without, 100 * with_views),
        )
    return hurt
