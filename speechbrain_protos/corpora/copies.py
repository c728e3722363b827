"""Find clips that are the same recording, in another format or at another level."""

from collections.abc import Sequence

import numpy as np

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.corpora.records import Clip
from speechbrain_protos.errors import InputError

_NEAR = 0.15  # the largest distance between the outlines of two copies
_NEIGHBOURS = 4
_MISSES_IN_A_ROW = 100  # the nearest pairs are compared first, so few copies come after these


def find_copies(clips: Sequence[Clip], outlines: np.ndarray) -> list[tuple[int, int]]:
    """Return pairs of indices of clips whose outlines are close and whose samples correlate."""
    # The workers that read a corpus need no SciPy.
    from scipy.cluster.hierarchy import DisjointSet
    from scipy.spatial import KDTree

    distinct = list({clip.audio_id: index for index, clip in enumerate(clips)}.values())
    if len(distinct) < 2:
        return []
    points = outlines[distinct]
    distances, nearest = KDTree(points).query(points, k=1 + _NEIGHBOURS, distance_upper_bound=_NEAR)
    candidates = {}
    for row, column in np.argwhere(np.isfinite(distances)):
        first, second = sorted((distinct[row], distinct[nearest[row, column]]))
        if clips[first].digest != clips[second].digest:
            candidates[first, second] = distances[row, column]

    copies = []
    recordings = DisjointSet(distinct)  # two copies of a third clip need no comparing
    misses = 0
    for first, second in sorted(candidates, key=candidates.__getitem__):
        if recordings.connected(first, second) or _sound_alike(clips[first], clips[second]):
            recordings.merge(first, second)
            copies.append((first, second))
            misses = 0
        else:
            misses += 1
        if misses == _MISSES_IN_A_ROW:
            break
    return copies


def _sound_alike(*pair: Clip) -> bool:
    """Whether two clips correlate at some delay, since codecs add one."""
    try:
        wavs = [clip.load()[: 10 * SAMPLE_RATE] for clip in pair]
    except InputError:  # the file has gone since it was checked
        return False
    size = 1 << sum(map(len, wavs)).bit_length()
    first, second = (np.fft.rfft(wav, size)[size // 160 : size // 5] for wav in wavs)  # to 3.2 kHz
    # Weak frequencies are raised, so that a shared hum or pitch does not make a match.
    cross = first * second.conj() / np.sqrt(np.abs(first * second) + 1e-12)
    return bool(np.abs(np.fft.ifft(cross, size)).max() * size > 0.9 * np.abs(cross).sum() > 0)
