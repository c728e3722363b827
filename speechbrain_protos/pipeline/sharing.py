"""What may leave a run's folder. All that is not listed here stays private."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from speechbrain_protos.audit.cautions import cautions_to_share
from speechbrain_protos.files import write_text
from speechbrain_protos.migrations.results import SCORES
from speechbrain_protos.tasks import TASKS

_SHARED_FILES = ("model/", "recipe/", SCORES)
_HEADING = "# speechbrain-protos: only these are shared. The rest may name or hold your recordings."

# The keys of results.json that hold only numbers, and the names of classes, factors and columns
_SHARED_RESULTS = (
    *("task", "objective", "encoder", "tiny", "seed", "epoch", "stage"),
    *("test", "valid", "classes", "targets", "test_stage", "history", "robustness"),
    *("axes", "groups", "factors", "explanation", "nuisance", "pairings"),
    *(f"train_{task.main}" for task in TASKS.values()),
)
_SHARED_OF_DATA = ("labels", "train", "valid", "test", "test_fold")


def shared_scores(results: Mapping[str, Any]) -> dict[str, Any]:
    """The part of `results.json` that goes into `scores.json` and the model card."""
    scores = {key: results[key] for key in _SHARED_RESULTS if key in results}
    scores["data"] = {
        key: value for key, value in results["data"].items() if key in _SHARED_OF_DATA
    }
    return scores | {"cautions": cautions_to_share(results)}


def limit_git(run: Path, results: str = "") -> None:
    """Have git ignore all in a run's folder but the shared files, of its sub-folder `results`."""
    path = run / ".gitignore"
    before = path.read_text(encoding="utf-8") if path.exists() else ""
    if _HEADING in before:
        return
    lines = [_HEADING, "/*", "!/.gitignore"]
    inside = f"/{results}" if results else ""
    if results:
        lines += [f"!{inside}/", f"{inside}/*"]
    lines += [*(f"!{inside}/{name}" for name in _SHARED_FILES), "__pycache__/"]
    write_text(path, "\n".join([*lines, before]))  # the user's own rules come last, and so prevail
