"""Refuse, before any training, a recipe whose parts can't work together or with its data."""

import inspect
from collections.abc import Mapping
from pydoc import locate
from typing import Any

import torch
from speechbrain.utils.checkpoints import Checkpointer
from speechbrain.utils.epoch_loop import EpochCounter
from torch import nn
from torch.utils.data import DataLoader

from speechbrain_protos.config import nodes, parts, presets
from speechbrain_protos.config.document import Document
from speechbrain_protos.config.overrides import in_use
from speechbrain_protos.errors import InputError, refuse_for_multi_label, unknown_name
from speechbrain_protos.factors.nuisance import NuisanceLoss
from speechbrain_protos.factors.space import Space
from speechbrain_protos.losses import AngularMarginLoss
from speechbrain_protos.model.heads import LinearHead, NamedHead
from speechbrain_protos.model.network import Network
from speechbrain_protos.prototypes import ClassPrototypes
from speechbrain_protos.prototypes.classes import is_opposed
from speechbrain_protos.training.schedules import check_scheduler


def check_multi_label(document: Document) -> None:
    """Refuse the parts that only work with one label a clip."""
    space, used = document.arguments("space"), in_use(document)
    loss = locate(nodes.dotted_name(document.node("compute_cost")))
    is_simplex = "codebook" in used and is_opposed(document.line("codebook"))
    refused = {
        "--nuisance": "nuisance" in space,
        "--layout": "layout" in space,
        "An objective with named factors": "factors" in space,
        f"The loss {document.class_name('compute_cost')}": not getattr(
            loss, "takes_multi_label", True
        ),
        f"The codebook {document.line('codebook')}": is_simplex,
    }
    refuse_for_multi_label(refused, "prototypes, ridge, ce")


def check_objects(hparams: Mapping[str, Any], has_validation: bool) -> None:
    """The Brain's arguments must be of the kinds that it calls."""
    for name, module in hparams["modules"].items():
        if not isinstance(module, nn.Module):
            raise InputError(
                f"Each of the modules must be a torch module, made with !new:. {name} is not."
            )
        if (
            name in ("compute_cost", "classifier", "embedding_model")
            and hparams.get(name, module) is not module
        ):
            raise InputError(
                f"modules has another {name} than the key {name}. Keep one of the two."
            )
    cost = hparams.get("compute_cost", hparams["modules"].get("compute_cost"))
    if cost is not None and not callable(cost):
        raise InputError("Your loss must be a torch module, made with !new: in the YAML file.")
    if (
        isinstance(cost, nn.Module)
        and cost.state_dict()
        and "compute_cost" not in hparams["modules"]
    ):
        raise InputError("List compute_cost under modules, so that it is moved, trained and saved.")
    for name in ("wav_augment", "fea_augment"):
        if hparams.get(name) and not hasattr(hparams[name], "replicate_labels"):
            raise InputError(f"Put {name} into SpeechBrain's Augmenter, or into our Augmentations.")
    known = [*inspect.signature(DataLoader).parameters, "looped_nominal_epoch"]
    for option in (hparams.get("dataloader_options") or {}).keys() - known:
        raise unknown_name("option in dataloader_options", option, known)
    if hparams.get("solver"):
        return
    if not isinstance(hparams["checkpointer"], Checkpointer):
        raise InputError(
            "Make checkpointer with !new:speechbrain.utils.checkpoints.Checkpointer, and give it a "
            "checkpoints_dir."
        )
    if not isinstance(hparams["epoch_counter"], EpochCounter):
        raise InputError("Make epoch_counter with !new: from speechbrain.utils.epoch_loop.")
    if hparams.get("lr_annealing") is not None:
        check_scheduler(hparams["lr_annealing"], has_validation)
    if hparams.get("test_epoch") == "best" and not has_validation:
        raise InputError("test_epoch: best needs a validation split. Set --valid_fraction.")


