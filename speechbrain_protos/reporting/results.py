"""`results.json` and `predictions.csv`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from speechbrain_protos import __version__
from speechbrain_protos.analysis.answers import Answers
from speechbrain_protos.files import atomic_file, csv_line, write_json

RESULTS_FORMAT = 1


def write_results(folder: Path, results: dict[str, Any]) -> None:
    finite = json.loads(json.dumps(results), parse_constant=lambda _: None)  # JSON has no NaN
    stamp = {"format": RESULTS_FORMAT, "written_by": f"speechbrain-protos {__version__}"}
    write_json(folder / "results.json", stamp | finite)


def write_predictions(folder: Path, answers: Answers, ids: Sequence[object] = ()) -> None:
    """With a recipe's `ids`, each row also has its id and its speaker or group."""
    has_segments = any(clip.start or clip.end is not None for clip in answers.clips)
    columns = ["path", "label", "predicted", "probability", "correct"]
    columns += ["start", "end"] * has_segments + ["id", "group"] * bool(ids)
    labels = answers.labels.tolist()
    guessed = zip(answers.clips, answers.guesses.tolist(), answers.confidence.tolist(), strict=True)
    with (
        atomic_file(folder / "predictions.csv") as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        file.write(csv_line(columns))
        for row, (clip, guess, probability) in enumerate(guessed):
            name = answers.names[guess]
            cells = [str(clip.path), clip.label, name, probability, int(guess == labels[row])]
            cells += [clip.start, clip.end] * has_segments + ([ids[row], clip.group] if ids else [])
            file.write(csv_line(cells))
