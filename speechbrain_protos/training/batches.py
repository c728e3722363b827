"""A Brain's loaders, and seeding by position, which makes a resumed epoch an unbroken one."""

import itertools
import os
import random
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
import speechbrain as sb
import torch
from speechbrain.dataio.dataloader import LoopedLoader

from speechbrain_protos.data.items import ClipDataset
from speechbrain_protos.data.loader import ClipLoader
from speechbrain_protos.data.sampler import ShuffledBatches
from speechbrain_protos.distributed import rank, rank_share
from speechbrain_protos.parallel import children_ignoring_ctrl_c

if TYPE_CHECKING:
    from speechbrain_protos.training.brain import PrototypeBrain


def clip_loader(
    brain: "PrototypeBrain", clips: ClipDataset, stage: sb.Stage, options: dict[str, Any]
) -> ClipLoader:
    """The loader of a run's clips. Unless a sampler is given, batches are of similar lengths."""
    is_training = stage == sb.Stage.TRAIN
    sampler = options.get("sampler")
    if is_training:
        clips.examples.caches[0].encoder.check_unchanged()
    if options.get("batch_sampler") is None and sampler is None:
        size = options.get("batch_size", 1)
        if not is_training:
            position_of = {index: position for position, index in enumerate(clips.indices)}
            indices = clips.indices[rank_share() if brain.shares_evaluation else slice(None)]
            batches = clips.examples.in_batches(indices, size)
            options["batch_sampler"] = [[position_of[i] for i in batch] for batch in batches]
        elif options.get("shuffle"):
            drop_last = options.get("drop_last", False)
            options["batch_sampler"] = ShuffledBatches(clips, size, run_seed(brain), drop_last)
    if options.get("batch_sampler") is not None:
        options = {
            k: v for k, v in options.items() if k not in ("batch_size", "shuffle", "drop_last")
        }
    if isinstance(options.get("batch_sampler"), ShuffledBatches):
        brain.train_sampler = options["batch_sampler"]
    elif is_training:
        options = brain._train_loader_specifics(clips, options)  # SpeechBrain's samplers for DDP
    return ClipLoader(clips, is_training, brain.compute_features, **options)


def remaining_batches(brain: "PrototypeBrain", loader: Any) -> Iterator[Any]:
    """Yield the epoch's remaining batches, as an uninterrupted run would have drawn them."""
    if getattr(loader, "is_stateless", False):
        loader.batch_sampler.set_epoch(brain.epoch, done=brain.step)
        yield from batches_of(loader)
        return
    if hasattr(brain.train_sampler, "set_epoch"):
        brain.train_sampler.set_epoch(brain.epoch)
    # Load the finished batches again, to bring each worker's random state up to date.
    done = 0 if isinstance(loader, LoopedLoader) else brain.step
    seed_step(brain, 0, for_loading=True)
    batches = batches_of(loader)
    for number in itertools.count(brain.step - done + 1):
        seed_step(brain, number, for_loading=True)
        try:
            batch = next(batches)
        except StopIteration:
            return
        if number > done:
            yield batch


def batches_of(loader: Any) -> Iterator[Any]:
    """Start a loader, so that its workers outlive the Ctrl-C that asks for a checkpoint."""
    with children_ignoring_ctrl_c() if getattr(loader, "num_workers", 0) else nullcontext():
        return iter(loader)


def run_seed(brain: sb.Brain) -> int:
    return int(getattr(brain.hparams, "seed", os.environ.get("SB_GLOBAL_SEED", 0)))


def seed_step(brain: "PrototypeBrain", step: int, for_loading: bool = False) -> None:
    place = [run_seed(brain), brain.epoch, step, rank()] + ([1] if for_loading else [])
    seed = int(np.random.SeedSequence(place).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if brain.device != "cpu":
        torch.get_device_module(brain.device).manual_seed(seed)
