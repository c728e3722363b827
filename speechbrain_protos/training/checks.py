"""Refuse, before any training, a recipe whose parts can't work together or with its data."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from pydoc import locate
from typing import Any

import torch
from speechbrain.utils.checkpoints import Checkpointer
from speechbrain.utils.epoch_loop import EpochCounter
from torch import nn
from torch.utils.data import DataLoader

from speechbrain_protos.config import nodes, parts, presets
from speechbrain_protos.config.objectives import has_wrapped_loss
from speechbrain_protos.config.overrides import in_use
from speechbrain_protos.config.recipe import Recipe
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.data.measuring import factor_sources
from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.factors.space import Space
from speechbrain_protos.losses import AngularMarginLoss
from speechbrain_protos.model.detector import MAX_CLASSES, can_detect
from speechbrain_protos.model.heads import LinearHead, LobeHead, NamedHead
from speechbrain_protos.model.network import Network
from speechbrain_protos.needs import CACHED_VECTORS, Part, refuse_conflicts
from speechbrain_protos.prototypes import ClassPrototypes
from speechbrain_protos.prototypes.classes import codebook_part
from speechbrain_protos.tasks.base import Task
from speechbrain_protos.training.schedules import check_scheduler


def check_recipe(recipe: Recipe, data: Data, is_resumed: bool = False) -> None:
    """Refuse what the recipe's text and its data show to have no meaning, with no module built."""
    document, settings, space = recipe.document, recipe.settings, recipe.space
    if settings.negatives:
        data.task.for_classes("--negatives")
    if settings.negatives and not can_detect(space, data.task):
        raise InputError(
            f"Negatives train a detector, which a named model, or one of over {MAX_CLASSES} "
            "classes, does not have. Leave out --negatives."
        )
    if recipe.asked.get("layout") and not is_resumed:  # even if no object has taken it
        space = replace(space, layout=recipe.asked["layout"])
    is_trained = "freeze" in in_use(document) and not document.value("freeze")
    refuse_conflicts(_parts(recipe, data.task, space, is_trained))
    factor_sources(space, data.clips)


def trains_on_waveforms(recipe: Recipe) -> bool:
    return bool(recipe.settings.sentence_len) or recipe.document.makes_object("wav_augment")


def _parts(recipe: Recipe, task: Task, space: Space, is_trained: bool) -> list[Part]:
    """What each part of a run declares."""
    document = recipe.document
    is_wrapped = has_wrapped_loss(recipe.document)
    parts = [Part.of("The data", task)]
    for key in filter(
        document.class_name, ("class_cost" if is_wrapped else "compute_cost", "solver")
    ):
        objective = recipe.asked.get("objective")
        name = f"The objective {objective}" if objective else document.class_name(key)
        parts.append(Part.of(name, locate(nodes.dotted_name(document.node(key)))))
    if "codebook" in in_use(document):
        parts.append(codebook_part(document.line("codebook")))
    if is_trained:
        reason = "the encoder is trained. Pass --freeze True"
        parts.append(Part("The encoder", rules_out={CACHED_VECTORS: reason}))
    if trains_on_waveforms(recipe):
        reason = (
            "wav_augment, sentence_len and mixup_waveforms change the audio at each step. Leave "
            "them out, since views augment it already"
        )
        parts.append(Part("The augmentation", rules_out={CACHED_VECTORS: reason}))
    return [*parts, *space.parts(adjusts_logits=is_wrapped)]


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


def check_network(network: Network, recipe: Recipe, hparams: Mapping[str, Any], loss: Any) -> None:
    space = hparams.get("space") or Space()
    encoder = network.encoder
    document = recipe.document
    classifier = hparams["modules"]["classifier"]
    refuse_conflicts(_parts(recipe, network.task, space, is_trained=not encoder.frozen))
    name = presets.encoder_name(document, parts.encoder_key(document))
    if name and encoder.frozen and not (encoder.pretrained or hparams.get("tiny")):
        raise InputError(
            f"A frozen {name} with no weights would stay random. Give --encoder_source, or pass "
            "--freeze False."
        )
    _check_loss(loss, classifier, space)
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
    is_learnt = (space.factors or space.layout is not None) and not space.measured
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
    is_linear = isinstance(head, LinearHead) and head.ignored_dim == space.layout_dim
    if (space.factors or space.layout is not None) and not (is_linear and is_explained):
        raise InputError(
            "Factors and a layout need our LinearHead, with the recipe's space, and "
            f"for factors with no bias. This classifier is a {type(classifier).__name__}."
        )
    if shape.layout_dim != space.layout_dim:
        raise InputError("The named dimensions need a ProjectedEncoder with the recipe's space.")


@torch.no_grad()
def _check_classifier(network: Network) -> None:
    dim, classes = network.architecture.dim, network.architecture.num_classes
    try:
        outputs = network.head.eval()(torch.ones(2, dim))
    except (RuntimeError, TypeError, IndexError, InputError):
        outputs = torch.empty(2, 0)
    if outputs.shape[1] != classes:
        wanted = (
            f"score {classes} classes" if network.task.has_classes else f"give {classes} numbers"
        )
        raise InputError(f"The classifier must take {dim} dimensions and {wanted}.")
    totals = torch.stack([outputs.exp().sum(dim=1), outputs.sum(dim=1)])
    is_softmax = isinstance(network.head, LobeHead) and ((totals - 1).abs() < 1e-6).all(dim=1).any()
    if is_softmax and not network.task.has_classes:
        raise InputError(
            "The classifier ends in a softmax, so it can't give numbers. Use a Linear."
        )
    network.head.train()
