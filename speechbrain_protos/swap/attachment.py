"""Attach a swap to one Brain by wrapping its public methods."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import speechbrain as sb
import torch
from speechbrain.utils.distributed import if_main_process
from speechbrain.utils.metric_stats import MetricStats
from speechbrain.utils.train_logger import TrainLogger
from torch import Tensor
from torch.nn.functional import cosine_similarity

from speechbrain_protos.data.cache_folder import drop_least_recently_used
from speechbrain_protos.errors import InputError
from speechbrain_protos.needs import ONE_LABEL
from speechbrain_protos.pipeline.sharing import limit_git
from speechbrain_protos.prototypes.shapes import as_shares
from speechbrain_protos.swap.collapse import CollapseCheck
from speechbrain_protos.swap.discover import (
    find_parts,
    hparam,
    log,
    option,
    results_folder,
    run_folder,
    say,
)
from speechbrain_protos.swap.loss import SwappedLoss
from speechbrain_protos.swap.model import outlook
from speechbrain_protos.swap.objective import cache_folder
from speechbrain_protos.swap.options import NONE, SwapOptions
from speechbrain_protos.swap.recipe import keep_recipe, note_in_hyperparams
from speechbrain_protos.swap.record import (
    ignore_torn_checkpoints,
    mark_checkpoints,
    withdraw_results,
)
from speechbrain_protos.swap.results import Results
from speechbrain_protos.swap.splits import RecipeSplit
from speechbrain_protos.swap.tally import BatchOutputs, Tally
from speechbrain_protos.training.progress import Epoch, copy_logged_stats, numbers

TRAIN, VALID, TEST = sb.Stage.TRAIN, sb.Stage.VALID, sb.Stage.TEST
_WRAPPED = (
    *("fit", "evaluate", "init_optimizers", "on_stage_start", "on_stage_end"),
    *("fit_batch", "compute_forward", "compute_objectives"),
)


class Refusal(SystemExit, InputError):
    """An `InputError` that, if uncaught, ends the user's script with one message."""

    def __init__(self, message: str):
        super().__init__(message)
        self.code = f"error: {message}"


@contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise Refusal(str(error)) from None


def refuse_run_options(brain: sb.Brain) -> None:
    """Refuse run options under which a copy of the classifier would run instead of it."""
    if getattr(brain, "jit", False):
        raise Refusal("The swap cannot see the embedding in a scripted model. Drop --jit.")
    if getattr(brain, "data_parallel_backend", False):
        raise Refusal(
            "The swap cannot see the embedding in a model's replicas. Drop "
            "--data_parallel_backend, and start the recipe with torchrun."
        )


