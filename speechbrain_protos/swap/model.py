"""See a swapped recipe's modules as a `Model`, if that gives the same outputs as they do."""

import statistics
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import speechbrain as sb
import torch
import yaml
from speechbrain.dataio.batch import PaddedBatch
from speechbrain.nnet.containers import LengthsCapableSequential
from speechbrain.processing.features import InputNormalization
from torch import Tensor, nn

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.config import nodes
from speechbrain_protos.config.parts import LOBE_PARTS
from speechbrain_protos.distributed import unwrapped
from speechbrain_protos.encoders.lobe import LobeEncoder, load_classifier
from speechbrain_protos.errors import InputError
from speechbrain_protos.model.description import Architecture
from speechbrain_protos.model.folder import describe_encoder
from speechbrain_protos.model.model import Model, agree
from speechbrain_protos.model.network import Network
from speechbrain_protos.runtime.spec import Rejection
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.swap.discover import hparam, run_folder
from speechbrain_protos.swap.loss import SwappedLoss
from speechbrain_protos.swap.splits import random_state_kept
from speechbrain_protos.tasks.base import Task

_CLIPS_CHECKED = 200
_TOLERANCE = 0.02  # as a share of the embedding's length


@torch.no_grad()
def model_of(
    swapped: SwappedLoss, stage: sb.Stage, task: Task, answers: Answers
) -> tuple[Model, int]:
    """The model, and the number of clips that it was checked on. The modules may raise anything."""
    with random_state_kept(), _as_plain_modules(swapped.brain):
        network, seconds = _checked_network(swapped, stage, task)
    model = Model.of(
        network,
        answers.class_means() if swapped.prototypes is None else swapped.prototypes,
        are_fixed=swapped.prototypes is not None,
        longest_seconds=max(seconds),
        typical_seconds=statistics.median(seconds),
        objective=swapped.options.objective,
        min_input=round(min(seconds), 1),  # the recipe takes each clip whole, so the model does too
        rejection=Rejection(problem="it comes from a swapped recipe"),
    )
    return model, len(seconds)


def _checked_network(
    swapped: SwappedLoss, stage: sb.Stage, task: Task
) -> tuple[Network, list[float]]:
    """A network that gives the recipe's outputs, and the durations of the clips that show it."""
    brain = swapped.brain
    if hparam(brain, "sample_rate", SAMPLE_RATE) != SAMPLE_RATE:
        raise InputError("the recipe's sample_rate is not 16 kHz.")
    path = run_folder(brain) / "hyperparams.yaml"
    if not path.is_file():
        raise InputError(f"the recipe has not saved its YAML as {path}.")
    entries = nodes.top_level(path.read_text(encoding="utf-8"))
    made = {
        hparam(brain, key): node
        for key, node in entries.items()
        if isinstance(hparam(brain, key), nn.Module)
    }
    chain = _called_in_order(swapped, stage, made)
    classifier = unwrapped(swapped.tap.classifier)
    if classifier not in chain[1:]:
        raise InputError("the recipe's modules are not all made at the top level of its YAML.")

    def checked(modules: list[nn.Module]) -> tuple[Network, list[float]]:
        encoder = _encoder_of({module: made[module] for module in modules})
        network = _network(encoder, classifier, nodes.text(made[classifier]), task)
        network.head.temperature.fill_(1 / swapped.logit_scale)
        return network, _check_outputs(swapped, stage, network)

    chain = chain[: chain.index(classifier)]
    named = [hparam(brain, name) for name in (*LOBE_PARTS, "embedding_model")]
    usual = [module for module in chain if module in named]
    if usual and usual != chain:
        with suppress(Exception):  # the other modules may lie beside the path, or on it
            return checked(usual)
    return checked(chain)


def _network(
    encoder: LobeEncoder, classifier: nn.Module, classifier_yaml: str, task: Task
) -> Network:
    """Build the classifier from the recipe's YAML, as loading will, and copy the weights in."""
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


def _encoder_of(chain: Mapping[nn.Module, yaml.Node]) -> LobeEncoder:
    """A copy of the modules that lead from a waveform to the embedding, each with its YAML."""
    first, *rest = chain
    modules: dict[str, Any] = {"compute_features": first}
    if rest and isinstance(rest[0], InputNormalization):
        modules["mean_var_norm"] = rest.pop(0)
    standalone = {module: _standalone(module, node) for module, node in chain.items()}
    parts = {name: standalone[module] for name, module in modules.items()}
    if len(rest) == 1:
        modules["embedding_model"], parts["embedding_model"] = rest[0], standalone[rest[0]]
    else:  # with none, the frames are averaged
        modules["embedding_model"] = LengthsCapableSequential(*rest)
        tag = "!new:speechbrain.nnet.containers.LengthsCapableSequential"
        parts["embedding_model"] = yaml.SequenceNode(tag, [standalone[module] for module in rest])
    encoder = LobeEncoder.from_yaml(nodes.lobe_document(parts), trust=True)
    encoder.copy_from(**modules)
    return encoder


