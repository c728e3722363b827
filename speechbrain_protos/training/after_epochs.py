"""After a Brain's test stage: its answers, and whether the run's network would give them too.

A model folder runs without the recipe's `train.py`. If the Brain does more than its modules, the
weights were trained for that, and the network alone gives other answers.
"""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from speechbrain_protos.data.items import ClipDataset
from speechbrain_protos.distributed import gather, on_main, rank_share
from speechbrain_protos.encoders.lobe import LobeEncoder
from speechbrain_protos.model.description import Prototypes
from speechbrain_protos.model.heads import LobeHead, NamedHead
from speechbrain_protos.scoring.metrics import class_means
from speechbrain_protos.scoring.scored import Scored
from speechbrain_protos.training.answers import Answers, gathered
from speechbrain_protos.training.assembly import lobes_of
from speechbrain_protos.training.brain import PrototypeBrain
from speechbrain_protos.training.nuisance_reader import solve_nuisance
from speechbrain_protos.training.progress import numbers
from speechbrain_protos.training.run import Run
from speechbrain_protos.training.scoring import Scorer
from speechbrain_protos.training.trained import Trained

logger = logging.getLogger(__name__)

# Features that are computed again differ a little from cached ones.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 0.02, 0.002
_HALF_PRECISION_SLACK = 5
_MAX_CHECKED_ALONE = 32


@torch.no_grad()
def trained_by(
    brain: PrototypeBrain, run: Run, dataset_of: Callable[[Sequence[int]], ClipDataset]
) -> Trained:
    """The tested epoch, calibrated. The test's answers are those of the Brain's test stage."""
    assert brain.test_answers is not None
    network, sample = run.network.eval(), run.sample
    if isinstance(network.encoder, LobeEncoder) and not run.examples.has_fixed_features:
        network.encoder.copy_from(**lobes_of(run.hparams["modules"]))  # its running statistics
    if network.nuisance is not None:
        _solve_nuisance(run, network.nuisance)
    test = brain.test_answers.of(run.splits.test)
    with brain.evaluation_ctx:
        saved = _network_answers(run, test.indices)
    has_model = _agree(brain, run, test, saved)

    vectors: dict[int, Tensor] = {}  # of the training sample, which rejection needs too
    scorer, valid = Scorer(run), run.splits.valid
    # This divides logits that are known already by the temperature.
    tempered = LobeHead(nn.Identity())
    if has_model:
        with brain.evaluation_ctx:
            trained_on = _network_answers(run, sample, vectors)
            held_out = _network_answers(run, valid) if valid else None
        before = network.head.temperature.item()
        _calibrate(run, scorer, trained_on, held_out)
        tempered.temperature.fill_(network.head.temperature.item() / before)
        test = test._replace(embeddings=saved.embeddings)
        if isinstance(network.head, NamedHead):  # calibrating has weighed its two parts anew
            again = _brain_answers(brain, run, brain.tested_clips, test.indices)
            test = test._replace(logits=again.logits * tempered.temperature)
    else:
        trained_on = _brain_answers(brain, run, dataset_of(sample), sample)
        held_out = _brain_answers(brain, run, dataset_of(valid), valid) if valid else None
        if held_out:
            scorer.calibrate(valid, held_out.logits, tempered)

    def scored(answers: Answers, by_network: bool) -> Scored:
        if by_network:
            return scorer.scored(answers.indices, answers.embeddings, network.head)
        return scorer.scored(answers.indices, answers.embeddings, tempered, answers.logits)

    train = scored(trained_on, has_model)
    has_used_cost = brain.progress.has_used_cost or not brain.progress.history
    return Trained(
        run.objective if has_used_cost else f"{type(brain).__name__}.compute_objectives",
        _place_classes(run, train, has_used_cost) if has_model else "means",
        train,
        scored(held_out, has_model) if held_out else None,
        scored(test, by_network=False),
        scorer.thresholds,
        tuple(brain.progress.numeric_history()),
        brain.tested_epoch or 0,
        vectors=vectors,
        test_stats={} if type(brain) is PrototypeBrain else numbers(brain.stats.get("test", {})),
        has_model=has_model,
    )


