"""`ridge` for numbers: a regression for each target, on the inputs that matter to it."""

import torch
from torch import Tensor

from speechbrain_protos.data.ridge_cv import RidgeInputs
from speechbrain_protos.data.vectors import ClipVectors
from speechbrain_protos.errors import InputError
from speechbrain_protos.model.heads import TargetHead
from speechbrain_protos.needs import CACHED_VECTORS, NUMBERS, declares
from speechbrain_protos.tasks.base import scales_by_relevance
from speechbrain_protos.training.fit import Fit, add_model, fit_of, scored
from speechbrain_protos.training.run import Run

_PILOT_CLIPS = 1_000  # on which the inputs' weights and the penalty are fitted
_BLOCKS, _ROUNDS = 8, 5
_FIRST_NOISE, _LEAST_NOISE = 0.1, 1e-4  # as shares of a target's variance


@declares(needs=[CACHED_VECTORS, NUMBERS])
@torch.no_grad()
def solve_targets(run: Run, penalty: float | None = None) -> Fit:
    """A recipe's `solver` for numbers. By default each target's penalty is the likeliest one."""
    network = run.network.cpu().eval()
    vectors = run.vectors()
    (train, valid, test) = run.splits
    layer = network.projection.embedding
    if not isinstance(network.head, TargetHead) or not isinstance(layer, torch.nn.Linear):
        raise InputError("ridge needs our TargetHead, and takes no classifier of your own.")
    network.projection.standardise(torch.cat([vectors.with_views(i) for i in run.sample]))
    layer.weight.zero_()
    layer.bias.zero_()
    held_out = torch.full(run.data.labels.shape, torch.nan)
    for target, answers in enumerate(held_out.T):
        weight, bias, indices, predicted = _solved(run, vectors, target, penalty)
        layer.weight[target], layer.bias[target] = weight, bias
        answers[indices] = predicted + vectors.shifts(indices).div(network.projection.std) @ weight
    run.finish_vectors(vectors)

    checked = valid or [index for index in train if held_out[index].isfinite().any()]
    embeddings = vectors.embeddings(checked)
    logits = network.classify(embeddings) if valid else held_out[checked]
    run.task.calibrate(logits, run.data.labels[checked])
    on_train, on_test = (scored(run, part, vectors.embeddings(part)) for part in (run.sample, test))
    fit = fit_of(run, on_train, scored(run, checked, embeddings, logits), on_test)
    add_model(fit, vectors, None)
    network.to(run.device)
    return fit


def _solved(
    run: Run, vectors: ClipVectors, target: int, penalty: float | None
) -> tuple[Tensor, Tensor, list[int], Tensor]:
    """The weight and bias, and some clips with their answers had their speaker been left out."""
    labels = run.data.labels[:, [target]]
    scaled = run.network.projection.scaled
    known = [index for index in run.splits.train if not labels[index].isnan()]
    pilot = run.data.sample(known, _PILOT_CLIPS)
    weights, likeliest = weigh_inputs(scaled(vectors.plain_to_fit(pilot)), labels[pilot])

    def rows_of(index: int) -> Tensor:
        return scaled(vectors.to_fit(index)) * weights

    inputs = RidgeInputs(known, rows_of, labels, run.examples.groups, run.task)
    ridge = inputs.ridge(torch.eye(1))
    penalty = penalty or likeliest * len(rows_of(known[0]))
    (weight,), (bias,) = ridge.solve(penalty)
    indices, (held_out,) = inputs.held_out(ridge, [penalty])
    return weight * weights, bias, indices, held_out[:, 0]


def weigh_inputs(inputs: Tensor, targets: Tensor) -> tuple[Tensor, float]:
    """A weight for each of the standardised dimensions, and the penalty for the weighted ones.

    An encoder's vector joins its layers, or its means and deviations, and a target shows in only
    some of those. So each block of dimensions has a prior variance of its own. MacKay's updates
    find those, and the noise, that make the targets [N, 1] likeliest.
    """
    weights = scales_by_relevance(inputs, targets) ** -0.5
    blocks = (inputs * weights).double().chunk(_BLOCKS, dim=1)
    noise = torch.eye(len(inputs), dtype=torch.float64)
    kernels = torch.stack([*(block @ block.T / inputs.shape[1] for block in blocks), noise])
    variances = torch.tensor([1.0] * len(blocks) + [_FIRST_NOISE], dtype=torch.float64)
    for _ in range(_ROUNDS):
        precision = torch.linalg.inv(torch.tensordot(variances, kernels, dims=1))
        duals = precision @ targets[:, 0].double()
        variances *= (kernels @ duals @ duals) / (kernels * precision).sum(dim=(1, 2)).clamp(
            min=1e-12
        )
        variances[-1].clamp_(min=_LEAST_NOISE)
    sizes = torch.tensor([block.shape[1] for block in blocks])
    by_dimension = variances[:-1].repeat_interleave(sizes).float()
    return weights * by_dimension.sqrt(), float(variances[-1]) * inputs.shape[1]
