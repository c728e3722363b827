"""Set the weights and statistics that start from the training clips, or from the prototypes."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from speechbrain_protos.data.examples import Examples
from speechbrain_protos.losses.prototype import PrototypeLoss, point_at_prototypes
from speechbrain_protos.model.heads import LinearHead
from speechbrain_protos.model.network import Network


@torch.no_grad()
def start_along_prototypes(network: Network, loss: Any, prototypes: Tensor | None) -> None:
    """Under the default pull, the classifier starts with each class along its prototype."""
    if prototypes is None or not (isinstance(loss, PrototypeLoss) and loss.term.is_default):
        return
    head = network.head
    point_at_prototypes(head, prototypes)
    if network.architecture.multi_label and isinstance(head, LinearHead) and head.bias is not None:
        # Each class's logit starts at 0 halfway from the origin to its prototype.
        head.bias.copy_(-(head.weight * prototypes).sum(dim=1) / 2)


def prepare_encoder(network: Network, examples: Examples, sample: Sequence[int]) -> None:
    if examples.has_fixed_features:  # or else the recipe's own mean_var_norm learns its statistics
        batches = examples.in_batches(sample)
        network.encoder.prepare(examples.encoder_inputs(batch)[0] for batch in batches)


@torch.no_grad()
def initialise(
    network: Network, examples: Examples, sample: Sequence[int], loaded: Collection[str]
) -> None:
    """Set the parts that start from data. Those `loaded` from an earlier model are left alone."""
    steady = network.encoder.pretrained or network.encoder.frozen
    standardise = network.architecture.projected and steady and "projection" not in loaded
    if not (standardise or network.prosody or network.head.has_prototypes):
        return
    network.eval()
    vectors: list[list[Tensor]] = []
    order: list[int] = []
    for batch in examples.in_batches(sample):
        pairs = zip(network.encoders, examples.encoder_inputs(batch), strict=True)
        vectors.append([encoder.embed(*features) for encoder, features in pairs])
        order += batch
    main, *readings = map(torch.cat, zip(*vectors, strict=True))
    labels = examples.labels[order].to(main.device)
    if standardise:
        network.projection.standardise(main)
        if network.architecture.multi_label and network.architecture.num_classes > 1:
            network.projection.scale_by_relevance(main, labels)
    if network.prosody_coder is not None and "prosody_coder" not in loaded:
        network.prosody_coder.place_steps(readings[0])
    if "head" not in loaded:
        network.head.initialise(network.projection(main)[0], labels)