def _network_answers(
    run: Run, indices: list[int], vectors: dict[int, Tensor] | None = None
) -> Answers:
    """In order and on every rank. `vectors` gets the encoder's own, in place of the logits."""
    order, embeddings, logits = [], [], []
    for batch in run.examples.in_batches(indices[rank_share()]):
        output = run.network(run.examples.encoder_inputs(batch))
        order += batch
        embeddings.append(output.embeddings.cpu())
        logits.append(output.logits.cpu() if vectors is None else torch.zeros(len(batch), 0))
        if vectors is not None:
            vectors.update(zip(batch, output.vectors.float().cpu(), strict=True))
    return gathered(order, embeddings, logits).of(indices)


def _brain_answers(
    brain: PrototypeBrain, run: Run, clips: ClipDataset, indices: list[int], alone: bool = False
) -> Answers:
    wanted = set(indices)
    ids = [name for name, i in zip(clips.data_ids, clips.indices, strict=True) if i in wanted]
    return brain.predict(clips.with_ids(ids), 1 if alone else run.examples.batch_size).of(indices)


def _agree(brain: PrototypeBrain, run: Run, own: Answers, saved: Answers) -> bool:
    """Whether the network gives the Brain's answers, on every test clip."""
    slack = 1 if run.settings.eval_precision == "fp32" else _HALF_PRECISION_SLACK
    differing = on_main(lambda: _differing(own, saved, run.data.multi_label, slack))
    if differing and not run.examples.may_pad:
        # Padding leaks into SpeechBrain's models, so only a clip alone tells.
        differing = differing[:_MAX_CHECKED_ALONE]
        own = _brain_answers(brain, run, brain.tested_clips, differing, alone=True)
        differing = on_main(
            lambda: _differing(own, saved.of(differing), run.data.multi_label, slack)
        )
    return not differing


def _differing(own: Answers, saved: Answers, multi_label: bool, slack: float) -> list[int]:
    """The clips whose logits differ by more than rounding."""
    first, second = own.logits, saved.logits
    if not multi_label:  # a constant, such as log-softmax subtracts, changes nothing
        first, second = (logits - logits.mean(dim=1, keepdim=True) for logits in (first, second))
    typical = second.norm(dim=1).mean()
    limit = slack * (_RELATIVE_TOLERANCE * typical + _ABSOLUTE_TOLERANCE)
    are_close = (first - second).norm(dim=1) <= limit
    return [
        index for index, close in zip(own.indices, are_close.tolist(), strict=True) if not close
    ]


def _calibrate(run: Run, scorer: Scorer, train: Answers, valid: Answers | None) -> None:
    head = run.network.head
    if valid is not None:
        scorer.calibrate(valid.indices, valid.embeddings, head)
    elif head.has_prototypes:
        logger.warning("With no validation split, probabilities are calibrated on training.")
        head.calibrate(train.embeddings, run.data.labels[train.indices])
    elif run.data.multi_label:
        logger.warning("With no validation split, each class's threshold is 0.5.")


def _place_classes(run: Run, train: Scored, has_used_cost: bool) -> Prototypes:
    """Give the network its classes' places, and return what those are."""
    centres = run.fixed_prototypes() if has_used_cost else None
    if centres is not None:
        run.network.prototypes.copy_(centres)
        return "fixed"
    run.network.prototypes.copy_(class_means(train.embeddings, train.labels, len(run.data.names)))
    return "learnt" if run.network.head.has_prototypes else "means"


def _solve_nuisance(run: Run, reader: nn.Linear) -> None:
    if run.network.encoder.frozen:  # the vectors are cached
        solve_nuisance(run, reader, run.sample, run.examples.vectors)
        return
    own: dict[int, Tensor] = {}
    _network_answers(run, run.sample, own)
    vectors = {index: vector[None] for part in gather(own) for index, vector in part.items()}
    solve_nuisance(run, reader, run.sample, vectors.__getitem__)
