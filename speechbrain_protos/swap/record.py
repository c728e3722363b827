"""Resuming a swap: what it fixed at its first batch, and which checkpoints can be trusted."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import speechbrain as sb
import torch
import yaml
from pydantic import BaseModel
from speechbrain.utils.checkpoints import Checkpoint, Checkpointer

from speechbrain_protos.errors import InputError, differences, some
from speechbrain_protos.factors.layout import describe_layout
from speechbrain_protos.files import read_versioned, write_json, write_text
from speechbrain_protos.model.objectives import Shape, multiplier
from speechbrain_protos.prototypes.by_name import describe_codebook
from speechbrain_protos.prototypes.classes import is_built_in
from speechbrain_protos.runtime.factors import Factor, layout_of, spans
from speechbrain_protos.swap.discover import numbered, run_folder, save_folder, say
from speechbrain_protos.swap.options import NONE, SwapOptions
from speechbrain_protos.swap.strength import Reach

SWAP_FORMAT = 3
TUNED_FROM = 3  # runs of earlier formats had the paper's strength
RECORD = "prototypes.json"


class Record(BaseModel):
    """Kept beside the recipe's checkpoints."""

    format: int = SWAP_FORMAT
    settings: dict[str, Any]
    label_key: str
    first_batch: str | None = None  # a digest, which shows whether two runs started alike
    reach: Reach | None = None
    weight: float | None = None  # if the swap chose it
    factors: list[Factor] = []  # a layout's first
    usual_levels: list[list[int]] = []  # for each factor, each class's commonest level in training
    num_classes: int = 0
    labels: list[str] = []  # empty if the recipe gave no names
    prototypes: list[list[float]] = []  # in the order of the recipe's labels

    @property
    def names(self) -> list[str]:
        return self.labels or numbered(self.num_classes)

    def save(self, brain: sb.Brain) -> None:
        write_json(save_folder(brain) / RECORD, self.model_dump())

    def choices(self, options: SwapOptions) -> Iterator[str]:
        """What the user has not said, and would need to know."""
        if self.weight and self.reach:
            chosen = self.reach.describe(self.weight, torch.tensor(self.prototypes))
            yield f"the strength was left to the swap, which chose {chosen}"
        if layout := layout_of(self.factors):
            yield f"the layout has {describe_layout(layout)}"
        for axis, span in spans(layout, with_layout=True):
            if axis.is_axis:
                yield f"{axis.name} is {axis.mean:.4g} + {axis.std:.4g} × embedding[{span.start}]"
        if not self.prototypes or self.format < TUNED_FROM:
            return
        if not self.labels:
            yield (
                "the recipe gives no class names, so the order is all that there is: label 0 gets "
                "the first prototype, and so on"
            )
        elif "codebook" not in self.settings:
            yield f"your prototypes go by the recipe's numbers for {some(self.labels, 50)}"
        elif not is_built_in(options.codebook):
            shape = Shape(self.num_classes, len(self.prototypes[0]))
            times = multiplier(shape, options.codebook, options.scale)
            yield describe_codebook(options.codebook, self.labels, times)

    def refuse_changes(self, settings: dict[str, Any]) -> None:
        unstored = {
            "objective": "prototypes",
            "prototypes": None,
            "loss": None,
            "layout": None,
        }  # in early formats
        if changes := differences(unstored | self.settings, settings):
            raise InputError(
                "This run was started with other swap settings. Choose another output_folder, or "
                f"restore these:{changes}"
            )


def stored_record(brain: sb.Brain, objective: str) -> Record | None:
    """The record of the run that is being resumed, if one is."""
    if brain.checkpointer is None or not brain.checkpointer.list_checkpoints():
        return None
    if (path := save_folder(brain) / RECORD).exists():
        remedy = "Restore it, or choose another output_folder."
        return read_versioned(path, Record, SWAP_FORMAT, remedy)
    if objective != NONE:
        raise InputError(
            f"{path.parent} holds checkpoints that were trained without the swap, and the recipe "
            "would resume from them. Choose another output_folder."
        )
    return None


def ignore_torn_checkpoints(brain: sb.Brain) -> None:
    """SpeechBrain saves in place, and would resume from a save that a kill cut short."""
    if (checkpointer := brain.checkpointer) is None:
        return
    list_all, torn = checkpointer.list_checkpoints, set[Path]()
    earlier = {checkpoint.path for checkpoint in list_all()}

    def list_whole() -> list[Checkpoint]:
        # Each time anew, since the optimiser joins the recoverables only when training starts.
        for checkpoint in (found := list_all()):
            if checkpoint.path in earlier - torn and _is_torn(checkpoint, checkpointer):
                torn.add(checkpoint.path)
                say(brain, f"{checkpoint.path} was not saved whole, so it is passed over.")
        return [checkpoint for checkpoint in found if checkpoint.path not in torn]

    checkpointer.list_checkpoints = list_whole


def _is_torn(checkpoint: Checkpoint, checkpointer: Checkpointer) -> bool:
    needed = {
        name
        for name in checkpointer.recoverables
        if not (checkpointer.allow_partial_load or checkpointer.optional_recoverables.get(name))
        and "dataloader" not in name  # SpeechBrain goes on without one
    }
    files = checkpoint.paramfiles
    return not (checkpoint.meta and needed <= files.keys()) or any(map(_is_cut, files.values()))


def _is_cut(path: Path) -> bool:
    """Small files are written at once, and torch's are zip archives, whose index comes last."""
    with path.open("rb") as file:
        return b"PK".startswith(file.read(2)) and not zipfile.is_zipfile(file)


def note_in_hyperparams(brain: sb.Brain, options: SwapOptions) -> None:
    """Add the swap to SpeechBrain's copy of the hyperparameters, so that it repeats the run."""
    path = run_folder(brain) / "hyperparams.yaml"
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    if text.startswith("# Generated") and "PrototypeSwap" not in text and options.flags():
        arguments = yaml.safe_dump(options.given(), default_flow_style=True, sort_keys=False)
        entry = f"prototype_swap: !new:speechbrain_protos.PrototypeSwap {arguments}"
        write_text(path, f"{text}\n# Added by speechbrain-protos swap\n{entry}")
