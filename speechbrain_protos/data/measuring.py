"""A run's factors. Each clip's values come from the manifest, or are measured and cached."""

import logging
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.cells import column_name
from speechbrain_protos.data.segments import Segment, samples_digest
from speechbrain_protos.data.store import Store
from speechbrain_protos.distributed import gather, progress_bar, rank_share, workers
from speechbrain_protos.encoders.prosody import READINGS
from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.factors.measures import Measure, built_in_measures, measure_all
from speechbrain_protos.factors.space import Space
from speechbrain_protos.factors.table import FactorTable
from speechbrain_protos.factors.vocabulary import SETS, VOCABULARY, expand_sets
from speechbrain_protos.own_code import measure_digest
from speechbrain_protos.parallel import map_ahead, processes
from speechbrain_protos.runtime.factor_coding import Value, varies

logger = logging.getLogger(__name__)


def built_in_factors(space: Space, clips: Sequence[Clip]) -> list[str]:
    """The factors that our own measures give: no column or user's measure has their name.

    Those that the prosody branch reads come first, since it fills the first dimensions.
    """
    user_names = _user_names(space, clips)
    names = [
        n for n in expand_sets(space.factors, user_names) if n in VOCABULARY.keys() - user_names
    ]
    return names if space.measured else sorted(names, key=lambda name: name not in READINGS)


def factor_values(
    space: Space, segments: Sequence[Segment], cache_folder: Path, progress: bool
) -> dict[str, list[Value]]:
    """The values by factor, with the built-in ones first."""
    measures, columns = factor_sources(space, [segment.clip for segment in segments])
    return _measured(segments, measures, cache_folder / "factors", progress) | columns


def factor_sources(
    space: Space, clips: Sequence[Clip]
) -> tuple[dict[str, Measure], dict[str, list[Value]]]:
    """The factors that must be measured, and the values of those that are the manifest's."""
    if not space.factors:
        return {}, {}
    ours = built_in_measures(space.fit_pitch_range, space.pitch_ceiling)
    measures = {name: ours[name] for name in built_in_factors(space, clips)}
    columns = {}
    user_names = _user_names(space, clips)
    for name in expand_sets(space.factors, user_names):
        is_column = bool(name) and column_name(name) in clips[0].columns
        if name in measures:
            continue
        if space.measured and (is_column or name in space.factor_measures):
            raise InputError(
                f"A named model measures its factors in every new recording, and {name!r} is not "
                "a built-in measure. Leave it out, or learn it with --objective joint."
            )
        if name in space.factor_measures:
            measures[name] = space.factor_measures[name]
        elif is_column:
            columns[name] = FactorTable.of_clips(clips).read(column_name(name))
        else:
            raise unknown_name("factor", name, [*SETS, *ours, *sorted(user_names)])
    return measures, columns


def usable_factors(space: Space, train: Mapping[str, list[Value]]) -> list[str]:
    """A named set may drop the factors that can't be measured, as long as one remains."""
    flat = [name for name in train if name not in space.factors and not varies(train[name])]
    if not 0 < len(flat) < len(train):
        return list(train)
    logger.info("Left out, as missing or constant in training: %s.", ", ".join(flat))
    return [name for name in train if name not in flat]


def _user_names(space: Space, clips: Sequence[Clip]) -> set[str]:
    return set() if space.measured else {*space.factor_measures, *clips[0].columns}


def _measured(
    segments: Sequence[Segment], measures: Mapping[str, Measure], folder: Path, progress: bool
) -> dict[str, list[Value]]:
    if not measures:
        return {}
    kind = [(name, measure_digest(code)) for name, code in measures.items()], samples_digest()
    store = Store(folder, kind)
    rows = dict[object, Any]()
    rank_segments = {segment.key: segment for segment in segments[rank_share()]}
    for key, size in zip(rank_segments, store.sizes(rank_segments), strict=True):
        rows[key] = store.get(key) if size else None
    missing = [segment for key, segment in rank_segments.items() if rows[key] is None]
    # These are the samples as they were recorded: nothing has normalised their gain.
    samples = (segment.load() for segment in missing)
    work = partial(measure_all, measures, sample_rate=SAMPLE_RATE)
    # Praat holds the GIL, so this takes processes; they pay off only past a few dozen clips.
    results = map_ahead(work, samples, workers() if len(missing) > 50 else 0, processes)
    with progress_bar("Measuring factors", len(missing), progress) as bar:
        for segment, values in zip(missing, results, strict=True):
            rows[segment.key] = np.array(list(values.values()))
            store.put(segment.key, rows[segment.key])
            bar.update()
    rows = {key: row for part in gather(rows) for key, row in part.items()}
    columns = np.array([rows[segment.key] for segment in segments]).T.tolist()
    return {
        name: [value if math.isfinite(value) else None for value in column]
        for name, column in zip(measures, columns, strict=True)
    }
