"""Label Studio's exports: CSV, JSON-MIN and JSON, with choices or with labelled regions."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from speechbrain_protos.errors import InputError

if TYPE_CHECKING:
    from speechbrain_protos.corpora.table import Row

_SERVED = re.compile(r"(https?://[^/]+)?/data/(local-files/?\?d=|(?=upload/))")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def as_flat_task(entry: dict[str, Any], place: str) -> dict[str, Any]:
    """A task of the full JSON export, as JSON-MIN has it. Any other entry stays as it is."""
    if not (isinstance(entry.get("data"), dict) and isinstance(entry.get("annotations"), list)):
        return entry
    try:
        done = [one["result"] for one in entry["annotations"] if not one.get("was_cancelled")]
        values = [result.get("value", {}) for results in done for result in results]
    except (AttributeError, KeyError, TypeError):
        raise InputError(f"{place} is not a task as Label Studio exports it.") from None
    if len(done) != 1:
        raise InputError(f"{place} has {len(done)} annotations. Export tasks that have one each.")
    regions = [value for value in values if "start" in value and "labels" in value]
    choices = [choice for value in values for choice in value.get("choices", ())]
    return entry["data"] | {"label": regions or choices}


def has_regions(cell: str) -> bool:
    return cell.startswith("[{") and '"start"' in cell


def row_for_each_region(rows: Sequence["Row"], label: str) -> list["Row"]:
    """A task with no region keeps its one row, with no times."""
    expanded = []
    for place, cells in rows:
        text = cells.get(label, "")
        if text in ("", "[]"):
            expanded.append((place, cells | {"start": "", "end": "", label: ""}))
            continue
        for number, region in enumerate(_regions(text, place), start=1):
            times = {key: str(region[key]) for key in ("start", "end")}
            names = json.dumps(region["labels"], ensure_ascii=False)
            expanded.append((f"{place}, region {number}", cells | times | {label: names}))
    return expanded


def local_names(name: str) -> list[str]:
    """What a file that Label Studio served may be called here.

    >>> local_names("/data/upload/3/0a1b2c3d-dog%201.wav")
    ['upload/3/0a1b2c3d-dog 1.wav', '0a1b2c3d-dog 1.wav', 'dog 1.wav']
    """
    served = _SERVED.match(name)
    if not served:
        return []
    path = unquote(name[served.end() :])
    file = path.rpartition("/")[2]
    return [path, file, _UPLOAD_PREFIX.sub("", file)] if path.startswith("upload/") else [path]


def _regions(text: str, place: str) -> list[dict[str, Any]]:
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        regions = json.loads(text)
        if all({"start", "end", "labels"} <= region.keys() for region in regions):
            return regions
    raise InputError(f"{place}: as in other rows, each region needs a start, an end and labels.")
