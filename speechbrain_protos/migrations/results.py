"""The format numbers of what commands write for users to read.

In format 1, `results.json` did not name its task, and `ci_low` and `ci_high` were always the
accuracy's. Now they are the main score's.
"""

from typing import Any

from speechbrain_protos.migrations.models import former_task

SCORES = "scores.json"  # the part of results.json that may be shared
RESULTS_FORMAT = 2  # of both
COMPARISON_FORMAT = 1  # comparison.csv and runs.csv
EXPLANATION_FORMAT = 1  # what `explain` writes
EMBEDDINGS_FORMAT = 1  # what `embed` writes


def task_name_in(results: dict[str, Any]) -> str:
    return results.get("task") or former_task("map" in results["test"])
