"""Normalise the tensor shapes that extractors and losses accept."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from speechbrain_protos.errors import InputError


def as_rows(values: Tensor, name: str) -> Tensor:
    """[B, n] or SpeechBrain's [B, 1, n] as [B, n], in at least single precision."""
    if values.ndim == 3 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 2:
        raise InputError(
            f"{name} must have shape [B, n] or [B, 1, n], not {list(values.shape)}. "
            "Give one vector a clip: pool over time first."
        )
    return values.to(torch.promote_types(values.dtype, torch.float32))


def as_shares(targets: Tensor, num_classes: int) -> Tensor:
    """Hard labels ([B] or [B, 1]) or soft ones ([B, C]) as each class's share, [B, C].

    >>> as_shares(torch.tensor([[2]]), 3)
    tensor([[0., 0., 1.]])
    """
    if not targets.is_floating_point() and targets.shape[1:] in [(), (1,)]:
        labels = targets.reshape(-1).long()
        # On a GPU the check would stall the step; there `one_hot` asserts by itself.
        checkable = labels.device.type == "cpu" and not torch.compiler.is_compiling()
        if checkable and not all(0 <= label < num_classes for label in labels.tolist()):
            raise InputError(
                f"Labels run from {int(labels.min())} to {int(labels.max())}, but with "
                f"{num_classes} classes they must be 0 to {num_classes - 1}. Check num_classes."
            )
        return one_hot(labels, num_classes).float()
    if targets.shape[1:] in [(num_classes,), (1, num_classes)]:
        return as_rows(targets, "targets")
    raise InputError(
        f"targets must be integer labels of shape [B] or [B, 1], or soft labels of shape "
        f"[B, {num_classes}], not {targets.dtype} of shape {list(targets.shape)}."
    )
