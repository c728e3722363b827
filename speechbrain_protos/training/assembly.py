"""The network that a model folder will hold, put together from a recipe's own modules.

It shares their weights, so whatever trains or sets one also changes the other.
"""

import inspect
import logging
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import yaml

from speechbrain_protos.config import nodes
from speechbrain_protos.config.document import Document
from speechbrain_protos.config.parts import LOBE_PARTS
from speechbrain_protos.config.yaml_text import as_yaml
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.encoders.lobe import LobeEncoder
from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.factors.space import Space
from speechbrain_protos.model.description import Architecture, Layers
from speechbrain_protos.model.embedding import ProjectedEncoder
from speechbrain_protos.model.folder import copy_own_files, describe_encoder, stored_encoder
from speechbrain_protos.model.head_builders import head_of
from speechbrain_protos.model.heads import LobeHead
from speechbrain_protos.model.network import Network
from speechbrain_protos.tasks.base import Task
from speechbrain_protos.training.standalone import make_standalone, needed_file

logger = logging.getLogger(__name__)

_ATTRIBUTE = r"!ref <(\w+)\.(\w+)>"


def lobes_of(modules: Mapping[str, Any]) -> dict[str, Any]:
    """SpeechBrain's modules from waveforms to embeddings, as the arguments of a `LobeEncoder`."""
    return {name: modules[name] for name in (*LOBE_PARTS, "embedding_model") if name in modules}


@torch.random.fork_rng(devices=[])
def assemble(
    hparams: Mapping[str, Any],
    document: Document,
    space: Space,
    task: Task,
) -> Network:
    modules = hparams["modules"]
    model = modules["embedding_model"]
    branch = modules.get("factor_branch")
    encoder = _encoder(hparams, document)
    layers = Layers(dim=encoder.dim, projected=False)
    if isinstance(model, ProjectedEncoder):
        layers = model.layers
    if space.branch_dim and branch is None and not space.measured:
        raise InputError("The space has a prosody branch. List a FactorBranch as factor_branch.")
    head = head_of(modules["classifier"])
    classifier = head.classifier if isinstance(head, LobeHead) else None
    measures = getattr(branch, "measures", None)
    architecture = Architecture(
        **layers.model_dump(),
        **head.architecture,
        encoder=describe_encoder(encoder),
        num_classes=len(task.names),
        factor_dim=space.factor_dim,
        prosody=dict(space.prosody),
        measures=measures and measures.arguments(),
        classifier_yaml=classifier and nodes.text(_node_of(document, hparams, "classifier")),
    )
    network = Network(encoder, architecture, task, classifier)
    network.head = head
    for owner in (model if isinstance(model, ProjectedEncoder) else None, branch):
        for name, part in owner.named_children() if owner is not None else ():
            setattr(network, name, part)
    return network


def _encoder(hparams: Mapping[str, Any], document: Document) -> Encoder:
    modules = hparams["modules"]
    model = modules["embedding_model"]
    if "compute_features" in modules:
        lobes = lobes_of(modules)
        encoder: Any = LobeEncoder(**lobes)
        encoder.yaml = nodes.lobe_document(
            {name: _node_of(document, hparams, name) for name in lobes}
        )
        _check_lobes(encoder)
        return encoder
    encoder = model.encoder if isinstance(model, ProjectedEncoder) else model
    if not isinstance(encoder, Encoder):
        raise InputError(
            "This embedding_model needs its features. Add compute_features to the YAML file and to "
            "its modules, such as !new:speechbrain.lobes.features.Fbank {n_mels: 24}."
        )
    if isinstance(encoder, LobeEncoder) and not encoder.yaml:
        node = _node_of(document, hparams, "embedding_model")
        if encoder is not model:
            node = next(child for key, child in node.value if key.value == "encoder")
        if isinstance(node, yaml.MappingNode):
            # The saved model has the weights, and must not name where they came from.
            node.value = [pair for pair in node.value if pair[0].value != "source"]
        encoder.yaml = nodes.document({"encoder": node})
        _check_lobes(encoder)
    _check_own_encoder(encoder)
    return encoder


def _node_of(document: Document, hparams: Mapping[str, Any], module: str) -> Any:
    """One of the `modules` as YAML that stands alone, with numbers for the sizes that it reads."""
    alone = document.copy()
    alone.substitute(_ATTRIBUTE, lambda use: _plain_value(hparams, use))
    node = next(v for k, v in alone.resolved(["modules"])["modules"].value if k.value == module)
    return make_standalone(node, hparams["modules"][module])


def _plain_value(hparams: Mapping[str, Any], use: re.Match[str]) -> str:
    value = getattr(hparams.get(use[1]), use[2], None)
    return as_yaml(value) if isinstance(value, int | float) else use[0]


def _check_lobes(encoder: LobeEncoder) -> None:
    path = needed_file(encoder.yaml)
    if path:
        logger.warning(
            "The model folder will not work alone, and will name %s, from which its modules are "
            "built. Give their first weights as encoder_source instead.",
            path,
        )


def _check_own_encoder(encoder: Encoder) -> None:
    """Refuse, before training, an encoder that a saved model could not build again."""
    kind = type(encoder)
    if kind.__module__.startswith("speechbrain_protos."):
        return
    if kind.__module__ == "__main__":
        raise InputError(f"Move {kind.__name__} into a file of its own, which the model can keep.")
    parameters = inspect.signature(kind).parameters.values()
    named = {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    missing = sorted(named - encoder.arguments().keys() - {"tiny"})
    if missing:
        raise InputError(
            f"{kind.__name__}.arguments() must return {', '.join(missing)} too, or the saved "
            "model and the feature cache would not be this encoder's."
        )
    with tempfile.TemporaryDirectory() as folder:
        copy_own_files(encoder, Path(folder))
        try:
            stored_encoder(describe_encoder(encoder), Path(folder), trust=True)
        except Exception as error:  # whatever the user's code raises
            logger.warning(
                "The model folder will not work alone: %s can't be built from its Python files "
                "and arguments() (%s). Keep any other data in a buffer.",
                *(kind.__name__, first_line(error)),
            )
