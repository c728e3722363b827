"""`results.json` and `predictions.csv`."""

import json
from pathlib import Path
from typing import Any

from speechbrain_protos import __version__
from speechbrain_protos.analysis.answers import Answers
from speechbrain_protos.files import write_csv, write_json

RESULTS_FORMAT = 1


def write_results(folder: Path, results: dict[str, Any]) -> None:
    finite = json.loads(json.dumps(results), parse_constant=lambda _: None)  # JSON has no NaN
    stamp = {"format": RESULTS_FORMAT, "written_by": f"speechbrain-protos {__version__}"}
    write_json(folder / "results.json", stamp | finite)


def write_predictions(folder: Path, answers: Answers) -> None:
    has_segments = any(clip.start or clip.end is not None for clip in answers.clips)
    guessed = zip(answers.clips, answers.guesses.tolist(), answers.confidence.tolist(), strict=True)
    rows = (
        {
            "path": str(clip.path),
            "label": clip.label,
            "predicted": answers.names[guess],
            "probability": probability,
            "correct": int(answers.names[guess] == clip.label),
            **({"start": clip.start, "end": clip.end} if has_segments else {}),
        }
        for clip, guess, probability in guessed
    )
    write_csv(folder / "predictions.csv", rows)
