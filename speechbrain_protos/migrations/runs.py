"""The data of runs, as earlier releases stored it. `recipes.py` and `checkpoints.py` have the rest.

| run | what it lacks |
| --- | --- |
| 1 | Several settings, a temperature in its checkpoints, and validation that spares tiny classes |
| 2 | Its splits, and some columns of its data |
| 3 | Its defaults and its table of clips |
| 4 | A whole YAML file, and a checkpoint file for each module |
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from speechbrain_protos.files import read_json

RUN_FORMAT, RECIPE_FORMAT = 5, 3
CHECKPOINT_FORMAT, SPLITS_FORMAT, CLIPS_FORMAT, PREPARED_FORMAT = 1, 1, 2, 1

_GROUP_COLUMNS = ("group", "speaker", "speaker_id", "spk_id")


def had_official_splits(table: Mapping[str, Any]) -> bool:
    """A table of clips of format 1 does not say. ESC-50's folds are the ones that leak."""
    return table.get("official_splits", table["name"] == "ESC-50")


def former_readings(clips: list[Any]) -> Iterator[list[Any]]:
    """Yield the clips as each release that stored no table of them may have read them."""
    yield [replace(clip, split=None) for clip in clips]  # the Hub's split names
    yield [replace(clip, channel=None, overshoot=0.0) for clip in clips]  # Kaldi's channels
    yield [replace(clip, stated_seconds=None) for clip in clips]  # a null offset
    yield [replace(clip, group=_group_as_typed(clip)) for clip in clips]
    yield [_by_other_path_column(clip) for clip in clips]
    yield [_as_first_release(clip) for clip in clips]
    yield [_by_our_column_names(clip) for clip in clips]


def _group_as_typed(clip: Any) -> str | None:
    """Only letter case was ignored, and "NA" or "-" named a group."""
    cells = [clip.columns[name] for name in _GROUP_COLUMNS if clip.columns.get(name)]
    return cells[0].casefold() if cells else clip.group


def _by_our_column_names(clip: Any) -> Any:
    """A table with our names for its path and its label got no other column's speakers or folds."""
    has_group = any(clip.columns.get(name) for name in (*_GROUP_COLUMNS, "client_id"))
    return replace(
        clip,
        group=clip.group if has_group else None,
        split=clip.split if "split" in clip.columns else None,
        fold=clip.fold if "fold" in clip.columns else None,
    )


def _by_other_path_column(clip: Any) -> Any:
    """Read a clip as when any other path column took precedence over `file_name`."""
    name = clip.columns.get("file_name", "")
    others = [clip.columns[k] for k in ("path", "wav", "file", "filename") if clip.columns.get(k)]
    if not (name and others):
        return clip
    return replace(clip, path=clip.path.parents[len(Path(name).parts) - 1] / others[0])


def _as_first_release(clip: Any) -> Any:
    """Without the speakers and times under other names, which that release did not read."""
    has_group = any(clip.columns.get(name) for name in _GROUP_COLUMNS)
    return replace(
        _by_our_column_names(clip) if "path" in clip.columns else clip,
        group=clip.group if has_group or not clip.columns else None,
        start=clip.start if "start" in clip.columns else 0.0,
        end=clip.end if "end" in clip.columns or clip.in_samples else None,
        stated_seconds=None,
    )


def split_options(folder: Path) -> dict[str, Any]:
    """With these, `make_splits` repeats the splits of a run that did not store them."""
    return {"spare_tiny_classes": read_json(folder / "run.json")["format"] > 1}
