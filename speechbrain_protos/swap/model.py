"""See a swapped recipe's modules as a `Model`, if that gives the same outputs as they do."""

import statistics
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import speechbrain as sb
import torch
from speechbrain.dataio.batch import PaddedBatch
from torch import Tensor, nn
from torch.utils.data import IterableDataset

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.config.parts import LOBE_PARTS
from speechbrain_protos.distributed import unwrapped
from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.model.model import Model, agree
from speechbrain_protos.model.network import Network
from speechbrain_protos.prototypes.shapes import as_rows
from speechbrain_protos.runtime.spec import Rejection
from speechbrain_protos.runtime.trained_on import TrainedOn
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.swap.chain import made_by_yaml, network_of
from speechbrain_protos.swap.discover import find_parts, hparam, option, results_folder
from speechbrain_protos.swap.loss import SwappedLoss
from speechbrain_protos.swap.splits import RecipeSplit, random_state_kept
from speechbrain_protos.tasks.classes import ClassTask

_CLIPS_CHECKED, _CLIPS_TRIED = 200, 3  # at the end of a run, and at its first batch
_TOLERANCE = 0.02  # as a share of the embedding's length

Item = Mapping[str, Any]


class _Checked(NamedTuple):
    network: Network
    ids: list[str]  # of the clips on which it gave the recipe's outputs
    seconds: list[float]
    logits: Tensor


@torch.no_grad()
def outlook(swapped: SwappedLoss) -> str:
    """Say, after the first batch, whether the run can leave a model."""
    valid, train = swapped.splits[sb.Stage.VALID], swapped.splits[sb.Stage.TRAIN]
    split = train if valid.dataset is None else valid
    if split.dataset is None or isinstance(split.dataset, IterableDataset):  # it must not be read
        return "whether this run can leave a model will show only at its end."
    try:
        _checked_network(swapped, sb.Stage.VALID, split, _CLIPS_TRIED, swapped.task)
    except InputError as error:
        return f"this run will leave scores and checkpoints, but no model: {error}"
    except Exception as error:  # the recipe may need what it sets up when validation starts
        return f"whether this run can leave a model will show only at its end: {first_line(error)}"
    return f"this run can leave a model, in {results_folder(swapped.brain) / 'model'}."


@torch.no_grad()
def model_of(
    swapped: SwappedLoss, stage: sb.Stage, task: ClassTask, answers: Answers
) -> tuple[Model, str]:
    """The model, and how it agrees with the recipe, in words. The modules may raise anything."""
    checked = _checked_network(swapped, stage, swapped.splits[stage], _CLIPS_CHECKED, task)
    seen = [swapped.splits[earlier] for earlier in sb.Stage if earlier.value < stage.value]
    trained = [split.clip(name, "", SAMPLE_RATE) for split in seen for name in split.rows]
    model = Model.of(
        checked.network,
        answers.class_means() if swapped.prototypes is None else swapped.prototypes,
        are_fixed=swapped.prototypes is not None,
        longest_seconds=max(checked.seconds),
        typical_seconds=statistics.median(checked.seconds),
        objective=swapped.options.objective,
        min_input=round(
            min(checked.seconds), 1
        ),  # the recipe takes each clip whole, so it does too
        rejection=Rejection(problem="it comes from a swapped recipe"),
        trained_on=TrainedOn.of(trained, answers.clips),
    )
    return model, _agreement(checked, stage, answers)


def _agreement(checked: _Checked, stage: sb.Stage, answers: Answers) -> str:
    task = answers.task.for_classes()
    in_batches = dict(zip(map(str, answers.ids), answers.verdicts()["predicted"], strict=True))
    guesses = task.guesses(task.kept(task.probabilities(checked.logits)).numpy())
    alone = zip(checked.ids, map(task.text, guesses), strict=True)
    changed = sum(in_batches.get(name, label) != label for name, label in alone)
    words = f"It gives the recipe's answers on {len(checked.ids)} {stage.name.lower()} clips"
    if not changed:
        return f"{words}."
    return (
        f"{words}, each taken alone. In its own batches the recipe labelled {changed} of them "
        "otherwise, since there they are padded or scaled together. A batch size of 1 avoids that."
    )


