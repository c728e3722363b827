"""Networks that are solved, with no epochs: `ridge`, and `named` with no free dimensions."""

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from speechbrain_protos.data.nuisance_shift import with_shift
from speechbrain_protos.data.ridge_cv import RidgeInputs
from speechbrain_protos.data.segments import labelled_digest
from speechbrain_protos.data.vectors import ClipVectors
from speechbrain_protos.errors import InputError
from speechbrain_protos.model.description import RidgeSpec
from speechbrain_protos.model.heads import LinearHead
from speechbrain_protos.model.ridge import Ridge, set_solution
from speechbrain_protos.model.stored_sums import ModelSums
from speechbrain_protos.needs import CACHED_VECTORS, CLASSES, ENCODER, declares
from speechbrain_protos.prototypes.shapes import as_shares
from speechbrain_protos.training.fit import Fit, add_model, calibrate, fit_of, scored
from speechbrain_protos.training.run import Run
from speechbrain_protos.training.views import views_to_teach

_PENALTIES = (0.01, 0.1, 0.3, 1.0)  # times the size of the encoder's vector
_PILOT_CLIPS = 1_000


@declares(needs=[CACHED_VECTORS, CLASSES])
@torch.no_grad()
def solve_ridge(run: Run, penalty: float | None = None) -> Fit:
    """A recipe's `solver` for `ridge`. By default the penalty is the best on held-out speakers."""
    network = run.network.cpu().eval()
    vectors = run.vectors()
    (train, valid, test) = run.splits
    sample = run.sample
    labels = run.data.labels
    prototypes = run.fixed_prototypes()
    projection = network.projection
    shape = network.architecture
    if prototypes is None or not isinstance(network.head, LinearHead):
        raise InputError(
            "ridge needs fixed class prototypes and our LinearHead, and takes no loss or "
            "classifier of your own."
        )
    projection.standardise(torch.cat([vectors.with_views(index) for index in sample]))
    projection.weigh_inputs(run.task, vectors.plain_to_fit(sample), labels[sample])

    def scaled(index: int) -> Tensor:
        return projection.scaled(vectors.to_fit(index))

    inputs = RidgeInputs.of_examples(run.examples, train, scaled)
    ridge, penalty, indices, held_out = _solved(
        run, inputs, network.class_part(prototypes), penalty
    )
    if network.layout is not None:
        places = run.codes[train, : shape.layout_dim][:, -network.layout.out_features :]
        ridge.sums = ridge.sums.placed(lambda row: scaled(train[row]), labels[train], places)
    ridge.sums = ridge.sums.remembering([labelled_digest(run.data.clips[i]) for i in train])
    ridge.sums = with_shift(ridge.sums, vectors, run.codes[sample])
    set_solution(network, ridge, penalty)
    run.finish_vectors(vectors)
    held_out = as_new_clips(vectors, indices, held_out)
    calibrate(run, indices, held_out)
    if valid:
        indices = valid
        held_out = vectors.embeddings(valid)

    on_train, on_test = (scored(run, part, vectors.embeddings(part)) for part in (sample, test))
    fit = fit_of(run, on_train, scored(run, indices, held_out), on_test, prototypes)
    spec = RidgeSpec(
        penalty=penalty,
        balance=ridge.size is not None,
        find_sound=run.settings.find_sound,
        views=views_to_teach(run),
        seed=run.settings.split_seed,
    )
    add_model(fit, vectors, prototypes, ridge=spec).sums = ModelSums(ridge.sums.compact())
    network.to(run.device)
    return fit


@declares(rules_out={ENCODER: "a named model with no free dimensions has none. Raise --free_dim"})
def solve_named(run: Run) -> Fit:
    """A recipe's `solver` for `named` with no free dimensions: a logistic regression."""
    codes = run.measured_codes
    valid = run.splits.valid
    test = run.splits.test
    run.network.eval()
    run.solve_named_part()
    if valid:
        calibrate(run, valid, codes[valid])
    on_train, on_test = (scored(run, part, codes[part]) for part in (run.sample, test))
    fit = fit_of(run, on_train, scored(run, valid, codes[valid]) if valid else None, on_test)
    add_model(fit, run.vectors(), None)
    run.network.to(run.device)
    return fit


def as_new_clips(vectors: ClipVectors, indices: list[int], held_out: Tensor) -> Tensor:
    """Clips' held-out solutions as whole embeddings, with nothing taken out of their vectors."""
    projection, shape = vectors.network.projection, vectors.network.architecture
    weight = projection.get_parameter("embedding.weight")
    held_out = held_out + linear(vectors.shifts(indices) / projection.std, weight)
    return pad(held_out, (shape.layout_dim, 0))  # the layout's values are unused


def _solved(
    run: Run, inputs: RidgeInputs, prototypes: Tensor, given_penalty: float | None
) -> tuple[Ridge, float, list[int], Tensor]:
    """Return the ridge system, its penalty, and some clips with their held-out embeddings."""
    copies, width = inputs.of(inputs.indices[0]).shape
    penalties = [given_penalty] if given_penalty else [p * width for p in _PENALTIES]
    # The penalty is chosen on a sample with no views, where trying several costs little.
    sample = run.data.sample(list(inputs.indices), _PILOT_CLIPS)
    pilot = inputs._replace(indices=sample, of=lambda index: inputs.of(index)[:1])
    ridge = pilot.ridge(prototypes, run.settings.balance)
    indices, tried = pilot.held_out(ridge, penalties)
    # It has the least cross-entropy at the best temperature. Unlike accuracy, that has no ties.
    head = run.task.for_classes().prototype_layer(prototypes)
    shares = as_shares(inputs.labels[indices], len(prototypes))
    losses = [
        run.task.for_classes().temperature(linear(points, **head), shares)[1] for points in tried
    ]
    best = losses.index(min(losses))
    if copies == 1 and sample == inputs.indices:
        return ridge, penalties[best], indices, tried[best]
    penalty = given_penalty or penalties[best] * copies
    ridge = inputs.ridge(prototypes, run.settings.balance)
    indices, (embeddings,) = inputs.held_out(ridge, [penalty])
    return ridge, penalty, indices, embeddings
