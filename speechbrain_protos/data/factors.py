"""Each clip's value of each factor: from a manifest column, or measured and cached."""

import logging
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from joblib.externals.loky import ProcessPoolExecutor
from tqdm import tqdm

from speechbrain_protos.analysis.readout import joint_probability
from speechbrain_protos.audio import SAMPLE_RATE, load_audio
from speechbrain_protos.config.settings import FactorSettings, Settings
from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.table import column_name, parse_number
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.data.store import Store
from speechbrain_protos.encoders.prosody import READINGS
from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.factors.coding import Factor, Value
from speechbrain_protos.factors.measures import Measure, built_in_measures, measure_all
from speechbrain_protos.factors.vocabulary import SETS, VOCABULARY, expand_sets
from speechbrain_protos.files import code_digest
from speechbrain_protos.parallel import WORKERS, map_ahead

logger = logging.getLogger(__name__)

_MISSING = {"", "na", "n/a", "nan", "null", "none", "-"}  # in a column of numbers


class FactorTable:
    """The factors, fitted on the training split, with every clip's codes and levels."""

    def __init__(
        self, values: dict[str, list[Value]], data: Data, train: list[int], settings: FactorSettings
    ):
        continuous = settings.factor_coding == "continuous"
        self.factors = [
            Factor.fit(name, [column[i] for i in train], settings.factor_levels, continuous)
            for name, column in values.items()
        ]
        self.built_in = built_in_factors(settings, data.clips) if values else []
        codes = [factor.code(values[factor.name]) for factor in self.factors]
        self.codes = torch.tensor(np.hstack(codes), dtype=torch.float32) if codes else None
        self.levels = {f.name: f.level_of(values[f.name]) for f in self.factors}
        self.missing = {name: int((levels < 0).sum()) for name, levels in self.levels.items()}
        labels, classes = data.labels[train].numpy(), len(data.names)
        self.joint = {
            f.name: joint_probability(labels, self.levels[f.name][train], (classes, len(f.levels)))
            for f in self.factors
        }
        for name, count in self.missing.items():
            if count:
                logger.warning(
                    "%s is missing for %d clips, and left out of their loss.", name, count
                )


def factor_names(settings: FactorSettings, clips: Sequence[Clip]) -> list[str]:
    return expand_sets(settings.factors, own={*settings.factor_measures, *clips[0].columns})


def built_in_factors(settings: FactorSettings, clips: Sequence[Clip]) -> list[str]:
    """The factors that our own measures give: no column or user's measure has their name.

    Those that the prosody branch reads come first, since it fills the first dimensions.
    """
    ours = VOCABULARY.keys() - {*settings.factor_measures, *clips[0].columns}
    names = [name for name in factor_names(settings, clips) if name in ours]
    return sorted(names, key=lambda name: name not in READINGS)


def factor_values(settings: Settings, clips: Sequence[Clip]) -> dict[str, list[Value]]:
    """The values by factor, with the built-in ones first."""
    ours = built_in_measures(settings.fit_pitch_range)
    measures = {name: ours[name] for name in built_in_factors(settings, clips)}
    columns = {}
    for name in factor_names(settings, clips):
        if name in settings.factor_measures:
            measures[name] = settings.factor_measures[name]
        elif name and column_name(name) in clips[0].columns:
            columns[name] = _column(clips, column_name(name))
        elif name not in measures:
            raise unknown_name(
                "factor", name, [*SETS, *ours, *settings.factor_measures, *clips[0].columns]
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
    store = Store(folder, [(name, code_digest(code)) for name, code in measures.items()])
    rows: dict[object, Any] = {clip.audio_id: store.get(clip.audio_id) for clip in clips}
    if missing := {clip.audio_id: clip for clip in clips if rows[clip.audio_id] is None}:
        # These are the samples as they were recorded: nothing has normalised their gain.
        samples = (load_audio(clip.path, clip.start, clip.end).numpy() for clip in missing.values())
        work = partial(measure_all, measures, sample_rate=SAMPLE_RATE)
        # Praat holds the GIL, so this takes processes; they pay off only past a few dozen clips.
        results = map_ahead(work, samples, WORKERS if len(missing) > 50 else 0, ProcessPoolExecutor)
        bar = tqdm(results, "Measuring factors", len(missing), unit="clip", disable=not progress)
        for key, values in zip(missing, bar, strict=True):
            rows[key] = np.array(list(values.values()))
            store.put(key, rows[key])
    columns = np.array([rows[clip.audio_id] for clip in clips]).T.tolist()
    return {
        name: [value if math.isfinite(value) else None for value in column]
        for name, column in zip(measures, columns, strict=True)
    }
