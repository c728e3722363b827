"""One run: a recipe's objects, loaded for its data, and the examples that they train on."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from speechbrain_protos.config.recipe import Recipe
from speechbrain_protos.corpora.splits import Splits
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.data.examples import Examples
from speechbrain_protos.data.measuring import built_in_factors, factor_values, usable_factors
from speechbrain_protos.data.negatives import negatives_for
from speechbrain_protos.data.nuisance_shift import store_nuisance
from speechbrain_protos.data.segments import Backgrounds, fit_input_policy, segments_of
from speechbrain_protos.data.vectors import ClipVectors
from speechbrain_protos.distributed import device_of, on_main
from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.fitted_space import FittedSpace
from speechbrain_protos.factors.layout import Layout, describe_layout
from speechbrain_protos.factors.nuisance import NuisanceLoss
from speechbrain_protos.factors.space import Space
from speechbrain_protos.factors.table import FactorTable
from speechbrain_protos.losses.base import Loss
from speechbrain_protos.losses.prototype import fixed_prototypes
from speechbrain_protos.losses.relative_distance import RelativeDistanceLoss
from speechbrain_protos.model.heads import NamedHead
from speechbrain_protos.model.measured import MeasuredFactors
from speechbrain_protos.prototypes.factor_prototypes import FactorPrototypes
from speechbrain_protos.runtime.factor_coding import Value, spans
from speechbrain_protos.training import checks
from speechbrain_protos.training.assembly import assemble
from speechbrain_protos.training.run_examples import examples_of
from speechbrain_protos.training.sizes import fit_to_data, log_codebook
from speechbrain_protos.training.stored_clips import splits_of_run
from speechbrain_protos.training.warm_start import WarmStart

logger = logging.getLogger(__name__)

_LONGER_THAN_ANY_RECORDING = 1e9  # seconds; JSON has no infinity


def data_to_split(recipe: Recipe, data: Data) -> Data:
    """`ridge` cross-validates, so no clips are set aside to validate it."""
    is_ridge = recipe.is_solved and not recipe.space.measured
    return data.with_settings(valid_fraction=0) if is_ridge else data


def fit_space(
    space: Space,
    data: Data,
    train: list[int],
    values: Mapping[str, list[Value]],
    initial: WarmStart | None,
) -> FittedSpace:
    """Fit a recipe's space on its training split. `values` are each factor's, for every clip."""
    seen = {name: [column[index] for index in train] for name, column in values.items()}
    table = replace(FactorTable.of_clips([data.clips[index] for index in train]), parsed=seen)
    layout = []
    if initial and space.layout == initial.source:
        layout = initial.layout_for(data.names)
    elif space.layout is not None:
        layout = Layout(space.layout).factors(data.names, table.ratings)
    if layout:
        logger.info("The layout has %s.", describe_layout(layout))
    names = usable_factors(space, seen)
    return FittedSpace(space, data.task, data.labels[train], table, names, layout)


class Run:
    """`hparams` is the recipe's YAML file, loaded once its sizes are fitted to the data.

    A run that `is_resumed` keeps the splits that its folder holds.
    """

    contents: dict[str, Any]  # digests of its data and code, once it has claimed its folder

    def __init__(self, recipe: Recipe, data: Data, is_resumed: bool = False):
        self.recipe = recipe
        self.data = data
        self.settings = recipe.settings
        settings, document = self.settings, recipe.document
        self.space = recipe.space
        self.device = device_of(settings.device)
        self.progress = not settings.noprogressbar
        if self.device == "cpu" and "fp16" in (settings.precision, settings.eval_precision):
            raise InputError("fp16 needs a GPU. On a CPU, the precision can be fp32 or bf16.")
        self.is_solved = recipe.is_solved
        checks.check_recipe(recipe, data, is_resumed)
        self.initial = WarmStart(settings.init_from) if settings.init_from else None
        self._choose_splits(is_resumed)
        self.data = data.coded_for(self.splits.train)
        self.task = self.data.task
        self._choose_segments()
        self._code_factors()

        longest = max(self.segments[index].seconds for index in self.splits.train)
        fit_to_data(self, longest)
        torch.manual_seed(settings.seed)  # for a file that does not seed itself
        self.hparams = document.load()
        self._take_objects()

    def _choose_splits(self, is_resumed: bool) -> None:
        data = data_to_split(self.recipe, self.data)
        self.splits: Splits = data.splits()
        self.has_lost_test_clips = False
        if is_resumed:
            stored = on_main(lambda: splits_of_run(self.settings.output_folder, data))
            self.splits, self.has_lost_test_clips = stored or (self.splits, False)

    def _choose_segments(self) -> None:
        """Choose the part of each clip to train on, and the backgrounds to mix into its views."""
        settings = self.settings
        clips = self.data.clips
        sounds = self.data.table.sounds(clips)
        self.input_policy = fit_input_policy(clips, sounds, self.splits.train, settings.find_sound)
        if not (settings.find_sound or self.task.survives_changes):
            self.input_policy.max_untrimmed = _LONGER_THAN_ANY_RECORDING
        trim_to = sounds if settings.find_sound else None
        self.segments = segments_of(clips, trim_to, self.input_policy)
        self.negatives = negatives_for(self.data, self.splits)
        rooms = settings.backgrounds and Backgrounds.read(settings.backgrounds)
        self.backgrounds = rooms or self.negatives

    def _code_factors(self) -> None:
        space = self.space
        clips = self.data.clips
        values = factor_values(space, self.segments, self.settings.cache_folder, self.progress)
        self.factor_values = values
        self.fitted = fit_space(space, self.data, self.splits.train, values, self.initial)
        self.built_in = [n for n in built_in_factors(space, clips) if n in self.fitted.joint]
        factors = self.fitted.factors
        table = replace(FactorTable.of_clips(clips), parsed=values)
        self.codes = table.codes(factors) if factors else torch.zeros(len(clips), 0)
        self.missing = {
            f.name: int((f.level_of(values[f.name]) < 0).sum()) for f, _ in spans(factors)
        }
        for name, count in self.missing.items():
            if count and name in space.factors:
                logger.warning("%s is missing for %d clips, which do without it.", name, count)

    def _take_objects(self) -> None:
        """Check the loaded objects, and give them what was fitted on the training split."""
        hparams = self.hparams
        checks.check_objects(hparams, bool(self.splits.valid))
        self.space = hparams.get("space") or Space()
        self.modules = torch.nn.ModuleDict(hparams["modules"])
        for module in self.modules.modules():
            if isinstance(module, MeasuredFactors):
                module.use([factor for factor, _ in spans(self.fitted.factors)])
            elif isinstance(module, NuisanceLoss):
                module.use(self.fitted.nuisance)
        cost = hparams.get("compute_cost", hparams["modules"].get("compute_cost"))
        self.adjusts_logits = isinstance(cost, NuisanceLoss)
        self.loss: Any = cost.loss if self.adjusts_logits else cost
        self.network = assemble(hparams, self.recipe.document, self.space, self.task)
        checks.check_network(self.network, self.recipe, hparams, self.loss)
        if self.initial:
            self.initial.load_encoder(self.network.encoder)

        if hparams.get("objective", self.objective) != self.objective:
            raise InputError(
                f"The file says objective: {hparams['objective']}, but its objects are those of "
                f"{self.objective}. Pass --objective {hparams['objective']}, which replaces them."
            )
        extractor = getattr(self.loss, "prototypes", None)
        self.class_prototypes = getattr(extractor, "classes", extractor)
        self.own_scale = log_codebook(self.class_prototypes, self.task.names)

    @property
    def objective(self) -> str:
        """One of ours, or else the name of the loss's class or function. It is read off them."""
        loss = getattr(self.loss, "func", self.loss)  # of a !name: with arguments
        name = vars(type(loss)).get("name") if isinstance(loss, Loss) else None
        if self.space.measured and name in ("prototypes", "ce"):
            return "named"
        if self.is_solved:
            return "ridge"
        if name == "prototypes" and isinstance(getattr(loss, "prototypes", None), FactorPrototypes):
            return "factors"
        if name == "prototypes" and self.space.factors:
            return "joint"
        if type(loss) is RelativeDistanceLoss and self.network.head.has_prototypes:
            return self.network.architecture.head
        return name or getattr(loss, "__name__", type(loss).__name__)

    @property
    def measured_codes(self) -> Tensor:
        """Every clip's named dimensions in a `named` model."""
        return self.codes[:, self.space.layout_dim :].nan_to_num()

    @cached_property
    def sample(self) -> list[int]:
        """The training split, or a sample of a large one."""
        return self.data.sample(self.splits.train)

    def fixed_prototypes(self) -> Tensor | None:
        """The [C, k] prototypes that the loss pulls each class to, with zeros where factors go."""
        device = self.network.device
        rows = fixed_prototypes(self.loss, len(self.task.names), self.space.factor_dim, device)
        return None if rows is None else rows.nan_to_num()

    def solve_named_part(self) -> None:
        head = self.network.head
        sample = self.sample
        if isinstance(head, NamedHead):
            codes = self.codes[sample, : self.space.nuisance_dim]
            offsets = self.fitted.nuisance.evidence(codes).cpu() if self.adjusts_logits else 0.0
            head.solve(self.task, self.measured_codes[sample], self.data.labels[sample], offsets)

    def vectors(self) -> ClipVectors:
        """The table of the encoder's vectors, as its weights are now."""
        return ClipVectors(self.examples, self.network)

    def finish_vectors(self, vectors: ClipVectors) -> None:
        """Call this once the encoder is final, and before anything is fitted from its vectors."""
        store_nuisance(vectors, self.codes, self.sample)

    @cached_property
    def examples(self) -> Examples:
        return examples_of(self)
