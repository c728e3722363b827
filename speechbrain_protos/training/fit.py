"""From a run to a trained network, and on to its published results."""

import logging
from typing import Any

from torch import Tensor

from speechbrain_protos.distributed import on_main, world_size
from speechbrain_protos.model.description import Prototypes
from speechbrain_protos.scoring.metrics import class_means
from speechbrain_protos.training.changed_files import without_lost_clips
from speechbrain_protos.training.closed_form import as_glass_box, by_ridge
from speechbrain_protos.training.output_folder import mark_unfinished
from speechbrain_protos.training.publish import publish
from speechbrain_protos.training.run import Run
from speechbrain_protos.training.trained import Trained

logger = logging.getLogger(__name__)


def fit_and_publish(run: Run, scores_only: bool = False) -> dict[str, Any]:
    """Every rank takes part, and gets the content of `results.json`."""
    data, fold = run.data, run.data.test_fold(run.settings)
    logger.info(
        "%s: %d classes; %d training, %d validation and %d test clips%s. Running on %s in %s%s.",
        *(data.corpus.name, len(data.names), *map(len, run.splits)),
        "" if fold is None else f" (fold {fold})",
        *(run.device, run.settings.precision, f", {world_size()} processes" * (world_size() > 1)),
    )
    if run.plan.has_epochs:
        trained = by_epochs(run)
        return on_main(lambda: publish(run, trained, scores_only))
    learner, examples = run.learner()
    run.splits = without_lost_clips(run.data.clips, run.splits)
    solved = by_ridge if run.plan.closed_form else as_glass_box
    return on_main(lambda: publish(run, solved(run, learner, examples), scores_only))


def by_epochs(run: Run) -> Trained:
    if not run.settings.test_only:
        on_main(lambda: mark_unfinished(run.settings))
    brain = run.brain()
    epoch = brain.train(run.splits.train, run.splits.valid)
    run.splits = without_lost_clips(run.data.clips, run.splits)
    network, splits = brain.network, run.splits
    parts = run.data.sample(splits.train), splits.valid, splits.test
    vectors: dict[int, Tensor] = {}  # of the training sample, which rejection needs too
    embedded = [
        (p, brain.embed(p, vectors if p is parts[0] else None)) if p else None for p in parts
    ]
    brain.test(splits.test)
    if network.head.has_prototypes and not splits.valid:
        logger.warning("With no validation split, probabilities are calibrated on training.")
    if network.head.has_prototypes or (splits.valid and not run.data.first_release):
        held_out: Any = embedded[1] or embedded[0]
        network.head.calibrate(held_out[1], run.data.labels[held_out[0]])
    train, valid, test = (part and run.scored(*part, network.head) for part in embedded)
    assert train and test
    kind: Prototypes = "learnt" if network.head.has_prototypes else "means"
    centres = class_means(train.embeddings, train.labels, len(run.data.names))
    if (fixed := brain.learner.fixed_prototypes()) is not None:
        kind, centres = "fixed", fixed
    network.prototypes.copy_(centres)
    return Trained(
        network, brain.examples, kind, train, valid, test, brain.history, epoch, vectors=vectors
    )
