"""A swap's `prototypes.json`, as earlier releases stored it.

| format | what differs |
| --- | --- |
| 1, 2 | It has no class names, and the pull is the paper's |
| 3 | The swap chose a length and a weight from the first batch, and marked no checkpoint |
"""

from pathlib import Path
from typing import Any

from speechbrain_protos.files import read_json, read_versioned

SWAP_FORMAT, HISTORY_FORMAT, LAUNCH_FORMAT, CODER_FORMAT = 4, 1, 1, 1
_FORMER_SETTINGS: dict[str, Any] = {
    "objective": "prototypes",
    "prototypes": None,
    "loss": None,
    "layout": None,
    "nuisance": [],
}


def read_swap_record(path: Path) -> dict[str, Any]:
    """Read a swap's record, in today's form."""
    remedy = "Restore it, or choose another output_folder."
    record: dict[str, Any] = read_versioned(path, dict, SWAP_FORMAT, remedy)
    if record["format"] >= 4:
        return record

    results = path.parents[1] / "protos/results.json"
    if "labels" not in record:
        record["labels"] = read_json(results)["data"]["labels"] if results.is_file() else []
    settings = _FORMER_SETTINGS | record.get("settings", {})
    weight = record.pop("weight", None)
    if weight is None and settings.get("weight") != "chosen":
        weight = settings.get("weight")

    # Today's record stores both weights, so the options need not be given again.
    factor_weight = settings.get("factor_weight")
    if factor_weight is None:
        factor_weight = 1.0 if weight is None else weight
    if weight is None and settings["objective"] != "opl":
        weight = "1/k"
    strength = {"weight": weight, "factor_weight": factor_weight}
    settings |= {name: None for name in ("scale", "weight") if settings.get(name) == "chosen"}
    if settings.get("scale") == 1:  # old records had 1 for a default scale too
        del settings["scale"]
    return record | {"settings": settings, "strength": strength, "marks_checkpoints": False}
