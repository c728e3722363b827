"""Batches of clips of different lengths: choosing them, padding them and taking them apart."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Features = tuple[Tensor, Tensor | None]
"""Padded frames [B, T, F] with their relative lengths [B], or None if nothing is padding.

The lengths are on the CPU, as `pack_padded_sequence`'s are: reading them never waits for a GPU.
"""


def padded(clips: list[Tensor]) -> Features:
    """Stack clips whose first dimension is time, padding them if their lengths differ."""
    counts = [clip.shape[0] for clip in clips]
    if min(counts) == max(counts):
        return torch.stack(clips), None
    # For minutes of samples, float32 relative lengths would not give back the exact counts.
    exact = torch.float32 if max(counts) < 2**22 else torch.float64
    return pad_sequence(clips, batch_first=True), torch.tensor(counts, dtype=exact) / max(counts)


def batch_seconds(device: str | torch.device) -> float:
    """How much audio to encode at once. A CPU is fastest if the activations fit in its cache."""
    return 16 if torch.device(device).type == "cpu" else 48


def by_length(
    items: list[Any], seconds: Sequence[float], max_seconds: float, max_items: int = 192
) -> Iterator[list[Any]]:
    """Consecutive items, as many at a time as fit in `max_seconds` with their padding.

    >>> list(by_length(list("abcde"), [9, 3, 3, 1, 1], max_seconds=6))
    [['a'], ['b', 'c'], ['d', 'e']]
    """
    first, longest = 0, 0.0
    for index, length in enumerate(seconds):
        count = index - first
        longest = max(longest, length)
        if count and (count == max_items or (count + 1) * longest > max_seconds):
            yield items[first:index]
            first, longest = index, length
    if items:
        yield items[first:]


def lengths_if_padded(lengths: Tensor | None) -> Tensor | None:
    """SpeechBrain's relative lengths as an encoder takes them: on the CPU, or None if all are 1."""
    if lengths is None:
        return None
    lengths = lengths.cpu_copy if hasattr(lengths, "cpu_copy") else lengths.cpu()
    return None if lengths.min() >= 1 else lengths


def unpadded(batch: Tensor, lengths: Tensor | None) -> list[Tensor]:
    if lengths is None:
        return list(batch)
    counts = frame_counts(batch, lengths).tolist()
    return [clip[:count] for clip, count in zip(batch, counts, strict=True)]


def frame_counts(batch: Tensor, lengths: Tensor) -> Tensor:
    return (lengths * batch.shape[1]).round().long().clamp(1, batch.shape[1])
