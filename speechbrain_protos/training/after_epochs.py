"""After a Brain's test stage: its answers, and whether the run's network would give them too.

A model folder runs without the recipe's `train.py`. If the Brain does more than its modules, the
weights were trained for that, and the network alone gives other answers.
"""

import logging
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch

from speechbrain_protos.data.items import ClipDataset
from speechbrain_protos.data.vectors import ClipVectors
from speechbrain_protos.distributed import on_main, rank
from speechbrain_protos.encoders.lobe import LobeEncoder
from speechbrain_protos.model.heads import NamedHead
from speechbrain_protos.model.model import agree
from speechbrain_protos.prototypes.shapes import as_shares
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.training.assembly import lobes_of
from speechbrain_protos.training.brain import PrototypeBrain
from speechbrain_protos.training.fit import Fit, add_model, calibrate, fit_of, scored
from speechbrain_protos.training.outputs import Outputs
from speechbrain_protos.training.progress import numbers
from speechbrain_protos.training.run import Run

logger = logging.getLogger(__name__)

_HALF_PRECISION_SLACK = 5
_MAX_CHECKED_ALONE = 32
NO_MODEL = (
    "No model is written: the Brain answers differently from its modules alone, and a model folder "
    "would run without its compute_forward and its data pipeline. The scores are the Brain's own. "
    "To get a model, move the extra step into the YAML file's embedding_model or classifier."
)


@torch.no_grad()
def fit_of_brain(
    brain: PrototypeBrain, run: Run, dataset_of: Callable[[Sequence[int]], ClipDataset]
) -> Fit:
    """The tested epoch, calibrated. The test's answers are those of the Brain's test stage."""
    assert brain.test_outputs is not None
    network = run.network.eval()
    vectors = run.vectors()
    if isinstance(network.encoder, LobeEncoder) and not run.examples.has_fixed_features:
        network.encoder.copy_from(**lobes_of(run.hparams["modules"]))  # its running statistics
    test = brain.test_outputs.of(run.splits.test)
    has_used_cost = brain.progress.has_used_cost or not brain.progress.history
    about: dict[str, Any] = {
        "objective": run.objective
        if has_used_cost
        else f"{type(brain).__name__}.compute_objectives",
        "epoch": brain.tested_epoch or 0,
        "history": brain.progress.numeric_history(),
        "test_stage": {} if type(brain) is PrototypeBrain else numbers(brain.stats.get("test", {})),
    }
    if not _agree(brain, run, test, vectors):
        if rank() == 0:
            logger.warning(NO_MODEL)
        train, valid, tested = _by_brain(brain, run, test, dataset_of)
        return fit_of(run, train, valid, tested, warning=NO_MODEL, **about)

    prototypes = run.fixed_prototypes() if has_used_cost else None
    train, valid, tested = _by_network(brain, run, test, vectors)
    fit = fit_of(run, train, valid, tested, prototypes, **about)
    add_model(fit, vectors, prototypes)
    return fit


def _by_network(
    brain: PrototypeBrain, run: Run, test: Outputs, vectors: ClipVectors
) -> tuple[Answers, Answers | None, Answers]:
    """Calibrate the network, and return the answers on each split."""
    head = run.network.head
    sample = run.sample
    valid = run.splits.valid
    with brain.evaluation_ctx:
        vectors.encode_on_all_ranks([*sample, *valid])
    run.finish_vectors(vectors)
    trained_on = vectors.embeddings(sample)
    held_out = vectors.embeddings(valid) if valid else None
    before = head.temperature.item()
    if held_out is not None:
        calibrate(run, valid, held_out)
    elif head.has_prototypes:
        logger.warning("With no validation split, probabilities are calibrated on training.")
        calibrate(run, sample, trained_on)
    logits = test.logits * before / head.temperature.item()
    if isinstance(head, NamedHead):  # calibrating has weighed its two parts anew
        logits = _outputs(brain, run, brain.tested_clips, test.indices).logits
    return (
        scored(run, sample, trained_on),
        None if held_out is None else scored(run, valid, held_out),
        scored(run, test.indices, vectors.embeddings(test.indices), logits),
    )


def _by_brain(
    brain: PrototypeBrain, run: Run, test: Outputs, dataset_of: Callable[..., ClipDataset]
) -> tuple[Answers, Answers | None, Answers]:
    """The Brain's own answers on each split, calibrated."""
    sample = run.sample
    valid = run.splits.valid
    temperature = 1.0
    train = _outputs(brain, run, dataset_of(sample), sample)
    held_out = _outputs(brain, run, dataset_of(valid), valid) if valid else None
    if held_out:
        shares = as_shares(run.data.labels[valid], len(run.task.names))
        temperature = run.task.calibrate(held_out.logits, shares)

    def answers(outputs: Outputs) -> Answers:
        return scored(run, outputs.indices, outputs.embeddings, outputs.logits / temperature)

    return answers(train), answers(held_out) if held_out else None, answers(test)


def _outputs(
    brain: PrototypeBrain, run: Run, clips: ClipDataset, indices: list[int], alone: bool = False
) -> Outputs:
    wanted = set(indices)
    ids = [name for name, i in zip(clips.data_ids, clips.indices, strict=True) if i in wanted]
    return brain.predict(clips.with_ids(ids), 1 if alone else run.examples.batch_size).of(indices)


def _agree(brain: PrototypeBrain, run: Run, own: Outputs, vectors: ClipVectors) -> bool:
    """Whether the network gives the Brain's answers, on every test clip."""
    slack = 1 if brain.eval_precision == "fp32" else _HALF_PRECISION_SLACK
    with brain.evaluation_ctx:
        vectors.encode_on_all_ranks(own.indices)

    def differing(outputs: Outputs) -> list[int]:
        saved = run.network.classify(vectors.embeddings(outputs.indices).to(run.device)).cpu()
        are_same = agree(run.task, outputs.logits, saved, slack)
        return list(compress(outputs.indices, ~are_same))

    different = on_main(lambda: differing(own))
    if different and not run.examples.may_pad:
        # Padding leaks into SpeechBrain's models, so only a clip alone tells.
        alone = _outputs(brain, run, brain.tested_clips, different[:_MAX_CHECKED_ALONE], alone=True)
        different = on_main(lambda: differing(alone))
    return not different
