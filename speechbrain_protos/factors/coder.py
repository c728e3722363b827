"""Compute the coded factors of a SpeechBrain recipe's batches."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from speechbrain import Stage
from speechbrain.dataio.batch import PaddedData
from speechbrain.utils.checkpoints import mark_as_loader, mark_as_saver, register_checkpoint_hooks
from torch import Tensor

from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.factors.measures import BUILT_IN, Measure, built_in_measures, measure_all
from speechbrain_protos.factors.table import FactorTable, as_scalar
from speechbrain_protos.factors.vocabulary import expand_sets
from speechbrain_protos.files import read_versioned, write_json
from speechbrain_protos.migrations.swaps import CODER_FORMAT
from speechbrain_protos.runtime.factor_coding import Factor

Item = Mapping[str, Any]
"""One clip, as a `DynamicItemDataset` gives it."""


@register_checkpoint_hooks
class FactorCoder:
    """Measures and codes a batch's factors, for `FactorPrototypes` and `JointPrototypes`.

    A clip with an `id` is measured once. A checkpointer can save and recover the levels.

    Arguments
    ---------
    names : list of str
        Keys of the batch, built-in measures or their sets, or names in `measures`.
    levels : int
        How many levels a numeric factor is cut into.
    continuous : bool
        Code a numeric factor as one standardised number, and not one-hot.
    measures : dict, optional
        Your own, by name: `(samples, sample_rate) -> float`.
    audio_key : str
        The batch's key for the waveform.
    sample_rate : int
        Of that waveform.

    Example
    -------
    >>> from speechbrain.dataio.batch import PaddedBatch
    >>> tone = torch.sin(torch.arange(8_000) / 10)
    >>> train_data = [{"id": str(gain), "sig": gain * tone} for gain in (0.01, 0.1, 0.2, 0.9)]
    >>> coder = FactorCoder(["loudness"], levels=2).fit(train_data)
    >>> coder(PaddedBatch([train_data[0], train_data[3]]), Stage.TRAIN)
    tensor([[1., 0.],
            [0., 1.]])
    """

    def __init__(
        self,
        names: Sequence[str] = BUILT_IN,
        *,
        levels: int = 3,
        continuous: bool = False,
        measures: Mapping[str, Measure] | None = None,
        audio_key: str = "sig",
        sample_rate: int = 16_000,
    ):
        if not names or levels < 2:
            raise InputError("Name at least one factor, and cut it into at least 2 levels.")
        self.names = expand_sets(names, user_names=measures or ())
        self.levels, self.continuous = levels, continuous
        self.audio_key, self.sample_rate = audio_key, sample_rate
        self.factors: list[Factor] = []
        self._measures = built_in_measures(fit_pitch_range=True) | dict(measures or {})
        self._measured: dict[Stage, dict[Any, tuple[float, ...]]] = {stage: {} for stage in Stage}

    @property
    def dim(self) -> int:
        """The number of dimensions that the codes take."""
        return sum(factor.width for factor in self._fitted())

    def fit(self, train_data: Iterable[Item]) -> "FactorCoder":
        """Fit the level boundaries on these clips, which must be training clips."""
        rows = [self._row(clip, Stage.TRAIN) for clip in train_data]
        if not rows:
            raise InputError("There are no training clips to cut the factors' levels on.")
        table = FactorTable.of_items(rows)
        self.factors = [table.fit(name, self.levels, self.continuous) for name in self.names]
        return self

    def __call__(self, batch: Any, stage: Stage) -> Tensor:
        """[B, dim] on the CPU, with NaN where a factor is missing."""
        rows = [self._row(clip, stage) for clip in items_of(batch)]
        return FactorTable.of_items(rows).codes(self._fitted())

    def _row(self, clip: Item, stage: Stage) -> Item:
        """The clip's id, and its cell or its measurement for each factor."""
        wanted = [name for name in self.names if name not in clip]
        known = self._measured[stage]  # splits may number their clips alike
        key = as_scalar(clip.get("id"))
        values = known.get(key)
        if values is None:
            values = self._measure(wanted, self._samples(clip, wanted)) if wanted else ()
            if key is not None:
                known[key] = values
        given = {name: as_scalar(clip[name]) for name in self.names if name in clip}
        return {"id": key, **given, **dict(zip(wanted, values, strict=True))}

    def _samples(self, clip: Item, wanted: list[str]) -> np.ndarray:
        unknown = [name for name in wanted if name not in self._measures]
        if unknown:
            raise unknown_name("factor", unknown[0], [*self._measures, *clip])
        if self.audio_key not in clip:
            raise InputError(
                f"The batch has no audio under {self.audio_key!r} to measure {wanted[0]} in. Set "
                f"audio_key to one of {', '.join(clip)}."
            )
        wav = torch.as_tensor(clip[self.audio_key]).float().squeeze()
        return (wav.mean(dim=1) if wav.ndim == 2 else wav).numpy(force=True)

    def _measure(self, names: list[str], samples: np.ndarray) -> tuple[float, ...]:
        measures = {name: self._measures[name] for name in names}
        return tuple(measure_all(measures, samples, self.sample_rate).values())

    def _fitted(self) -> list[Factor]:
        if not self.factors:
            raise InputError("The factors have no levels yet. Call fit(train_data) first.")
        return self.factors

    @mark_as_saver
    def _save(self, path: Path) -> None:
        factors = [factor.model_dump() for factor in self.factors]
        write_json(path, {"format": CODER_FORMAT, "factors": factors})

    @mark_as_loader
    def _recover(self, path: Path, end_of_epoch: bool) -> None:
        stored: dict = read_versioned(path, dict, CODER_FORMAT, "Delete its checkpoint.")
        self.factors = [Factor(**factor) for factor in stored["factors"]]


def items_of(batch: Any) -> list[dict[str, Any]]:
    """Split a `PaddedBatch`, or a dict of stacked values, into clips without padding."""
    if isinstance(batch, tuple | list):
        raise InputError("Factors need batches with named entries, as a PaddedBatch has.")
    columns = {}
    for key, value in (batch if isinstance(batch, Mapping) else vars(batch)).items():
        if isinstance(value, PaddedData):
            value = _unpadded(*value)
        if isinstance(value, Tensor | list | tuple | np.ndarray) and not key.startswith("_"):
            columns[key] = value
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _unpadded(rows: Tensor, lengths: Tensor) -> list[Tensor]:
    if rows.ndim == 1:
        return list(rows)
    ends = (lengths * rows.shape[1]).round().long().tolist()
    return [row[:end] for row, end in zip(rows, ends, strict=True)]
