"""The entry point of all training: from a request to a run that has claimed its folder."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from speechbrain_protos.config.recipe import Recipe, Request
from speechbrain_protos.config.record import RunRecord
from speechbrain_protos.config.settings import FLAGS
from speechbrain_protos.corpora.cells import with_their_commas
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.distributed import on_main, process_group
from speechbrain_protos.errors import InputError
from speechbrain_protos.pipeline.experiment import Experiment
from speechbrain_protos.pipeline.kept_recipe import KeptRecipe
from speechbrain_protos.pipeline.sharing import limit_git
from speechbrain_protos.training.brain import PrototypeBrain
from speechbrain_protos.training.folder_lock import locked_folder
from speechbrain_protos.training.keys import Hparams, UnreadKeys
from speechbrain_protos.training.output_folder import (
    claim,
    recipe_for,
    refuse_other_data,
    started_run_record,
)
from speechbrain_protos.training.run import Run
from speechbrain_protos.training.stored_clips import data_for_run


@dataclass(frozen=True)
class OwnCode:
    """What a recipe's `train.py` brings to its run."""

    brain_class: type[PrototypeBrain] = PrototypeBrain
    prepare_data: Callable[[Mapping[str, Any]], None] | None = None
    script: Path | None = None
    reads_keys: bool = False  # whether it may read keys that the YAML file does not refer to

    def __post_init__(self) -> None:
        kind = self.brain_class
        if not (isinstance(kind, type) and issubclass(kind, PrototypeBrain)):
            raise InputError("brain_class must be a subclass of speechbrain_protos.PrototypeBrain.")


NO_CODE = OwnCode()


@contextmanager
def claimed_run(request: Request, code: OwnCode = NO_CODE) -> Iterator[tuple[Run, UnreadKeys]]:
    """Lock the output folder, check the data, and load the recipe for it."""
    folder = request.output_folder
    recipe = recipe_for(request, started_run_record(folder))
    settings = recipe.settings
    unread = unread_keys(recipe, request, code)
    with process_group(settings.device, settings.distributed_backend), locked_folder(folder):
        try:
            on_main(lambda: limit_git(folder))
            record = on_main(lambda: started_run_record(folder))
            if record and record.recipe and settings.train_annotation:
                refuse_other_data(recipe, record)
            run = Run(recipe, load_data(recipe, code, unread, record), is_resumed=bool(record))
            claim(run, request, code.brain_class, record)
            yield run, unread
        except torch.OutOfMemoryError:
            raise InputError(
                "The GPU ran out of memory. Lower --batch_size and raise "
                "--grad_accumulation_factor alike, or use --precision bf16."
            ) from None


@contextmanager
def experiment_of(request: Request, code: OwnCode = NO_CODE) -> Iterator[Experiment]:
    with claimed_run(request, code) as (run, unread):
        kept = None
        if not (run.settings.test_only or run.settings.scores_only):
            kept = on_main(
                lambda: KeptRecipe.of_run(run, request.path, code.brain_class, code.script)
            )
        yield Experiment(run, unread, code.brain_class, kept)


def train(request: Request) -> dict[str, Any]:
    """Train or resume, test, and write the run folder. Returns the content of `results.json`."""
    with experiment_of(request) as experiment:
        return experiment.publish(experiment.train())


def unread_keys(recipe: Recipe, request: Request, code: OwnCode) -> UnreadKeys:
    """With no code of the user's, a key that nothing refers to is known now to do nothing."""
    unread = UnreadKeys(recipe, set(request.file))
    if not code.reads_keys:
        idle = unread.keys & FLAGS.keys()
        unread.check(may_be_read_later=False)
        recipe.document.remove(*idle)
    return unread


def load_data(
    recipe: Recipe,
    code: OwnCode,
    unread: UnreadKeys,
    record: RunRecord | None = None,
    folder: Path | None = None,
    cached: bool = True,
) -> Data:
    """Prepare the recipe's manifests, if it has any, and read and check its clips.

    `record` is that of the run in `folder`, which is by default the recipe's output folder.
    """
    document, settings, prepare = recipe.document, recipe.settings, code.prepare_data
    if prepare and settings.train_annotation:
        plain = document.load(key for key in document if not document.makes_object(key))
        on_main(lambda: prepare(Hparams(plain, unread)))
        # What the first rank has read counts on all of them.
        unread.keys = on_main(lambda: unread.keys)
    valid = settings.valid_annotation  # a recipe's own may be absent, beside a user's other two
    if (
        valid
        and not valid.exists()
        and "output_folder" not in document.needed_by(["valid_annotation"])
    ):
        raise InputError(f"The valid_annotation {valid} does not exist. For none, give null.")
    data = data_for_run(settings, folder or settings.output_folder, record, cached)
    columns = {name for clip in data.clips[:1] for name in clip.columns if "," in name}
    for key in ("nuisance", "factors") if columns else ():
        names = document.value(key)
        if isinstance(names, list):
            document.set(key, with_their_commas(names, columns))
    return data
