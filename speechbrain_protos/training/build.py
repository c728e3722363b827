"""From settings to an untrained network and its loss."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from speechbrain_protos.encoders import encoder_class
from speechbrain_protos.encoders.base import Encoder, Features
from speechbrain_protos.errors import InputError, first_line, unknown_name
from speechbrain_protos.factors.coding import Factor
from speechbrain_protos.inference.description import Architecture
from speechbrain_protos.inference.folder import describe_encoder
from speechbrain_protos.inference.network import Network, Output
from speechbrain_protos.losses.base import Loss
from speechbrain_protos.lvq import LVQHead
from speechbrain_protos.training.augment import Mixup
from speechbrain_protos.training.batches import Loader
from speechbrain_protos.training.objectives import class_prototypes, objective_named
from speechbrain_protos.training.settings import Settings

_MOST_AST_FRAMES = 1_024


class Learner(nn.Module):
    """A network with its loss, as one module, so that DDP keeps a trainable loss in step too."""

    def __init__(self, network: Network, loss: nn.Module):
        super().__init__()
        self.network, self.loss = network, loss

    def forward(
        self,
        features: Sequence[Features],
        targets: Tensor,
        factors: Tensor | None,
        mixup: Mixup | None = None,
    ) -> tuple[Output, dict[str, Tensor]]:
        embeddings, logits, log_variance = output = self.network.classify(features, mixup)
        if isinstance(self.loss, Loss):
            return output, self.loss.terms(
                embeddings, logits, targets, factors=factors, log_variance=log_variance
            )
        return output, {"own": self.loss(embeddings, logits, targets, factors=factors)}


def encoder_arguments(settings: Settings, longest_seconds: float) -> dict[str, Any]:
    """For the encoder's class. The longest training clip sets AST's `frames: auto`."""
    kind = encoder_class(settings.encoder)
    arguments = dict(settings.encoder_options)
    known = inspect.signature(kind).parameters
    if unknown := arguments.keys() - known.keys():
        raise unknown_name(f"{settings.encoder} option", min(unknown), known)
    if settings.encoder_source is not None:
        arguments["source"] = settings.encoder_source
    if arguments.get("frames") == "auto":
        arguments["frames"] = min(_MOST_AST_FRAMES, 64 * math.ceil(100 * longest_seconds / 64))
    if settings.tiny:
        config = (arguments.get("config") or {}) | kind.tiny_arguments["config"]
        arguments |= kind.tiny_arguments | {"config": config}
    return arguments


def build_encoder(settings: Settings, longest_seconds: float) -> Encoder:
    if isinstance(encoder := settings.encoder, str):
        kind = encoder_class(encoder)
        # A frozen random encoder is one set of features, whatever the seed.
        torch.manual_seed(0 if settings.freeze else settings.seed)
        arguments = encoder_arguments(settings, longest_seconds)
        try:
            encoder = kind(**arguments)
        except InputError:
            raise
        except (TypeError, ValueError, AssertionError) as error:
            raise InputError(
                f"{encoder} can't take its encoder_options: {first_line(error)}"
            ) from None
        if settings.freeze and not (encoder.pretrained or settings.tiny):
            raise InputError(
                f"A frozen {settings.encoder} with no weights would stay random. Give "
                "--encoder_source, or pass --freeze False."
            )
    else:
        _check_own_encoder(encoder)
    return encoder.freeze() if settings.freeze else encoder


def _check_own_encoder(encoder: object) -> None:
    """Refuse, before training, an encoder that a saved model could not build again."""
    if not isinstance(encoder, Encoder):
        raise InputError("Your encoder must be a subclass of speechbrain_protos.encoders.Encoder.")
    kind = type(encoder)
    if kind.__module__ == "__main__":
        raise InputError(f"Move {kind.__name__} into a file of its own, which the model can keep.")
    if not kind.__module__.startswith("speechbrain_protos."):
        parameters = inspect.signature(kind).parameters.values()
        named = {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        if missing := sorted(named - encoder.arguments().keys()):
            raise InputError(
                f"{kind.__name__}.arguments() must return {', '.join(missing)} too, or the saved "
                "model and the feature cache would not be this encoder's."
            )


def build_learner(
    settings: Settings,
    encoder: Encoder,
    num_classes: int,
    factors: Sequence[Factor],
    built_in: Sequence[str],
) -> Learner:
    objective = objective_named(settings.objective)
    factor_dim = sum(factor.width for factor in factors)
    prosody = {f.name: f.width for f in factors if settings.prosody_branch and f.name in built_in}
    dim: Any = settings.embedding_dim or encoder.dim
    if dim == "auto":
        dim = factor_dim + objective.free_dim(num_classes)
    if dim < factor_dim + bool(prosody):
        raise InputError(
            f"The factors take {factor_dim} dimensions: raise embedding_dim from {dim}."
        )
    architecture = Architecture(
        encoder=describe_encoder(encoder),
        num_classes=num_classes,
        dim=dim,
        projected=bool(settings.embedding_dim or settings.hidden_dim or prosody),
        hidden_dim=settings.hidden_dim,
        dropout=settings.dropout,
        variational=objective.variational,
        factor_dim=factor_dim,
        prosody=prosody,
        head=objective.head,
        bias=settings.classifier_bias and not objective.uses_factors,
        prototypes_per_class=settings.prototypes_per_class,
        relevance_rank=settings.relevance_rank,
    )
    torch.manual_seed(settings.seed + 1)
    network = Network(encoder, architecture)
    if factor_dim and isinstance(network.head, nn.Linear):
        # What is left of a random start would show up in explanations as relevance.
        nn.init.zeros_(network.head.weight[:, :factor_dim])
    if isinstance(network.head, LVQHead) and not settings.learn_prototypes:
        if settings.prototypes_per_class > 1:
            raise InputError("A codebook has one prototype a class: set prototypes_per_class to 1.")
        network.head.prototypes.requires_grad_(False).copy_(
            class_prototypes(settings, architecture).codes
        )
    if settings.loss is not None and not isinstance(settings.loss, nn.Module):
        raise InputError("Your loss must be a torch module, made with !new: in the YAML file.")
    loss = objective.loss(settings, architecture) if settings.loss is None else settings.loss
    return Learner(network, loss)


@torch.no_grad()
def initialise(network: Network, loader: Loader, device: str) -> None:
    """Set the parts that start from data, with a sample of the training split."""
    steady = network.encoder.pretrained or network.encoder.frozen
    standardise = network.architecture.projected and steady
    if not (standardise or network.prosody or isinstance(network.head, LVQHead)):
        return
    network.eval()
    vectors: list[list[Tensor]] = []
    labels = []
    for batch in loader:
        pairs = zip(network.encoders, batch.to(device).features, strict=True)
        vectors.append([encoder.embed(*features) for encoder, features in pairs])
        labels.append(batch.labels)
    main, *readings = map(torch.cat, zip(*vectors, strict=True))
    if standardise:
        network.projection.standardise(main)
    if network.prosody_coder is not None:
        network.prosody_coder.place_steps(readings[0])
    if isinstance(network.head, LVQHead):
        network.head.initialise(network.projection(main)[0], torch.cat(labels))
