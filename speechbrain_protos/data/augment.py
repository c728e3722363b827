"""Augmentation of a batch. Each kind is called as SpeechBrain's `Augmenter` is."""

from typing import Any

import torch
from speechbrain.augment.augmenter import Augmenter
from speechbrain.augment.freq_domain import SpectrogramDrop
from torch import Tensor, nn

from speechbrain_protos.distributed import to_device
from speechbrain_protos.encoders.batching import Features, frame_counts, lengths_if_padded
from speechbrain_protos.errors import InputError
from speechbrain_protos.prototypes.shapes import as_shares
from speechbrain_protos.tasks import task_for


class Mixup(nn.Module):
    """Mixes clips, or their features, with others of the batch.

    Arguments
    ---------
    probability : float or None
        The share of clips that are mixed. None means 0, or 0.5 for multi-label data of two or
        more classes, where mixing shows the model combinations that the data lacks.
    alpha : float
        The mixing ratios are drawn from Beta(alpha, alpha).
    num_classes : int, optional
        Lets `replicate_labels` take class numbers.
    multi_label : bool
        A mixed clip then has the classes of both, in full if their clip is a third of the mix.

    Example
    -------
    >>> mixup = Mixup(probability=1.0, num_classes=2)
    >>> mixed, lengths = mixup(torch.eye(2), torch.ones(2))
    >>> torch.equal(mixed, mixup.replicate_labels(torch.tensor([0, 1])))
    True
    """

    def __init__(
        self,
        probability: float | None,
        alpha: float = 10.0,
        num_classes: int | None = None,
        multi_label: bool = False,
    ):
        super().__init__()
        self.task = task_for(multi_label, num_classes or 0)
        if probability is None:
            probability = self.task.usual_mixup
        self.probability, self.alpha, self.num_classes = probability, alpha, num_classes

    def forward(self, values: Tensor, lengths: Tensor) -> Features:
        """A mixed clip is as long as the longer of the two."""
        if not self.probability:
            return values, lengths
        size = len(values)
        is_mixed = torch.rand(size) < self.probability
        others = (torch.arange(size) + torch.randint(1, max(2, size), (size,))) % size
        ratios = torch.distributions.Beta(self.alpha, self.alpha).sample((size,))
        # An unmixed clip is its own partner, so that another's missing factor can't reach it.
        self.partners = torch.where(is_mixed, others, torch.arange(size))
        self.shares = torch.where(is_mixed, ratios, 1.0)
        padded_lengths = lengths_if_padded(lengths)
        if padded_lengths is not None:
            lengths = padded_lengths.maximum(padded_lengths[self.partners])
        return self.replicate_values(values), lengths

    def replicate_labels(self, labels: Tensor) -> Tensor:
        """Labels, mixed as the last batch was."""
        if not self.probability:
            return labels
        if not labels.is_floating_point() and labels.shape[1:] in [(), (1,)]:  # class numbers
            if self.num_classes is None:
                raise InputError("Give Mixup its num_classes, or one-hot labels.")
            labels = as_shares(labels, self.num_classes)
        return self.task.mixed(self.replicate_values(labels.float()))

    def replicate_values(self, values: Tensor) -> Tensor:
        """Other values of the clips, such as coded factors, mixed as the last batch was."""
        if not self.probability:
            return values
        partners = to_device(self.partners, values.device)
        shares = to_device(self.shares, values.device)
        shares = shares.reshape(-1, *[1] * (values.ndim - 1))
        return shares * values + (1 - shares) * values[partners]


