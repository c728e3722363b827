"""Adding classes or clips to a ridge model, without the recordings that it was trained on."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from speechbrain_protos.config.settings import user_cache
from speechbrain_protos.corpora.splits import groups_of
from speechbrain_protos.data.cache import FeatureCache
from speechbrain_protos.data.dataset import Data, data_settings
from speechbrain_protos.data.ridge_cv import Vectors
from speechbrain_protos.data.segments import segments_of
from speechbrain_protos.distributed import device_of
from speechbrain_protos.errors import InputError, some
from speechbrain_protos.factors.layout import Layout, targets_of
from speechbrain_protos.files import check_writable
from speechbrain_protos.model import folder as folders
from speechbrain_protos.model.description import Description
from speechbrain_protos.model.heads import LinearHead
from speechbrain_protos.model.network import Network
from speechbrain_protos.model.ridge import Ridge, set_solution
from speechbrain_protos.prototypes.codebooks import more_prototypes
from speechbrain_protos.reporting.card import taught_card
from speechbrain_protos.runtime.factors import encode, layout_of

logger = logging.getLogger(__name__)

_COMPONENTS_A_CLASS = 10  # that rejection learns to find familiar


@dataclass(frozen=True)
class Lesson:
    """How one class of the new clips fared."""

    label: str
    clips: int
    is_new: bool
    recall: float | None  # of its clips, each left out with its speaker; None if there is one clip
    resembles: str | None  # for a new class, the old one that the old model most often heard

    def __str__(self) -> str:
        text = f"{self.label}: {'new, from' if self.is_new else 'extended by'} {self.clips} clips."
        if self.recall is not None:
            text += f" Left out in turn, {self.recall:.0%} of them are recognised."
        return text + (f" It most resembles {self.resembles}." if self.resembles else "")


@torch.no_grad()
def teach(
    model: str | Path,
    data: str | Path,
    output_folder: str | Path,
    *,
    layout: str | Path | None = None,
    cache_folder: str | Path | None = None,
    keep_sums: bool = True,
    device: str | None = None,
    trust: bool = False,
    **settings: Any,
) -> list[Lesson]:
    """Write a new model that also knows the clips in `data`. `docs/teaching.md` has an example.

    The weights are those of a solve on the old and the new clips together, with the old model's
    penalty and standardisation. `settings` say how to read the data, such as `label_column`.
    `layout` has a row for each new class of a model that has a layout.
    """
    source, output = folders.locate(model, with_sums=True), Path(output_folder)
    description = folders.read_description(source)
    sums, spec = folders.read_sums(source, description), description.ridge
    assert spec is not None
    if output.resolve().is_relative_to(source.resolve()) or (
        output.exists() and any(output.iterdir())
    ):
        raise InputError(
            f"The output_folder {output} must be new or empty, and outside the old model."
        )
    check_writable(output.parent, "output_folder")
    check_writable(cache_folder := Path(cache_folder or user_cache()), "cache_folder")
    network = folders.load_network(description, source, trust)

    reading = data_settings(Path(data), settings).model_copy(update={"cache_folder": cache_folder})
    corpus = Data(reading)
    clips = [
        c
        for c in corpus.usable(reading)
        if reading.test_fold is None or c.fold != reading.test_fold
    ]
    clips = [clip for clip in clips if clip.split != "test"]
    old = description.labels
    names = old + _new_labels(sorted({clip.label for clip in clips}), old)
    places, new = layout_of(description.factors), names[len(old) :]
    if layout is not None:
        Layout(layout).added_to(places, old, new)
    elif places and new:
        logger.warning("The model's layout leaves %s free. --layout places them.", some(new))
    labels = torch.tensor([names.index(clip.label) for clip in clips])
    sounds = corpus.table.sounds(clips) if spec.find_sound else None
    segments = [
        [t, *t.views(spec.views, spec.seed, None)]
        for t in segments_of(clips, sounds, description.hearing)
    ]
    cache = FeatureCache(cache_folder, network.encoder)
    cache.fill(
        [segment for own in segments for segment in own], network.encoder, device_of(device), True
    )
    network.cpu()

    def raw(index: int) -> Tensor:
        return torch.cat([cache[segment] for segment in segments[index]])

    everyone, before = range(len(clips)), description.architecture.layout_dim
    heard = torch.cat(
        [
            network.head(pad(network.projection(raw(i)[:1])[0], (before, 0))).softmax(1)
            for i in everyone
        ]
    )
    vectors = Vectors(
        everyone, lambda i: network.projection.scaled(raw(i)), labels, groups_of(clips)
    )
    prototypes = more_prototypes(network.class_part(network.prototypes), len(new))
    sums = sums.joined(vectors.batches(), len(names))
    if places:
        sums = sums.placed(
            vectors.of, labels, torch.tensor(encode(places, targets_of(places, clips)))
        )
    ridge = Ridge(
        sums,
        prototypes,
        spec.balance,
        1 + spec.views,
        torch.float64,
    )
    indices, embeddings = vectors.held_out(ridge, [spec.penalty], at_once=1)
    right = torch.cdist(embeddings[0], prototypes).argmin(dim=1) == labels[indices]
    lessons = []
    for label in labels.unique().tolist():
        own, is_new = right[labels[indices] == label], label >= len(old)
        recall = own.double().mean().item() if len(own) > is_new else None
        like = old[int(heard[labels == label].mean(dim=0).argmax())] if is_new else None
        lessons.append(Lesson(names[label], int((labels == label).sum()), is_new, recall, like))

    _grow(network, description, names, ridge, torch.cat([raw(i) for i in everyone[:1_000]]))
    longest = max(own[0].seconds for own in segments) + 0.1
    description.whole_seconds = max(description.whole_seconds, longest)
    for sound in sounds or ():
        description.hearing.shortest = min(description.hearing.shortest, sound.end - sound.start)
    description.hearing.longest = max(description.hearing.longest, longest)
    folders.save_model(
        output,
        folders.Model(network, description),
        lambda sealed: taught_card(sealed, list(map(str, lessons))),
        ridge.sums if keep_sums else None,
        code_from=source,
    )
    return lessons


def _new_labels(labels: list[str], old: list[str]) -> list[str]:
    if not labels:
        raise InputError("The data holds only test clips, which are never taught.")
    spelt = {name.casefold(): name for name in old}
    for label in (new := [label for label in labels if label not in old]):
        if label.casefold() in spelt:
            raise InputError(
                f"{label!r} and the model's {spelt[label.casefold()]!r} differ only in letter "
                "case. Spell them alike, or rename the new class."
            )
    return new


def _grow(
    network: Network, description: Description, names: list[str], ridge: Ridge, vectors: Tensor
) -> None:
    """Give the network its new classes and weights. Its temperature and threshold stay."""
    assert description.ridge
    shape, added = description.architecture, len(names) - len(description.labels)
    description.labels, shape.num_classes = names, len(names)
    temperature, network.head = network.head.temperature, LinearHead(shape)
    network.head.temperature, network.prototypes = temperature, torch.zeros(len(names), shape.dim)
    set_solution(network, ridge, description.ridge.penalty)
    if network.novelty is None:  # it had too few clips to reject anything
        return
    means = (ridge.sums.totals[:, :-1] / ridge.sums.counts[:, None]).float()
    network.novelty.centres = network.projection.embedding(means)
    room = vectors.shape[1] // 2 - len(network.novelty.components)
    network.novelty.admit(vectors, max(0, min(_COMPONENTS_A_CLASS * added, len(vectors), room)))
    shape.novelty_rank = len(network.novelty.components)
