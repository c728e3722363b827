"""A swapped recipe's modules as a `Network`, built from their YAML as loading will build them."""

from collections.abc import Mapping, Sequence
from typing import Any

import speechbrain as sb
import yaml
from speechbrain.nnet.containers import LengthsCapableSequential
from speechbrain.processing.features import InputNormalization
from torch import nn

from speechbrain_protos.config import nodes
from speechbrain_protos.distributed import unwrapped
from speechbrain_protos.encoders.lobe import LobeEncoder, load_classifier
from speechbrain_protos.errors import InputError
from speechbrain_protos.model.description import Architecture
from speechbrain_protos.model.folder import describe_encoder
from speechbrain_protos.model.network import Network
from speechbrain_protos.swap.discover import hparam, run_folder
from speechbrain_protos.tasks.classes import ClassTask
from speechbrain_protos.training.standalone import make_standalone, needed_file


def made_by_yaml(brain: sb.Brain, classifier: nn.Module) -> dict[nn.Module, yaml.Node]:
    """Each module with the node that made it. A container of the classifier gives its layers."""
    path = run_folder(brain) / "hyperparams.yaml"
    if not path.is_file():
        raise InputError(f"the recipe has not saved its YAML as {path}.")
    made: dict[nn.Module, yaml.Node] = {}

    def add(value: Any, node: yaml.Node) -> None:
        value = unwrapped(value)
        if isinstance(value, nn.Module) and (
            value is classifier or classifier not in value.modules()
        ):
            made.setdefault(value, node)
        elif isinstance(value, nn.Sequential) and isinstance(node, yaml.SequenceNode):
            for layer, child in zip(value, node.value, strict=False):
                add(layer, child)
        elif isinstance(value, dict | nn.ModuleDict) and isinstance(node, yaml.MappingNode):
            for key, child in node.value:
                if key.value in value:
                    add(value[key.value], child)

    for key, node in nodes.top_level(path.read_text(encoding="utf-8")).items():
        add(hparam(brain, key), node)
    return made


def network_of(
    chain: Sequence[nn.Module],
    classifier: nn.Module,
    made: Mapping[nn.Module, yaml.Node],
    task: ClassTask,
) -> Network:
    """A copy of the `chain` that leads from a waveform to the embedding, and of the classifier."""
    standalone = {module: make_standalone(made[module], module) for module in [*chain, classifier]}
    for text in map(nodes.text, standalone.values()):
        if path := needed_file(text):
            raise InputError(f"its modules are built from {path}, so it would not work elsewhere.")
    encoder = _encoder_of(chain, standalone)
    classifier_yaml = nodes.text(standalone[classifier])
    head = load_classifier(classifier_yaml, trust=True)
    head.load_state_dict(classifier.state_dict())
    architecture = Architecture(
        encoder=describe_encoder(encoder),
        num_classes=len(task.names),
        dim=encoder.dim,
        projected=False,
        head="lobe",
        classifier_yaml=classifier_yaml,
    )
    return Network(encoder, architecture, task, head).eval()


def _encoder_of(
    chain: Sequence[nn.Module], standalone: Mapping[nn.Module, yaml.Node]
) -> LobeEncoder:
    first, *rest = chain
    modules: dict[str, Any] = {"compute_features": first}
    if rest and isinstance(rest[0], InputNormalization):
        modules["mean_var_norm"] = rest.pop(0)
    parts = {name: standalone[module] for name, module in modules.items()}
    if not rest:  # the frames are then averaged
        modules["embedding_model"] = nn.Identity()
        parts["embedding_model"] = nodes.mapping({}, "!new:torch.nn.Identity")
    elif len(rest) == 1:
        modules["embedding_model"] = rest[0]
        parts["embedding_model"] = standalone[rest[0]]
    else:
        modules["embedding_model"] = LengthsCapableSequential(*rest)
        tag = "!new:speechbrain.nnet.containers.LengthsCapableSequential"
        parts["embedding_model"] = yaml.SequenceNode(tag, [standalone[module] for module in rest])
    encoder = LobeEncoder.from_yaml(nodes.lobe_document(parts), trust=True)
    encoder.copy_from(**modules)
    return encoder