class SpecAugment(nn.Module):
    """Masks, a shift in time and noise, on features [B, T, F].

    Masks and the shift apply only to spectrograms: not to samples, or a frozen encoder's vectors.

    Arguments
    ---------
    frequency_mask, time_mask : int
        The widest mask, in bands and in frames.
    time_shift : int
        The most frames that a clip is rolled by.
    noise : float
        The highest level of the uniform noise that is added.
    mask_value : float
        What the masks write. An encoder's own is its `mask_value`.

    Example
    -------
    >>> features, lengths = SpecAugment(time_mask=9)(torch.ones(8, 50, 20), torch.ones(8))
    >>> (features == 0).all(dim=2).sum(dim=1).max().item() <= 9
    True
    """

    def __init__(
        self,
        frequency_mask: int = 0,
        time_mask: int = 0,
        time_shift: int = 0,
        noise: float = 0.0,
        mask_value: float = 0.0,
    ):
        super().__init__()
        self.frequency_mask, self.time_mask = frequency_mask, time_mask
        self.time_shift, self.noise = time_shift, noise
        self.mask_value = mask_value

    def forward(self, frames: Tensor, lengths: Tensor) -> Features:
        if min(frames.shape[1:]) > 1:
            for dim, widest in ((1, self.time_mask), (2, self.frequency_mask)):
                if widest:
                    frames = frames.masked_fill(_mask(frames, dim, widest) == 0, self.mask_value)
            if self.time_shift:
                frames = _rolled(frames, lengths_if_padded(lengths), self.time_shift)
        if self.noise:
            level = self.noise * torch.rand(len(frames), 1, 1, device=frames.device)
            frames = frames + level * torch.rand_like(frames)
        return frames, lengths

    def replicate_labels(self, labels: Tensor) -> Tensor:
        return labels


class Augmentations(nn.Module):
    """Several, one after another: ours, SpeechBrain's `Augmenter`, or what an `Augmenter` takes.

    >>> both = Augmentations(Mixup(0.5), SpecAugment(time_mask=9))
    >>> both(torch.ones(8, 50, 20), torch.ones(8))[0].shape
    torch.Size([8, 50, 20])
    """

    def __init__(self, *stages: Any):
        super().__init__()
        self.stages = nn.ModuleList(
            stage if hasattr(stage, "replicate_labels") else Augmenter(augmentations=[stage])
            for stage in stages
        )

    def forward(self, values: Tensor, lengths: Tensor) -> Features:
        for stage in self.stages:
            if isinstance(stage, Augmenter):  # ours never read the lengths on the device
                lengths = to_device(lengths, values.device, dtype=torch.float32)
            values, lengths = stage(values, lengths)
        return values, lengths

    def replicate_labels(self, labels: Tensor) -> Tensor:
        for stage in self.stages:
            labels = stage.replicate_labels(labels)  # type: ignore[operator]
        return labels

    def replicate_values(self, values: Tensor) -> Tensor:
        for stage in self.stages:
            values = replicated_values(stage, values)
        return values


def replicated_values(augmentation: Any, values: Tensor) -> Tensor:
    """Values other than labels, as the last batch was augmented. An `Augmenter` only repeats."""
    return getattr(augmentation, "replicate_values", augmentation.replicate_labels)(values)


def _mask(frames: Tensor, dim: int, widest: int) -> Tensor:
    """Zeros over one random stretch of each clip along `dim`, and ones elsewhere."""
    shape = [size if axis in (0, dim) else 1 for axis, size in enumerate(frames.shape)]
    drop = SpectrogramDrop(0, widest + 1, drop_count_low=1, drop_count_high=1, dim=dim)
    return to_device(drop(torch.ones(shape)), frames.device)


def _rolled(frames: Tensor, lengths: Tensor | None, max_shift: int) -> Tensor:
    """Roll each clip within its own length. SpeechBrain's RandomShift rolls padding into it."""
    clips, total, _ = frames.shape
    steps = torch.arange(total, device=frames.device)
    counts = torch.full((clips,), total) if lengths is None else frame_counts(frames, lengths)
    counts = to_device(counts[:, None], frames.device)
    shifts = torch.randint(-max_shift, max_shift + 1, (clips, 1), device=frames.device)
    sources = torch.where(steps < counts, (steps - shifts) % counts, steps)
    return frames.take_along_dim(sources[:, :, None], dim=1)
