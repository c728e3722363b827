"""Marked spans of recordings, such as true events and negatives, checked against their files."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from speechbrain_protos.audio import duration
from speechbrain_protos.corpora.audio_folder import read_any_layout
from speechbrain_protos.corpora.cells import folded
from speechbrain_protos.corpora.labels import (
    labels_of_cells,
    without_eventless,
    without_unlabelled,
)
from speechbrain_protos.corpora.manifest import in_seconds
from speechbrain_protos.corpora.records import Clip
from speechbrain_protos.errors import InputError

_OVERSHOOT = 0.5  # seconds; a label that is dragged to the end of a recording may pass it


def read_events(
    source: Path,
    label_column: str = "label",
    data_root: Path | None = None,
    label_separator: str | None = None,
    classes: Collection[str] = (),
) -> dict[Path, list[Clip]]:
    """Each labelled recording's events. One whose label file is empty has none, and is listed.

    Each label in a cell gives an event, unless the whole cell is the name of one of `classes`.
    """
    listed = read_any_layout(source, label_column, data_root, one_class=True)
    corpus = without_unlabelled(without_eventless(listed))
    labels, _ = labels_of_cells(
        [c for c in corpus.clips if c.label not in classes], label_separator
    )
    events: dict[Path, list[Clip]] = {path: [] for path in corpus.reviewed}
    seen: dict[tuple, Clip] = {}
    for clip in corpus.accepted_clips():
        if clip.end is None and not clip.stated_seconds:
            raise InputError(
                f"{clip.where}: an event needs its times, in the columns start and end. To score "
                "whole clips, give them as DATA."
            )
        event = checked_span(clip)
        key = event.path, event.channel, event.start, event.end, folded(event.label)
        first = seen.setdefault(key, event)
        if first is not event:
            raise InputError(f"{clip.row} gives an event a second time, after {first.row}.")
        for label in labels.get(event.label, [event.label]):
            events.setdefault(event.path, []).append(replace(event, label=label))
    if not events:
        raise InputError(f"{source} labels no recording.")
    return events


def checked_span(clip: Clip) -> Clip:
    """The clip with both of its times in seconds, or an error if it is not inside its file."""
    clip, length = in_seconds(clip), duration(clip.path)
    end = length if clip.end is None else clip.end
    if not 0 <= clip.start < min(end, length) or end > length + _OVERSHOOT:
        raise InputError(
            f"{clip.where} lasts {length:g} s, so it has no span from {clip.start:g} to {end:g} s."
        )
    return replace(clip, end=min(end, length))
