"""Record which run an output folder holds, and refuse to reuse it with other settings or data."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import nn

from speechbrain_protos.config.fields import FREE, RECIPES
from speechbrain_protos.config.hparams import Hparams, load_hparams
from speechbrain_protos.config.record import RUN_RECORD, RunRecord, read_run_record
from speechbrain_protos.config.settings import Settings
from speechbrain_protos.errors import InputError, differences
from speechbrain_protos.files import code_digest, read_json, write_json, write_text
from speechbrain_protos.migrations.runs import former_recipe_file
from speechbrain_protos.own_code import LIBRARIES
from speechbrain_protos.training.brain_arguments import checkpoints_folder
from speechbrain_protos.training.stored_clips import reader_digest


class OtherRun(InputError):
    """The folder holds a run with other settings or data."""


def refuse_changes(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    changes = differences(before, now)
    if changes:
        raise OtherRun(
            f"{folder} holds a run with other settings or data. Choose another output_folder, or "
            f"restore these:{changes}"
        )


def started_run_record(folder: Path) -> RunRecord | None:
    """The record of the run in this folder, if that has made any progress."""
    has_results = (folder / "results.json").exists()
    if not (folder / RUN_RECORD).exists():
        if has_results or any(folder.glob("save/CKPT*")):
            raise InputError(
                f"{folder} holds a run with no {RUN_RECORD}. Choose another output_folder."
            )
        return None
    record = read_run_record(folder)
    has_checkpoint = any((folder / record.checkpoints).glob("CKPT*"))
    return record if has_checkpoint or has_results or (folder / "model").exists() else None


def resumed(hparams: Hparams, record: RunRecord | None) -> Hparams:
    """Reload the hyperparameters with the defaults that the run began with."""
    if record is None:
        return hparams
    path, folder = hparams.path, hparams.settings.output_folder
    if path.resolve().is_relative_to(RECIPES.resolve()) and "embedding_model" in hparams.stated:
        path = former_recipe_file(folder, path) or path
    return load_hparams(path, hparams.overrides, hparams.script_words, record.defaults)


def claim(hparams: Hparams, contents: dict[str, Any], record: RunRecord | None) -> None:
    """Record what this run is, or refuse a folder in which another has made progress.

    `contents` describes what the settings point at, such as the data.
    """
    settings, identity = hparams.settings, _plain_settings(hparams) | contents
    folder, checkpoints = settings.output_folder, checkpoints_folder(settings)
    if record:
        # A run can be tested on any number of ranks, and at any epoch that it kept.
        may_change = {"processes", "test_epoch"} if settings.test_only else set()
        if hparams.path == folder / "hyperparams.yaml":
            may_change.add("your own code")  # the run may predate its recipe's Brain class
        refuse_changes(
            folder, {k: v for k, v in record.identity.items() if k not in may_change}, identity
        )
    elif settings.test_only and not settings.init_from:
        raise InputError(f"test_only needs a checkpoint, and the output_folder {folder} has none.")
    elif (folder / "model").exists():
        raise InputError(
            f"{folder}/model exists and would be replaced. Choose another output_folder."
        )
    elif any(checkpoints.glob("CKPT*")):
        raise InputError(f"{checkpoints} holds another run's checkpoints. Choose another folder.")
    else:
        record = RunRecord(
            identity=identity,
            defaults=hparams.defaults,
            checkpoints=os.path.relpath(checkpoints, folder),
            reader=reader_digest(),
        )
        write_json(folder / RUN_RECORD, record.model_dump())
    if not (settings.test_only and (folder / "hyperparams.yaml").exists()):
        write_text(folder / "hyperparams.yaml", hparams.text)


def mark_unfinished(settings: Settings) -> None:
    """Remove the scores of a run that is about to train for more epochs."""
    path = settings.output_folder / "results.json"
    with suppress(OSError, ValueError, KeyError):
        if len(read_json(path)["history"]) < settings.epochs:
            path.unlink()


def own_code(*parts: object) -> dict[str, str]:
    """Return a digest of each of the user's classes. Ours and torch's may change in an upgrade."""
    kinds = [type(m) for part in parts if isinstance(part, nn.Module) for m in part.modules()]
    kinds += [kind for part in parts if isinstance(part, type) for kind in part.__mro__[:-1]]
    kinds = [kind for kind in kinds if kind.__module__.partition(".")[0] not in LIBRARIES]
    return {kind.__name__: code_digest(kind)[:12] for kind in kinds}


def _plain_settings(hparams: Hparams) -> dict[str, Any]:
    """The settings that must not change, with each object as the YAML that made it."""
    folder = str(hparams.settings.output_folder)
    user_keys = {} if hparams.script_words is None else hparams.user_keys
    user_keys = {name: value for name, value in user_keys.items() if folder not in str(value)}
    fixed = Settings.model_fields.keys() - Settings.names(FREE) | user_keys.keys()
    objects = {k: " ".join(text.split()) for k, text in hparams.objects.items() if k in fixed}
    if not isinstance(hparams.settings.encoder, str | None):
        objects.setdefault("encoder", "the embedding_model")
    else:  # the plain settings describe a built-in encoder, without its source, which may move
        objects.pop("encoder", None)
        objects |= {"embedding_model": "the encoder"} if "embedding_model" in objects else {}
    plain = hparams.settings.model_dump(mode="json", include=fixed - objects.keys())
    return plain | {name: repr(value) for name, value in user_keys.items()} | objects
