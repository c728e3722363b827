"""The one way from hyperparameters to a finished run."""

from pathlib import Path
from typing import Any

import torch

from speechbrain_protos.config.hparams import Hparams
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.distributed import on_main, process_group, sparing_the_collector
from speechbrain_protos.errors import InputError
from speechbrain_protos.model.objectives import objective_named
from speechbrain_protos.training.brain import PrototypeBrain
from speechbrain_protos.training.fit import fit_and_publish
from speechbrain_protos.training.ignored_settings import warn_of_ignored
from speechbrain_protos.training.output_folder import begun, occupied
from speechbrain_protos.training.run import Run
from speechbrain_protos.training.sharing import KeptRecipe


def train(
    hparams: Hparams, brain_class: type[PrototypeBrain] = PrototypeBrain, script: Path | None = None
) -> dict[str, Any]:
    """Train or resume, test, and write the run folder. Returns the content of `results.json`."""
    settings = hparams.settings
    objective_named(settings.objective)
    with (
        process_group(settings.device, settings.distributed_backend),
        occupied(settings.output_folder),
        sparing_the_collector(),
    ):
        try:
            warn_of_ignored(hparams)
            earlier = on_main(lambda: begun(settings.output_folder))
            data = Data(settings, not settings.noprogressbar, earlier.format if earlier else None)
            run = Run(hparams, data, {}, brain_class)
            if settings.test_only:
                return fit_and_publish(run)
            recipe = on_main(lambda: KeptRecipe(run, script))
            results = fit_and_publish(run)
            on_main(lambda: recipe.add_scores(results))
            return results
        except torch.OutOfMemoryError:
            raise InputError(
                "The GPU ran out of memory. Lower --batch_size and raise "
                "--grad_accumulation_factor alike, or use --precision bf16."
            ) from None
