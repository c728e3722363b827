"""From settings to an untrained network and its loss."""

import logging
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from speechbrain_protos.config.settings import Settings
from speechbrain_protos.data.batches import Batch
from speechbrain_protos.data.factors import FactorTable
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.encoders.prosody import READINGS
from speechbrain_protos.errors import InputError
from speechbrain_protos.losses.base import Loss, Terms
from speechbrain_protos.losses.prototype import fixed_prototypes
from speechbrain_protos.model.description import Architecture
from speechbrain_protos.model.folder import describe_encoder
from speechbrain_protos.model.measured import MeasuredFactors
from speechbrain_protos.model.network import Network
from speechbrain_protos.model.objectives import Shape, class_prototypes
from speechbrain_protos.model.plan import Plan
from speechbrain_protos.prototypes.by_name import describe_codebook
from speechbrain_protos.runtime.factors import spans

logger = logging.getLogger(__name__)


class Learner(nn.Module):
    """Everything that is trained and checkpointed."""

    def __init__(self, network: Network, loss: nn.Module, others: Mapping[str, Any]):
        super().__init__()
        self.network, self.loss = network, loss
        if {"network", "loss"} & others.keys() or not all(
            isinstance(module, nn.Module) for module in others.values()
        ):
            raise InputError(
                "modules must be torch modules, with names other than network and loss."
            )
        self.others = nn.ModuleDict(others)

    def callables(self) -> dict[str, nn.Module]:
        """A Brain's `modules`."""
        return {"network": self.network, "loss": Terms(self.loss), **self.others}

    def fixed_prototypes(self) -> Tensor | None:
        """The [C, k] prototypes that the loss pulls each class to, with zeros where factors go."""
        shape = self.network.architecture
        rows = fixed_prototypes(self.loss, shape.num_classes, shape.factor_dim, self.network.device)
        return None if rows is None else rows.nan_to_num()


def build_learner(
    plan: Plan, encoder: Encoder, shape: Shape, table: FactorTable, fit_loss: bool = True
) -> Learner:
    """With `fit_loss`, a user's loss gets the network that it `needs`."""
    settings = plan.settings
    has_prosody = "prosody_branch" in plan.reads and settings.prosody_branch
    read = set(table.built_in) & set(READINGS) if has_prosody else set()
    prosody = {f.name: f.width for f, _ in spans(table.factors) if f.name in read}
    measures = plan.measures and plan.has_encoder
    if shape.class_dim < bool(prosody or measures or "codebook" in plan.reads):
        raise InputError(
            "free_dim 0 needs --objective named, or factors with --prosody_branch False."
            if plan.has_free_dim
            else f"The factors take {shape.factor_dim} dimensions: raise embedding_dim from "
            f"{shape.dim}."
        )
    loss = plan.loss(shape)
    resized = settings.embedding_dim or settings.hidden_dim or plan.has_free_dim
    fields = {
        **shape._asdict(),
        **settings.model_dump(
            include={"hidden_dim", "dropout", "prototypes_per_class", "relevance_rank"}
        ),
        "encoder": describe_encoder(encoder),
        "projected": bool(resized or prosody or measures),
        "prosody": prosody,
        "measures": measured_factors(settings, table).arguments() if measures else None,
        **plan.network(loss.needs if fit_loss and isinstance(loss, Loss) else {}),
    }
    torch.manual_seed(settings.seed + 1)
    network = Network(encoder, Architecture.model_validate(fields))
    if network.head.has_prototypes and not settings.learn_prototypes:
        if settings.prototypes_per_class > 1:
            raise InputError(
                "learn_prototypes: False takes one prototype a class from the codebook. Set "
                "prototypes_per_class to 1."
            )
        codes = class_prototypes(shape, settings.codebook, settings.scale, settings.seed).codes
        network.head.get_parameter("prototypes").requires_grad_(False).copy_(codes)
    if plan.has_own_codebook:
        codebook = describe_codebook(settings.codebook, shape.names, plan.multiplier(shape))
        logger.info("Prototypes: %s.", codebook)
    return Learner(network, loss, settings.modules)


def measured_factors(settings: Settings, table: FactorTable) -> MeasuredFactors:
    factors = [factor.model_dump() for factor, _ in spans(table.factors)]
    return MeasuredFactors(factors, settings.fit_pitch_range, settings.pitch_ceiling)


@torch.no_grad()
def initialise(
    network: Network, batches: Iterable[Batch], device: str, loaded: Collection[str] = ()
) -> None:
    """Set the parts that start from data, with a sample of the training split.

    Those that were `loaded` from an earlier model are left alone.
    """
    if "encoder" not in loaded:
        network.encoder.prepare(batch.features[0] for batch in batches)
    steady = network.encoder.pretrained or network.encoder.frozen
    standardise = network.architecture.projected and steady and "projection" not in loaded
    if not (standardise or network.prosody or network.head.has_prototypes):
        return
    network.eval()
    vectors: list[list[Tensor]] = []
    labels = []
    for batch in batches:
        pairs = zip(network.encoders, batch.to(device).features, strict=True)
        vectors.append([encoder.embed(*features) for encoder, features in pairs])
        labels.append(batch.labels)
    main, *readings = map(torch.cat, zip(*vectors, strict=True))
    if standardise:
        network.projection.standardise(main)
    if network.prosody_coder is not None and "prosody_coder" not in loaded:
        network.prosody_coder.place_steps(readings[0])
    if "head" not in loaded:
        network.head.initialise(network.projection(main)[0], torch.cat(labels))
