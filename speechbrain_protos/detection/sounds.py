"""The sounds that a detector is fitted on, from clips that may hold several.

A clip's labels do not say when each class sounds. So a clip that is longer than a window is cut
into its sounds, and the classifier says which of the clip's labels goes with which.
"""

from collections.abc import Iterator, Sequence
from itertools import compress, pairwise

import numpy as np
import torch

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.data.perturbations import in_room
from speechbrain_protos.data.vectors import ClipVectors
from speechbrain_protos.detection.windows import Audio, centred
from speechbrain_protos.model.network import Network
from speechbrain_protos.prototypes.shapes import as_shares
from speechbrain_protos.runtime import vad

_PAUSE, _DEPTH_DB = 0.15, 30  # a sound ends at a pause of these seconds, this far below the peak
_MARGIN = 0.1  # seconds on each side of a sound
_SHORTEST_SOUND, _SHORTEST_WINDOW, _LONGEST_WINDOW = 0.1, 0.5, 2.0  # seconds
_WINDOW_A_SOUND = 1.8  # a window holds a sound that is longer than most, with room to spare
_FITS = 1.25  # a clip of up to this many windows is taken whole
_CLIPS_MEASURED = 100


def window_for(vectors: ClipVectors, indices: Sequence[int], usual_seconds: float) -> float:
    """A window is as long as a usual clip, unless clips hold several sounds that are shorter."""
    seconds = min(usual_seconds, _LONGEST_WINDOW)
    examples = vectors.examples
    if not _are_mixtures(vectors, indices):
        return seconds
    wavs = (examples.segments[index].load() for index in indices[:_CLIPS_MEASURED])
    lengths = [end - start for wav in wavs for start, end in _spans(wav)]
    return min(
        seconds, max(_SHORTEST_WINDOW, round(_WINDOW_A_SOUND * np.quantile(lengths, 0.6), 1))
    )


def sounds_of(
    vectors: ClipVectors, indices: Sequence[int], folds: Sequence[int], seconds: float
) -> Iterator[Audio]:
    """Each sound, once for each of its classes. `folds` go by clip index."""
    examples = vectors.examples
    are_mixtures = _are_mixtures(vectors, indices)
    classes = as_shares(examples.labels[list(indices)], len(examples.task.names))
    long = []
    for index, shares, shift in zip(indices, classes, vectors.shifts(indices).numpy(), strict=True):
        segment = examples.segments[index]
        labels = shares.nonzero()[:, 0].tolist()
        if not labels:
            continue
        audio = Audio(np.zeros(0), folds[index], others=tuple(labels), shift=shift)
        if are_mixtures and segment.seconds > _FITS * seconds:
            long.append((segment, audio))
        else:
            yield from _by_class(
                audio._replace(wav=segment.load(), vectors=vectors.with_views(index).numpy())
            )
    for segment, audio in long:
        yield from _labelled_parts(vectors.network, audio._replace(wav=segment.load()), seconds)


def _are_mixtures(vectors: ClipVectors, indices: Sequence[int]) -> bool:
    """Whether the clips often have several labels."""
    rows, _ = vectors.examples.task.memberships(vectors.examples.labels[list(indices)])
    return bool((np.bincount(rows) > 1).mean() > 0.1)


def _by_class(audio: Audio) -> Iterator[Audio]:
    """`audio.others` are all of its classes."""
    for label in audio.others:
        others = tuple(other for other in audio.others if other != label)
        yield audio._replace(label=label, others=others)


def _labelled_parts(network: Network, clip: Audio, seconds: float) -> Iterator[Audio]:
    """Each of the clip's labels goes to its likeliest part, and to any that surely has it."""
    parts = []
    size = round(seconds * SAMPLE_RATE)
    draw = np.random.default_rng(0)
    for start, end in _spans(clip.wav):
        count = max(1, round((end - start) / seconds))
        for first, last in pairwise(np.linspace(max(0, start - _MARGIN), end + _MARGIN, count + 1)):
            parts.append(clip.wav[round(first * SAMPLE_RATE) : round(last * SAMPLE_RATE)])
    windows = np.array([in_room(centred(part, size), 0, draw, 45) for part in parts], np.float32)
    output = network.encode_waveform(torch.from_numpy(windows).to(network.device))
    probabilities = network.task.probabilities(output.logits)[:, list(clip.others)].cpu()
    has_label = (probabilities > 0.5) | (probabilities == probabilities.amax(dim=0))
    for part, vector, flags in zip(
        parts, output.vectors.numpy(force=True), has_label.tolist(), strict=True
    ):
        audio = clip._replace(wav=part, others=tuple(compress(clip.others, flags)))
        yield from _by_class(audio._replace(vectors=vector[None]))


def _spans(wav: np.ndarray) -> list[vad.Span]:
    spans = vad.sounds(vad.band_powers([wav]), _PAUSE, _DEPTH_DB)
    spans = [(start, end) for start, end in spans if end - start >= _SHORTEST_SOUND]
    return spans or [(0.0, len(wav) / SAMPLE_RATE)]
