"""The ways from a run to a trained network: by epochs, in closed form, and from measures alone."""

import logging

import speechbrain as sb
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from speechbrain_protos.analysis.metrics import class_means
from speechbrain_protos.data.batches import Examples
from speechbrain_protos.data.vectors import Vectors
from speechbrain_protos.distributed import on_main, world_size
from speechbrain_protos.errors import InputError
from speechbrain_protos.lvq.functional import fit_temperature
from speechbrain_protos.model.description import Prototypes
from speechbrain_protos.model.ridge import set_solution
from speechbrain_protos.training.build import Learner
from speechbrain_protos.training.output_folder import mark_unfinished
from speechbrain_protos.training.publish import publish
from speechbrain_protos.training.run import Run
from speechbrain_protos.training.trained import Trained

logger = logging.getLogger(__name__)

_PENALTIES = (0.01, 0.1, 0.3, 1.0)  # times the size of the encoder's vector


def fit_and_publish(run: Run, scores_only: bool = False) -> dict:
    """Every rank takes part, and gets the content of `results.json`."""
    data, fold = run.data, run.data.test_fold(run.settings)
    logger.info(
        "%s: %d classes; %d training, %d validation and %d test clips%s. Running on %s in %s%s.",
        *(data.corpus.name, len(data.names), *map(len, run.splits)),
        "" if fold is None else f" (fold {fold})",
        *(run.device, run.settings.precision, f", {world_size()} processes" * (world_size() > 1)),
    )
    if not (run.objective.closed_form or run.glass_box):
        trained = by_epochs(run)
        return on_main(lambda: publish(run, trained, scores_only))
    learner, examples = run.learner()
    solved = as_glass_box if run.glass_box else in_closed_form
    return on_main(lambda: publish(run, solved(run, learner, examples), scores_only))


def by_epochs(run: Run) -> Trained:
    if not run.settings.test_only:
        on_main(lambda: mark_unfinished(run.settings))
    brain, splits = run.brain(), run.splits
    epoch, network = brain.train(splits.train, splits.valid), brain.network
    train = run.split(sample := run.data.sample(splits.train), brain.embed(sample))
    valid = run.split(splits.valid, brain.embed(splits.valid)) if splits.valid else None
    test = run.split(splits.test, brain.embed(splits.test, sb.Stage.TEST))
    if network.head.has_prototypes and not valid:
        logger.warning("With no validation split, probabilities are calibrated on training.")
    if network.head.has_prototypes or (valid and run.format > 1):
        network.head.calibrate((valid or train).embeddings, (valid or train).labels)
    kind: Prototypes = "learnt" if network.head.has_prototypes else "means"
    centres = class_means(train.embeddings, train.labels, len(run.data.names))
    if (fixed := brain.learner.fixed_prototypes()) is not None:
        kind, centres = "fixed", fixed
    network.prototypes.copy_(centres)
    return Trained(network, brain.examples, kind, train, valid, test, brain.history, epoch)


@torch.no_grad()
def in_closed_form(run: Run, learner: Learner, examples: Examples) -> Trained:
    settings, splits, network = run.settings, run.splits, learner.network.cpu().eval()
    if (prototypes := learner.cpu().fixed_prototypes()) is None:
        raise InputError(
            "The objective ridge needs fixed class prototypes, and no loss of your own."
        )
    sample, projection = run.data.sample(splits.train), network.projection
    projection.standardise(torch.cat([examples.vectors(index) for index in sample]))
    vectors = Vectors(
        splits.train,
        lambda i: projection.scaled(examples.vectors(i)),
        run.data.labels,
        run.data.groups,
    )
    # The penalty is chosen on a sample with no views, where trying several costs little.
    pilot = vectors._replace(
        indices=run.data.sample(splits.train, 1_000), of=lambda i: vectors.of(i)[:1]
    )
    penalties = (
        [settings.penalty] if settings.penalty else [p * network.encoder.dim for p in _PENALTIES]
    )
    ridge = pilot.ridge(prototypes, settings.balance)
    indices, tried = pilot.held_out(ridge, penalties)
    labels = run.data.labels[indices]
    penalty, embeddings = min(
        zip(penalties, tried, strict=True), key=lambda t: _surprise(t[1], labels, prototypes)
    )
    if (copies := len(vectors.of(indices[0]))) > 1 or pilot.indices != splits.train:
        penalty, ridge = (
            settings.penalty or penalty * copies,
            vectors.ridge(prototypes, settings.balance),
        )
        indices, (embeddings,) = vectors.held_out(ridge, [penalty])
    set_solution(network, ridge, penalty)
    network.head.calibrate(embeddings, run.data.labels[indices])

    def embedded(indices: list[int]) -> Tensor:
        parts = (indices[first : first + 1_024] for first in range(0, len(indices), 1_024))
        return torch.cat([network(examples[part].features).embeddings for part in parts])

    train, test = (run.split(part, embedded(part)) for part in (sample, splits.test))
    valid = run.split(indices, embeddings)
    if splits.valid:  # the corpus's own
        valid = run.split(splits.valid, embedded(splits.valid))
    solved = ridge.sums, penalty
    return Trained(network.to(run.device), examples, "fixed", train, valid, test, [], ridge=solved)


def as_glass_box(run: Run, learner: Learner, examples: Examples) -> Trained:
    network, splits, codes = learner.network.eval(), run.splits, run.codes
    run.solve_named_part(learner)
    parts = run.data.sample(splits.train), splits.valid, splits.test
    train, valid, test = (run.split(part, codes[part]) for part in parts)
    if splits.valid:
        network.head.calibrate(valid.embeddings, valid.labels)
    network.prototypes.copy_(class_means(train.embeddings, train.labels, len(run.data.names)))
    return Trained(network, examples, "means", train, valid if splits.valid else None, test, [])


def _surprise(embeddings: Tensor, labels: Tensor, prototypes: Tensor) -> float:
    """The cross-entropy at the best temperature. Unlike accuracy, it has no ties."""
    distances = torch.cdist(embeddings, prototypes).square()
    temperature = fit_temperature(distances, labels, torch.ones(len(labels)))
    return cross_entropy(-distances / temperature, labels).item()
