"""Capture the inputs and outputs of a recipe's classifier.

Hooks catch what goes in and out. A wrapper module would change the checkpoint's keys, and
SpeechBrain would then silently load nothing.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import speechbrain as sb
import torch
from speechbrain.augment.augmenter import Augmenter
from speechbrain.nnet.losses import AngularMargin
from torch import Tensor, nn

from speechbrain_protos.errors import InputError
from speechbrain_protos.prototypes.shapes import as_rows
from speechbrain_protos.swap.discover import find_classifier, find_parts, option

_MAX_COSINE = 1.05  # half precision overshoots a little


class Captured(NamedTuple):
    """What the hooks captured since the loss was last computed."""

    calls: list[tuple[Tensor, Tensor]]  # the classifier's input and output in each call
    augmenters: list[Augmenter]
    margin_scales: list[float]  # of the angular margins in the recipe's loss


class ClassifierHooks:
    def __init__(self, brain: sb.Brain, classifier: str | None):
        self.name, self.classifier = find_classifier(brain, classifier)
        self.captured = Captured([], [], [])
        self.is_chosen = classifier is not None
        self.classifier.register_forward_hook(self._catch, with_kwargs=True)
        for augmenter in find_parts(brain, Augmenter):
            augmenter.register_forward_hook(lambda part, *_: self.captured.augmenters.append(part))
        for margin in find_parts(brain, AngularMargin):
            margin.register_forward_hook(
                lambda part, *_: self.captured.margin_scales.append(part.scale)
            )

    def _catch(self, module: nn.Module, args: tuple, kwargs: dict[str, Any], output: Any) -> None:
        scores = output[0] if isinstance(output, tuple) else output
        # Keep only the last two calls, which is enough to tell that there was more than one.
        self.captured.calls[:-1] = []
        self.captured.calls.append(([*args, *kwargs.values()][0], scores))

    def take(self) -> Captured:
        """Return what was captured since the last call, and start afresh."""
        captured = self.captured
        self.captured = Captured([], [], [])
        return captured

    def embeddings_and_scores(self, captured: Captured, predictions: Any) -> tuple[Tensor, Tensor]:
        """Return embeddings [B, k], and the scores in the recipe's own shape. These come from
        `predictions` if the recipe changed them.
        """
        if not captured.calls:
            raise InputError(
                f"The swap has no fresh embedding: the module {self.name!r} did not run "
                "for this loss. The swap can't see it in a copy, or when its .forward() is called "
                f"directly. Otherwise, set {option('classifier')}."
            )
        if len(captured.calls) > 1:
            raise InputError(
                f"The module {self.name!r} ran more than once for one loss, so the embedding may "
                "be stale. Call PrototypeTerm in compute_objectives instead."
            )
        ((given, output),) = captured.calls
        embeddings = as_rows(given, f"The input of {self.name!r}")
        scores = as_rows(output, f"The output of {self.name!r}")
        rows = [(len(scores),), (len(scores), 1)]
        found = [t for t in _tensors(predictions) if t.shape[:-1] in rows and t is not given]
        alike = [t for t in found if t.shape[-1] == scores.shape[1]]
        if not alike and self.is_chosen:  # it may be a hidden layer
            alike = [t for t in found if t.shape[-1] not in (1, embeddings.shape[1])]
        return embeddings, alike[0] if len(alike) == 1 else output

    @torch.no_grad()
    def gives_cosines(self, captured: Captured, scores: Tensor) -> bool:
        """Whether the scores stay within ±1 however long the embedding is."""
        if scores.abs().max() > _MAX_COSINE:
            return False
        ((given, _),) = captured.calls
        modes = {module: module.training for module in self.classifier.modules()}
        self.classifier.eval()
        try:
            output = self.classifier.forward(1_000 * given)
        except TypeError:  # it needs more arguments than the embedding, so it can't be probed
            return True
        finally:
            for module, training in modes.items():
                module.training = training
        return bool(next(_tensors(output)).abs().max() <= _MAX_COSINE)


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor) and value.is_floating_point():
        yield value
    elif isinstance(value, tuple | list | Mapping):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(part)
