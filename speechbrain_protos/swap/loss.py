"""The loss of a swapped recipe. It is built at the first batch, which gives its sizes."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import speechbrain as sb
import torch
from speechbrain.utils.distributed import main_process_only
from torch import Tensor, nn

from speechbrain_protos.config.record import refuse_changes
from speechbrain_protos.corpora.cells import with_their_commas
from speechbrain_protos.distributed import on_main, wrapped
from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.coder import items_of
from speechbrain_protos.factors.layout import class_codes
from speechbrain_protos.factors.nuisance import Nuisance
from speechbrain_protos.factors.table import FactorTable
from speechbrain_protos.files import digest
from speechbrain_protos.losses.base import named_terms
from speechbrain_protos.losses.prototype import fixed_prototypes, point_at_prototypes
from speechbrain_protos.prototypes.shapes import as_rows, as_shares
from speechbrain_protos.runtime.factor_coding import Factor, layout_of, spans
from speechbrain_protos.swap import discover, objective
from speechbrain_protos.swap.classification import (
    Call,
    Classification,
    LossCalls,
    classification_losses,
    gradient_of,
)
from speechbrain_protos.swap.labels import (
    Evidence,
    find_labels,
    ids_of,
    is_cross_entropy,
    labels_of,
    origins,
)
from speechbrain_protos.swap.objective import Shape
from speechbrain_protos.swap.options import ADDED, NONE, OWN_PARTS, SwapOptions
from speechbrain_protos.swap.record import SwapRecord, stored_record
from speechbrain_protos.swap.splits import RecipeSplit
from speechbrain_protos.swap.tally import BatchOutputs
from speechbrain_protos.swap.tap import Captured, ClassifierHooks
from speechbrain_protos.swap.targets import (
    RecipeFactors,
    fit_nuisance,
    fitted_layout,
    layout_codes,
    read_layout,
)
from speechbrain_protos.tasks import numbered
from speechbrain_protos.tasks.classes import ClassTask
from speechbrain_protos.tasks.one_label import OneLabel

# Under SGD the default pull grows over this many batches. In full, its first updates would drive a
# bounded activation to its limits, where it learns nothing. Adam's steps don't grow with the loss.
_WARM_UP = 100
_SMALL_LOSS = 0.1


class _Terms(nn.Module):
    """Computes a loss's named terms in `forward`, so that DDP synchronises its parameters."""

    def __init__(self, loss: nn.Module):
        super().__init__()
        self.loss = loss

    def forward(self, *arguments: Any) -> dict[str, Tensor]:
        return named_terms(self.loss, *arguments)


