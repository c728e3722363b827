"""From settings to an untrained network and its loss."""

import inspect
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
from speechbrain_protos.losses.base import Loss
from speechbrain_protos.model.description import Architecture
from speechbrain_protos.model.folder import describe_encoder
from speechbrain_protos.model.heads import HEADS
from speechbrain_protos.model.measured import MeasuredFactors
from speechbrain_protos.model.network import Network
from speechbrain_protos.model.objectives import Shape, class_prototypes, objective_named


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
        return {"network": self.network, "loss": _Terms(self.loss), **self.others}

    @torch.no_grad()
    def fixed_prototypes(self) -> Tensor | None:
        """The [C, k] prototypes that the loss pulls each class to, with zeros where factors go."""
        extractor, shape = getattr(self.loss, "prototypes", None), self.network.architecture
        if not isinstance(extractor, nn.Module):
            return None
        if "factors" not in inspect.signature(extractor.forward).parameters:
            return None  # something else of that name, in a user's own loss
        factors = self.network.prototypes.new_zeros(shape.num_classes, shape.factor_dim)
        classes = torch.arange(shape.num_classes, device=factors.device)
        codes = extractor(classes, factors=factors if shape.factor_dim else None).nan_to_num()
        return None if (codes == codes[0]).all() else codes.reshape(shape.num_classes, -1)


class _Terms(nn.Module):
    """A loss's named terms, through `forward`, where DDP keeps its parameters in step."""

    def __init__(self, loss: nn.Module):
        super().__init__()
        self.loss = loss

    def forward(
        self, embeddings: Tensor, logits: Tensor, log_variance: Any, targets: Tensor, factors: Any
    ) -> dict[str, Tensor]:
        if not isinstance(self.loss, Loss):
            return {"own": self.loss(embeddings, logits, targets, factors=factors)}
        return self.loss.terms(
            embeddings, logits, targets, factors=factors, log_variance=log_variance
        )


def build_learner(
    settings: Settings, encoder: Encoder, classes: int, table: FactorTable, fit_loss: bool = True
) -> Learner:
    """With `fit_loss`, a user's loss gets the network that it `needs`."""
    objective = objective_named(settings.objective)
    factor_dim = sum(factor.width for factor in table.factors)
    learns = settings.prosody_branch and not objective.measures
    read = set(table.built_in) & set(READINGS) if learns else set()
    prosody = {factor.name: factor.width for factor in table.factors if factor.name in read}
    branch = objective.measures and settings.free_dim != 0
    chosen = objective.uses_factors and settings.free_dim is not None
    dim = _embedding_size(
        settings, encoder, classes, factor_dim, has_branch=bool(prosody or branch)
    )
    shape = Shape(classes, dim, factor_dim)
    loss = objective.loss(shape, dict(settings)) if settings.loss is None else settings.loss
    if not isinstance(loss, nn.Module):
        raise InputError("Your loss must be a torch module, made with !new: in the YAML file.")
    fields = {
        **shape._asdict(),
        **settings.model_dump(
            include={"hidden_dim", "dropout", "prototypes_per_class", "relevance_rank"}
        ),
        "encoder": describe_encoder(encoder),
        "projected": bool(
            settings.embedding_dim or settings.hidden_dim or prosody or branch or chosen
        ),
        "prosody": prosody,
        "head": "normed" if settings.classifier_norm and not objective.is_linear else "linear",
        "measures": measured_factors(settings, table).arguments() if branch else None,
        "bias": settings.classifier_bias and not objective.uses_factors,
        **_network_for(settings, loss.needs if fit_loss and isinstance(loss, Loss) else {}),
    }
    if objective.is_glass_box(settings.free_dim):
        fields |= {"projected": False, "hidden_dim": 0, "dropout": 0.0}
    architecture = Architecture.model_validate(fields)
    torch.manual_seed(settings.seed + 1)
    network = Network(encoder, architecture)
    if network.head.has_prototypes and not settings.learn_prototypes:
        if settings.prototypes_per_class > 1:
            raise InputError(
                "learn_prototypes: False takes one prototype a class from the codebook. Set "
                "prototypes_per_class to 1."
            )
        codes = class_prototypes(shape, settings.codebook, settings.scale, settings.seed).codes
        network.head.get_parameter("prototypes").requires_grad_(False).copy_(codes)
    return Learner(network, loss, settings.modules)


def measured_factors(settings: Settings, table: FactorTable) -> MeasuredFactors:
    factors = [factor.model_dump() for factor in table.factors]
    return MeasuredFactors(factors, settings.fit_pitch_range)


def _embedding_size(
    settings: Settings, encoder: Encoder, classes: int, factor_dim: int, has_branch: bool
) -> int:
    objective = objective_named(settings.objective)
    dim: Any = settings.embedding_dim or ("auto" if objective.measures else encoder.dim)
    if chosen := objective.uses_factors and settings.free_dim is not None:
        dim = factor_dim + (settings.free_dim or 0)
    elif dim == "auto":
        dim = factor_dim + objective.free_dim(classes)
    if dim < factor_dim + (has_branch or (chosen and settings.objective == "joint")):
        if chosen:
            raise InputError(
                "free_dim 0 needs --objective named, or factors with --prosody_branch False."
            )
        raise InputError(
            f"The factors take {factor_dim} dimensions: raise embedding_dim from {dim}."
        )
    return dim


def _network_for(settings: Settings, needs: dict[str, Any]) -> dict[str, Any]:
    given = objective_named(settings.objective).network
    if "head" in needs and HEADS[given.get("head", needs["head"])] is not HEADS[needs["head"]]:
        raise InputError(
            f"Your loss needs a {needs['head']} head, but the objective {settings.objective} has "
            "another. Leave objective out."
        )
    return {**needs, **given}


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
