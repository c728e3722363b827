"""Teaching a trained network how strange a known clip is, so that it can reject the others."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.data.perturbations import in_room
from speechbrain_protos.data.segments import MARGINS
from speechbrain_protos.model.novelty import Novelty
from speechbrain_protos.runtime.spec import Rejection
from speechbrain_protos.scoring.metrics import class_means
from speechbrain_protos.training.trained import Trained

_MOST_ROWS, _MOST_HELD_OUT = 4_096, 1_000
_TOO_FEW = "it had too few held-out clips; add clips, or set --valid_fraction"


def encoder_vectors(trained: Trained) -> dict[int, Tensor]:
    """Of the training sample and of the first validation clips, by index."""
    valid: Sequence[int] = trained.valid.indices[:_MOST_HELD_OUT] if trained.valid else []
    loader = trained.examples.loader(sorted({*trained.train.indices, *valid}))
    encoder, device = trained.network.encoder.eval(), trained.examples.device
    rows = torch.cat([encoder.embed(*batch.to(device).features[0]).cpu() for batch in loader])
    return dict(zip((index for batch in loader.sampler for index in batch), rows, strict=True))


def fit_rejection(trained: Trained, vectors: dict[int, Tensor]) -> Rejection:
    """Give the network its `Novelty`, and measure that on held-out clips."""
    network, valid, device = trained.network, trained.valid, trained.examples.device
    if valid is None or len(valid.indices) < 4:
        return Rejection(problem=_TOO_FEW)
    # Ridge's held-out clips are training clips too. Some are kept out of the components.
    count = len(valid.indices)
    if set(valid.indices) & set(trained.train.indices):
        count = max(count // 3, min(count // 2, 20))
    held = valid.indices[: min(count, _MOST_HELD_OUT)]
    novelty = _novelty(trained, vectors, sorted(set(trained.train.indices) - set(held)))
    rows, embeddings = (
        torch.stack([vectors[i] for i in held]),
        valid.embeddings[: len(held)].clone(),
    )
    if trained.examples.settings.views:  # even where they could not be used
        _put_in_rooms(trained, held, rows, embeddings)
    novelty.standardise(rows, embeddings)
    confidence = network.head(embeddings.to(device)).softmax(dim=1).amax(dim=1)
    rejection = Rejection.fit(novelty(rows, embeddings).tolist(), confidence.tolist())
    network.novelty, network.architecture.novelty_rank = novelty.to(device), len(novelty.components)
    return rejection


def _novelty(trained: Trained, vectors: dict[int, Tensor], indices: list[int]) -> Novelty:
    network, examples, train = trained.network, trained.examples, trained.train
    rows = [vectors[index][None] for index in indices]
    if network.encoder.frozen and not examples.settings.trains_on_waveforms:
        rows += [examples.vectors(index)[1:] for index in indices]
    shape = network.architecture
    centres = class_means(train.embeddings[:, shape.layout_dim :], train.labels, shape.num_classes)
    return Novelty.fit(torch.cat(rows)[:_MOST_ROWS], centres)


def _put_in_rooms(trained: Trained, held: Sequence[int], rows: Tensor, embeddings: Tensor) -> None:
    """Views ask for a model for real rooms, so every other held-out clip gets a quiet one."""
    network, examples, draw = trained.network, trained.examples, np.random.default_rng(0)
    for row in range(1, len(held), 2):
        segment, device = examples.segments[held[row]], examples.device
        noisy = in_room(segment.load(), draw.uniform(0, MARGINS), draw, draw.uniform(25, 45))
        heard = network.hear(torch.from_numpy(noisy).float()[None].to(device))
        clean = network([(cache[segment][None].to(device), None) for cache in examples.caches])
        # Only the change counts, since a ridge model has been trained on the clip.
        embeddings[row] += (heard.embeddings - clean.embeddings)[0].cpu()
        rows[row] = heard.vectors[0]
