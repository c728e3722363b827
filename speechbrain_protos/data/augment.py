"""Mixup, SpecAugment, time shift and noise, on a batch of features."""

from dataclasses import dataclass

import torch
from speechbrain.augment.freq_domain import SpectrogramDrop
from torch import Tensor

from speechbrain_protos.config.settings import AugmentSettings
from speechbrain_protos.encoders.base import Features, frame_counts


@dataclass(frozen=True)
class Mixup:
    """Mixes each clip with its partner: call it on features, soft labels or factor codes.

    >>> Mixup(torch.tensor([1, 0]), torch.tensor([0.75, 1.0]))(torch.eye(2))
    tensor([[0.7500, 0.2500],
            [0.0000, 1.0000]])
    """

    partners: Tensor
    shares: Tensor  # each clip's own

    @classmethod
    def draw(cls, size: int, probability: float, alpha: float) -> "Mixup":
        mixed = torch.rand(size) < probability
        others = (torch.arange(size) + torch.randint(1, max(2, size), (size,))) % size
        # An unmixed clip is its own partner, so that another's missing factor can't reach it.
        partners = torch.where(mixed, others, torch.arange(size))
        shares = torch.where(mixed, torch.distributions.Beta(alpha, alpha).sample((size,)), 1.0)
        return cls(partners, shares)

    def __call__(self, values: Tensor) -> Tensor:
        partners = self.partners.to(values.device, non_blocking=True)
        shares = self.shares.to(values.device, non_blocking=True)
        shares = shares.reshape(-1, *[1] * (values.ndim - 1))
        return shares * values + (1 - shares) * values[partners]


def mix(features: Features, settings: AugmentSettings) -> tuple[Features, Mixup | None]:
    """Mixup, on features or on waveforms. A mixed clip is as long as the longer of the two."""
    values, lengths = features
    if not settings.mixup:
        return features, None
    mixup = Mixup.draw(len(values), settings.mixup, settings.mixup_alpha)
    lengths = None if lengths is None else lengths.maximum(lengths[mixup.partners])
    return (mixup(values), lengths), mixup


def augment(features: Features, settings: AugmentSettings, masked: float = 0.0) -> Features:
    """Masks and shifts apply only to spectrograms: not to a frozen encoder's vectors or samples."""
    frames, lengths = features
    if min(frames.shape[1:]) > 1:
        for dim, widest in ((1, settings.time_mask), (2, settings.frequency_mask)):
            if widest:
                frames = frames.masked_fill(_mask(frames, dim, widest) == 0, masked)
        if settings.time_shift:
            frames = _rolled(frames, lengths, settings.time_shift)
    if settings.noise:
        level = settings.noise * torch.rand(len(frames), 1, 1, device=frames.device)
        frames = frames + level * torch.rand_like(frames)
    return frames, lengths


def _mask(frames: Tensor, dim: int, widest: int) -> Tensor:
    """Zeros over one random stretch of each clip along `dim`, and ones elsewhere."""
    shape = [size if axis in (0, dim) else 1 for axis, size in enumerate(frames.shape)]
    drop = SpectrogramDrop(0, widest + 1, drop_count_low=1, drop_count_high=1, dim=dim)
    return drop(torch.ones(shape)).to(frames.device, non_blocking=True)


def _rolled(frames: Tensor, lengths: Tensor | None, most: int) -> Tensor:
    """Roll each clip within its own length. SpeechBrain's RandomShift rolls padding into it."""
    clips, total, _ = frames.shape
    steps = torch.arange(total, device=frames.device)
    counts = torch.full((clips,), total) if lengths is None else frame_counts(frames, lengths)
    counts = counts[:, None].to(frames.device, non_blocking=True)
    shifts = torch.randint(-most, most + 1, (clips, 1), device=frames.device)
    sources = torch.where(steps < counts, (steps - shifts) % counts, steps)
    return frames.take_along_dim(sources[:, :, None], dim=1)
