"""Networks that are solved, with no epochs: `ridge`, and `named` with no free dimensions."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, pad

from speechbrain_protos.data.dataset import Data
from speechbrain_protos.data.examples import Examples
from speechbrain_protos.data.ridge_cv import Vectors
from speechbrain_protos.data.segments import labelled_digest
from speechbrain_protos.errors import InputError
from speechbrain_protos.lvq.functional import fit_temperature
from speechbrain_protos.model.heads import fit_sigmoid_temperature
from speechbrain_protos.model.ridge import Ridge, presence_layer, set_solution
from speechbrain_protos.scoring.metrics import class_means
from speechbrain_protos.scoring.scored import Scored
from speechbrain_protos.training.nuisance_reader import solve_nuisance
from speechbrain_protos.training.run import Run
from speechbrain_protos.training.scoring import Scorer
from speechbrain_protos.training.trained import Trained

_PENALTIES = (0.01, 0.1, 0.3, 1.0)  # times the size of the encoder's vector
_PILOT_CLIPS = 1_000


@torch.no_grad()
def solve_ridge(run: Run, examples: Examples, penalty: float | None = None) -> Trained:
    """A recipe's `solver` for `ridge`. By default the penalty is the best on held-out speakers."""
    data, splits, network = run.data, run.splits, run.network.cpu().eval()
    prototypes, scorer = run.fixed_prototypes(), Scorer(run)
    if prototypes is None:
        raise InputError("ridge needs fixed class prototypes, and takes no loss of your own.")
    sample, projection = run.sample, network.projection
    projection.standardise(torch.cat([examples.vectors(index) for index in sample]))
    if data.multi_label and len(data.names) > 1:
        unchanged = torch.cat([examples.vectors(index)[:1] for index in sample])
        projection.scale_by_relevance(unchanged, data.labels[sample])

    def scaled(index: int) -> Tensor:
        return projection.scaled(examples.training_vectors(index))

    def embedded(indices: list[int]) -> Scored:
        parts = (indices[first : first + 1_024] for first in range(0, len(indices), 1_024))
        return scorer.scored(
            indices,
            torch.cat([network(examples.encoder_inputs(p, "cpu")).embeddings for p in parts]),
            network.head,
        )

    vectors = Vectors(splits.train, scaled, data.labels, data.groups)
    ridge, penalty, indices, embeddings = _solved(
        vectors, network.class_part(prototypes), data, penalty, run.settings.balance
    )
    shape = network.architecture
    if network.layout is not None and run.factors.codes is not None:
        train, places = splits.train, run.factors.codes[:, shape.nuisance_dim :]
        ridge.sums = ridge.sums.placed(
            lambda row: scaled(train[row]), data.labels[train], places[train]
        )
    ridge.sums = ridge.sums.remembering([labelled_digest(data.clips[i]) for i in splits.train])
    set_solution(network, ridge, penalty)
    if network.nuisance is not None and examples.nuisance_shift is not None:
        solve_nuisance(run, network.nuisance, sample, examples.vectors)
        # The held-out clips must be scored as new clips are, with the nuisance's effect in them.
        shifts = examples.nuisance_shift.of(indices) / projection.std
        embeddings = embeddings + linear(shifts, ridge.solve(penalty)[0])
    embeddings = pad(embeddings, (shape.layout_dim, 0))  # the layout's values are unused
    scorer.calibrate(indices, embeddings, network.head)
    valid = (
        embedded(splits.valid) if splits.valid else scorer.scored(indices, embeddings, network.head)
    )
    parts = embedded(sample), valid, embedded(splits.test)
    network.to(run.device)
    return Trained(run.objective, "fixed", *parts, scorer.thresholds, ridge=(ridge.sums, penalty))


def solve_named(run: Run, examples: Examples) -> Trained:
    """A recipe's `solver` for `named` with no free dimensions: a logistic regression."""
    network, splits, codes = run.network.eval(), run.splits, run.codes
    run.solve_named_part()
    if splits.valid:
        network.head.calibrate(codes[splits.valid], run.data.labels[splits.valid])
    parts = run.sample, splits.valid, splits.test
    train, valid, test = (Scorer(run).scored(part, codes[part], network.head) for part in parts)
    network.prototypes.copy_(class_means(train.embeddings, train.labels, len(run.data.names)))
    held_out = valid if splits.valid else None
    network.to(run.device)
    return Trained(run.objective, "means", train, held_out, test)


def _solved(
    vectors: Vectors, prototypes: Tensor, data: Data, given_penalty: float | None, balance: bool
) -> tuple[Ridge, float, list[int], Tensor]:
    """Return the ridge system, its penalty, and some clips with their held-out embeddings."""
    copies, width = vectors.of(vectors.indices[0]).shape
    penalties = [given_penalty] if given_penalty else [p * width for p in _PENALTIES]
    # The penalty is chosen on a sample with no views, where trying several costs little.
    sample = data.sample(list(vectors.indices), _PILOT_CLIPS)
    pilot = vectors._replace(indices=sample, of=lambda index: vectors.of(index)[:1])
    balance = balance and not data.multi_label
    ridge = pilot.ridge(prototypes, balance)
    indices, tried = pilot.held_out(ridge, penalties)
    losses = [calibrated_nll(embeddings, data.labels[indices], prototypes) for embeddings in tried]
    best = losses.index(min(losses))
    if copies == 1 and sample == vectors.indices:
        return ridge, penalties[best], indices, tried[best]
    penalty = given_penalty or penalties[best] * copies
    ridge = vectors.ridge(prototypes, balance)
    indices, (embeddings,) = vectors.held_out(ridge, [penalty])
    return ridge, penalty, indices, embeddings


def calibrated_nll(embeddings: Tensor, labels: Tensor, prototypes: Tensor) -> float:
    """The cross-entropy at the best temperature. Unlike accuracy, it has no ties."""
    if labels.ndim == 2:
        return fit_sigmoid_temperature(linear(embeddings, **presence_layer(prototypes)), labels)[1]
    distances = torch.cdist(embeddings, prototypes).square()
    temperature = fit_temperature(distances, labels, torch.ones(len(labels)))
    return cross_entropy(-distances / temperature, labels).item()