class Attachment:
    def __init__(self, brain: sb.Brain, options: SwapOptions):
        ignore_torn_checkpoints(brain)
        mark_checkpoints(brain)
        self.brain = brain
        self.swapped = SwappedLoss(brain, options)
        self.options = self.swapped.options
        self.results = Results(self.swapped)
        if if_main_process() and hparam(brain, "output_folder"):
            limit_git(run_folder(brain), results_folder(brain).name)
        self.used = self.swapped.record is not None
        self.has_trained = False  # in this process
        self.counter: Any = None  # the recipe's epoch counter
        self.steps_before = 0
        self.collapse = CollapseCheck()
        self.tallies: dict[sb.Stage, Tally] = {}
        self.sums: dict[sb.Stage, tuple[int, dict[str, Tensor]]] = {}  # batch count, and sums
        self.unscored: set[sb.Stage] = set()
        self.has_described = self.has_tried_model = False
        self.logged: Epoch = {}  # what the recipe has given its train loggers, in this stage
        for train_logger in find_parts(brain, TrainLogger):
            copy_logged_stats(train_logger, self.logged)
        for name in _WRAPPED:
            original = getattr(brain, name)
            wrapper = functools.partial(refusing()(getattr(self, f"_{name}")), original)
            setattr(brain, name, functools.update_wrapper(wrapper, original))

    def _fit(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(("epoch_counter", "train_set", "valid_set"), args, strict=False)) | kwargs
        self.counter = given.get("epoch_counter")
        splits = self.swapped.splits
        splits[TRAIN], splits[VALID] = (
            RecipeSplit(given.get(k)) for k in ("train_set", "valid_set")
        )
        if if_main_process():
            note_in_hyperparams(self.brain, self.options)
            self.results.kept_recipe = keep_recipe(self.brain, self.options, splits[TRAIN])
        returned = original(*args, **kwargs)
        if not self.used and self.options.objective != NONE:
            raise InputError(
                "The swap never ran: Brain.fit trained nothing with it. To score a model as it is, "
                "use the objective none."
            )
        if if_main_process() and self.swapped.record:
            drop_least_recently_used(cache_folder(self.options))
            self.results.publish_validation()
        return returned

    def _evaluate(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.swapped.splits[TEST] = RecipeSplit(args[0] if args else kwargs.get("test_set"))
        return original(*args, **kwargs)

    def _init_optimizers(self, original: Callable[[], None]) -> None:
        original()
        self.swapped.join_optimizer()

    def _fit_batch(self, original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        loss = original(*args, **kwargs)
        if self.has_described and not self.has_tried_model and if_main_process():
            self.has_tried_model = True
            say(self.brain, outlook(self.swapped))
        return loss

    def _compute_forward(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.swapped.start_classifier()
        given = dict(zip(("batch", "stage"), args, strict=False)) | kwargs
        # Some recipes also call this by themselves, with a stage of their own.
        stage = given.get("stage")
        if self.swapped.factors and stage in self.swapped.splits:
            self.swapped.factors.read_batch(given["batch"], stage, self.swapped.splits[stage])
        return original(*args, **kwargs)

    def _compute_objectives(
        self,
        original: Callable[..., Tensor],
        predictions: Any,
        batch: Any,
        stage: sb.Stage,
        **more: Any,
    ) -> Tensor:
        swapped = self.swapped
        objective = self.options.objective
        swapped.tap.captured.margin_scales.clear()  # a margin before the loss is in the predictions
        with swapped.watching(stage) as calls:
            loss = original(predictions, batch, stage, **more)
        captured = swapped.tap.take()
        is_early = swapped.record is None and objective != NONE
        if stage != TRAIN and (is_early or len(captured.calls) != 1):
            self.unscored.add(stage)
            return loss
        seen = swapped.see(captured, calls, predictions, batch, stage, loss)
        terms = swapped.terms(seen, loss, training=stage == TRAIN)
        self._note(stage, seen, loss, terms)
        self.used |= objective == NONE
        if not self.has_described:
            self.has_described = True
            for line in swapped.describe():
                say(self.brain, line)
        if stage != TRAIN or not terms:  # schedulers and checkpoints use the recipe's loss
            return loss
        value = torch.stack(list(terms.values())).sum()
        if value.requires_grad:
            value.register_hook(self._note_gradient)
        return swapped.total(seen, loss, value)

    def _note_gradient(self, gradient: Tensor) -> None:
        self.used = self.has_trained = True

    @torch.no_grad()
    def _note(
        self, stage: sb.Stage, seen: BatchOutputs, loss: Tensor, terms: dict[str, Tensor]
    ) -> None:
        """Add the batch to the stage's sums, on the device, so that the step need not wait."""
        figures = {"recipe loss": loss.float().mean()}
        figures |= {f"{name} term": value for name, value in terms.items()}
        task, rows = self.swapped.task, self.swapped.prototypes
        shares = as_shares(seen.labels, len(task.names))
        if rows is not None:
            is_free = shares @ rows.isnan().float() > 0  # NaN means no target
            embeddings = seen.embeddings.masked_fill(is_free, 0)
            prototypes = (shares @ rows.nan_to_num()).masked_fill(is_free, 0)
            with_direction = prototypes.any(dim=1).sum().clamp(min=1)  # skip zero prototypes
            figures["cosine"] = cosine_similarity(embeddings, prototypes).sum() / with_direction
            figures["distance"] = (embeddings - prototypes).norm(dim=1).mean()
        scores = task.kept(task.probabilities(seen.logits))
        figures["accuracy"] = task.is_right(seen.labels, scores).float().mean()
        batches, sums = self.sums.get(stage, (0, {}))
        self.sums[stage] = batches + 1, {n: sums.get(n, 0) + value for n, value in figures.items()}
        if stage == TRAIN and ONE_LABEL in task.needs:  # the check knows no other chance level
            self.collapse.add(seen.embeddings, shares)
        if stage != TRAIN and if_main_process():
            self.tallies.setdefault(stage, Tally(task)).add(seen)

    def _on_stage_start(
        self, original: Callable[..., None], stage: sb.Stage, *args: Any, **kwargs: Any
    ) -> None:
        original(stage, *args, **kwargs)
        self.swapped.tap.take()
        self.steps_before = self.brain.step
        self.collapse = CollapseCheck()
        if stage != VALID and if_main_process():
            withdraw_results(self.brain)

    def _on_stage_end(
        self,
        original: Callable[..., None],
        stage: sb.Stage,
        stage_loss: float,
        epoch: int | None = None,
    ) -> None:
        (batches, sums) = self.sums.pop(stage, (0, {}))
        tally = self.tallies.pop(stage, None)
        if stage == TRAIN and self.brain.step > self.steps_before:
            self._require_effect(ran=bool(sums))
        means = {name: float(total) / batches for name, total in sums.items()}
        if stage == TRAIN and "accuracy" in means and self.options.objective != NONE:
            problem = self.collapse.problem(means["accuracy"])
            if problem:
                raise InputError(problem)
        if means:
            when = {"swap": stage.name.lower(), **({} if epoch is None else {"epoch": epoch})}
            log(
                self.brain,
                when | {name: mean for name, mean in means.items() if name != "accuracy"},
            )
        is_scored = bool(means) and stage not in self.unscored and if_main_process()
        if stage in self.unscored:
            self.unscored.remove(stage)
            log(
                self.brain,
                {"swap": f"no {stage.name.lower()} results, as some batches were not seen"},
            )
        if is_scored and stage != TEST:  # before the recipe saves the epoch's checkpoint
            self.results.note_epoch(epoch or 1, means, tally.columns() if tally else None)
        self.logged.clear()
        original(stage, stage_loss, epoch)
        if is_scored and tally:
            own = self._own_scores(stage, stage_loss)
            if stage == TEST:
                self.results.publish(tally.columns(), TEST, self._tested_epoch(), own)
            else:
                self.results.note_own_scores(epoch or 1, own)

    def _own_scores(self, stage: sb.Stage, loss: float) -> dict[str, float]:
        """What the recipe logged of a stage. If it logged nothing, the means of its metrics."""
        logged = self.logged.get(stage.name.lower()) or {
            name: metric.summarize("average")
            for name, metric in vars(self.brain).items()
            if type(metric) is MetricStats and metric.scores
        }
        return numbers({"loss": loss} | logged)

    def _tested_epoch(self) -> int | None:
        """Return the tested epoch. Loading a checkpoint also restores its epoch counter."""
        checkpointer = self.brain.checkpointer
        is_known = not checkpointer or any(
            part is self.counter for part in checkpointer.recoverables.values()
        )
        return getattr(self.counter, "current", None) if is_known else None

    def _require_effect(self, ran: bool) -> None:
        if not ran:
            raise InputError(
                "The swap never ran: this recipe trains without calling "
                "compute_objectives. Call PrototypeTerm where it computes its loss."
            )
        if not self.has_trained and self.options.objective != NONE:
            raise InputError(
                f"The objective {self.options.objective} never changed a weight: everything before "
                f"{self.swapped.tap.name!r} is frozen, or the recipe discards the loss. Set "
                f"{option('classifier')} to a module whose input is trained."
            )
