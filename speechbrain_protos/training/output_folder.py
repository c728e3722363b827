"""An output folder belongs to one run at a time, and to one set of settings and data for good."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from filelock import FileLock, Timeout
from torch import nn

from speechbrain_protos.config import nodes
from speechbrain_protos.config.hparams import RECIPES, Hparams
from speechbrain_protos.config.settings import FREE, REVISED, Settings
from speechbrain_protos.distributed import on_main, rank
from speechbrain_protos.errors import InputError, check_format, differences
from speechbrain_protos.files import (
    check_writable,
    code_digest,
    read_json,
    write_json,
    write_text,
    writing,
)
from speechbrain_protos.own_code import LIBRARIES

# Format 2 calibrates every head, gives a loss the head that it needs, keeps tiny classes out of
# validation and reads more columns. Format 3 reads the Hub's splits, Kaldi's channels and empty
# offsets. A run of an earlier format goes on without these.
RUN_FORMAT = 3


class OtherRun(InputError):
    """The folder holds a run with other settings or data."""


def refuse_changes(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    if changes := differences(before, now):
        raise OtherRun(
            f"{folder} holds a run with other settings or data. Choose another output_folder, or "
            f"restore these:{changes}"
        )


class _Log(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is for the next checkpoint to report."""


@contextmanager
def occupied(folder: Path) -> Iterator[None]:
    """Hold the folder, and copy the log into it. The system frees a dead process's lock."""
    lock = FileLock(folder / ".lock")

    def acquire() -> None:
        check_writable(folder, "output_folder")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another run is using {folder}. Wait for it, or choose another output_folder."
            ) from None

    on_main(acquire)
    log = _Log(folder / "log.txt", encoding="utf-8", errors="replace", delay=True)
    log.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    if rank() == 0:
        logging.getLogger("speechbrain_protos").addHandler(log)
    try:
        with writing(folder):
            yield
    finally:
        logging.getLogger("speechbrain_protos").removeHandler(log)
        with suppress(OSError):
            log.close()
        lock.release()


class Begun(NamedTuple):
    """What `run.json` says of a run that has made progress."""

    format: int
    identity: dict[str, Any]
    encoder_source: str | None  # it may move, so it is no part of the identity


def begun(folder: Path) -> Begun | None:
    solved = (folder / "model").exists() and (folder / "run.json").exists()  # with no checkpoint
    if not (solved or any(folder.glob("save/CKPT*")) or (folder / "results.json").exists()):
        return None
    try:
        stored = read_json(folder / "run.json")
        run = Begun(int(stored["format"]), dict(stored["identity"]), _encoder_source(folder))
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder} holds a run with no readable run.json. Choose another output_folder."
        ) from None
    check_format(folder / "run.json", run.format, RUN_FORMAT)
    return run


def _encoder_source(folder: Path) -> str | None:
    with suppress(OSError, ValueError, KeyError, yaml.YAMLError):
        entries = nodes.top_level((folder / "hyperparams.yaml").read_text("utf-8"))
        return yaml.safe_load(nodes.text(entries["encoder_source"]))
    return None


def as_begun(hparams: Hparams, run: Begun | None) -> Hparams:
    """Undo what our own YAML files have gained since the run began, so that it can resume."""
    if run is None or not hparams.path.resolve().is_relative_to(RECIPES.resolve()):
        return hparams
    before, now = _defaults() | run.identity, _plain_settings(hparams)
    now["encoder_source"] = hparams.settings.encoder_source
    is_old = run.format == 1
    before["encoder_source"] = (is_old and run.encoder_source) or now["encoder_source"]
    revised = Settings.names(REVISED) if is_old else set()
    ours = (now.keys() - run.identity.keys()) | revised
    old = {k: before[k] for k in ours - hparams.overrides.keys() if before.get(k, now[k]) != now[k]}
    return hparams.replace(**old) if old else hparams


def claim(hparams: Hparams, contents: dict[str, Any], run: Begun | None) -> None:
    """Record what this run is, or refuse a folder in which another has made progress.

    `contents` describes what the settings point at, such as the data.
    """
    settings, identity = hparams.settings, _plain_settings(hparams) | contents
    folder = settings.output_folder
    if run:
        # A run that is older than a setting had its default.
        before = (
            _defaults()
            | dict.fromkeys(["initial model", "background recordings", "negative recordings"])
            | run.identity
        )
        if settings.test_only:
            before.pop("processes", None)
        refuse_changes(folder, before, identity)
    elif settings.test_only and not settings.init_from:
        raise InputError(f"test_only needs a checkpoint, and the output_folder {folder} has none.")
    elif (folder / "model").exists():
        raise InputError(
            f"{folder}/model exists and would be replaced. Choose another output_folder."
        )
    if not run:  # an old record stays, and goes on showing which settings are newer than its run
        write_json(folder / "run.json", {"format": RUN_FORMAT, "identity": identity})
    if not (run and settings.test_only):
        write_text(folder / "hyperparams.yaml", hparams.text)


def mark_unfinished(settings: Settings) -> None:
    """Remove the scores of a run that is about to train for more epochs."""
    path = settings.output_folder / "results.json"
    with suppress(OSError, ValueError, KeyError):
        if len(read_json(path)["history"]) < settings.epochs:
            path.unlink()


def own_code(*parts: object) -> dict[str, str]:
    """A digest of each of the user's classes. Ours and torch's may be upgraded under a run."""
    kinds = [type(m) for part in parts if isinstance(part, nn.Module) for m in part.modules()]
    kinds += [kind for part in parts if isinstance(part, type) for kind in part.__mro__[:-1]]
    own = [kind for kind in kinds if kind.__module__.partition(".")[0] not in LIBRARIES]
    return {kind.__name__: code_digest(kind)[:12] for kind in own}


def _plain_settings(hparams: Hparams) -> dict[str, Any]:
    """The settings that must not change, with each object as the YAML that made it."""
    own = {} if hparams.brain_names is None else hparams.own
    own = {k: v for k, v in own.items() if str(hparams.settings.output_folder) not in str(v)}
    binding = Settings.model_fields.keys() - Settings.names(FREE) | own.keys()
    objects = {k: " ".join(text.split()) for k, text in hparams.objects.items() if k in binding}
    plain = hparams.settings.model_dump(mode="json", include=binding - objects.keys())
    return plain | {name: repr(value) for name, value in own.items()} | objects


def _defaults() -> dict[str, Any]:
    return Settings(data_folder=Path(), output_folder=Path()).model_dump(mode="json")
