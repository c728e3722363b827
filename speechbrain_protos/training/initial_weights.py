"""Set the weights and statistics that start from the training clips, or from the prototypes."""

from collections.abc import Collection
from itertools import chain

import torch

from speechbrain_protos.losses.prototype import PrototypeLoss, point_at_prototypes
from speechbrain_protos.model.heads import LinearHead
from speechbrain_protos.training.run import Run


@torch.no_grad()
def set_initial_weights(run: Run, has_checkpoint: bool) -> None:
    """Those that start from data are skipped if a checkpoint is about to replace them."""
    network, examples = run.network, run.examples
    _start_along_prototypes(run)
    loaded = run.initial.load_into(network, run.task.names) if run.initial else []
    # A user's encoder may keep its statistics outside the checkpoint. Without fixed features, the
    # recipe's own mean_var_norm learns them.
    if not run.initial and examples.has_fixed_features:
        network.encoder.prepare(map(examples.encoder_inputs, examples.in_batches(run.sample)))
    if not has_checkpoint:
        _start_from_data(run, loaded)
        run.solve_named_part()


def _start_along_prototypes(run: Run) -> None:
    """Under the default pull, the classifier starts with each class along its prototype."""
    prototypes = run.fixed_prototypes()
    head = run.network.head
    if prototypes is not None and isinstance(run.loss, PrototypeLoss) and run.loss.term.is_default:
        point_at_prototypes(head, prototypes)
        if isinstance(head, LinearHead) and head.bias is not None:
            head.bias.copy_(run.task.for_classes().first_bias(head, prototypes))


def _start_from_data(run: Run, loaded: Collection[str]) -> None:
    """The parts that were `loaded` from an earlier model are left alone."""
    network = run.network.eval()
    examples = run.examples
    vectors = run.vectors()
    batches = list(examples.in_batches(run.sample))
    order = list(chain(*batches))
    projection = network.projection
    is_steady = network.encoder.pretrained or network.encoder.frozen
    if network.architecture.projected and is_steady and "projection" not in loaded:
        projection.standardise(vectors.plain(order))
        projection.weigh_inputs(run.task, vectors.plain_to_fit(order), examples.labels[order])
    if network.prosody and network.prosody_coder and "prosody_coder" not in loaded:
        readings = [network.prosody.embed(*examples.encoder_inputs(batch, 1)) for batch in batches]
        network.prosody_coder.place_steps(torch.cat(readings))
    if network.head.has_prototypes and "head" not in loaded:
        embeddings, _ = network.embed(vectors.plain_to_fit(order).to(network.device), None)
        network.head.initialise(embeddings, examples.labels[order].to(network.device))
