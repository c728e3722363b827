"""The prototypes and their settings, kept beside a swapped recipe's checkpoints."""

from pathlib import Path
from typing import Any

import speechbrain as sb
import torch
from speechbrain.utils.distributed import ddp_barrier, ddp_broadcast, if_main_process
from torch import Tensor

from speechbrain_protos.errors import InputError
from speechbrain_protos.files import read_json, write_json

SWAP_FORMAT = 1


def run_folder(brain: sb.Brain) -> Path:
    if (folder := getattr(getattr(brain, "hparams", None), "output_folder", None)) is not None:
        return Path(folder)
    return Path(brain.checkpointer.checkpoints_dir if brain.checkpointer else ".")


def stored_record(brain: sb.Brain, settings: dict[str, Any]) -> dict[str, Any] | None:
    """The record of the run that is being resumed, if one is. Other settings are refused."""
    if brain.checkpointer is None or not brain.checkpointer.list_checkpoints():
        return None
    path = _path(brain)
    if not path.exists():
        raise InputError(
            f"{path.parent} holds checkpoints that were trained without the swap, and the recipe "
            "would resume from them. Choose another output_folder."
        )
    try:
        record = read_json(path)
        newer, before = record["format"] > SWAP_FORMAT, record["settings"]
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is damaged. Restore it, or choose another output_folder."
        ) from None
    if newer:
        raise InputError(f"{path} is in a newer format. Upgrade speechbrain-protos.")
    changes = [f"{k} was {before[k]} and is now {v}" for k, v in settings.items() if before[k] != v]
    if changes:
        raise InputError(
            f"This run was started with other swap settings: {'; '.join(changes)}. Restore them, "
            "or choose another output_folder."
        )
    return record


def save_record(brain: sb.Brain, settings: dict[str, Any], label_key: str, codes: Tensor) -> Tensor:
    """Store the first rank's prototypes, and return them on every rank."""
    if if_main_process():
        run_folder(brain).mkdir(parents=True, exist_ok=True)
        content = {
            "format": SWAP_FORMAT,
            "settings": settings,
            "label_key": label_key,
            "prototypes": codes.tolist(),
        }
        write_json(_path(brain), content)
    ddp_barrier()
    return torch.as_tensor(ddp_broadcast(codes.cpu()))


def _path(brain: sb.Brain) -> Path:
    folder = brain.checkpointer.checkpoints_dir if brain.checkpointer else run_folder(brain)
    return Path(folder) / "prototypes.json"
