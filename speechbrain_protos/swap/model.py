"""Save a swapped recipe's modules as a model folder, if it gives the same outputs as they do."""

import statistics
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import speechbrain as sb
import torch
from speechbrain.dataio.batch import PaddedBatch
from torch import Tensor, nn

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.config import nodes
from speechbrain_protos.distributed import unwrapped
from speechbrain_protos.encoders.lobe import LobeEncoder, load_classifier
from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.model.description import Architecture, Description
from speechbrain_protos.model.folder import Model, describe_encoder, save_model
from speechbrain_protos.model.network import Network
from speechbrain_protos.reporting.card import model_card
from speechbrain_protos.runtime.spec import InputPolicy, Rejection
from speechbrain_protos.scoring.metrics import class_means
from speechbrain_protos.scoring.scored import Scored
from speechbrain_protos.swap.discover import hparam, run_folder, say
from speechbrain_protos.swap.loss import SwappedLoss
from speechbrain_protos.swap.splits import random_state_kept

_CLIPS_CHECKED = 200
_TOLERANCE = 0.02  # in any class's probability, and as a share of the embedding's length
_WHOLE_SECONDS = 30.0
# Each module, and the names that SpeechBrain's recipes give it.
_NAMES = {
    "compute_features": ("compute_features",),
    "mean_var_norm": ("mean_var_norm", "mean_var_norm_input"),
    "embedding_model": ("embedding_model",),
}


@torch.no_grad()
def write_model(
    swapped: SwappedLoss,
    stage: sb.Stage,
    results: dict[str, Any],
    scored: Scored,
    thresholds: list[float] | None,
    folder: Path,
) -> None:
    """Write the model, or report why not. An error here must not end the recipe's run."""
    try:
        with random_state_kept():
            network = _network(swapped, len(scored.names))
            seconds = _check_outputs(swapped, stage, network)
        description = _describe(swapped, network, scored, seconds)
        description.thresholds = thresholds
        description.detect_by_classifier()
        save_model(folder, Model(network, description), model_card(description, results, None))
    except Exception as error:  # the recipe's modules may raise anything
        say(swapped.brain, f"no model folder is written: {first_line(error)}")
    else:
        checked = f"{len(seconds)} {stage.name.lower()} clips"
        say(swapped.brain, f"the model is in {folder}. It gives the recipe's answers on {checked}.")


def _network(swapped: SwappedLoss, num_classes: int) -> Network:
    """Build the network from the recipe's YAML, as loading will, and copy the weights in."""
    brain = swapped.brain
    if hparam(brain, "sample_rate", SAMPLE_RATE) != SAMPLE_RATE:
        raise InputError("the recipe's sample_rate is not 16 kHz.")
    keys = {part: name for part, names in _NAMES.items() for name in names if name in brain.modules}
    missing = {"compute_features", "embedding_model"} - keys.keys()
    if missing:
        raise InputError(f"the recipe's modules have no {' or '.join(sorted(missing))}.")
    path = run_folder(brain) / "hyperparams.yaml"
    if not path.is_file():
        raise InputError(f"the recipe has not saved its YAML as {path}.")
    entries = nodes.top_level(path.read_text(encoding="utf-8"))
    if swapped.tap.name not in entries or not entries.keys() >= set(keys.values()):
        raise InputError("the recipe's modules are not all made at the top level of its YAML.")

    encoder_yaml = nodes.lobe_document({part: entries[name] for part, name in keys.items()})
    encoder = LobeEncoder.from_yaml(encoder_yaml, trust=True)
    encoder.copy_from(**{part: unwrapped(brain.modules[name]) for part, name in keys.items()})
    classifier_yaml = nodes.text(entries[swapped.tap.name])
    classifier = load_classifier(classifier_yaml, trust=True)
    classifier.load_state_dict(unwrapped(swapped.tap.classifier).state_dict())
    architecture = Architecture(
        encoder=describe_encoder(encoder),
        num_classes=num_classes,
        dim=encoder.dim,
        projected=False,
        multi_label=swapped.multi_label,
        head="lobe",
        classifier_yaml=classifier_yaml,
    )
    network = Network(encoder, architecture, classifier)
    network.head.temperature.fill_(1 / swapped.logit_scale)
    return network.eval()


def _check_outputs(swapped: SwappedLoss, stage: sb.Stage, network: Network) -> list[float]:
    """Compare the network with the recipe, clip by clip, and return the clips' durations."""
    seconds, different = [], 0
    with _as_plain_modules(swapped.brain):
        for item in swapped.splits[stage].sample(_CLIPS_CHECKED):
            wav = _samples(swapped, stage, item)
            ours = network.encode_waveform(wav[None])
            embedding, probabilities = _recipe_output(swapped, stage, item)
            gap = (ours.embeddings - embedding).norm() / embedding.norm()
            gap = gap.maximum((network.probabilities(ours.logits) - probabilities).abs().max())
            different += not gap <= _TOLERANCE
            seconds.append(len(wav) / SAMPLE_RATE)
    if different:
        raise InputError(
            f"it would answer otherwise than the recipe on {different} of {len(seconds)} clips. "
            "The recipe does more to its audio than compute_features, mean_var_norm, "
            "embedding_model and its classifier."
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
    """The clip's embedding and probabilities, by the recipe's own `compute_forward`."""
    swapped.tap.take()
    predictions = swapped.brain.compute_forward(PaddedBatch([item]), stage)
    embedding, scores = swapped.tap.embeddings_and_scores(swapped.tap.take(), predictions)
    if not swapped.takes_log:
        logits = swapped.logit_scale * scores
        scores = logits.sigmoid() if swapped.multi_label else logits.softmax(dim=1)
    return embedding.cpu(), scores.cpu()


def _describe(
    swapped: SwappedLoss, network: Network, scored: Scored, seconds: list[float]
) -> Description:
    if swapped.prototypes is None:
        centres = class_means(scored.embeddings, scored.embedded_labels, len(scored.names))
    else:
        centres = swapped.prototypes
    network.prototypes.copy_(centres.nan_to_num())
    whole = max(_WHOLE_SECONDS, max(seconds) + 0.1)
    return Description(
        labels=list(scored.names),
        objective=swapped.options.objective,
        architecture=network.architecture,
        prototypes="means" if swapped.prototypes is None else "fixed",
        whole_seconds=whole,
        window_seconds=max(0.5, round(statistics.median(seconds), 1)),
        # The recipe takes each clip whole, so the model does too.
        input_policy=InputPolicy(
            min_input=round(min(seconds), 1), longest_sound=whole, max_untrimmed=whole
        ),
        rejection=Rejection(problem="it comes from a swapped recipe"),
    )


@contextmanager
def _as_plain_modules(brain: sb.Brain) -> Iterator[None]:
    """Unwrap the modules. Only the first rank runs this, and DDP would wait for the others."""
    modules = brain.modules
    brain.modules = nn.ModuleDict({name: unwrapped(m) for name, m in modules.items()}).eval()
    try:
        yield
    finally:
        brain.modules = modules
