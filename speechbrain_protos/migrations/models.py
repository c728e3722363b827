"""Model folders of earlier releases. Nothing here imports torch: tensors are only passed through.

1. The first release.
2. Adds the input policy, `hearing`, and a temperature for every head.
3. Adds the detector.
4. Detection may report overlapping sounds, and out-of-distribution scores have a floor. The sums
   that `teach` needs lie beside the folder, and the detector's have the form of a ridge model's.
   A model may be multi-label. `hearing` becomes `input_policy`, and its keys are renamed.
5. It names its task. A ridge model's sums say what was subtracted from their vectors. It has
   digests of its training data, and a nuisance's values lie beside it. Its targets may be numbers.
   The rejection's `distances` become `ood_scores`.

Exported folders:

1. The first.
2. It may be multi-label, and its detection may report overlapping sounds. It has `input_policy`
   too, and `hear` becomes `encode`.
3. It changes as a model does in format 5.
"""

import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

MODEL_FORMAT, EXPORT_FORMAT = 5, 3
VALUES_FORMAT = 1  # of a nuisance's values, beside either

_POLICY_KEYS = {
    "least": "min_input",
    "longest": "longest_sound",
    "shortest": "shortest_sound",
    "untouched": "max_untrimmed",
    "steady": "has_steady_class",
    "noise": "has_noise_class",
}


def upgraded_description(content: dict[str, Any]) -> dict[str, Any]:
    """The content of any release's `model.json`, as this release would have written it."""
    if content["format"] == 1:  # format 1 kept only the training clips' median length
        typical = content["window_seconds"]
        hearing = {"least": typical, "longest": 2 * typical, "untouched": 1.75 * typical}
        content = content | {"hearing": hearing}
    if content["format"] == 3:
        content = content | {"detector_sums_sha256": content.get("equations_sha256", "")}
    if content["format"] <= 3:
        content = _with_input_policy(content)
    return _with_ood_scores(_with_task(content)) | {"format": MODEL_FORMAT}


def upgraded_export(content: dict[str, Any]) -> dict[str, Any]:
    """The content of any release's `export.json`, as this release would have written it."""
    if content["format"] == 1:
        graphs = [g | {"max_samples": g.get("most_samples")} for g in content["hear"]]
        content = _with_input_policy(content) | {"encode": graphs}
    return _with_ood_scores(_with_task(content)) | {"format": EXPORT_FORMAT}


def _with_task(content: dict[str, Any]) -> dict[str, Any]:
    return {"task_name": former_task(bool(content.get("thresholds")))} | content


def _with_ood_scores(content: dict[str, Any]) -> dict[str, Any]:
    scores = content["rejection"].get("distances", [])
    return content | {"rejection": {"ood_scores": scores, **content["rejection"]}}


def former_task(multi_label: bool) -> str:
    return "several labels" if multi_label else "one label"


def _with_input_policy(content: dict[str, Any]) -> dict[str, Any]:
    policy = {_POLICY_KEYS.get(key, key): value for key, value in content["hearing"].items()}
    return content | {"input_policy": policy}


def upgraded_weights(weights: dict[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Format 1 had a temperature only for LVQ, and before format 4 no score had a floor."""
    like = weights["prototypes"]
    added = {"head.temperature": like.new_ones(())}
    if "novelty.mean" in weights:
        added["novelty.floors"] = like.new_full((2,), -math.inf)
    if "detector.weight" in weights:  # old detectors did not normalise or detect overlaps
        added["detector.length_power"] = like.new_zeros(())
        added["detector.overlap_weight"] = like.new_zeros(len(weights["detector.weight"]), 1)
    return added | weights


def upgraded_sums(stored: dict[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Format 3 kept a detector's sums as equations, `rows @ weight ≈ targets`."""
    if "targets" not in stored:
        return stored
    rows, targets = stored["rows"].double(), stored["targets"].double()
    totals = rows.new_zeros(1 + targets.shape[1], rows.shape[1])  # the first is of overlaps
    totals[1:] = targets.T @ rows
    return {"root": rows, "totals": totals, "counts": totals[:, -1] / 10}  # the bias input was 10
