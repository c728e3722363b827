"""A swap's `prototypes.json`, as earlier releases stored it.

| format | what differs |
| --- | --- |
| 1, 2 | It has no class names, and the pull is the paper's |
| 3 | The swap chose a length and a weight from the first batch, and marked no checkpoint |
| 4 | It names no task, `identity` is `settings`, and its last validation has guesses, not scores |
"""

from pathlib import Path
from typing import Any

from speechbrain_protos.files import read_json, read_versioned
from speechbrain_protos.migrations.models import former_task

SWAP_FORMAT, HISTORY_FORMAT, LAUNCH_FORMAT, CODER_FORMAT = 5, 1, 1, 1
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
    record.setdefault("task_name", former_task(record.get("multi_label", False)))
    if record["format"] == 4 and record.get("multi_label"):
        record["strength"] |= {"strength": 1.0}  # the default pull was as strong as for one label
    if record["format"] >= 4:
        return {"identity": record.get("settings")} | record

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
    return record | {"identity": settings, "strength": strength, "marks_checkpoints": False}


def upgraded_validation(columns: dict[str, Any]) -> dict[str, Any]:
    """The answers that a killed swap left of its last validation, in today's form."""
    if "scores" in columns:
        return columns
    scores = columns.pop("confidence")
    if "guesses" in columns:
        scores = scores[:, None].repeat(1, 2)
        scores[:, 0] = columns.pop("guesses")
    return columns | {"scores": scores}
