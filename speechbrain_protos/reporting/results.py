"""`results.json`, `predictions.csv` and `labels_to_check.csv`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from speechbrain_protos import __version__
from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.attributes import attribute_names
from speechbrain_protos.files import atomic_file, csv_line, write_csv, write_json
from speechbrain_protos.migrations.results import RESULTS_FORMAT
from speechbrain_protos.scoring.scored import Scored


class Doubt(NamedTuple):
    """A clip whose label may be wrong, since it sounds more like another class."""

    clip: Clip
    split: str
    sounds_like: str  # the likeliest of the other classes
    doubt: float  # that class's score less the label's, where scores run from about 0 to 1

    @property
    def is_doubted(self) -> bool:
        return self.doubt > 0.1


def write_doubts(folder: Path, doubts: Sequence[Doubt]) -> None:
    rows = (
        {"path": str(clip.path), "start": clip.start, "end": clip.end, "label": clip.label}
        | {"sounds_like": sounds_like, "doubt": doubt, "split": split}
        for clip, split, sounds_like, doubt in doubts
    )
    write_csv(folder / "labels_to_check.csv", rows)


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
    """With a recipe's `ids`, each row also has its id and its group. `more` are columns.

    The manifest's own columns come last.
    """
    more |= scored.columns(for_comparing)
    has_segments = any(clip.start or clip.end is not None for clip in scored.clips)
    columns = ["path", "label", "predicted", "probability", "correct"]
    columns += ["start", "end"] if has_segments else []
    columns += ["id", "group"] if ids else []
    columns += more
    carried = attribute_names(scored.clips)
    columns += [f"manifest_{name}" if name in columns else name for name in carried]
    guessed = zip(scored.clips, scored.answers(), scored.correct.tolist(), strict=True)
    with (
        atomic_file(folder / "predictions.csv") as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        file.write(csv_line(columns))
        for row, (clip, answer, is_correct) in enumerate(guessed):
            cells = [str(clip.path), clip.label, *answer, int(is_correct)]
            cells += [clip.start, clip.end] if has_segments else []
            cells += [ids[row], clip.group] if ids else []
            cells += [column[row] for column in more.values()]
            file.write(csv_line([*cells, *map(clip.columns.get, carried)]))
