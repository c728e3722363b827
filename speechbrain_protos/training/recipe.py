"""The entry point of all training: from hyperparameters to a finished run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from speechbrain_protos.config.hparams import Hparams
from speechbrain_protos.distributed import on_main, process_group
from speechbrain_protos.errors import InputError
from speechbrain_protos.model.objectives import objective_named
from speechbrain_protos.training.brain import PrototypeBrain
from speechbrain_protos.training.experiment import Experiment
from speechbrain_protos.training.folder_lock import locked_folder
from speechbrain_protos.training.ignored_settings import warn_of_ignored
from speechbrain_protos.training.output_folder import resumed, started_run_record
from speechbrain_protos.training.run import Run
from speechbrain_protos.training.sharing import KeptRecipe
from speechbrain_protos.training.stored_clips import data_for_run


@contextmanager
def experiment_of(
    hparams: Hparams, brain_class: type[PrototypeBrain] = PrototypeBrain, script: Path | None = None
) -> Iterator[Experiment]:
    """Lock the output folder, check the data, and build what the Brain needs."""
    settings, folder = hparams.settings, hparams.settings.output_folder
    objective_named(settings.objective)
    with process_group(settings.device, settings.distributed_backend), locked_folder(folder):
        try:
            warn_of_ignored(hparams)
            record = on_main(lambda: started_run_record(folder))
            as_begun = resumed(hparams, record).settings
            data = data_for_run(as_begun, folder, record, not settings.noprogressbar)
            run = Run(hparams, data, {}, brain_class)
            recipe = None if settings.test_only else on_main(lambda: KeptRecipe(run, script))
            yield Experiment(run, recipe)
        except torch.OutOfMemoryError:
            raise InputError(
                "The GPU ran out of memory. Lower --batch_size and raise "
                "--grad_accumulation_factor alike, or use --precision bf16."
            ) from None


def train(hparams: Hparams) -> dict[str, Any]:
    """Train or resume, test, and write the run folder. Returns the content of `results.json`."""
    with experiment_of(hparams) as experiment:
        return experiment.publish(experiment.train())
