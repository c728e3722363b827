"""An output folder belongs to one run at a time, and to one set of settings and data for good."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import nn

from speechbrain_protos.config.hparams import Hparams
from speechbrain_protos.config.settings import FREE, Settings
from speechbrain_protos.distributed import on_main, rank
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import code_digest, read_json, write_json, write_text

RUN_FORMAT = 1


class OtherRun(InputError):
    """The folder holds a run with other settings or data."""


@contextmanager
def occupied(folder: Path) -> Iterator[None]:
    """Hold the folder, and copy the log into it. The system frees a dead process's lock."""
    lock = FileLock(folder / ".lock")

    def acquire() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another run is using {folder}. Wait for it, or choose another output_folder."
            ) from None

    on_main(acquire)
    log = logging.FileHandler(folder / "log.txt", encoding="utf-8", errors="replace", delay=True)
    log.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    if rank() == 0:
        logging.getLogger("speechbrain_protos").addHandler(log)
    try:
        yield
    finally:
        logging.getLogger("speechbrain_protos").removeHandler(log)
        log.close()
        lock.release()


def claim(hparams: Hparams, contents: dict[str, Any]) -> None:
    """Record what this run is, or refuse a folder in which another has made progress.

    `contents` describes what the settings point at, such as the data.
    """
    folder = hparams.settings.output_folder
    record, identity = folder / "run.json", _plain_settings(hparams) | contents
    if any(folder.glob("save/CKPT*")) or (folder / "results.json").exists():
        try:
            stored = read_json(record)
            newer, before = stored["format"] > RUN_FORMAT, stored["identity"]
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(
                f"{folder} holds a run with no readable run.json. Choose another output_folder."
            ) from None
        if newer:
            raise InputError(f"{record} is in a newer format. Upgrade speechbrain-protos.")
        changes = [
            f"\n  {name}: was {before[name]}, is now {now}"
            for name, now in identity.items()
            if before.get(name, now) != now  # a setting newer than the run has its default there
        ]
        if changes:
            raise OtherRun(
                f"{folder} holds a run with other settings or data. Choose another output_folder, "
                f"or restore these:{''.join(changes)}"
            )
    elif (folder / "model").exists():
        raise InputError(
            f"{folder}/model exists and would be replaced. Choose another output_folder."
        )
    write_json(record, {"format": RUN_FORMAT, "identity": identity})
    write_text(folder / "hyperparams.yaml", hparams.text)


def _plain_settings(hparams: Hparams) -> dict[str, Any]:
    """The settings that must not change, with each object as the YAML that made it."""
    binding = Settings.model_fields.keys() - Settings.names(FREE)
    objects = {k: " ".join(text.split()) for k, text in hparams.objects.items() if k in binding}
    return hparams.settings.model_dump(mode="json", include=binding - objects.keys()) | objects


def own_code(*parts: object) -> dict[str, str]:
    """A digest of each of the user's classes. Ours and torch's may be upgraded under a run."""
    kinds = [type(m) for part in parts if isinstance(part, nn.Module) for m in part.modules()]
    libraries = ("speechbrain", "speechbrain_protos", "torch", "transformers")
    own = [kind for kind in kinds if kind.__module__.partition(".")[0] not in libraries]
    return {kind.__name__: code_digest(kind)[:12] for kind in own}
