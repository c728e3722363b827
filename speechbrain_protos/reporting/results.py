"""`results.json` and `predictions.csv`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from speechbrain_protos import __version__
from speechbrain_protos.files import atomic_file, csv_line, write_json
from speechbrain_protos.migrations.results import RESULTS_FORMAT
from speechbrain_protos.scoring.scored import Scored


def write_results(folder: Path, results: dict[str, Any]) -> None:
    finite = json.loads(json.dumps(results), parse_constant=lambda _: None)  # JSON has no NaN
    stamp = {"format": RESULTS_FORMAT, "written_by": f"speechbrain-protos {__version__}"}
    write_json(folder / "results.json", stamp | finite)


def write_predictions(
    folder: Path,
    scored: Scored,
    ids: Sequence[object] = (),
    for_comparing: bool = False,
    **more: Sequence[object],
) -> None:
    """With a recipe's `ids`, each row also has its id and its group. `more` are columns."""
    if for_comparing and (errors := scored.pair_errors()) is not None:
        more["pair_error"] = errors.tolist()
    if scored.embedded is None or len(scored.embedded) == len(scored.clips):
        order = slice(None) if scored.embedded is None else scored.embedded.argsort().numpy()
        more |= {name: read[order].tolist() for name, (read, _) in scored.axes().items()}
    has_segments = any(clip.start or clip.end is not None for clip in scored.clips)
    columns = ["path", "label", "predicted", "probability", "correct"]
    columns += ["start", "end"] * has_segments + ["id", "group"] * bool(ids) + list(more)
    labels = scored.labels.tolist()
    guessed = zip(scored.clips, scored.guesses.tolist(), scored.confidence.tolist(), strict=True)
    with (
        atomic_file(folder / "predictions.csv") as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        file.write(csv_line(columns))
        for row, (clip, guess, probability) in enumerate(guessed):
            name = scored.names[guess]
            cells = [str(clip.path), clip.label, name, probability, int(guess == labels[row])]
            cells += [clip.start, clip.end] * has_segments + ([ids[row], clip.group] if ids else [])
            file.write(csv_line([*cells, *(column[row] for column in more.values())]))
