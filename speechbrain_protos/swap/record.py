"""Resuming a swap: what it fixed at its first batch, and which checkpoints can be trusted."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import speechbrain as sb
from pydantic import BaseModel, ValidationError
from speechbrain.utils.checkpoints import Checkpoint

from speechbrain_protos.errors import InputError, some
from speechbrain_protos.factors.layout import describe_layout
from speechbrain_protos.files import write_json
from speechbrain_protos.migrations.results import SCORES
from speechbrain_protos.migrations.swaps import SWAP_FORMAT, read_swap_record
from speechbrain_protos.prototypes.by_name import describe_codebook
from speechbrain_protos.prototypes.classes import is_built_in, multiplier
from speechbrain_protos.runtime.factor_coding import Factor, layout_of, spans
from speechbrain_protos.swap.discover import (
    LAST_VALIDATION,
    results_folder,
    save_folder,
    say,
)
from speechbrain_protos.swap.options import NONE, SwapOptions
from speechbrain_protos.tasks import TASKS, numbered
from speechbrain_protos.tasks.classes import ClassTask
from speechbrain_protos.training.damage import damage_in, list_of_files, required_files

RECORD = "prototypes.json"
_MARK = "swapped"  # in the metadata of each checkpoint that was trained with the swap


class SwapRecord(BaseModel):
    """What the swap fixed at its first batch. It is stored beside the recipe's checkpoints."""

    format: int = SWAP_FORMAT
    identity: dict[str, Any]  # the options that must not change, as in a run's record
    label_key: str
    first_batch: str | None = None  # a digest, which shows whether two runs started alike
    strength: dict[str, Any] = {}  # loss weights, such as `factor_weight`, that the swap chose
    marks_checkpoints: bool = True
    factors: list[Factor] = []  # the layout's come first
    usual_levels: list[list[int]] = []  # for each factor, each class's commonest level in training
    num_classes: int = 0
    task_name: str
    labels: list[str] = []  # empty if the recipe gave no names
    prototypes: list[list[float]] = []  # in the order of the recipe's labels

    @property
    def names(self) -> list[str]:
        return self.labels or numbered(self.num_classes)

    @property
    def task(self) -> ClassTask:
        return TASKS[self.task_name](self.names).for_classes()

    def save(self, brain: sb.Brain) -> None:
        write_json(save_folder(brain) / RECORD, self.model_dump())

    def choices(self, options: SwapOptions) -> Iterator[str]:
        """Describe the choices that the swap made for the user."""
        layout = layout_of(self.factors)
        if layout:
            yield f"the layout has {describe_layout(layout)}"
        for axis, span in spans(layout, with_layout=True):
            if axis.is_axis:
                yield f"{axis.name} is {axis.mean:.4g} + {axis.std:.4g} × embedding[{span.start}]"
        if not self.prototypes:
            return
        if not self.labels:
            yield (
                "the recipe gives no class names, so the order is all that there is: label 0 gets "
                "the first prototype, and so on"
            )
        elif "codebook" not in self.identity:
            yield f"your prototypes go by the recipe's numbers for {some(self.labels, 50)}"
        elif not is_built_in(options.codebook):
            times = multiplier(options.codebook, options.scale, len(self.prototypes[0]))
            yield describe_codebook(options.codebook, self.labels, times)


def stored_record(brain: sb.Brain, objective: str) -> SwapRecord | None:
    """The record of the run that is being resumed, if one is."""
    latest = brain.checkpointer and brain.checkpointer.find_checkpoint()
    if not latest:
        return None
    path = save_folder(brain) / RECORD
    if not path.exists():
        if objective == NONE:
            return None
        raise InputError(
            f"{path.parent} holds checkpoints that were trained without the swap, and the recipe "
            "would resume from them. Choose another output_folder."
        )
    try:
        record = SwapRecord(**read_swap_record(path))
    except ValidationError:
        raise InputError(
            f"{path} is damaged. Restore it, or choose another output_folder."
        ) from None
    if (
        record.marks_checkpoints
        and record.identity["objective"] != NONE
        and _MARK not in latest.meta
    ):
        withdraw_results(brain)
        raise InputError(
            f"This run was swapped, and then trained on without the swap, in {latest.path}. Its "
            "earlier results no longer held, and are removed. Choose another output_folder."
        )
    return record


def mark_checkpoints(brain: sb.Brain) -> None:
    """Mark each checkpoint, so that a resumed swap can tell if the recipe trained without it."""
    if brain.checkpointer is None:
        return
    save = brain.checkpointer.save_checkpoint

    def save_marked(meta: Mapping[str, Any] = {}, *arguments: Any, **options: Any) -> Any:
        marked = {**meta, _MARK: True, **list_of_files(brain.checkpointer)}
        return save(marked, *arguments, **options)

    brain.checkpointer.save_checkpoint = save_marked


def withdraw_results(brain: sb.Brain) -> None:
    """Remove results that are out of date, since the model is being trained or tested again."""
    folder = results_folder(brain)
    for name in ("results.json", SCORES, "predictions.csv", "report.html", LAST_VALIDATION):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / "model", ignore_errors=True)


def ignore_torn_checkpoints(brain: sb.Brain) -> None:
    """Skip checkpoints that a kill left half written, which SpeechBrain would try to load."""
    checkpointer = brain.checkpointer
    if checkpointer is None:
        return
    list_all = checkpointer.list_checkpoints
    incomplete = set[Path]()
    earlier = {checkpoint.path for checkpoint in list_all()}

    def list_whole() -> list[Checkpoint]:
        # Check on every call, since the optimiser joins the recoverables only when training starts.
        found = list_all()
        for checkpoint in found:
            if checkpoint.path not in earlier - incomplete:
                continue
            damage = damage_in(checkpoint.path, False, required_files(checkpointer))
            if damage:
                incomplete.add(checkpoint.path)
                say(
                    brain, f"{checkpoint.path} was not saved whole, so it is passed over: {damage}."
                )
        return [checkpoint for checkpoint in found if checkpoint.path not in incomplete]

    checkpointer.list_checkpoints = list_whole