def _standalone(module: nn.Module, node: yaml.Node) -> yaml.Node:
    """SpeechBrain's wav2vec2 lobes would load their source again, so ours stands in for them."""
    if not any(kind.__name__ == "Wav2Vec2" for kind in type(module).__mro__):
        return node
    from speechbrain_protos.encoders.wav2vec2 import Wav2Vec2Lobe  # it imports transformers

    ours = nodes.read(yaml.safe_dump(Wav2Vec2Lobe.arguments_like(module)))
    ours.tag = "!new:speechbrain_protos.encoders.wav2vec2.Wav2Vec2Lobe"
    return ours


def _called_in_order(
    swapped: SwappedLoss, stage: sb.Stage, modules: Iterable[nn.Module]
) -> list[nn.Module]:
    """Those of the modules that the recipe's `compute_forward` calls itself, for one clip."""
    called, running = list[nn.Module](), list[nn.Module]()

    def enter(module: nn.Module, inputs: Any) -> None:
        if not running:
            called.append(module)
        running.append(module)

    def leave(module: nn.Module, inputs: Any, output: Any) -> None:
        running.pop()

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(enter))
            hooks.enter_context(module.register_forward_hook(leave))
        _recipe_output(swapped, stage, next(swapped.splits[stage].sample(1)))
    return called


def _check_outputs(swapped: SwappedLoss, stage: sb.Stage, network: Network) -> list[float]:
    """Compare the network with the recipe, clip by clip, and return the clips' durations."""
    seconds, rows = [], []
    for item in swapped.splits[stage].sample(_CLIPS_CHECKED):
        wav = _samples(swapped, stage, item)
        ours = network.encode_waveform(wav[None])
        rows.append((ours.embeddings, ours.logits, *_recipe_output(swapped, stage, item)))
        seconds.append(len(wav) / SAMPLE_RATE)
    embeddings, logits, own_embeddings, own_logits = map(torch.cat, zip(*rows, strict=True))
    if swapped.takes_log:  # probabilities have lost what rounding took
        logits = network.task.logits_of(network.task.probabilities(logits))
    are_same = agree(network.task, own_logits, logits)
    are_same &= (embeddings - own_embeddings).norm(dim=1) <= _TOLERANCE * own_embeddings.norm(dim=1)
    if not are_same.all():
        raise InputError(
            f"it would answer otherwise than the recipe on {int((~are_same).sum())} of "
            f"{len(seconds)} clips. The recipe does more than pass its audio from module to module."
        )
    return seconds


def _samples(swapped: SwappedLoss, stage: sb.Stage, item: Mapping[str, Any]) -> Tensor:
    """Read the clip as `predict` would, unless the recipe has cut a part from its file."""
    given = torch.as_tensor(item[swapped.options.audio_key]).float().squeeze()
    clip = swapped.splits[stage].clip(item.get("id"), "", SAMPLE_RATE)
    if not clip.path.is_file():
        return given
    read = torch.from_numpy(clip.load())
    return read if abs(len(read) - len(given)) < 0.01 * len(given) else given


def _recipe_output(
    swapped: SwappedLoss, stage: sb.Stage, item: Mapping[str, Any]
) -> tuple[Tensor, Tensor]:
    """The clip's embedding and logits, by the recipe's own `compute_forward`."""
    swapped.tap.take()
    predictions = swapped.brain.compute_forward(PaddedBatch([item]), stage)
    embedding, scores = swapped.tap.embeddings_and_scores(swapped.tap.take(), predictions)
    logits = swapped.task.logits_of(scores) if swapped.takes_log else scores
    return embedding.cpu(), swapped.logit_scale * logits.cpu()


@contextmanager
def _as_plain_modules(brain: sb.Brain) -> Iterator[None]:
    """Unwrap the modules. Only the first rank runs this, and DDP would wait for the others."""
    modules = brain.modules
    brain.modules = nn.ModuleDict({name: unwrapped(m) for name, m in modules.items()}).eval()
    try:
        yield
    finally:
        brain.modules = modules
