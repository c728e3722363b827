"""A row of the table of objectives, fitted to a recipe."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from speechbrain import Stage
from torch import Tensor
from tqdm import tqdm

from speechbrain_protos.config.settings import Settings, user_cache
from speechbrain_protos.data.store import Store
from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.coder import FactorCoder, items_of
from speechbrain_protos.factors.coding import Factor, spans
from speechbrain_protos.files import code_digest
from speechbrain_protos.losses import CenterLoss
from speechbrain_protos.losses.base import Loss
from speechbrain_protos.model.objectives import OBJECTIVES, Shape, class_prototypes
from speechbrain_protos.prototypes import codebooks
from speechbrain_protos.scoring.readout import joint_probability
from speechbrain_protos.swap.options import NONE, SwapOptions
from speechbrain_protos.swap.record import Record
from speechbrain_protos.swap.splits import RecipeSplit, random_state_kept

CENTER_RATE = 0.5  # Wen et al.'s α
_CLIPS_FOR_LEVELS = 5_000
_CACHED_FROM = 256  # classes; smaller codebooks are made in a moment


def make_loss(options: SwapOptions, shape: Shape, record: Record) -> Loss | None:
    if options.objective == NONE:
        return None
    settings = {name: field.default for name, field in Settings.model_fields.items()}
    settings |= options._asdict() | {
        "codebook": record.prototypes[: shape.num_classes],
        "scale": 1.0,
    }
    if options.factor_weight is None and options.weight is None:
        settings["factor_weight"] = 1.0  # at 1/k, a few dimensions among hundreds learn nothing
    loss = OBJECTIVES[options.objective].loss(shape, settings)
    if isinstance(loss, CenterLoss):  # then it doesn't matter what the recipe's optimisers hold
        return CenterLoss(shape.num_classes, shape.dim, loss.weight, rate=CENTER_RATE)
    return loss


def make_codebook(options: SwapOptions, shape: Shape) -> list[list[float]]:
    """The class prototypes, if the objective has any. Runs share those that are slow to make."""
    if "codebook" not in options.read:
        return []
    if shape.dim <= shape.factor_dim:
        raise InputError(
            f"The factors take {shape.factor_dim} dimensions, and the embedding has only "
            f"{shape.dim}, so none is left for the classes. Use fewer factors."
        )
    codebook = options.codebook
    if str(codebook) in ("auto", "spread") and shape.num_classes >= _CACHED_FROM:
        store = Store(_cache_folder(options) / "codebooks", code_digest(codebooks))
        key = [codebook, shape.num_classes, shape.dim - shape.factor_dim, options.seed]
        if (codebook := store.get(key)) is None:
            codebook = class_prototypes(shape, options.codebook, 1.0, options.seed).codes.numpy()
            store.put(key, codebook)
    return class_prototypes(shape, codebook, options.scale, options.seed).codes.tolist()


class RecipeFactors(FactorCoder):
    """A coder that also reads the manifest, and shares its measurements with other runs."""

    def __init__(self, options: SwapOptions, sample_rate: int):
        super().__init__(
            options.factors,
            levels=options.factor_levels,
            audio_key=options.audio_key,
            sample_rate=sample_rate,
        )
        kind = [(name, code_digest(code)) for name, code in self._measures.items()]
        self.store = Store(_cache_folder(options) / "factors", kind)
        self.last: tuple[Any, list[list[Any]]] = (None, [])

    def hear(self, batch: Any, stage: Stage, split: RecipeSplit) -> None:
        """Take the batch's values, before the recipe can augment its audio."""
        if self.last[0] is not batch:
            clips = map(split.with_columns, items_of(batch))
            self.last = batch, [self._values(clip, stage) for clip in clips]

    def codes(self) -> Tensor:
        """Of the batch that was heard last."""
        rows, self.last = self.last[1], (None, [])
        return self._code(rows)

    def fit_to(
        self, train: RecipeSplit, label_key: str, num_classes: int, progress: bool
    ) -> list[list[int]]:
        """Cut the levels, and return each class's commonest level of each factor."""
        if train.dataset is None:
            raise InputError("The factors' levels are cut on the training set that Brain.fit gets.")
        rows, labels = [], []
        total = min(len(train.rows), _CLIPS_FOR_LEVELS) or None
        with random_state_kept():
            items = train.sample(_CLIPS_FOR_LEVELS)
            for item in tqdm(items, "Measuring factors", total, leave=False, disable=not progress):
                rows.append(self._values(train.with_columns(item), Stage.TRAIN))
                labels.append(int(item[label_key]))
        self._fit(rows)
        levels = levels_in(self.factors, self._code(rows))
        return [
            joint_probability(np.array(labels), own, (num_classes, f.width)).argmax(1).tolist()
            for f, own in zip(self.factors, levels, strict=True)
        ]

    def _measure(self, names: list[str], samples: np.ndarray) -> tuple[float, ...]:
        key = [names, self.sample_rate, hashlib.sha256(samples.tobytes()).hexdigest()]
        if (values := self.store.get(key)) is None:
            self.store.put(key, values := np.array(super()._measure(names, samples)))
        return tuple(values.tolist())


def levels_in(factors: list[Factor], rows: Tensor) -> list[np.ndarray]:
    """For each factor, the level that each code or embedding holds, or -1 where it is NaN."""
    values = rows.numpy(force=True)
    return [
        np.where(np.isnan(values[:, span.start]), -1, factor.read(values[:, span]))
        for factor, span in spans(factors)
    ]


def _cache_folder(options: SwapOptions) -> Path:
    return Path(options.cache_folder or user_cache()).expanduser()
