"""Each clip's value of each factor: from a manifest column, or measured and cached."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from joblib.externals.loky import ProcessPoolExecutor
from tqdm import tqdm

from speechbrain_protos.audio import SAMPLE_RATE, load_audio
from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.table import column_name, parse_number
from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.factors.coding import Value
from speechbrain_protos.factors.measures import BUILT_IN, Measure, built_in_measures, measure_all
from speechbrain_protos.files import code_digest, digest, is_written, read_json, write_json
from speechbrain_protos.parallel import WORKERS, map_ahead
from speechbrain_protos.training.cache import CACHE_FORMAT
from speechbrain_protos.training.settings import Settings

_MISSING = {"", "na", "n/a", "nan", "null", "none", "-"}  # in a column of numbers


def built_in_factors(settings: Settings, clips: Sequence[Clip]) -> list[str]:
    """The factors that our own measures give: no column or user's measure has their name."""
    taken = {*settings.factor_measures, *clips[0].columns}
    return [name for name in dict.fromkeys(settings.factors) if name in set(BUILT_IN) - taken]


def factor_values(settings: Settings, clips: Sequence[Clip]) -> dict[str, list[Value]]:
    """The values by factor, with the built-in ones first."""
    ours = built_in_measures(settings.fit_pitch_range)
    measures = {name: ours[name] for name in built_in_factors(settings, clips)}
    columns = {}
    for name in settings.factors:
        if name in settings.factor_measures:
            measures[name] = settings.factor_measures[name]
        elif name and column_name(name) in clips[0].columns:
            columns[name] = _column(clips, column_name(name))
        elif name not in measures:
            raise unknown_name(
                "factor", name, [*ours, *settings.factor_measures, *clips[0].columns]
            )
    if not measures and not columns:
        raise InputError("Name at least one factor with --factors.")
    folder = settings.cache_folder / "factors"
    return _measured(clips, measures, folder, progress=not settings.noprogressbar) | columns


def _column(clips: Sequence[Clip], column: str) -> list[Value]:
    """Numbers, or categories if most cells are not numbers."""
    cells = [clip.columns.get(column, "") for clip in clips]
    numbers: list[Value] = []
    words = []
    for clip, cell in zip(clips, cells, strict=True):
        try:
            numbers.append(None if cell.casefold() in _MISSING else parse_number(cell))
        except ValueError:
            words.append(f"{clip.row}: {cell!r}")
    if not words:
        return numbers
    if len(words) < sum(number is not None for number in numbers):
        raise InputError(
            f"{words[0]} is not a number, but most of the column {column} is. Mend the cell, or "
            "leave it empty."
        )
    return [cell or None for cell in cells]


def _measured(
    clips: Sequence[Clip], measures: Mapping[str, Measure], folder: Path, progress: bool
) -> dict[str, list[Value]]:
    if not measures:
        return {}
    folder /= digest(CACHE_FORMAT, {name: code_digest(code) for name, code in measures.items()})
    paths = [folder / f"{digest(clip.audio_id)}.json" for clip in clips]
    missing = {p: c for p, c in zip(paths, clips, strict=True) if not is_written(p)}
    if missing:
        # These are the samples as they were recorded: nothing has normalised their gain.
        samples = (load_audio(clip.path, clip.start, clip.end).numpy() for clip in missing.values())
        work = partial(measure_all, measures, sample_rate=SAMPLE_RATE)
        # Praat holds the GIL, so this takes processes; they pay off only past a few dozen clips.
        results = map_ahead(work, samples, WORKERS if len(missing) > 50 else 0, ProcessPoolExecutor)
        bar = tqdm(results, "Measuring factors", len(missing), unit="clip", disable=not progress)
        for path, values in zip(missing, bar, strict=True):
            write_json(path, {n: v if math.isfinite(v) else None for n, v in values.items()})
    stored = [read_json(path) for path in paths]
    return {name: [values[name] for values in stored] for name in measures}
