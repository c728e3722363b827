"""What a detector is fitted on: the encoder's vectors of clips and of synthesised windows."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot
from tqdm import tqdm

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.data.store import Store
from speechbrain_protos.detection.windows import (
    CLIP,
    PAIR,
    POSITIVE,
    Audio,
    WindowSynthesiser,
    with_vectors,
)
from speechbrain_protos.encoders.batching import batch_seconds
from speechbrain_protos.model.network import Network

logger = logging.getLogger(__name__)

_WINDOWS_A_CLASS = 5, 36  # single-sound windows per class: the minimum, and the usual number
_WINDOWS_A_CLIP = 0.4  # single-sound windows for each clip, if that gives more
_WINDOWS_WITH_NEGATIVES = 1_000  # the minimum over all classes, if there are negatives
_MAX_SECONDS = 2_400  # the total length of the single-sound windows
_PAIRS_A_WINDOW, _SYNTHETIC_A_WINDOW = 1.5, 0.85  # for each single-sound window
_MIN_SYNTHETIC = 270  # the minimum of synthetic negatives over all classes


class Rows(NamedTuple):
    """Encoder vectors, each with the fold, labels and kind of its `Audio`."""

    vectors: Tensor
    folds: Tensor
    labels: Tensor
    kinds: np.ndarray
    others: Sequence[tuple[int, ...]]
    are_unchecked: Tensor

    @classmethod
    def of(cls, encoded: Iterable[Audio]) -> "Rows":
        """Stack `Audio` items whose samples have been replaced by encoder vectors."""
        rows = list(encoded)
        return cls(
            vectors=torch.from_numpy(np.array([row.wav - row.shift for row in rows])),
            folds=torch.tensor([row.fold for row in rows]),
            labels=torch.tensor([row.label for row in rows]),
            kinds=np.array([row.kind for row in rows]),
            others=[row.others for row in rows],
            are_unchecked=torch.tensor([row.is_unchecked for row in rows]),
        )

    def are(self, *kinds: str) -> Tensor:
        return torch.from_numpy(np.isin(self.kinds, kinds))

    def targets(self, num_classes: int) -> Tensor:
        """[rows, 1 + C]: whether sounds overlap, and then which classes are present."""
        present = one_hot(self.labels.clamp(min=0), num_classes)
        for row, others in enumerate(self.others):
            present[row, list(others)] = 1
        present *= self.are(*POSITIVE, PAIR)[:, None]
        return torch.cat([present.sum(dim=1, keepdim=True) > 1, present], dim=1).float()


def rows_for(
    network: Network,
    synthesiser: WindowSynthesiser,
    overlaps: bool,
    progress: bool,
    cache: Store | None = None,
) -> Rows:
    """The vectors of each of the synthesiser's clips, and then those of its windows."""
    clips = map(with_vectors, synthesiser.clips)
    windows = encoded(network, windows_for(synthesiser, overlaps), progress, cache)
    return Rows.of([*chain(*clips), *windows])


def windows_for(synthesiser: WindowSynthesiser, overlaps: bool) -> Iterator[Audio]:
    """Yield the training windows: as few as will do, since each must be encoded."""
    clips = synthesiser.clips
    seconds = synthesiser.size / SAMPLE_RATE
    classes = max(1, len({clip.label for clip in clips}))
    limit = max(_WINDOWS_A_CLASS[0], _MAX_SECONDS / seconds / classes)
    usual = min(limit, max(_WINDOWS_A_CLASS[1], _WINDOWS_A_CLIP * len(clips) / classes))
    singles = usual
    if synthesiser.negatives:  # even with few classes, many negatives must serve as background
        singles = min(limit, max(usual, _WINDOWS_WITH_NEGATIVES / classes))
    yield from synthesiser.single_sounds(round(singles))
    if overlaps:
        yield from synthesiser.pairs(round(_PAIRS_A_WINDOW * usual))
    synthetic = max(_SYNTHETIC_A_WINDOW * usual, min(_MIN_SYNTHETIC / classes, 3 * usual))
    yield from synthesiser.synthetic_negatives(round(synthetic))
    yield from synthesiser.given_negatives()


def encoded(
    network: Network, windows: Iterable[Audio], progress: bool, cache: Store | None
) -> Iterator[Audio]:
    """Encode windows of equal length, replacing their samples with encoder vectors."""
    if not progress:
        logger.info("Fitting the detector.")
    shown = tqdm(
        windows, "Fitting the detector", unit=" windows", disable=not progress, leave=False
    )
    remaining = iter(shown)
    for first in remaining:
        size = int(batch_seconds(network.device) * SAMPLE_RATE / len(first.wav))
        batch = [first, *islice(remaining, size - 1)]
        wavs = np.array([window.wav for window in batch], np.float32)
        # The whole batch is the key, since a vector's last bits depend on its batch.
        key = "windows", hashlib.sha256(wavs.data).hexdigest(), wavs.shape, network.device.type
        vectors = cache.get(key) if cache else None
        if vectors is None:
            with network.encoder.for_augmented_audio(network.device):
                output = network.encoder(torch.from_numpy(wavs).to(network.device))
            vectors = output.float().numpy(force=True)
            if cache:
                cache.put(key, vectors)
        yield from (window._replace(wav=v) for window, v in zip(batch, vectors, strict=True))


def class_scores(rows: Rows, scores: Tensor, kind: str = CLIP) -> Tensor:
    """Return the score of each row of this kind for its true class."""
    return scores[rows.are(kind), rows.labels[rows.are(kind)]]