def _checked_network(
    swapped: SwappedLoss, stage: sb.Stage, split: RecipeSplit, count: int, task: ClassTask
) -> _Checked:
    """A network that gives the recipe's outputs on up to `count` clips."""
    brain = swapped.brain
    classifier = unwrapped(swapped.tap.classifier)
    if hparam(brain, "sample_rate", SAMPLE_RATE) != SAMPLE_RATE:
        raise InputError("the recipe's sample_rate is not 16 kHz.")
    made = made_by_yaml(brain, classifier)

    def checked(modules: list[nn.Module]) -> _Checked:
        network = network_of(modules, classifier, made, task)
        network.head.temperature.fill_(1 / swapped.logit_scale)
        return _check_outputs(swapped, stage, split, count, network)

    with random_state_kept(), _as_plain_modules(brain):
        chain = _called_in_order(swapped, stage, next(split.sample(1)), made)
        if classifier not in chain[1:]:
            raise InputError("the recipe's modules are not all made in its YAML file.")
        chain = chain[: chain.index(classifier)]
        named = [hparam(brain, name) for name in (*LOBE_PARTS, "embedding_model")]
        usual = [module for module in chain if module in named]
        if usual and usual != chain:
            with suppress(Exception):  # the other modules may lie beside the path, or on it
                return checked(usual)
        return checked(chain)


def _called_in_order(
    swapped: SwappedLoss, stage: sb.Stage, item: Item, modules: Iterable[nn.Module]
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
        _recipe_output(swapped, stage, item)
    return called


def _check_outputs(
    swapped: SwappedLoss, stage: sb.Stage, split: RecipeSplit, count: int, network: Network
) -> _Checked:
    """Compare the network with the recipe, clip by clip."""
    ids, seconds, rows = [], [], []
    for item in split.sample(count):
        wav = _samples(split, item, swapped.options.audio_key)
        ids.append(str(item.get("id")))
        ours = network.encode_waveform(wav[None])
        rows.append((ours.embeddings, ours.logits, *_recipe_output(swapped, stage, item)))
        seconds.append(len(wav) / SAMPLE_RATE)
    embeddings, logits, own_embeddings, own_logits = map(torch.cat, zip(*rows, strict=True))
    if swapped.takes_log:  # probabilities have lost what rounding took
        logits = network.task.for_classes().logits_of(network.task.probabilities(logits))
    are_same = agree(network.task, own_logits, logits)
    are_same &= (embeddings - own_embeddings).norm(dim=1) <= _TOLERANCE * own_embeddings.norm(dim=1)
    if not are_same.all():
        raise InputError(
            f"it would answer otherwise than the recipe on {int((~are_same).sum())} of "
            f"{len(seconds)} clips. The recipe does more than pass its audio from module to module."
        )
    return _Checked(network, ids, seconds, logits)


def _samples(split: RecipeSplit, item: Item, key: str) -> Tensor:
    """Read the clip as `predict` would, unless the recipe has cut a part from its file."""
    signals = [v for v in item.values() if isinstance(v, Tensor) and v.numel() > SAMPLE_RATE / 20]
    if key not in item and len(signals) != 1:
        raise InputError(f"its batches have no {key!r}. Set {option('audio_key')}.")
    given = torch.as_tensor(item[key] if key in item else signals[0]).float().squeeze()
    clip = split.clip(item.get("id"), "", SAMPLE_RATE)
    if not clip.path.is_file():
        return given
    read = torch.from_numpy(clip.load())
    return read if abs(len(read) - len(given)) < 0.01 * len(given) else given


def _recipe_output(swapped: SwappedLoss, stage: sb.Stage, item: Item) -> tuple[Tensor, Tensor]:
    """The clip's embedding and logits, by the recipe's own `compute_forward`."""
    swapped.tap.take()
    predictions = swapped.brain.compute_forward(PaddedBatch([item]), stage)
    embedding, scores = swapped.tap.embeddings_and_scores(swapped.tap.take(), predictions)
    scores = as_rows(scores, "predictions")
    logits = swapped.task.logits_of(scores) if swapped.takes_log else scores
    return embedding.cpu(), swapped.logit_scale * logits.cpu()


@contextmanager
def _as_plain_modules(brain: sb.Brain) -> Iterator[None]:
    """Evaluate without DDP, which would wait for the other ranks. Training may go on afterwards."""
    modules = brain.modules
    modes = {part: part.training for part in find_parts(brain, nn.Module)}
    brain.modules = nn.ModuleDict({name: unwrapped(m) for name, m in modules.items()})
    try:
        for part in modes:
            part.training = False
        yield
    finally:
        brain.modules = modules
        for part, mode in modes.items():
            part.training = mode
