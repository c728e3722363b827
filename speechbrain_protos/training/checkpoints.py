"""A recipe's own `Checkpointer`, made to survive a kill or a full disk."""

import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from speechbrain.utils.checkpoints import Checkpoint, Checkpointer, ckpt_recency

from speechbrain_protos.distributed import on_main
from speechbrain_protos.errors import InputError, check_format
from speechbrain_protos.files import atomic_file, atomic_folder, flush_to_disk
from speechbrain_protos.migrations.runs import CHECKPOINT_FORMAT
from speechbrain_protos.training.damage import damage_in, list_of_files


class SafeCheckpoints:
    """Wraps the checkpointer's save methods, whether we or the recipe call them.

    A checkpoint is written under a hidden name, and gets its real one only when it is whole. It
    notes its `position` in the run and, if it was ranked, its `score`.
    """

    def __init__(self, checkpointer: Checkpointer):
        self.checkpointer = checkpointer
        self.position = (0, 0)  # the epoch, and the batches of it that are done
        self.saved_at = -math.inf  # by the monotonic clock
        self.last_saved_epoch = 0  # the last epoch at whose end a checkpoint was saved
        self._save_in_place = checkpointer.save_checkpoint
        self._save_and_keep_only = checkpointer.save_and_keep_only
        checkpointer.save_checkpoint = self._save_whole
        checkpointer.save_and_keep_only = self._save_ranked

    def save(self, end_of_epoch: bool, score: Sequence[float] = ()) -> None:
        """Save an automatic checkpoint. Of these, only the latest and the best are kept."""
        meta = {"automatic": True, **_score_entry(score)}

        def save_and_prune() -> None:
            self.checkpointer.save_checkpoint(meta, end_of_epoch, verbosity=logging.DEBUG)
            self._delete(1, lambda checkpoint: checkpoint.meta.get("automatic", True))

        on_main(save_and_prune)
        self._note_saved(end_of_epoch)

    def best(self) -> Checkpoint | None:
        """Return the checkpoint with the highest score, if any has a score."""
        return self.checkpointer.find_checkpoint(_score, ckpt_predicate=lambda c: "score" in c.meta)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Refuse a newer format. If loading fails, look for damage, since the cause may as well be
        a full GPU or a lost rank."""
        try:
            for checkpoint in self.checkpointer.list_checkpoints():
                number = checkpoint.meta.get("format", CHECKPOINT_FORMAT)
                check_format(checkpoint.path, number, CHECKPOINT_FORMAT)
            yield
        except InputError:
            raise
        except Exception:
            for folder in sorted(self.checkpointer.checkpoints_dir.glob("CKPT*")):
                damage = damage_in(folder, read_all=True)
                if damage:
                    raise InputError(
                        f"The checkpoint {folder} is damaged: {damage}. Delete it to go on from "
                        "an earlier one, or else from the start."
                    ) from None
            raise

    def drop_optimizer_state(self) -> None:
        """Drop Adam's moments, which are twice the size of the weights. Keep the learning rates."""
        for path in self.checkpointer.checkpoints_dir.glob("CKPT*/optimizer.ckpt"):
            saved = torch.load(path, "cpu", weights_only=True)
            with atomic_file(path) as partial:
                torch.save(saved | {"state": {}}, partial)

    def _save_ranked(self, meta: Mapping[str, Any] = {}, *arguments: Any, **options: Any) -> None:
        """Wrap `save_and_keep_only`, whose keys also rank the epochs for `test_epoch: best`."""
        score = [float(meta[key]) for key in options.get("max_keys", ()) if key in meta]
        score += [-float(meta[key]) for key in options.get("min_keys", ()) if key in meta]
        # SpeechBrain appends to this list, so its default would grow with every call.
        options["importance_keys"] = list(options.get("importance_keys", ()))
        self._save_and_keep_only({**meta, **_score_entry(score)}, *arguments, **options)

    def _save_whole(
        self,
        meta: Mapping[str, Any] = {},
        end_of_epoch: bool = True,
        name: str | None = None,
        verbosity: int = logging.INFO,
    ) -> Checkpoint:
        checkpoint = on_main(lambda: self._write(meta, end_of_epoch, name, verbosity))
        self._note_saved(end_of_epoch)
        return checkpoint

    def _write(
        self, meta: Mapping[str, Any], end_of_epoch: bool, name: str | None, verbosity: int
    ) -> Checkpoint:
        checkpointer = self.checkpointer
        folder = self.checkpointer.checkpoints_dir
        # SpeechBrain resumes from the latest by the clock, and another node's may be behind.
        earlier = map(ckpt_recency, checkpointer.list_checkpoints())
        meta = {
            "format": CHECKPOINT_FORMAT,
            "position": [*self.position, int(end_of_epoch)],
            "automatic": False,
            **list_of_files(checkpointer),
            "unixtime": max(time.time(), max(earlier, default=0) + 0.001),
            **meta,
        }
        path = folder / f"CKPT+{name}" if name else self._new_path(end_of_epoch)
        with atomic_folder(path) as partial:
            checkpointer.checkpoints_dir = partial
            try:
                written = self._save_in_place(meta, end_of_epoch, name, logging.DEBUG).path
            finally:
                checkpointer.checkpoints_dir = folder
            for file in list(written.iterdir()):
                file.rename(partial / file.name)
            written.rmdir()
            flush_to_disk(partial)
        logging.getLogger("speechbrain").log(verbosity, "Saved a checkpoint in %s", path)
        if end_of_epoch:
            self._delete(0, lambda checkpoint: not checkpoint.meta["end-of-epoch"])
        return next(c for c in checkpointer.list_checkpoints() if c.path == path)

    def _new_path(self, end_of_epoch: bool) -> Path:
        epoch, step = self.position
        name = f"CKPT+epoch{epoch:03d}" if end_of_epoch else f"CKPT+epoch{epoch:03d}+step{step}"
        while (self.checkpointer.checkpoints_dir / name).exists():
            name += "+again"
        return self.checkpointer.checkpoints_dir / name

    def _delete(self, num_to_keep: int, predicate: Any) -> None:
        self.checkpointer.delete_checkpoints(
            num_to_keep=num_to_keep,
            importance_keys=[ckpt_recency, _score],
            ckpt_predicate=predicate,
            verbosity=logging.DEBUG,
        )

    def _note_saved(self, end_of_epoch: bool) -> None:
        self.saved_at = time.monotonic()
        if end_of_epoch:
            self.last_saved_epoch = self.position[0]


def _score_entry(score: Sequence[float]) -> dict[str, list[float]]:
    return {"score": list(score)} if score and all(map(math.isfinite, score)) else {}


def _score(checkpoint: Checkpoint) -> tuple[list[float], float]:
    return checkpoint.meta.get("score", []), ckpt_recency(checkpoint)
