"""Running under `torchrun`. With one process, everything here does the plain thing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from speechbrain.utils.distributed import MainProcessContext, ddp_broadcast, ddp_init_group

from speechbrain_protos.errors import InputError
from speechbrain_protos.training.settings import Settings

Result = TypeVar("Result")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def local_share() -> slice:
    """This process's share of work that each node must do."""
    if not dist.is_initialized():
        return slice(None)
    return slice(int(os.environ["LOCAL_RANK"]), None, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def device_of(settings: Settings) -> str:
    device = settings.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if device == "cpu":
        if "fp16" in (settings.precision, settings.eval_precision):
            raise InputError("fp16 needs a GPU. On a CPU, use --precision fp32 or bf16.")
        return device
    if device == "cuda":
        device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if device not in gpus:
        raise InputError(
            f"There is no device {device}. This machine has {', '.join(['cpu', *gpus])}."
        )
    return device


@contextmanager
def process_group(settings: Settings) -> Iterator[None]:
    if "LOCAL_RANK" not in os.environ or dist.is_initialized():
        yield
        return
    device = device_of(settings)
    backend = settings.distributed_backend or ("gloo" if device == "cpu" else "nccl")
    if device != "cpu":
        torch.cuda.set_device(device)
    ddp_init_group({"distributed_backend": backend})
    try:
        yield
    finally:
        dist.destroy_process_group()


def on_main(work: Callable[[], Result]) -> Result:
    """Do `work` once. Every rank waits for it, and gets its result or its error."""
    if not dist.is_initialized():
        return work()
    outcome: tuple[Any, Exception | None] = (None, None)
    if rank() == 0:
        try:
            with MainProcessContext():
                outcome = (work(), None)
        except (InputError, OSError) as error:
            outcome = (None, error)
    result, failure = ddp_broadcast(outcome)
    if failure:
        raise failure
    return result


def gather(value: Result) -> list[Result]:
    """Every rank's `value`, on every rank."""
    if not dist.is_initialized():
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


class Vote:
    """Tells every rank whether any raised a flag. It runs on the CPU, so GPUs don't stall."""

    def __init__(self) -> None:
        self.group: Any = dist.new_group(backend="gloo") if world_size() > 1 else None

    def __call__(self, *flags: int) -> list[int]:
        if self.group is None:
            return list(flags)
        votes = torch.tensor(flags, dtype=torch.int64)
        dist.all_reduce(votes, dist.ReduceOp.MAX, self.group)
        return votes.tolist()
