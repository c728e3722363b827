"""The loss that a swapped recipe trains with. Its first batch gives the sizes."""

from pathlib import Path
from typing import Any, NamedTuple

import speechbrain as sb
import torch
from speechbrain.utils.distributed import main_process_only
from torch import Tensor
from torch.nn.functional import cross_entropy

from speechbrain_protos.distributed import on_main
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import digest
from speechbrain_protos.losses.base import Loss
from speechbrain_protos.model.objectives import Shape
from speechbrain_protos.swap import discover
from speechbrain_protos.swap.objective import RecipeFactors, make_codebook, make_loss
from speechbrain_protos.swap.options import ADDED, REPLACING, SwapOptions
from speechbrain_protos.swap.record import Record, stored_record
from speechbrain_protos.swap.splits import RecipeSplit
from speechbrain_protos.swap.tap import Heard, Tap, are_probabilities


class Seen(NamedTuple):
    """A batch, with a row for each embedding."""

    ids: list[Any] | None
    labels: Tensor
    embeddings: Tensor
    logits: Tensor
    codes: Tensor | None  # of the factors


class SwappedLoss:
    def __init__(self, brain: sb.Brain, options: SwapOptions):
        self.brain, self.options, self.tap = brain, options, Tap(brain, options.classifier)
        self.settings = options.identity(self.tap.name)
        self.record = stored_record(brain, self.settings)
        self.splits = {stage: RecipeSplit() for stage in sb.Stage}
        rate = discover.hparam(brain, "sample_rate", 16_000)
        self.factors = RecipeFactors(options, rate) if options.uses_factors else None
        self.loss: Loss | None = None
        self.prototypes: Tensor | None = None
        self.found = ""  # what the first batch showed
        # A checkpoint is loaded before any batch has shown the loss's size.
        self.recovered: dict[str, Tensor] = {}
        if options.objective == "center" and brain.checkpointer is not None:
            brain.checkpointer.add_recoverable("protos_loss", self, _recover, _save)

    def see(self, heard: Heard, predictions: Any, batch: Any, stage: sb.Stage, own: Tensor) -> Seen:
        """`own` is the recipe's loss."""
        embeddings, scores = self.tap.embeddings_and_scores(heard, predictions)
        if self.factors:
            self.factors.hear(batch, stage, self.splits[stage])
        if is_first := not self.found:
            self.label_key = self._label_key(batch, scores.shape[1])
            self.takes_log = not heard.margin_scales and are_probabilities(scores)
        labels, ids = discover.labels_of(batch, self.label_key), discover.ids_of(batch)
        rows = discover.origins(len(labels), len(embeddings), heard.augmenters)
        labels = labels[rows].long().to(scores.device)
        logits = scores.clamp(min=1e-30).log() if self.takes_log else scores
        if scale := self.options.cosine_scale or max(heard.margin_scales, default=None):
            logits = scale * logits
        if is_first:
            if self.options.objective in REPLACING and self.record is None and not scale:
                self._refuse_bare_cosines(heard, logits, labels, own)
            self._build(embeddings, logits, labels)
        codes = self.factors.codes()[rows].to(scores.device) if self.factors else None
        return Seen(ids and [ids[row] for row in rows.tolist()], labels, embeddings, logits, codes)

    def term(self, seen: Seen, training: bool) -> tuple[str, Tensor] | None:
        """The name and value of what is added to the recipe's loss, or replaces it."""
        if self.loss is None:
            return None
        self.loss.train(training)
        terms = self.loss.terms(seen.embeddings, seen.logits, seen.labels, factors=seen.codes)
        if self.options.objective in ADDED:
            del terms["ce"]  # the recipe has its own
        return terms.popitem()

    def _label_key(self, batch: Any, num_classes: int) -> str:
        known = self.record and self.record.label_key
        key = self.options.label_key or known or discover.find_label_key(batch, num_classes)
        if known and key != known:
            raise InputError(f"This run was started with the label_key {known!r}.")
        return key

    def _refuse_bare_cosines(
        self, heard: Heard, logits: Tensor, labels: Tensor, own: Tensor
    ) -> None:
        is_plain = torch.isclose(cross_entropy(logits, labels), own.float().mean(), rtol=0.01)
        if not is_plain and self.tap.gives_cosines(heard, logits):
            raise InputError(
                f"The module {self.tap.name!r} gives cosines, and the swap can't see how the "
                f"recipe's loss scales them. Set {discover.option('cosine_scale')}; 30 is usual."
            )

    def _build(self, embeddings: Tensor, logits: Tensor, labels: Tensor) -> None:
        shape = Shape(logits.shape[1], embeddings.shape[1])
        if self.record is None:
            start = digest(labels.tolist(), embeddings.tolist(), logits[0].tolist())
            self.record = on_main(lambda: self._make_record(shape, start))
        if self.factors:
            self.factors.factors = self.record.factors
            shape = shape._replace(factor_dim=self.factors.dim)
        if loss := make_loss(self.options, shape, self.record):
            self.loss = loss.to(embeddings.device)
            if self.recovered:
                self.loss.load_state_dict(self.recovered)
        if self.options.objective == "prototypes":
            self.prototypes = torch.tensor(self.record.prototypes, device=embeddings.device)
        self.found = (
            f"{self.options.objective}, for {shape.num_classes} classes, the {shape.dim} inputs of "
            f"{self.tap.name!r} and the labels {self.label_key!r}"
        )

    def _make_record(self, shape: Shape, first_batch: str) -> Record:
        record = Record(settings=self.settings, label_key=self.label_key, first_batch=first_batch)
        if self.factors:
            train, progress = self.splits[sb.Stage.TRAIN], not self.brain.noprogressbar
            record.usual_levels = self.factors.fit_to(
                train, self.label_key, shape.num_classes, progress
            )
            record.factors = self.factors.factors
            shape = shape._replace(factor_dim=self.factors.dim)
        record.prototypes = make_codebook(self.options, shape)
        record.save(self.brain)
        return record


@main_process_only
def _save(swapped: SwappedLoss, path: Path) -> None:
    torch.save(swapped.loss.state_dict() if swapped.loss else swapped.recovered, path)


def _recover(swapped: SwappedLoss, path: Path, end_of_epoch: bool) -> None:
    swapped.recovered = torch.load(path, map_location="cpu")
    if swapped.loss and swapped.recovered:
        swapped.loss.load_state_dict(swapped.recovered)
