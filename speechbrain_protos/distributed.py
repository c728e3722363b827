"""Helpers for running under `torchrun`. They all work with a single process too."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from joblib import cpu_count
from speechbrain.utils.distributed import MainProcessContext, ddp_broadcast
from torch import Tensor, nn
from tqdm import tqdm

from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.parallel import WORKERS

Result = TypeVar("Result")

# The first rank solves and reports alone. On a large corpus, SpeechBrain's two hours are too few.
_PATIENCE = timedelta(hours=12)


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def local_share() -> slice:
    """This process's share of work that each node must do."""
    if not dist.is_initialized():
        return slice(None)
    return slice(int(os.environ["LOCAL_RANK"]), None, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def per_process(total: int) -> int:
    """Each process's part of a batch size, or of a number of accumulated batches.

    >>> per_process(48)  # 12 under torchrun --nproc_per_node=4
    48
    """
    processes = int(os.environ.get("WORLD_SIZE", 1))
    if total % processes:
        raise InputError(
            f"The recipe shares {total} clips or batches among the processes, and {processes} does "
            "not divide that. Pass --batch_size and --grad_accumulation_factor, for each process."
        )
    return total // processes


def device_of(device: str | None) -> str:
    """This process's device, for the setting `device`."""
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    if device == "cpu":
        return device
    if device == "cuda":
        device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        gpus.append("mps")
    if device not in gpus:
        raise InputError(
            f"There is no device {device}. This machine has {', '.join(['cpu', *gpus])}."
        )
    return device


def to_device(tensor: Tensor, device: torch.device | str, **options: Any) -> Tensor:
    """Copy without waiting, on CUDA alone: on Apple's MPS such a copy can read freed memory."""
    return tensor.to(device, non_blocking=torch.device(device).type == "cuda", **options)


@contextmanager
def process_group(device: str | None, backend: str | None) -> Iterator[None]:
    if "LOCAL_RANK" not in os.environ or dist.is_initialized():
        yield
        return
    rank_device = device_of(device)
    backend = backend or ("nccl" if rank_device.startswith("cuda") else "gloo")
    if (
        backend == "nccl"
        and device == rank_device
        and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1
    ):
        raise InputError(
            f"--device {device} would put every process on one GPU. Pass --device cuda, and choose "
            "the GPUs with CUDA_VISIBLE_DEVICES."
        )
    if rank_device.startswith("cuda"):
        torch.cuda.set_device(rank_device)
    elif backend == "nccl":
        raise InputError("The backend nccl is for GPUs. Leave distributed_backend out.")
    dist.init_process_group(backend, timeout=_PATIENCE)
    yield
    # Not after an error: under NCCL it would wait for ranks that are waiting for this one.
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
        except Exception as error:  # it may not survive pickling, so the others get its text
            ddp_broadcast((None, InputError(f"The first process failed: {first_line(error)}")))
            raise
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


def workers() -> int:
    """The number of worker processes that this rank has cores for."""
    cores = min(WORKERS, cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    return cores if cores > 1 else 0


def progress_bar(doing: str, clips: int, shown: bool) -> tqdm:
    """Counts the first rank's share of some work. The others keep pace with it."""
    if world_size() > 1:
        doing += f" on each of {world_size()} ranks"
    hidden = not (shown and clips) or rank() > 0
    return tqdm(desc=doing, total=clips, unit="clip", disable=hidden, leave=False)


def rank_share() -> slice:
    """This process's share of work that is done once."""
    return slice(rank(), None, world_size())


def wrapped(module: nn.Module, device: str, find_unused_parameters: bool) -> nn.Module:
    """Wrap a module for DDP. Unlike SpeechBrain's wrapping, this also works on CPUs."""
    share_buffers(module)
    if not dist.is_initialized() or not any(p.requires_grad for p in module.parameters()):
        return module
    if device.startswith("cuda"):
        module = nn.SyncBatchNorm.convert_sync_batchnorm(module)
    # With no broadcasts, the ranks can evaluate unequal numbers of batches.
    sync = "forward_sync_buffers" if torch.__version__ >= "2.13" else "broadcast_buffers"
    options: dict[str, Any] = {sync: False, "find_unused_parameters": find_unused_parameters}
    return nn.parallel.DistributedDataParallel(module, **options)


def unwrapped(module: Any) -> Any:
    """The module inside any wrapper of DDP or `torch.compile`."""
    if isinstance(module, nn.parallel.DistributedDataParallel):
        module = module.module
    return getattr(module, "_orig_mod", module)


def share_buffers(module: nn.Module) -> None:
    """Give every rank the first one's prototypes and running statistics."""
    for buffer in module.buffers() if world_size() > 1 else ():
        shared = buffer.contiguous()  # NCCL needs contiguous tensors
        dist.broadcast(shared, 0)
        buffer.copy_(shared)


def vote(*flags: int | Tensor) -> list[int]:
    """Return each flag's maximum over the ranks, with at most one wait for the device."""
    device = next((flag.device for flag in flags if isinstance(flag, Tensor)), torch.device("cpu"))
    if world_size() > 1 and dist.get_backend() == "nccl":
        device = torch.device("cuda")
    votes = torch.stack([to_device(torch.as_tensor(f), device).long() for f in flags])
    if world_size() > 1:
        dist.all_reduce(votes, dist.ReduceOp.MAX)
    return votes.tolist()
