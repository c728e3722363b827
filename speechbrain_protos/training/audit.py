"""Checks on the encoder's vectors: whether views help, which labels look wrong, what is strange."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.analysis.metrics import class_means
from speechbrain_protos.corpora import Clip
from speechbrain_protos.data.batches import Examples
from speechbrain_protos.data.changes import padded
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.data.takes import MARGINS
from speechbrain_protos.data.vectors import Vectors
from speechbrain_protos.model.rejection import Novelty, Rejection
from speechbrain_protos.training.trained import Trained

logger = logging.getLogger(__name__)

_MOST_CLASSES = 100  # for a second opinion
_MOST_ROWS, _MOST_HELD_OUT = 4_096, 1_000
_DOUBTS_SHOWN = 12


def views_hurt(examples: Examples, data: Data, train: list[int]) -> bool:
    """Views blur classes that differ in level, noise or bandwidth, and then cost clean accuracy."""
    sample = [i for i in data.sample(train, 200) if data.labels[i] < _MOST_CLASSES]

    def answers(views: int) -> Tensor:
        vectors = Vectors(
            sample, lambda i: examples.vectors(i)[: 1 + views], data.labels, data.groups
        )
        indices, scores = vectors.guesses()
        return (scores.argmax(dim=1) == data.labels[indices]).double()

    right = answers(views=0), answers(views=2)
    without, with_views = (part.mean().item() for part in right)
    # A sign test on the clips that change, so that chance seldom costs a user the views.
    lost, changed = (right[0] - right[1]).sum(), (right[0] != right[1]).sum()
    if hurt := bool(without - with_views > 0.05 and lost > 2.3 * changed.sqrt()):
        logger.warning(
            "Using no views: with them a linear model falls from %.0f%% to %.0f%% on held-out "
            "training clips. The classes may differ in level, noise or bandwidth.",
            *(100 * without, 100 * with_views),
        )
    return hurt


def doubted_labels(data: Data, vectors: dict[int, Tensor]) -> list[tuple[Clip, str]]:
    """The clips that sound most like another class, each with that class."""
    seen = data.sample(sorted(vectors), 1_000)[:2_000]
    indices, scores = Vectors(seen, lambda i: vectors[i][None], data.labels, data.groups).guesses()
    best, guesses = scores.max(dim=1)
    margins = best - scores[range(len(indices)), data.labels[indices]]
    rows = [row for row in margins.argsort(descending=True).tolist() if margins[row] > 0.1]
    return [(data.clips[indices[row]], data.names[guesses[row]]) for row in rows[:_DOUBTS_SHOWN]]


def fit_rejection(trained: Trained, vectors: dict[int, Tensor]) -> Rejection:
    """Give the network its `Novelty`, and measure that on held-out clips."""
    network, examples, train, valid = (
        trained.network,
        trained.examples,
        trained.train,
        trained.valid,
    )
    if valid is None or len(valid.indices) < 4:
        return Rejection(
            problem="it had too few held-out clips; add clips, or set --valid_fraction"
        )
    # Ridge's held-out clips are training clips too. Some are kept out of the components.
    count = len(valid.indices)
    if set(valid.indices) & set(train.indices):
        count = max(count // 3, min(count // 2, 20))
    held = list(valid.indices[: min(count, _MOST_HELD_OUT)])
    rest = sorted(set(train.indices) - set(held))
    rows = [vectors[index][None] for index in rest]
    if network.encoder.frozen and not examples.settings.trains_on_waveforms:
        rows += [examples.vectors(index)[1:] for index in rest]
    centres = class_means(train.embeddings, train.labels, network.architecture.num_classes)
    novelty = Novelty.fit(torch.cat(rows)[:_MOST_ROWS], centres)
    held_out = (
        torch.stack([vectors[index] for index in held]),
        valid.embeddings[: len(held)].clone(),
    )
    # A model with views is meant for real rooms, so every other held-out clip gets a quiet one.
    draw, device = np.random.default_rng(0), network.prototypes.device
    for row, index in list(enumerate(held))[1::2] if any(examples.views.values()) else ():
        wav = (take := examples.takes[index]).load()
        noisy = torch.from_numpy(
            padded(wav.numpy(), draw.uniform(0, MARGINS), draw, draw.uniform(25, 45))
        ).float()
        heard = network.hear(noisy[None].to(device))
        # Only the change counts, since a ridge model has been trained on the clip.
        features = [(cache[take][None].to(device), None) for cache in examples.caches]
        held_out[1][row] += (heard.embeddings - network(features).embeddings)[0].cpu()
        held_out[0][row] = heard.vectors[0]
    novelty.standardise(*held_out)
    rejection = Rejection.fit(
        novelty(*held_out), network.head(held_out[1].to(device)).softmax(dim=1).amax(dim=1)
    )
    network.novelty = novelty.to(network.prototypes.device)
    network.architecture.novelty_rank = len(novelty.components)
    return rejection


def encoder_vectors(trained: Trained) -> dict[int, Tensor]:
    """Of the training sample and of the first validation clips, by index."""
    valid: Sequence[int] = trained.valid.indices[:_MOST_HELD_OUT] if trained.valid else []
    loader = trained.examples.loader(sorted({*trained.train.indices, *valid}))
    encoder, device = trained.network.encoder.eval(), trained.examples.device
    rows = torch.cat([encoder.embed(*batch.to(device).features[0]).cpu() for batch in loader])
    return dict(zip((index for batch in loader.sampler for index in batch), rows, strict=True))
