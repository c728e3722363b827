"""From settings to an untrained network and its loss."""

import logging
from collections.abc import Collection, Iterable, Mapping

import torch
from torch import Tensor

from speechbrain_protos.config.settings import Settings
from speechbrain_protos.data.batch import ClipBatch
from speechbrain_protos.data.run_factors import RunFactors
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.encoders.prosody import READINGS
from speechbrain_protos.errors import InputError
from speechbrain_protos.losses.base import Loss
from speechbrain_protos.losses.prototype import PrototypeLoss, point_at_prototypes
from speechbrain_protos.model.description import Architecture
from speechbrain_protos.model.folder import describe_encoder
from speechbrain_protos.model.heads import LinearHead
from speechbrain_protos.model.measured import MeasuredFactors
from speechbrain_protos.model.network import Network
from speechbrain_protos.model.objectives import Shape, class_prototypes
from speechbrain_protos.model.plan import Plan
from speechbrain_protos.prototypes.by_name import describe_codebook
from speechbrain_protos.runtime.factor_coding import spans
from speechbrain_protos.training.modules import Learner

logger = logging.getLogger(__name__)

_PARTS_OF_THE_RUN = ("embedding_model", "classifier", "compute_cost")


def build_learner(
    plan: Plan,
    encoder: Encoder,
    shape: Shape,
    factors: RunFactors,
    objects: Mapping[str, str],
    loss_chooses_head: bool = True,
) -> Learner:
    """Build the network and its loss. `objects` has the YAML that a saved model rebuilds."""
    settings = plan.settings
    has_prosody = "prosody_branch" in plan.reads and settings.prosody_branch
    read = set(factors.built_in) & set(READINGS) if has_prosody else set()
    prosody = {f.name: f.width for f, _ in spans(factors.factors) if f.name in read}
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
        "classifier_yaml": objects.get("classifier"),
        "measures": measured_factors(settings, factors).arguments() if measures else None,
        **plan.network(loss.needs if loss_chooses_head and isinstance(loss, Loss) else {}),
    }
    torch.manual_seed(settings.seed + 1)
    network = Network(encoder, Architecture.model_validate(fields), settings.classifier)
    if settings.classifier is not None:
        _check_classifier(network)
    if network.head.has_prototypes and not settings.learn_prototypes:
        if settings.prototypes_per_class > 1:
            raise InputError(
                "learn_prototypes: False takes one prototype a class from the codebook. Set "
                "prototypes_per_class to 1."
            )
        codes = class_prototypes(shape, settings).codes
        network.head.get_parameter("prototypes").requires_grad_(False).copy_(codes)
    if plan.has_own_codebook:
        codebook = describe_codebook(settings.codebook, shape.names, plan.multiplier(shape))
        logger.info("Prototypes: %s.", codebook)
    # A recipe lists these under `modules` by habit. They are in the network or the loss already.
    others = {k: v for k, v in settings.modules.items() if k not in _PARTS_OF_THE_RUN}
    learner = Learner(network, loss, others)
    if isinstance(loss, PrototypeLoss) and loss.term.is_default:
        prototypes = learner.fixed_prototypes()
        if prototypes is not None:
            point_at_prototypes(network.head, prototypes)
            if shape.multi_label and isinstance(network.head, LinearHead):
                _set_halfway_bias(network.head, prototypes)
    return learner


@torch.no_grad()
def _set_halfway_bias(head: LinearHead, prototypes: Tensor) -> None:
    """Start each class's logit at 0 halfway from the origin to its prototype."""
    if head.bias is not None:
        head.bias.copy_(-(head.weight * prototypes).sum(dim=1) / 2)


@torch.no_grad()
def _check_classifier(network: Network) -> None:
    dim, classes = network.architecture.dim, network.architecture.num_classes
    try:
        width = network.head.eval()(torch.ones(2, dim)).shape[1]
    except (RuntimeError, TypeError, IndexError):
        width = None
    if width != classes:
        raise InputError(f"The classifier must take {dim} dimensions and score {classes} classes.")
    network.head.train()


def measured_factors(settings: Settings, factors: RunFactors) -> MeasuredFactors:
    stored = [factor.model_dump() for factor, _ in spans(factors.factors)]
    return MeasuredFactors(stored, settings.fit_pitch_range, settings.pitch_ceiling)


@torch.no_grad()
def initialise(
    network: Network, batches: Iterable[ClipBatch], loaded: Collection[str] = ()
) -> None:
    """Set the parts that start from data, with a sample of the training split.

    Those that were `loaded` from an earlier model are left alone.
    """
    if "encoder" not in loaded:
        network.encoder.prepare(batch.encoder_inputs[0] for batch in batches)
    steady = network.encoder.pretrained or network.encoder.frozen
    standardise = network.architecture.projected and steady and "projection" not in loaded
    if not (standardise or network.prosody or network.head.has_prototypes):
        return
    network.eval()
    vectors: list[list[Tensor]] = []
    labels = []
    for batch in batches:
        pairs = zip(network.encoders, batch.encoder_inputs, strict=True)
        vectors.append([encoder.embed(*features) for encoder, features in pairs])
        labels.append(batch.labels)
    main, *readings = map(torch.cat, zip(*vectors, strict=True))
    if standardise:
        network.projection.standardise(main)
        if network.architecture.multi_label and network.architecture.num_classes > 1:
            network.projection.scale_by_relevance(main, torch.cat(labels))
    if network.prosody_coder is not None and "prosody_coder" not in loaded:
        network.prosody_coder.place_steps(readings[0])
    if "head" not in loaded:
        network.head.initialise(network.projection(main)[0], torch.cat(labels))
