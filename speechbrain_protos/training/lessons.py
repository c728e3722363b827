"""Update a ridge model with new clips: its weights, its rejection and its input length."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.config.settings import DataSettings
from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.splits import groups_of, sample_by_class
from speechbrain_protos.data.cache import FeatureCache
from speechbrain_protos.data.dataset import Data, labels_of
from speechbrain_protos.data.ridge_cv import Vectors
from speechbrain_protos.data.segments import common_in_a_class, labelled_digest, segments_of
from speechbrain_protos.data.windows import Audio
from speechbrain_protos.errors import InputError, counted, some
from speechbrain_protos.factors.layout import Layout
from speechbrain_protos.factors.table import FactorTable
from speechbrain_protos.model import folder as folders
from speechbrain_protos.model.description import Description
from speechbrain_protos.model.head_builders import stored_head
from speechbrain_protos.model.network import Network
from speechbrain_protos.model.ridge import Ridge, Sums, label_matrix, only_labels, set_solution
from speechbrain_protos.prototypes.codebooks import more_prototypes
from speechbrain_protos.runtime.factor_coding import layout_of
from speechbrain_protos.training.detector import groups_for

logger = logging.getLogger(__name__)

_MAX_SAMPLED = 1_000  # clips, for rejection and the detector
_COMPONENTS_A_CLASS = 10  # principal components that may be added to `Novelty` for each class


@dataclass(frozen=True)
class Lesson:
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


def clips_to_teach(data: Data, reading: DataSettings, sums: Sums) -> list[Clip]:
    """Select the distinct clips that are neither test clips nor already in the sums."""
    clips = [clip for clip in data.usable(reading) if clip.split != "test"]
    fold = data.test_fold(reading)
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
        model: folders.Model,
        data: Data,
        clips: list[Clip],
        layout: str | Path | None,
        cache_folder: Path,
        device: str,
    ):
        self.network, self.description = model
        spec = self.description.ridge
        assert spec
        self.spec, self.old, self.clips = spec, self.description.labels, clips
        self.names = self.old + _new_labels(
            sorted({name for clip in clips for name in clip.classes}), self.old
        )
        self.places, new = layout_of(self.description.factors), self.names[len(self.old) :]
        if layout is not None:
            Layout(layout).added_to(self.places, self.old, new)
        elif self.places and new:
            logger.warning("The model's layout leaves %s free. --layout places them.", some(new))
        self.labels = labels_of(clips, self.names, self.description.multi_label)
        self.sounds = data.table.sounds(clips)
        cut_to = self.sounds if spec.find_sound else None
        whole = segments_of(clips, cut_to, self.description.input_policy)
        self.segments = [[cut, *cut.views(spec.views, spec.seed, None)] for cut in whole]
        everything = [segment for copies in self.segments for segment in copies]
        self.cache = FeatureCache(cache_folder, self.network.encoder)
        self.cache.fill(everything, self.network.encoder, device, progress=True)
        self.network.cpu()
        self.sample = sample_by_class([clip.label for clip in clips], _MAX_SAMPLED)

    def raw(self, index: int) -> Tensor:
        """The encoder's vectors of a clip, and then of its views."""
        return torch.cat([self.cache[segment] for segment in self.segments[index]])

    def audio(self) -> list[tuple[Audio, Tensor]]:
        """A sample of the clips that have one class, each with its vectors."""
        labels = only_labels(self.labels)
        groups = groups_for(labels, groups_of(self.clips))
        return [
            (Audio(self.segments[i][0].load(), groups[i], labels[i]), self.raw(i))
            for i in self.sample
            if labels[i] >= 0
        ]

    def has_each_new_class_alone(self) -> bool:
        """A detector learns a class from clips that hold no other."""
        return set(range(len(self.old), len(self.names))) <= set(only_labels(self.labels))

    def learn(self, sums: Sums) -> tuple[Sums, list[Lesson]]:
        network, spec, labels = self.network, self.spec, self.labels
        names, old, everyone = self.names, self.old, range(len(labels))
        outputs = (network([(self.raw(index)[:1, None], None)]) for index in everyone)
        old_probabilities = torch.cat([network.probabilities(output.logits) for output in outputs])
        scaled, groups = network.projection.scaled, groups_of(self.clips)
        vectors = Vectors(everyone, lambda index: scaled(self.raw(index)), labels, groups)
        prototypes = more_prototypes(network.class_part(network.prototypes), len(names) - len(old))
        sums = sums.joined(vectors.batches(), len(names))
        sums = sums.remembering([labelled_digest(clip) for clip in self.clips])
        if self.places:
            targets = FactorTable.of_clips(self.clips).codes(self.places)
            sums = sums.placed(vectors.of, labels, targets)
        ridge = Ridge(sums, prototypes, spec.balance, 1 + spec.views, torch.float64)
        indices, embeddings = vectors.held_out(ridge, [spec.penalty], at_once=1)
        _grow(network, self.description, names, ridge)
        if self.description.thresholds:
            found = network.head(embeddings[0]).sigmoid() >= torch.tensor(
                self.description.thresholds
            )
        else:
            found = label_matrix(torch.cdist(embeddings[0], prototypes).argmin(dim=1), len(names))
        lessons, present = [], label_matrix(labels, len(names)).bool()
        for label in present.any(dim=0).nonzero()[:, 0].tolist():
            has_it = present[:, label]
            hits, is_new = found[has_it[indices], label], label >= len(old)
            recall = hits.double().mean().item() if len(hits) > is_new else None
            like = old[int(old_probabilities[has_it].mean(dim=0).argmax())] if is_new else None
            lessons.append(Lesson(names[label], int(has_it.sum()), is_new, recall, like))
        self._widen_input_length()
        return sums, lessons

    def extend_novelty(self) -> None:
        """Add principal components of these clips until rejection accepts nearly all of them."""
        network, rejection = self.network, self.description.rejection
        novelty = network.novelty
        if novelty is None:  # it had too few clips to reject anything
            return
        rows = torch.cat([self.raw(index) for index in self.sample])
        output = network([(torch.stack([self.raw(index)[:1] for index in self.sample]), None)])
        presence = network.detector(output.vectors) if network.detector else output.vectors[:, :0]
        count = _COMPONENTS_A_CLASS * len(self.labels.unique())
        limit = np.quantile(rejection.distances, 0.9)
        max_rank = min(rows.shape[1] // 2, len(novelty.components) + len(rows))
        while len(novelty.components) < max_rank:
            novelty.admit(rows, min(count, max_rank - len(novelty.components)))
            if network.ood(output.vectors, output.embeddings, presence).quantile(0.95) <= limit:
                break
        self.description.architecture.novelty_rank = len(novelty.components)

    def _widen_input_length(self) -> None:
        description, policy = self.description, self.description.input_policy
        longest = max(copies[0].seconds for copies in self.segments) + 0.1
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


def _grow(network: Network, description: Description, names: list[str], ridge: Ridge) -> None:
    """Give the network its new classes and weights. Its temperature and threshold stay."""
    assert description.ridge
    shape = description.architecture
    description.labels, shape.num_classes = names, len(names)
    if description.thresholds:  # a new class gets the usual one
        usual = round(float(np.mean(description.thresholds)), 3)
        description.thresholds += [usual] * (len(names) - len(description.thresholds))
    temperature, network.head = network.head.temperature, stored_head(shape)
    network.head.temperature, network.prototypes = temperature, torch.zeros(len(names), shape.dim)
    set_solution(network, ridge, description.ridge.penalty)
    if network.novelty is not None:
        means = (ridge.sums.totals[:, :-1] / ridge.sums.counts[:, None]).float()
        network.novelty.centres = network.projection.embedding(means)
