"""What a swap fixed at its first batch, kept beside the recipe's checkpoints."""

from typing import Any

import speechbrain as sb
import yaml
from pydantic import BaseModel

from speechbrain_protos.errors import InputError, differences
from speechbrain_protos.factors.coding import Factor
from speechbrain_protos.files import read_versioned, write_json, write_text
from speechbrain_protos.swap.discover import run_folder, save_folder
from speechbrain_protos.swap.options import NONE, SwapOptions

SWAP_FORMAT = 2
RECORD = "prototypes.json"


class Record(BaseModel):
    format: int = SWAP_FORMAT
    settings: dict[str, Any]
    label_key: str
    first_batch: str | None = None  # a digest, which shows whether two runs started alike
    factors: list[Factor] = []
    usual_levels: list[list[int]] = []  # for each factor, each class's commonest level in training
    prototypes: list[list[float]] = []

    def save(self, brain: sb.Brain) -> None:
        write_json(save_folder(brain) / RECORD, self.model_dump())


def stored_record(brain: sb.Brain, settings: dict[str, Any]) -> Record | None:
    """The record of the run that is being resumed, if one is. Other settings are refused."""
    if brain.checkpointer is None or not brain.checkpointer.list_checkpoints():
        return None
    if not (path := save_folder(brain) / RECORD).exists():
        if settings["objective"] == NONE:
            return None
        raise InputError(
            f"{path.parent} holds checkpoints that were trained without the swap, and the recipe "
            "would resume from them. Choose another output_folder."
        )
    remedy = "Restore it, or choose another output_folder."
    record = read_versioned(path, Record, SWAP_FORMAT, remedy)
    before = {"objective": "prototypes"} | record.settings  # the only one in format 1
    if changes := differences(before, settings):
        raise InputError(
            "This run was started with other swap settings. Choose another output_folder, or "
            f"restore these:{changes}"
        )
    return record


def note_in_hyperparams(brain: sb.Brain, options: SwapOptions) -> None:
    """Add the swap to SpeechBrain's copy of the hyperparameters, so that it repeats the run."""
    path = run_folder(brain) / "hyperparams.yaml"
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    if text.startswith("# Generated") and "PrototypeSwap" not in text:
        arguments = yaml.safe_dump(options.given(), default_flow_style=True, sort_keys=False)
        entry = f"prototype_swap: !new:speechbrain_protos.PrototypeSwap {arguments}"
        write_text(path, f"{text}\n# Added by speechbrain-protos swap\n{entry}")
