"""The order of the training batches, which depends only on the seed and the epoch."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from torch.utils.data import Sampler

from speechbrain_protos.data.items import ClipDataset, Draw
from speechbrain_protos.distributed import rank_share, world_size

_LENGTH_JITTER = 0.2  # randomises sorting by length, so that batches differ between epochs


class ShuffledBatches(Sampler[list[Draw]]):
    """This rank's share of each batch. The batches are full, and hold clips of similar length."""

    def __init__(self, dataset: ClipDataset, batch_size: int, seed: int, drop_last: bool = False):
        examples, indices = dataset.examples, dataset.indices
        self.joint_size = batch_size * world_size()
        self.seed = seed
        self.lengths = np.minimum(examples.lengths[indices], examples.sentence_len or np.inf)
        self.positions = np.arange(len(indices))
        if dataset.balance:  # each clip's rarest class is then about as common as any
            labels = examples.labels[indices]
            sizes = examples.task.rarest_sizes(labels)
            largest = max(sizes.max(), examples.task.class_sizes(labels).max())
            self.positions = self.positions.repeat(largest // sizes)
        count = (math.floor if drop_last else math.ceil)(len(indices) / self.joint_size)
        count = max(count, dataset.min_batches)
        self.count = min(count, dataset.max_batches or count)
        self.set_epoch(1)

    def set_epoch(self, epoch: int, done: int = 0) -> None:
        """The next pass is this epoch's, without its first `done` batches."""
        self.epoch, self.done = epoch, done

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[list[Draw]]:
        seed = [self.seed, self.epoch]
        joint = epoch_batches(self.positions, self.lengths, self.joint_size, self.count, seed)
        draws = np.random.default_rng([*seed, 1]).random(joint.shape)
        shares = (part[self.done :, rank_share()].tolist() for part in (joint, draws))
        return (list(map(Draw, *batch)) for batch in zip(*shares, strict=True))


def epoch_batches(
    indices: Sequence[int] | np.ndarray,
    lengths: np.ndarray,
    joint_size: int,
    count: int,
    seed: Sequence[int],
) -> np.ndarray:
    """[count, joint_size] indices: every clip, then random ones until all the batches are full.

    Clips of similar `lengths` go together, which saves padding.
    """
    draw = np.random.default_rng(seed)
    total = count * joint_size
    passes = [draw.permutation(indices) for _ in range(math.ceil(total / len(indices)))]
    order = np.concatenate(passes)[:total]
    if np.ptp(lengths[order]) > 0:
        jittered = lengths[order] * draw.uniform(1 - _LENGTH_JITTER, 1 + _LENGTH_JITTER, total)
        order = order[jittered.argsort(kind="stable")]
    return draw.permutation(order.reshape(count, joint_size))
