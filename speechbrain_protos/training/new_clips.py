"""Update a ridge model with new clips: its weights, its rejection and its input length."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.splits import groups_of, sample_by_class
from speechbrain_protos.data.cache import FeatureCache
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.data.examples import Examples
from speechbrain_protos.data.ridge_cv import RidgeInputs
from speechbrain_protos.data.segments import common_in_a_class, labelled_digest, segments_of
from speechbrain_protos.data.vectors import ClipVectors
from speechbrain_protos.errors import InputError, counted, some
from speechbrain_protos.factors.layout import Layout
from speechbrain_protos.factors.table import FactorTable
from speechbrain_protos.model.description import Description
from speechbrain_protos.model.head_builders import stored_head
from speechbrain_protos.model.model import Model
from speechbrain_protos.model.network import Network
from speechbrain_protos.model.ridge import Ridge, SufficientStatistics, set_solution
from speechbrain_protos.prototypes.codebooks import more_prototypes
from speechbrain_protos.runtime.factor_coding import layout_of
from speechbrain_protos.tasks.base import Task
from speechbrain_protos.training.closed_form import as_new_clips

logger = logging.getLogger(__name__)

_MAX_SAMPLED = 1_000  # clips, for rejection and the detector
_COMPONENTS_A_CLASS = 10  # principal components that may be added to `Novelty` for each class


@dataclass(frozen=True)
class ClassResult:
    """The result of teaching one class."""

    label: str
    clips: int
    is_new: bool
    recall: float | None  # of its clips, each left out with its speaker; None if there is one clip
    resembles: str | None  # for a new class, the old model's likeliest class for its clips

    def __str__(self) -> str:
        text = f"{self.label}: {'new, from' if self.is_new else 'extended by'} {self.clips} clips."
        if self.recall is not None:
            text += f" Left out in turn, {self.recall:.0%} of them are recognised."
        return text + (f" It most resembles {self.resembles}." if self.resembles else "")


def clips_to_teach(
    clips: Sequence[Clip], fold: int | None, sums: SufficientStatistics
) -> list[Clip]:
    """Select the distinct clips that are neither test clips nor already in the sums."""
    clips = [clip for clip in clips if clip.split != "test"]
    if fold is not None:
        logger.info("Leaving out fold %d, which train and evaluate test on.", fold)
        clips = [clip for clip in clips if clip.fold != fold]
    if not clips:
        raise InputError("The data holds only test clips, which are never taught.")
    distinct = {labelled_digest(clip): clip for clip in clips}
    pairs = zip(distinct.values(), sums.has_learnt(list(distinct)), strict=True)
    new = [clip for clip, is_learnt in pairs if not is_learnt]
    if len(new) < len(clips):
        repeats = counted(len(clips) - len(new), "clip")
        logger.info("Skipping %s: the model learns each recording only once.", repeats)
    return new


class NewClips:
    """The clips to teach, cut and augmented as the model's training clips were."""

    def __init__(
        self,
        model: Model,
        data: Data,
        clips: list[Clip],
        layout: str | Path | None,
        cache_folder: Path,
        device: str,
    ):
        self.network, self.description = model.network, model.description
        spec = self.description.ridge
        assert spec
        self.spec = spec
        self.old = self.description.labels
        self.clips = clips
        self.names = self.old + _new_labels(
            sorted({name for clip in clips for name in clip.classes}), self.old
        )
        self.places, new = layout_of(self.description.factors), self.names[len(self.old) :]
        if layout is not None:
            Layout(layout).added_to(self.places, self.old, new)
        elif self.places and new:
            logger.warning("The model's layout leaves %s free. --layout places them.", some(new))
        thresholds = self.description.thresholds
        if thresholds:  # a new class gets the usual one
            thresholds = thresholds + [round(fmean(thresholds), 3)] * len(new)
        self.task = type(model.task)(self.names, thresholds)
        self.labels = torch.from_numpy(self.task.encode(clips))
        self.sounds = data.table.sounds(clips)
        cut_to = self.sounds if spec.find_sound else None
        whole = segments_of(clips, cut_to, self.description.input_policy)
        views = {n: segment.views(spec.views, spec.seed, None) for n, segment in enumerate(whole)}
        cache = FeatureCache(cache_folder, self.network.encoder)
        cache.fill([*whole, *chain(*views.values())], self.network.encoder, device, progress=True)
        examples = Examples(
            whole, views, [cache], self.labels, self.task, groups_of(clips), None, "cpu"
        )
        self.vectors = ClipVectors(examples, self.network.cpu())
        self.sample = sample_by_class([clip.label for clip in clips], _MAX_SAMPLED)

    def learn(self, sums: SufficientStatistics) -> tuple[SufficientStatistics, list[ClassResult]]:
        network, spec, task, labels = self.network, self.spec, self.task, self.labels
        names = self.names
        old = self.old
        everyone = range(len(labels))
        old_probabilities = task.probabilities(network(self.vectors.plain(everyone)).logits)

        def scaled(index: int) -> Tensor:
            return network.projection.scaled(self.vectors.to_fit(index))

        inputs = RidgeInputs.of_examples(self.vectors.examples, everyone, scaled)
        prototypes = more_prototypes(network.class_part(network.prototypes), len(names) - len(old))
        sums = sums.joined(inputs.batches(), len(names))
        sums = sums.remembering([labelled_digest(clip) for clip in self.clips])
        if self.places:
            sums = sums.placed(scaled, labels, FactorTable.of_clips(self.clips).codes(self.places))
        ridge = Ridge(sums, prototypes, spec.balance, 1 + spec.views, torch.float64)
        indices, (embeddings,) = inputs.held_out(ridge, [spec.penalty], at_once=1)
        _grow(network, self.description, task, ridge)

        logits = network.classify(as_new_clips(self.vectors, indices, embeddings))
        held_out = task.for_classes().by_class(
            labels[indices].numpy(), task.kept(task.probabilities(logits)).numpy()
        )
        class_results = []
        (rows, classes) = task.memberships(labels)
        for label in np.unique(classes).tolist():
            members = rows[classes == label]
            figures = held_out[names[label]]
            is_new = label >= len(old)
            recall = figures["recall"] if figures["count"] > is_new else None
            like = old[int(old_probabilities[members].mean(dim=0).argmax())] if is_new else None
            class_results.append(ClassResult(names[label], len(members), is_new, recall, like))
        self._widen_input_length()
        return sums, class_results

    def extend_novelty(self) -> None:
        """Add principal components of these clips until rejection accepts nearly all of them."""
        network = self.network
        rejection = self.description.rejection
        novelty = network.novelty
        if novelty is None:  # it had too few clips to reject anything
            return
        rows = torch.cat([self.vectors.with_views(index) for index in self.sample])
        output = network(self.vectors.plain(self.sample))
        presence = network.detector(output.vectors) if network.detector else output.vectors[:, :0]
        count = _COMPONENTS_A_CLASS * int(np.count_nonzero(self.task.class_sizes(self.labels)))
        limit = np.quantile(rejection.ood_scores, 0.9)
        max_rank = min(rows.shape[1] // 2, len(novelty.components) + len(rows))
        while len(novelty.components) < max_rank:
            novelty.admit(rows, min(count, max_rank - len(novelty.components)))
            if network.ood(output.vectors, output.embeddings, presence).quantile(0.95) <= limit:
                break
        self.description.architecture.novelty_rank = len(novelty.components)

    def _widen_input_length(self) -> None:
        description = self.description
        policy = self.description.input_policy
        longest = float(self.vectors.examples.seconds.max()) + 0.1
        description.whole_seconds = max(description.whole_seconds, longest)
        policy.longest_sound = max(policy.longest_sound, longest)
        policy.shortest_sound = min(policy.shortest_sound, *(s.end - s.start for s in self.sounds))
        policy.has_noise_class |= common_in_a_class([s.is_noise for s in self.sounds], self.clips)


def _new_labels(labels: list[str], old: list[str]) -> list[str]:
    spelt = {name.casefold(): name for name in old}
    new = [label for label in labels if label not in old]
    for label in new:
        if label.casefold() in spelt:
            raise InputError(
                f"{label!r} and the model's {spelt[label.casefold()]!r} differ only in letter "
                "case. Spell them alike, or rename the new class."
            )
    return new


def _grow(network: Network, description: Description, task: Task, ridge: Ridge) -> None:
    """Give the network its new classes and weights. Its temperature and threshold stay."""
    assert description.ridge
    shape = description.architecture
    network.task = task
    description.labels = task.names
    description.thresholds = task.thresholds
    shape.num_classes = len(task.names)
    temperature = network.head.temperature
    network.head = stored_head(shape)
    network.head.temperature = temperature
    network.prototypes = torch.zeros(len(task.names), shape.dim)
    set_solution(network, ridge, description.ridge.penalty)
    if network.novelty is not None:
        means = (ridge.sums.totals[:, :-1] / ridge.sums.counts[:, None]).float()
        network.novelty.centres = network.projection.embedding(means)