class SwappedLoss:
    def __init__(self, brain: sb.Brain, options: SwapOptions):
        self.brain = brain
        self.tap = ClassifierHooks(brain, options.classifier)
        self.record = stored_record(brain, options.objective)
        self.options, self.identity = options, objective.identity(options, self.tap.name)
        if self.record:
            refuse_changes(discover.run_folder(brain), self.record.identity, self.identity)
        self.loss_calls = LossCalls(brain)
        self.classification: Classification | None = None  # of the last batch, if it was needed
        self.is_plain = False  # whether the recipe's whole loss is a cross-entropy, by hand
        self.splits = {stage: RecipeSplit() for stage in sb.Stage}
        rate = discover.hparam(brain, "sample_rate", 16_000)
        self.factors = RecipeFactors(options, rate) if objective.uses_factors(options) else None
        read = [name for name in OWN_PARTS if name in self.identity]
        self.own_parts = nn.ModuleList(filter(None, (getattr(options, name) for name in read)))
        self.layout: list[Factor] = []
        self.space = objective.space_of(options)
        self.nuisance: Nuisance | None = None
        self.nuisance_codes: Tensor | None = None  # of the last batch, if it was for training
        self.label_key = ""  # found at the first batch
        self.task: ClassTask = OneLabel()  # as is this
        self.loss: nn.Module | None = None
        self.is_added = options.objective in ADDED  # if false, it replaces the recipe's loss
        self.prototypes: Tensor | None = None  # [C, k], NaN in dimensions with no class target
        self.starts_classifier = self.warms_up = False
        self.batches = 0
        self.logit_scale = 1.0  # what the recipe's loss multiplies the classifier's scores by
        # A checkpoint is loaded before any batch has shown the loss's size.
        self.recovered: dict[str, Tensor] = {}
        has_state = options.objective == "center" or self.own_parts.state_dict()
        if has_state and brain.checkpointer is not None:
            brain.checkpointer.add_recoverable("protos_loss", self, _recover, _save)

    def join_optimizer(self) -> None:
        """Note the recipe's optimiser, and add the parameters of a user's loss or prototypes."""
        optimizers = discover.find_parts(self.brain, torch.optim.Optimizer)
        has_sgd = any(isinstance(optimizer, torch.optim.SGD) for optimizer in optimizers)
        self.warms_up = has_sgd and self.options.has_default_strength
        held = {p for one in optimizers for group in one.param_groups for p in group["params"]}
        parameters = self.own_parts.to(self.brain.device).parameters()
        left_out = [p for p in parameters if p.requires_grad and p not in held]
        if left_out:
            optimizer = getattr(self.brain, "optimizer", None) or next(iter(optimizers), None)
            if optimizer is None:
                raise InputError("Your loss has parameters, and the swap finds no optimiser.")
            optimizer.param_groups[0]["params"] += left_out  # a new group would upset schedulers

    def start_classifier(self) -> None:
        """Align the classifier's weights with the prototypes, after a new run's first step."""
        if self.starts_classifier and self.prototypes is not None:
            self.starts_classifier = False
            point_at_prototypes(self.tap.classifier, self.prototypes)

    def watching(self, stage: sb.Stage) -> AbstractContextManager[list[Call]]:
        """Note the recipe's calls of losses, if this batch needs its classification loss."""
        changes_it = self.loss is not None and (not self.is_added or self.space.nuisance)
        is_needed = stage == sb.Stage.TRAIN and (changes_it or not self.label_key)
        return self.loss_calls.watching() if is_needed else nullcontext([])

    def see(
        self,
        captured: Captured,
        calls: list[Call],
        predictions: Any,
        batch: Any,
        stage: sb.Stage,
        recipe_loss: Tensor,
    ) -> BatchOutputs:
        """Collect the batch's outputs and labels. The first call builds the loss."""
        embeddings, own_scores = self.tap.embeddings_and_scores(captured, predictions)
        scores = as_rows(own_scores, "predictions")
        found = classification_losses(calls, recipe_loss, captured.calls[0][1])
        self.classification = found[0] if len(found) == 1 else None
        # Without its weight, which would hide that it is a plain cross-entropy
        own_loss = found[0].value / found[0].weight if len(found) == 1 else recipe_loss
        if self.factors:
            self.factors.read_batch(batch, stage, self.splits[stage])
        is_first = not self.label_key
        if is_first:
            gradient = gradient_of(own_loss, own_scores)
            gradient = None if gradient is None else gradient.reshape(scores.shape)
            self._find_labels(batch, Evidence(scores, own_loss, gradient, captured.augmenters))
            objective.check_parts(self.options, self.task)
            self.takes_log = self.task.are_probabilities(scores) and not captured.margin_scales
        labels = labels_of(batch, self.label_key, self.task)
        logits = self.task.logits_of(scores) if self.takes_log else scores
        rows = origins(len(labels), len(embeddings), captured.augmenters)
        labels = labels[rows].to(scores.device)
        ids = ids_of(batch)
        ids = ids and [ids[row] for row in rows.tolist()]
        codes = []
        scale = self.options.cosine_scale or max(captured.margin_scales, default=None)
        self.logit_scale = scale or 1.0
        logits = self.logit_scale * logits
        if is_first:
            if "cosine_scale" in self.identity and self.record is None and not scale:
                self._refuse_bare_cosines(captured, logits, labels, own_loss)
            cells = [self.splits[stage].rows.get(name, {}) for name in ids or ()]
            names = discover.find_label_names(self.brain, as_shares(labels, logits.shape[1]), cells)
            self._build(embeddings, logits, labels, names)
        is_adjusted = self.space.nuisance and stage == sb.Stage.TRAIN
        self.nuisance_codes = self._nuisance_codes(batch, logits)[rows] if is_adjusted else None
        if self.layout:
            table = self.splits[stage].table(ids or [None] * len(labels))
            codes.append(layout_codes(self.layout, self.class_places[labels], table))
        if self.factors:
            codes.append(self.factors.codes()[rows].to(scores.device))
        all_codes = torch.cat(codes, dim=1) if codes else None
        loss_logits = logits
        if self.classification and not self.options.cosine_scale:  # the user's scale prevails
            loss_logits = self.classification.with_temperature(logits)
        return BatchOutputs(ids, labels, embeddings, logits, all_codes, loss_logits)

    def terms(self, seen: BatchOutputs, recipe_loss: Tensor, training: bool) -> dict[str, Tensor]:
        """Return the named terms that are added to the recipe's loss, or that replace it."""
        if self.loss is None:
            return {}
        self.loss.train(training)
        logits = seen.loss_logits
        weights = None
        codes = self.nuisance_codes
        if self.nuisance and codes is not None:
            logits = self.nuisance(logits, codes)
            weights = self.nuisance.clip_weights(seen.labels, codes)
        terms = self.named_terms(seen.embeddings, logits, seen.labels, seen.codes, weights)
        if training and "prototype" in terms:
            terms["prototype"] = self._warm_up() * terms["prototype"]
        self.is_added = "ce" in terms and len(terms) > 1
        if self.is_added:
            del terms["ce"]  # the recipe computes the cross-entropy
            if codes is not None:
                # With this, the recipe's cross-entropy becomes that of the adjusted logits.
                plain = self._cross_entropy(seen.loss_logits, seen.labels)
                adjusted = self._cross_entropy(logits, seen.labels)
                own = self.classification.value if self.classification else recipe_loss
                share = (own.float().mean() / plain).detach().nan_to_num().clamp(max=1)
                terms["nuisance"] = share * (adjusted - plain)  # a recipe may average over classes
        return terms

    def total(self, seen: BatchOutputs, recipe_loss: Tensor, ours: Tensor) -> Tensor:
        """The recipe's loss with `ours` added, or in the place of its classification loss."""
        if self.is_added:
            return recipe_loss + ours
        if self.classification:
            self._refuse_left_out_clips(seen, self.classification)
            return recipe_loss - self.classification.value + self.classification.weight * ours
        self.is_plain = self.is_plain or is_cross_entropy(
            recipe_loss, self.task, seen.logits, seen.labels, tolerance=1e-4
        )
        if not self.is_plain:
            raise InputError(
                "The swap can't tell which part of the recipe's loss to replace. It needs exactly "
                f"one call of compute_cost, or of a cross-entropy, on what {self.tap.name!r} "
                "gives. Make it so, or use an objective that is added, such as prototypes."
            )
        return ours

    def describe(self) -> list[str]:
        """What the swap has found in the recipe, and what it has chosen."""
        assert self.record
        own = f"the recipe's {self.classification.name if self.classification else 'loss'}"
        change = f"{self.options.objective} {'is added to' if self.is_added else 'replaces'} {own}"
        return [
            f"{f'{own} is only watched' if self.loss is None else change}. The embedding is the "
            f"{self.dim} inputs of {self.tap.name!r}, and the labels are {self.label_key!r} "
            f"({self.task.name} a clip; classes: {len(self.task.names)})",
            *self.record.choices(self.options),
        ]

    def _warm_up(self) -> float:
        """The share of the pull that this training batch gets."""
        # A recipe with an update of its own may not count its steps.
        self.batches = max(self.batches, self.brain.optimizer_step) + 1
        return min(1, self.batches / _WARM_UP) if self.warms_up else 1

    def _cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.task.cross_entropy(logits, as_shares(labels, logits.shape[1])).mean()

    def _nuisance_codes(self, batch: Any, logits: Tensor) -> Tensor:
        """The codes of a training batch, on the CPU. The first call fits the nuisance."""
        train = self.splits[sb.Stage.TRAIN]
        if self.nuisance is None:
            columns = next(iter(train.rows.values()), {})
            self.space.nuisance = with_their_commas(self.space.nuisance, columns)
            self.nuisance = fit_nuisance(self.space, train, self.label_key, self.task)
            self.nuisance.to(logits.device)
        rows = [train.with_columns(item) for item in items_of(batch)]
        return FactorTable.of_items(rows).codes(self.nuisance.factors)

    def _find_labels(self, batch: Any, seen: Evidence) -> None:
        record = self.record
        key = self.options.label_key
        if record:
            if key not in (None, record.label_key):
                raise InputError(f"This run was started with the label_key {record.label_key!r}.")
            self.label_key = record.label_key
            self.task = type(record.task)(numbered(seen.scores.shape[1]))
            return
        self.label_key, self.task = find_labels(batch, seen, key, self.options.objective != NONE)

    def _refuse_left_out_clips(self, seen: BatchOutputs, own: Classification) -> None:
        """A clip that the classifier is sure of has no gradient either, but it has no loss."""
        shares = as_shares(seen.labels, seen.logits.shape[1])
        has_loss = self.task.cross_entropy(seen.loss_logits.detach(), shares) > _SMALL_LOSS
        if own.weight and (has_loss & ~own.trains_clip).any():
            raise InputError(
                f"The recipe's {own.name} leaves some clips out, and {self.options.objective} "
                "would train on them. Put that loss in compute_objectives yourself."
            )

    def _refuse_bare_cosines(
        self, captured: Captured, logits: Tensor, labels: Tensor, recipe_loss: Tensor
    ) -> None:
        is_plain = is_cross_entropy(recipe_loss, self.task, logits, labels)
        if not is_plain and self.tap.gives_cosines(captured, logits):
            raise InputError(
                f"The module {self.tap.name!r} gives cosines, and the swap can't see how the "
                f"recipe's loss scales them. Set {discover.option('cosine_scale')}; 30 is usual."
            )

    def _build(self, embeddings: Tensor, logits: Tensor, labels: Tensor, names: list[str]) -> None:
        options, device = self.options, embeddings.device
        shape = Shape(self.task, embeddings.shape[1], names)
        self.own_parts.to(device)
        self.dim = shape.dim
        if self.record is None:
            start = digest(labels.tolist(), embeddings.tolist(), logits[0].tolist())
            self.record = on_main(lambda: self._make_record(shape, start, embeddings))
        record = self.record
        record.num_classes = shape.num_classes
        record.labels = record.labels or names
        if self.factors:
            self.factors.factors = [factor for factor, _ in spans(record.factors)]
        self.layout = layout_of(record.factors)
        if self.layout:
            self.class_places = class_codes(self.layout, record.names).to(device)
        shape = shape.with_factors(record.factors)
        if options.objective != NONE:
            self.loss = objective.make_loss(options, shape, record.prototypes, record.strength)
            self.loss.to(device)
            if self.recovered:
                self.loss.load_state_dict(self.recovered)
            self.named_terms = wrapped(_Terms(self.loss), str(device), False)
            self.prototypes = self._class_rows(self.loss, shape)
        self.starts_classifier = options.has_default_pull and not self.brain.optimizer_step

    def _class_rows(self, loss: nn.Module, shape: Shape) -> Tensor | None:
        rows = fixed_prototypes(loss, shape.num_classes, shape.factor_dim, self.brain.device)
        if rows is not None and rows.shape[1] != shape.dim:
            raise InputError(f"Set your prototypes' dim to the embedding size, {shape.dim}.")
        return rows

    def _make_record(self, shape: Shape, first_batch: str, embeddings: Tensor) -> SwapRecord:
        options = self.options
        record = SwapRecord(
            identity=self.identity,
            label_key=self.label_key,
            first_batch=first_batch,
            num_classes=shape.num_classes,
            task_name=shape.task.name,
            labels=list(shape.names),
        )
        train = self.splits[sb.Stage.TRAIN]
        progress = not self.brain.noprogressbar
        layout = []
        if self.space.layout is not None:
            layout = read_layout(options.layout, record.labels, shape.num_classes, train)
        if self.factors:
            fitted = self.factors.fit_to(self.space, train, self.label_key, shape.task, progress)
            record.factors = fitted.factors
            record.usual_levels = [*fitted.usual_levels.values()]
        shape = shape.with_factors([*layout, *record.factors])
        rows = None
        if "codebook" in self.identity:
            rows = objective.make_codebook(options, shape)
        elif self.own_parts:
            rows = self._class_rows(objective.make_loss(options, shape, [], {}), shape)
            rows = None if rows is None else rows[:, shape.factor_dim :]
        if layout:
            scaled = None if options.scale is None else rows
            layout, strength = fitted_layout(layout, embeddings, scaled)
            record.factors = [*layout, *record.factors]
            record.strength = strength if options.factor_weight is None else {}
        if rows is not None:
            record.prototypes = rows.nan_to_num().tolist()
        record.save(self.brain)
        return record


@main_process_only
def _save(swapped: SwappedLoss, path: Path) -> None:
    torch.save(swapped.loss.state_dict() if swapped.loss else swapped.recovered, path)


def _recover(swapped: SwappedLoss, path: Path, end_of_epoch: bool) -> None:
    swapped.recovered = torch.load(path, map_location="cpu")
    if swapped.loss and swapped.recovered:
        swapped.loss.load_state_dict(swapped.recovered)
