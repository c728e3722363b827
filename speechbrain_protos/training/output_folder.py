"""Record which run an output folder holds, and refuse to reuse it with other settings or data."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import nn

from speechbrain_protos.config import presets
from speechbrain_protos.config.document import Document
from speechbrain_protos.config.recipe import Recipe, Request, compose, resumed, upgraded
from speechbrain_protos.config.record import RUN_RECORD, RunRecord, read_run_record, refuse_changes
from speechbrain_protos.config.settings import DataSettings
from speechbrain_protos.config.values import checked
from speechbrain_protos.distributed import on_main, world_size
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import code_digest, digest, read_json, write_json, write_text
from speechbrain_protos.migrations import recipes as former
from speechbrain_protos.migrations.checkpoints import split_learner
from speechbrain_protos.migrations.results import SCORES
from speechbrain_protos.own_code import LIBRARIES, own_digest
from speechbrain_protos.prototypes.classes import codebook_identity
from speechbrain_protos.training.optimiser import parameter_groups
from speechbrain_protos.training.run import Run
from speechbrain_protos.training.stored_clips import CLIPS, reader_digest, record_clips

HYPERPARAMS = "hyperparams.yaml"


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


def recipe_for(request: Request, record: RunRecord | None) -> Recipe:
    """The command that began a run resumes that run's own file, whatever today's presets say."""
    if record is None:
        return compose(request)
    if record.recipe:
        is_same = record.request == request.identity
        return resumed(record, request) if is_same else compose(request)

    folder = request.output_folder
    has_file = (folder / HYPERPARAMS).is_file()
    file = Document.read(folder / HYPERPARAMS) if has_file else Document()
    stored = former.stored_settings(folder, file)
    assert stored is not None
    fixed, free = request.plain_values()
    before = former.as_stated(file, stored)
    lists = [key for key in before if isinstance(fixed.get(key), list)]  # some were kept as text
    before |= {key: checked(key, before[key]) for key in lists if isinstance(before[key], str)}
    refuse_changes(folder, before, fixed)
    return upgraded(file, stored, free)


def refuse_other_data(recipe: Recipe, record: RunRecord) -> None:
    """Check the keys that choose a run's clips, before its manifests are prepared again."""
    now = recipe.identity
    keys = {*DataSettings.model_fields, *recipe.unused} & now.keys() & record.identity.keys()
    before, after = ({key: values[key] for key in keys} for values in (record.identity, now))
    refuse_changes(recipe.settings.output_folder, before, after)


def claim(run: Run, request: Request, brain_class: type, record: RunRecord | None) -> None:
    """Record what this run is, or refuse a folder in which another has made progress."""
    run.contents = _contents(run, brain_class)
    on_main(lambda: _claim(run, request, record))


def _claim(run: Run, request: Request, record: RunRecord | None) -> None:
    settings = run.settings
    identity = run.recipe.identity | run.contents
    folder = settings.output_folder
    checkpointer = run.hparams["checkpointer"]
    checkpoints = Path(checkpointer.checkpoints_dir) if checkpointer else folder / "save"
    if record:
        before = _binding(run, request, record, identity)
        refuse_changes(folder, before, dict.fromkeys(before) | identity)
        identity = identity | {k: v for k, v in record.identity.items() if k in _may_change(run)}
    elif settings.test_only and not settings.init_from:
        raise InputError(f"test_only needs a checkpoint, and the output_folder {folder} has none.")
    elif (folder / "model").exists():
        raise InputError(
            f"{folder}/model exists and would be replaced. Choose another output_folder."
        )
    elif any(checkpoints.glob("CKPT*")):
        raise InputError(f"{checkpoints} holds another run's checkpoints. Choose another folder.")

    if not (record and (folder / CLIPS).exists()):
        record_clips(folder, run.data, run.splits)
    if record and not record.recipe and checkpointer:
        usual_lr = getattr(run.hparams["opt_class"], "keywords", {}).get("lr")
        groups = parameter_groups(run.modules, run.hparams["module_lrs"], usual_lr)
        split_learner(checkpoints, run.modules, groups)
    if not (record and record.recipe and settings.test_only):
        new_record = RunRecord(
            recipe=run.recipe.text,
            request=request.identity,
            free_flags=list(request.free_flags),
            identity=identity,
            checkpoints=os.path.relpath(checkpoints, folder),
            reader=record.reader if record else reader_digest(),
        )
        write_json(folder / RUN_RECORD, new_record.model_dump())
        write_text(folder / HYPERPARAMS, new_record.recipe)


