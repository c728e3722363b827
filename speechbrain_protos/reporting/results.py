"""`results.json` and `predictions.csv`."""

import json
from pathlib import Path
from typing import Any

from speechbrain_protos import __version__
from speechbrain_protos.corpora.attributes import attribute_names
from speechbrain_protos.files import atomic_file, csv_line, write_json
from speechbrain_protos.migrations.results import RESULTS_FORMAT, task_name_in
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.tasks import TASKS
from speechbrain_protos.tasks.base import Task


def write_results(folder: Path, results: dict[str, Any], name: str = "results.json") -> None:
    finite = json.loads(json.dumps(results), parse_constant=lambda _: None)  # JSON has no NaN
    stamp = {"format": RESULTS_FORMAT, "written_by": f"speechbrain-protos {__version__}"}
    write_json(folder / name, stamp | finite)


def task_in(results: dict[str, Any]) -> Task:
    """For the names of the scores, in any release's results."""
    return TASKS[task_name_in(results)]()


def write_predictions(folder: Path, scored: Answers, for_comparing: bool = False) -> None:
    """With a recipe's IDs, a row also has its id and its group. The manifest's columns follow."""
    verdicts = scored.verdicts()
    more = scored.columns(for_comparing)
    ids = scored.ids
    has_segments = any(clip.start or clip.end is not None for clip in scored.clips)
    columns = ["path", *verdicts]
    columns += ["start", "end"] if has_segments else []
    columns += ["id", "group"] if ids else []
    columns += more
    carried = attribute_names(scored.clips)
    columns += [f"manifest_{name}" if name in columns else name for name in carried]
    with (
        atomic_file(folder / "predictions.csv") as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        file.write(csv_line(columns))
        for row, clip in enumerate(scored.clips):
            cells = [str(clip.path), *(column[row] for column in verdicts.values())]
            cells += [clip.start, clip.end] if has_segments else []
            cells += [ids[row], clip.group] if ids else []
            cells += [column[row] for column in more.values()]
            file.write(csv_line([*cells, *map(clip.columns.get, carried)]))