def check_network(
    network: Network, hparams: Mapping[str, Any], document: Document, trains_on_waveforms: bool
) -> None:
    space, encoder = hparams.get("space") or Space(), network.encoder
    cost, classifier = hparams.get("compute_cost"), hparams["modules"]["classifier"]
    name = presets.encoder_name(document, parts.encoder_key(document))
    if name and encoder.frozen and not (encoder.pretrained or hparams.get("tiny")):
        raise InputError(
            f"A frozen {name} with no weights would stay random. Give --encoder_source, or pass "
            "--freeze False."
        )
    if hparams.get("solver") and not space.measured:
        if not encoder.frozen or trains_on_waveforms:
            raise InputError(
                "The objective ridge is solved from a frozen encoder's cached vectors. Pass "
                "--freeze True, and leave out sentence_len, wav_augment and mixup_waveforms."
            )
        if not isinstance(network.head, LinearHead):
            raise InputError("ridge needs our LinearHead. Remove classifier from the YAML file.")
    if space.nuisance:
        _check_nuisance(network, space, cost, trains_on_waveforms)
    _check_loss(cost.loss if isinstance(cost, NuisanceLoss) else cost, classifier, space)
    _check_named_dimensions(network, classifier, space)
    _check_classifier(network)


def _check_loss(cost: Any, classifier: nn.Module, space: Space) -> None:
    needed = getattr(cost, "needs_classifier", "")
    if needed and needed not in (kind.__name__ for kind in type(classifier).__mro__):
        raise InputError(
            f"Your loss needs a {needed} as the classifier, and not a {type(classifier).__name__}. "
            "--objective aam, or one of the LVQ objectives, writes both."
        )
    if isinstance(cost, AngularMarginLoss) and cost.scale != classifier.scale:
        raise InputError("Give the CosineHead the scale of the AngularMarginLoss.")
    is_learnt = space.factor_dim > space.nuisance_dim and not space.measured
    if is_learnt and isinstance(getattr(cost, "prototypes", None), ClassPrototypes):
        raise InputError(
            "The space has factors or a layout, and ClassPrototypes pull nothing towards them. Use "
            "FactorPrototypes or JointPrototypes, or pass --objective."
        )


def _check_named_dimensions(network: Network, classifier: nn.Module, space: Space) -> None:
    """Only a linear classifier can be explained by factors, or pass over a layout."""
    head, shape = network.head, network.architecture
    if not space.factor_dim or isinstance(head, NamedHead):
        return
    is_explained = shape.factor_dim == shape.layout_dim or not shape.bias
    if not isinstance(head, LinearHead) or head.ignored_dim != space.layout_dim or not is_explained:
        raise InputError(
            "Factors, a layout and a nuisance need our LinearHead, with the recipe's space, and "
            f"for factors with no bias. This classifier is a {type(classifier).__name__}."
        )
    if shape.layout_dim != space.layout_dim:
        raise InputError("A layout and a nuisance need a ProjectedEncoder with the recipe's space.")


def _check_nuisance(network: Network, space: Space, cost: Any, trains_on_waveforms: bool) -> None:
    if network.architecture.head != "linear" or space.factors or network.architecture.variational:
        raise InputError(
            "--nuisance does not work with this objective, or with this classifier. Choose from "
            "prototypes, ridge, ce, focal, opl and center."
        )
    if network.encoder.frozen and trains_on_waveforms:
        raise InputError(
            "With a frozen encoder, --nuisance corrects the cached vectors, so it can't train "
            "on changed waveforms. Leave out wav_augment, sentence_len and mixup_waveforms "
            "(views augment the audio already), or train the encoder with --freeze False."
        )
    if network.encoder.frozen == isinstance(cost, NuisanceLoss):
        raise InputError(
            "A nuisance needs a NuisanceLoss if the encoder is trained, and only then."
        )


@torch.no_grad()
def _check_classifier(network: Network) -> None:
    dim, classes = network.architecture.dim, network.architecture.num_classes
    try:
        width = network.head.eval()(torch.ones(2, dim)).shape[1]
    except (RuntimeError, TypeError, IndexError, InputError):
        width = None
    if width != classes:
        raise InputError(f"The classifier must take {dim} dimensions and score {classes} classes.")
    network.head.train()
