"""How many augmented views each training clip gets, and whether they cost accuracy."""

import logging
import statistics
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from speechbrain_protos.data.examples import Examples
from speechbrain_protos.data.ridge_cv import RidgeInputs
from speechbrain_protos.prototypes.shapes import as_shares

if TYPE_CHECKING:
    from speechbrain_protos.training.run import Run

logger = logging.getLogger(__name__)

_VIEWS_PER_CLASS, _MAX_AUTO_VIEWS = 80, 3
_MAX_CLASSES = 100  # the check uses only this many classes
_STATISTICS_SUFFICE = 0.8  # the check of an untrained encoder counts only from this accuracy up
_PENALTY = 0.3  # times the size of the vector


def views_for(run: "Run", asked: int | list[int] | Literal["auto"]) -> int | list[int]:
    """How many views each training clip gets, or their numbers."""
    space, network = run.space, run.network
    if asked and space.factor_dim - space.layout_dim > network.branch_dim:
        if not run.is_solved:
            logger.info("Using no views: they would change the factors that the encoder must read.")
        return 0
    if asked != "auto":
        return asked
    if not run.task.survives_changes:
        return 0
    if not network.encoder.frozen:
        return _MAX_AUTO_VIEWS
    # Each view costs a pass of the frozen encoder, and a large class gains little from more.
    sizes = run.task.class_sizes(run.data.labels[run.splits.train])
    wanted = round(_VIEWS_PER_CLASS / max(1, statistics.median_low(sizes.tolist())))
    return min(max(1, wanted), _MAX_AUTO_VIEWS)


def views_to_teach(run: "Run") -> int:
    """How many views a clip gets when it is taught later. Its class will probably be small."""
    given = len(run.examples.views.get(run.splits.train[0], ()))
    return _MAX_AUTO_VIEWS if given and run.settings.views == "auto" else given


def views_hurt(examples: Examples, sample: list[int]) -> bool:
    """Whether views lower a linear model's accuracy, as when classes differ in level or noise.

    An encoder that is yet to be trained has no vectors, so statistics of its frames are used.
    """
    cache = examples.caches[0]
    sample = [index for index in sample if examples.labels[index].max() < _MAX_CLASSES]
    count = max(int(examples.labels[sample].max()) + 1, examples.labels[0].numel())
    count = min(count, len(examples.task.names))

    def are_right(views: int) -> Tensor:
        def vectors_of(index: int) -> Tensor:
            copies = [cache[s] for s in (examples.segments[index], *examples.views[index][:views])]
            if cache.frozen:
                return torch.cat(copies)
            return torch.stack([torch.cat(torch.std_mean(f, dim=0, correction=0)) for f in copies])

        inputs, mean, _ = RidgeInputs.of_examples(examples, sample, vectors_of).standardised()
        indices, (scores,) = inputs.held_out(inputs.ridge(torch.eye(count)), [_PENALTY * len(mean)])
        shares = as_shares(examples.labels[indices], count)
        return shares.gather(1, scores.argmax(dim=1, keepdim=True))[:, 0].double()

    right = are_right(views=0), are_right(views=2)
    without, with_views = (part.mean().item() for part in right)
    if not cache.frozen and without < _STATISTICS_SUFFICE:
        return False  # the encoder will learn from what the statistics miss
    # A sign test on the clips whose result changes, so that views are seldom dropped by chance.
    lost = (right[0] - right[1]).sum()
    changed = (right[0] != right[1]).sum()
    hurt = bool(without - with_views > 0.05 and lost > 2.3 * changed.sqrt())
    if hurt:
        logger.warning(
            "Using no views: with them a linear model falls from %.0f%% to %.0f%% on held-out "
            "training clips. The classes may differ in level, noise or bandwidth.",
            *(100 * without, 100 * with_views),
        )
    return hurt