def _may_change(run: Run) -> set[str]:
    # A run can be tested on any number of ranks, and at any epoch that it kept.
    names = {"processes", "test_epoch"} if run.settings.test_only else set()
    return names | ({"data", "factor values"} if run.has_lost_test_clips else set())


def _binding(run: Run, request: Request, record: RunRecord, now: dict[str, Any]) -> dict[str, Any]:
    """What the run began with, and must still have."""
    if record.recipe:
        added = now.keys() - record.identity.keys() - type(run.settings).model_fields.keys()
        before = dict.fromkeys(key for key in added if key in run.recipe.document) | record.identity
    else:
        before = {key: value for key, value in record.identity.items() if key in run.contents}
        # This was the setting's value, even if an object had another or the loss used none.
        if before.get("codebook") == "auto" or "codebook" not in run.recipe.document:
            before.pop("codebook", None)
        # The Brain of one of our recipes has been rewritten since, and fewer classes were noted.
        is_rewritten = (
            presets.is_whole(request.file) or request.path == request.output_folder / HYPERPARAMS
        )
        code = {} if is_rewritten else before.get("your own code", {})
        before["your own code"] = now["your own code"] | code
    return {key: value for key, value in before.items() if key not in _may_change(run)}


def mark_unfinished(folder: Path, epochs: int) -> None:
    """Remove the scores of a run that is about to train for more epochs."""
    path = folder / "results.json"
    with suppress(OSError, ValueError, KeyError):
        if len(read_json(path)["history"]) < epochs:
            path.unlink()
            path.with_name(SCORES).unlink(missing_ok=True)


def _contents(run: Run, brain_class: type) -> dict[str, Any]:
    """Identify the data and code that the recipe names. Resuming needs them unchanged."""
    encoder = run.network.encoder
    codebook = getattr(run.class_prototypes, "codebook", run.hparams.get("codebook", "auto"))
    contents = {
        "data": run.data.description,
        "encoder weights": encoder.weights_digest()[:12] if encoder.pretrained else "random",
        "codebook": codebook_identity(codebook),
        "your own code": _own_code(run.modules, brain_class),
        "your encoder's files": own_digest(type(encoder).__module__)[:12],
        "initial model": run.initial and run.initial.description.weights_sha256[:12],
        "background recordings": run.backgrounds and run.backgrounds.digest[:12],
        "negative recordings": run.negatives and run.negatives.digest[:12],
        "processes": world_size(),
    }
    contents |= run.fitted.digests()
    if run.space.measured:  # a set of measures leaves out those that fail on this data
        contents["measures"] = ", ".join(run.built_in)
    elif run.factor_values.keys() - run.built_in:  # built-in ones depend on the audio only
        contents["factor values"] = digest(run.factor_values)[:12]
    return contents


def _own_code(modules: nn.Module, brain_class: type) -> dict[str, str]:
    """Return a digest of each of the user's classes. Ours and torch's may change in an upgrade."""
    kinds = [*map(type, modules.modules()), *brain_class.__mro__[:-1]]
    kinds = [kind for kind in kinds if kind.__module__.partition(".")[0] not in LIBRARIES]
    return {kind.__name__: code_digest(kind)[:12] for kind in kinds}
