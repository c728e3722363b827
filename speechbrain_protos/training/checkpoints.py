"""Stopping safely: checkpoints that survive a kill or a full disk, and signals that ask for one."""

import copy
import json
import logging
import math
import pickle
import signal
import threading
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import yaml
from speechbrain.utils.checkpoints import Checkpoint, Checkpointer

from speechbrain_protos.distributed import on_main
from speechbrain_protos.errors import InputError, check_format, first_line
from speechbrain_protos.files import atomic_file, atomic_folder, flush_to_disk
from speechbrain_protos.training.build import Learner

CHECKPOINT_FORMAT = 1
_DAMAGE = (
    RuntimeError,
    EOFError,
    KeyError,
    TypeError,
    OSError,
    pickle.UnpicklingError,
    json.JSONDecodeError,
    yaml.YAMLError,
)


class SafeCheckpointer(Checkpointer):
    """A checkpoint is written under a hidden name, and gets its real one only when whole.

    It keeps the latest, by training step and not by the clock, and the one with the best `score`.
    """

    def __init__(self, folder: Path, learner: Learner):
        super().__init__(folder)
        self.add_recoverable("learner", learner, _load_learner, _save_learner)
        self._score: list[float] = []

    def save_and_keep_only(
        self, meta: Any = None, *, max_keys: Any = (), min_keys: Any = (), **options: Any
    ) -> None:
        """A recipe's habit in `on_stage_end`. Here it only says how to rank this epoch."""
        self._score = [float(meta[key]) for key in max_keys] + [-float(meta[k]) for k in min_keys]

    def take_score(self) -> list[float]:
        score, self._score = self._score, []
        return score if all(map(math.isfinite, score)) else []

    def save(self, epoch: int, step: int, end_of_epoch: bool, score: list[float] | None) -> None:
        meta: dict[str, Any] = {
            "format": CHECKPOINT_FORMAT,
            "position": [epoch, step, int(end_of_epoch)],
        }
        meta |= {"score": score} if score else {}
        name = f"epoch{epoch:03d}" + ("" if end_of_epoch else f"+step{step}")

        def write() -> None:
            with atomic_folder(self.checkpoints_dir / f"CKPT+{name}") as partial:
                writer = copy.copy(self)
                writer.checkpoints_dir = partial
                written = writer.save_checkpoint(meta, end_of_epoch, name, logging.DEBUG).path
                for file in list(written.iterdir()):
                    file.rename(partial / file.name)
                written.rmdir()
                flush_to_disk(partial)
            self.delete_checkpoints(importance_keys=[_position, _score], verbosity=logging.DEBUG)

        on_main(write)

    def drop_optimizer_state(self) -> None:
        """Adam's moments are twice the size of the weights. The learning rates stay."""
        for path in self.checkpoints_dir.glob("CKPT*/optimizer.ckpt"):
            saved = torch.load(path, "cpu", weights_only=True)
            with atomic_file(path) as partial:
                torch.save(saved | {"state": {}}, partial)

    def has_checkpoint(self) -> bool:
        return any(self.checkpoints_dir.glob("CKPT*/CKPT.yaml"))

    def recover(self, best: bool = False) -> int | None:
        """Load the latest checkpoint, or the best, and return its epoch."""
        try:
            checkpoint = self.find_checkpoint(importance_key=_score if best else _position)
            if checkpoint is None:
                return None
            check_format(checkpoint.path, checkpoint.meta["format"], CHECKPOINT_FORMAT)
            self.load_checkpoint(checkpoint)
        except _DAMAGE as error:
            raise InputError(
                f"The checkpoint in {self.checkpoints_dir} is damaged ({first_line(error)}). "
                "Delete it to train from the start."
            ) from None
        return checkpoint.meta["position"][0]


class Interrupted(KeyboardInterrupt):
    """Training saved its state and stopped, on a signal."""

    def __init__(self, number: int):
        super().__init__("Stopped after saving a checkpoint. The same command resumes.")
        self.number = number


class StopRequest:
    """Within the context, a signal only sets `number`. A third Ctrl-C leaves at once.

    Under torchrun one Ctrl-C arrives twice: from the terminal, and passed on by the launcher.
    """

    def __init__(self) -> None:
        self.number, self._count = 0, 0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.number = number
        self._count += number == signal.SIGINT
        if self._count >= 3:
            raise KeyboardInterrupt


def _position(checkpoint: Checkpoint) -> list[int]:
    return checkpoint.meta["position"]


def _score(checkpoint: Checkpoint) -> tuple[list[float], list[int]]:
    return checkpoint.meta.get("score", []), _position(checkpoint)


def _fixed_part(learner: Learner) -> dict[str, Any]:
    """A frozen encoder's weights, which come from its source and need no saving."""
    encoder = learner.network.encoder
    return encoder.state_dict(prefix="network.encoder.") if encoder.frozen else {}


def _save_learner(learner: Learner, path: Path) -> None:
    fixed = _fixed_part(learner)
    torch.save({k: tensor for k, tensor in learner.state_dict().items() if k not in fixed}, path)


def _load_learner(learner: Learner, path: Path, end_of_epoch: bool) -> None:
    saved = torch.load(path, "cpu", weights_only=True)
    uncalibrated = {"network.head.temperature": torch.tensor(1.0)}  # the first release lacked it
    learner.load_state_dict(uncalibrated | _fixed_part(learner) | saved)
