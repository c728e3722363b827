"""Find the part of a recipe's loss that trains its classifier, so that only that part changes."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import speechbrain as sb
import torch
from speechbrain.nnet.losses import LogSoftmaxWrapper
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from speechbrain_protos.distributed import unwrapped
from speechbrain_protos.losses.base import Loss
from speechbrain_protos.swap.discover import find_parts, hparam

# SpeechBrain's functions and torch's modules all end in one of these.
_TORCH_LOSSES = (
    functional.cross_entropy,
    functional.nll_loss,
    functional.binary_cross_entropy,
    functional.binary_cross_entropy_with_logits,
)
_ROUNDING = 0.02  # the relative error that half precision may leave in the logits


class Call(NamedTuple):
    """One call of a loss, within the recipe's `compute_objectives`."""

    name: str
    value: Tensor
    is_summed: bool  # over the batch, and not averaged
    loss_input: Tensor | None  # the logits or log-probabilities that torch's loss received


class Classification(NamedTuple):
    """The classification loss as it stands in the recipe's whole loss."""

    name: str
    value: Tensor  # with the recipe's weight
    weight: Tensor | float  # that a mean over the batch gets in its place
    trains_clip: Tensor  # for each clip, whether its scores get a gradient
    loss_input: Tensor | None  # as in `Call`

    def with_temperature(self, logits: Tensor) -> Tensor:
        """Scale the logits [B, C] as the recipe does before its loss, as in `logits / 0.1`.

        The factor is fitted by least squares. If it does not fit, the logits stay as they are.
        """
        if self.loss_input is None or self.loss_input.numel() != logits.numel():
            return logits
        before, after = logits.float(), self.loss_input.float().reshape(logits.shape)
        if logits.shape[1] > 1:  # a log-softmax shifts each row
            before, after = (rows - rows.mean(dim=1, keepdim=True) for rows in (before, after))
        factor = (before * after).sum() / before.square().sum().clamp(min=1e-12)
        is_multiple = (after - factor * before).norm() < _ROUNDING * after.norm()
        return torch.where(is_multiple & (factor > 0), factor, 1.0) * logits


class LossCalls(TorchFunctionMode):
    """Notes the calls of `compute_cost`, and of the classification losses of torch and ours."""

    def __init__(self, brain: sb.Brain):
        super().__init__()
        self.brain = brain
        self.calls = list[Call]()
        cost = unwrapped(hparam(brain, "compute_cost"))
        self._modules = {
            part: type(part).__name__
            for kind in (Loss, LogSoftmaxWrapper)
            for part in find_parts(brain, kind)
        }
        if isinstance(cost, nn.Module):
            self._modules[cost] = "compute_cost"

    @contextmanager
    def watching(self) -> Iterator[list[Call]]:
        self.calls, cost = [], hparam(self.brain, "compute_cost")
        with ExitStack() as stack:
            for module, name in self._modules.items():
                self._wrap(module, "forward", name, stack)
            if callable(cost) and not isinstance(cost, nn.Module):
                self._wrap(self.brain.hparams, "compute_cost", "compute_cost", stack)
            with self:
                yield self.calls

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        value = function(*args, **kwargs or {})
        if function not in _TORCH_LOSSES:
            return value
        is_summed = kwargs.get("reduction") == "sum"
        takes_logits = function is not functional.binary_cross_entropy
        loss_input = args[0] if takes_logits else None
        return self._noted(Call(function.__name__, value, is_summed, loss_input))

    def _wrap(self, owner: Any, attribute: str, name: str, stack: ExitStack) -> None:
        cost = getattr(owner, attribute)

        @functools.wraps(cost)
        def call_and_note(*args: Any, **kwargs: Any) -> Any:
            first = len(self.calls)
            value = cost(*args, **kwargs)
            # A cost that takes more than predictions and labels may hold a second task too.
            tables = [arg for arg in (*args, *kwargs.values()) if getattr(arg, "ndim", 0) > 1]
            takes_more = len(tables) > 2 or any(isinstance(arg, tuple | dict) for arg in args)
            if not isinstance(value, Tensor) or (takes_more and not isinstance(owner, Loss)):
                return value
            inner = self.calls[first:]
            if any(call.is_summed for call in inner):  # the cost may average it, or not
                return value
            is_summed = (getattr(cost, "keywords", {}) | kwargs).get("reduction") == "sum"
            del self.calls[first:]
            return self._noted(Call(name, value, is_summed, inner[0].loss_input if inner else None))

        if attribute in vars(owner):
            stack.callback(setattr, owner, attribute, cost)
        else:
            stack.callback(delattr, owner, attribute)
        setattr(owner, attribute, call_and_note)

    def _noted(self, call: Call) -> Tensor:
        self.calls.append(call)
        return call.value.clone()  # the recipe may add its other losses to it, in place


def classification_losses(calls: list[Call], loss: Tensor, scores: Tensor) -> list[Classification]:
    """Those of the calls that depend on the classifier's `scores`, and count in the `loss`."""
    found = []
    for name, value, is_summed, loss_input in calls:
        weights = gradient_of(loss, value)
        if weights is None:
            continue
        weighted = (weights * value).sum()
        gradient = gradient_of(weighted, scores)
        if gradient is not None:
            weight = weights.sum() * (len(scores) if is_summed else 1)
            trains_clip = gradient.flatten(1).any(dim=1)
            found.append(Classification(name, weighted, weight, trains_clip, loss_input))
    return found


def gradient_of(value: Tensor, source: Tensor) -> Tensor | None:
    """None if the value does not depend on `source`. No parameter's gradient is touched."""
    if not (value.requires_grad and source.requires_grad):
        return None
    return torch.autograd.grad(value.sum(), source, retain_graph=True, allow_unused=True)[0]
