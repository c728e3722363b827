"""The prototype term, attached to one Brain.

A hook on the classifier catches the embedding. A wrapper module would change the checkpoint's
keys, and SpeechBrain would then load nothing, without a word.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import speechbrain as sb
import torch
from speechbrain.utils.train_logger import FileTrainLogger
from torch import Tensor, nn

from speechbrain_protos.errors import InputError
from speechbrain_protos.losses import PrototypeTerm
from speechbrain_protos.prototypes import ClassPrototypes
from speechbrain_protos.prototypes.classes import codebook_identity
from speechbrain_protos.prototypes.shapes import as_rows
from speechbrain_protos.swap.discover import (
    find_augmenters,
    find_classifier,
    find_label_key,
    labels_for,
    option,
)
from speechbrain_protos.swap.record import run_folder, save_record, stored_record

_DO_IT_YOURSELF = "Call PrototypeTerm in compute_objectives instead."


class SwapOptions(NamedTuple):
    classifier: str | None
    label_key: str | None
    codebook: Any
    scale: float | None  # None for √k
    weight: float | None
    seed: int


class Attachment:
    def __init__(self, brain: sb.Brain, options: SwapOptions):
        if brain.jit:
            raise InputError("The swap cannot see the embedding in a scripted model. Drop --jit.")
        self.brain, self.options = brain, options
        self.name, classifier = find_classifier(brain, options.classifier)
        self.settings = options._asdict() | {
            "classifier": self.name,
            "codebook": codebook_identity(options.codebook),
            "scale": options.scale or "sqrt_k",
        }
        del self.settings["label_key"]  # compared once the first batch has shown it
        self.record = stored_record(brain, self.settings)
        self.used = self.record is not None
        self.term: PrototypeTerm | None = None
        self.calls: list[tuple[Tensor, int]] = []  # since the last loss: embeddings, class count
        self.augmenters: list[Any] = []  # those that ran since the last loss
        self.logged: dict[sb.Stage, list[Tensor]] = defaultdict(list)
        self.gradients = 0

        classifier.register_forward_hook(self._catch, with_kwargs=True)
        for augmenter in find_augmenters(brain):
            augmenter.register_forward_hook(lambda module, *_: self.augmenters.append(module))
        for name in ("compute_objectives", "on_stage_start", "on_stage_end"):
            wrapper = functools.partial(getattr(self, f"_{name}"), getattr(brain, name))
            setattr(brain, name, wrapper)

    def _catch(self, module: nn.Module, args: tuple, kwargs: dict[str, Any], output: Any) -> None:
        scores = output[0] if isinstance(output, tuple) else output
        # Two are enough to tell that there was more than one.
        self.calls = [*self.calls[-1:], ([*args, *kwargs.values()][0], scores.shape[-1])]

    def _compute_objectives(
        self, own: Callable[..., Tensor], predictions: Any, batch: Any, stage: sb.Stage, **more: Any
    ) -> Tensor:
        loss = own(predictions, batch, stage, **more)
        calls, augmenters, self.calls, self.augmenters = self.calls, self.augmenters, [], []
        if stage != sb.Stage.TRAIN and (len(calls) != 1 or not (self.term or self.record)):
            return loss
        embeddings, num_classes = self._only(calls)
        if self.term is None:
            self.label_key = self.options.label_key or find_label_key(batch, num_classes)
            self.term = self._make_term(embeddings.shape[1], num_classes).to(embeddings.device)
        labels = labels_for(batch, self.label_key, len(embeddings), augmenters)
        labels = labels.to(embeddings.device)
        pull = self.term(embeddings, labels)
        distance = (embeddings.detach() - self.term.prototypes(labels)).norm(dim=1).mean()
        self.logged[stage].append(torch.stack([loss.float().mean(), pull, distance]).detach())
        if stage != sb.Stage.TRAIN:  # schedules and checkpoints go by the recipe's own loss
            return loss
        if pull.requires_grad:
            pull.register_hook(self._count_gradient)
        return loss + pull

    def _only(self, calls: list[tuple[Tensor, int]]) -> tuple[Tensor, int]:
        if not calls:
            raise InputError(
                f"The prototype term has no fresh embedding: the module {self.name!r} did not run "
                "for this loss. The swap can't see it in a copy, or when its .forward() is called "
                f"directly. Otherwise, set {option('classifier')}."
            )
        if len(calls) > 1:
            raise InputError(
                f"The module {self.name!r} ran more than once for one loss, so the embedding may "
                f"be stale. {_DO_IT_YOURSELF}"
            )
        return as_rows(calls[0][0], f"The input of {self.name!r}"), calls[0][1]

    def _make_term(self, dim: int, num_classes: int) -> PrototypeTerm:
        options = self.options
        if self.record is None:
            scale = options.scale or math.sqrt(dim)
            codes = ClassPrototypes(num_classes, dim, options.codebook, scale, options.seed).codes
            codes = save_record(self.brain, self.settings, self.label_key, codes)
        elif self.record["label_key"] != self.label_key:
            raise InputError(
                f"This run was started with the label_key {self.record['label_key']!r}."
            )
        else:
            codes = self.record["prototypes"]
        found = f"{num_classes} prototypes of size {dim}, for the input of {self.name!r}"
        self._log({"swap": f"{found} and the labels {self.label_key!r}"})
        return PrototypeTerm(ClassPrototypes(num_classes, dim, codes), options.weight)

    def _count_gradient(self, gradient: Tensor) -> None:
        self.gradients += 1

    def _on_stage_start(self, own: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        own(*args, **kwargs)
        self.calls, self.augmenters, self.steps_before = [], [], self.brain.step

    def _on_stage_end(
        self, own: Callable[..., None], stage: sb.Stage, stage_loss: float, epoch: int | None = None
    ) -> None:
        logged = self.logged.pop(stage, [])
        if stage == sb.Stage.TRAIN and self.brain.step > self.steps_before:
            if not logged:
                raise InputError(
                    "The prototype term never ran: this recipe trains without calling "
                    "compute_objectives. Call PrototypeTerm where it computes its loss."
                )
            if not self.gradients:
                raise InputError(
                    "The prototype term never changed a weight: everything before "
                    f"{self.name!r} is frozen, or the recipe discards the loss. Set "
                    f"{option('classifier')} to a module whose input is trained."
                )
            self.used = True
        if logged:
            means = torch.stack(logged).mean(dim=0).tolist()
            stats = dict(zip(("recipe loss", "prototype term", "distance"), means, strict=True))
            meta = {
                "swap": stage.name.lower(),
                **({} if epoch is None else {"epoch": epoch}),
                **stats,
            }
            self._log(meta)
        own(stage, stage_loss, epoch)

    def _log(self, entries: dict[str, Any]) -> None:
        FileTrainLogger(run_folder(self.brain) / "prototype_log.txt", 3).log_stats(entries)
