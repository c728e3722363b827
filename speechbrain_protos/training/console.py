"""What training shows while it runs."""

import logging
import math
from typing import TYPE_CHECKING

from tqdm import tqdm

from speechbrain_protos.distributed import rank
from speechbrain_protos.tasks import TASKS

if TYPE_CHECKING:
    from speechbrain_protos.training.brain import PrototypeBrain

logger = logging.getLogger(__name__)


def training_bar(brain: "PrototypeBrain", is_wanted: bool | None) -> tqdm:
    """One bar for all the epochs."""
    counter, batches = brain.epoch_counter, brain.batches_per_epoch
    total = getattr(counter, "limit", math.inf) * batches
    done = getattr(counter, "current", 0) * batches + brain.step
    is_shown = not brain.noprogressbar if is_wanted is None else is_wanted
    return tqdm(
        desc="Training",
        total=total if math.isfinite(total) else None,
        initial=done if math.isfinite(total) else 0,
        disable=not is_shown or rank() > 0,
        mininterval=0.5,
        bar_format="{l_bar}{bar}| {remaining} left{postfix}" if math.isfinite(total) else None,
    )


def show_epoch(brain: "PrototypeBrain", bar: tqdm) -> None:
    state = f"epoch {brain.epoch} of {getattr(brain.epoch_counter, 'limit', '?')}"
    state += f", loss {brain.stats['train'].get('loss', math.nan):.3g}"
    valid = brain.stats["valid"]
    tasks = {key: kind() for kind in reversed(TASKS.values()) for key in kind.words}
    scores = [f"{tasks[k].words[k]} {tasks[k].shown(k, v)}" for k, v in valid.items() if k in tasks]
    state += f", validation {', '.join(scores)}" if scores else ""
    bar.set_postfix_str(state, refresh=False)
    logger.log(logging.INFO if brain.noprogressbar else logging.DEBUG, "After %s.", state)
