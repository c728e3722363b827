"""One run: a recipe's objects, loaded for its data, and the examples that they train on."""

import logging
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from speechbrain_protos.config.recipe import Recipe
from speechbrain_protos.corpora.splits import Splits
from speechbrain_protos.data.cache import FeatureCache
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.data.examples import Examples
from speechbrain_protos.data.negatives import negatives_for
from speechbrain_protos.data.nuisance_shift import NuisanceShift
from speechbrain_protos.data.run_factors import RunFactors, factor_values
from speechbrain_protos.data.segments import Backgrounds, Segment, fit_input_policy, segments_of
from speechbrain_protos.distributed import device_of, on_main
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.layout import Layout, describe_layout
from speechbrain_protos.factors.nuisance import NuisanceLoss
from speechbrain_protos.factors.space import Space
from speechbrain_protos.factors.table import FactorTable
from speechbrain_protos.losses.prototype import fixed_prototypes
from speechbrain_protos.model.detector import MAX_CLASSES
from speechbrain_protos.model.heads import NamedHead
from speechbrain_protos.model.measured import MeasuredFactors
from speechbrain_protos.runtime.factor_coding import Factor, spans
from speechbrain_protos.training import checks
from speechbrain_protos.training.assembly import assemble
from speechbrain_protos.training.label_checks import views_hurt
from speechbrain_protos.training.objective_name import objective_name
from speechbrain_protos.training.sizes import fit_to_data, log_codebook
from speechbrain_protos.training.stored_clips import splits_of_run
from speechbrain_protos.training.warm_start import WarmStart

logger = logging.getLogger(__name__)

_VIEWS_PER_CLASS, _MAX_AUTO_VIEWS = 80, 3
_EVALUATION_BATCH = 32  # if the file has no `dataloader_options`


class Run:
    """`hparams` is the recipe's YAML file, loaded once its sizes are fitted to the data.

    A run that `is_resumed` keeps the splits that its folder holds.
    """

    contents: dict[str, Any]  # digests of its data and code, once it has claimed its folder

    def __init__(self, recipe: Recipe, data: Data, is_resumed: bool = False):
        self.recipe, self.data, self.settings = recipe, data, recipe.settings
        settings, document = self.settings, recipe.document
        self.device, self.progress = device_of(settings.device), not settings.noprogressbar
        self.is_solved = not document.is_null("solver")
        self.space: Space = data.space
        self._check_settings()
        self.initial = WarmStart(settings.init_from) if settings.init_from else None
        self._choose_splits(is_resumed)
        self._choose_segments()
        self.factor_values = factor_values(self.space, self.segments, settings)
        train = self.splits.train
        self.factors = RunFactors(self.factor_values, data, train, self.space, self._layout())

        longest = max(self.segments[index].seconds for index in train)
        fit_to_data(recipe, data, self.space, self.factors, longest, self.initial)
        torch.manual_seed(settings.seed)  # for a file that does not seed itself
        self.hparams = document.load()
        self._take_objects()

    def _check_settings(self) -> None:
        settings = self.settings
        if self.data.multi_label:
            checks.check_multi_label(self.recipe.document)
        if self.device == "cpu" and "fp16" in (settings.precision, settings.eval_precision):
            raise InputError("fp16 needs a GPU. On a CPU, the precision can be fp32 or bf16.")
        if settings.negatives and not self.can_detect:
            raise InputError(
                f"Negatives train a detector, which a named model, or one of over {MAX_CLASSES} "
                "classes, does not have. Leave out --negatives."
            )

    def _choose_splits(self, is_resumed: bool) -> None:
        settings, data = self.settings, self.data
        if self.is_solved and not self.space.measured:  # ridge cross-validates
            settings = settings.model_copy(update={"valid_fraction": 0})
        self.splits: Splits = data.splits(settings)
        self.has_lost_test_clips = False
        if is_resumed:
            stored = on_main(lambda: splits_of_run(settings, settings.output_folder, data))
            self.splits, self.has_lost_test_clips = stored or (self.splits, False)

    def _choose_segments(self) -> None:
        """Choose the part of each clip to train on, and the backgrounds to mix into its views."""
        settings, clips = self.settings, self.data.clips
        sounds = self.data.table.sounds(clips)
        self.input_policy = fit_input_policy(clips, sounds, self.splits.train, settings.find_sound)
        trim_to = sounds if settings.find_sound else None
        self.segments = segments_of(clips, trim_to, self.input_policy)
        self.negatives = negatives_for(settings, self.data, self.splits)
        rooms = settings.backgrounds and Backgrounds.read(settings.backgrounds)
        self.backgrounds = rooms or self.negatives

    def _layout(self) -> list[Factor]:
        if self.space.layout is None:
            return []
        if self.initial and self.space.layout == self.initial.source:
            layout = self.initial.layout_for(self.data.names)
        else:
            train = FactorTable.of_clips([self.data.clips[index] for index in self.splits.train])
            layout = Layout(self.space.layout).factors(self.data.names, train.ratings)
        logger.info("The layout has %s.", describe_layout(layout))
        return layout

    def _take_objects(self) -> None:
        """Check the loaded objects, and give them what was fitted on the training split."""
        hparams, data, document = self.hparams, self.data, self.recipe.document
        checks.check_objects(hparams, bool(self.splits.valid))
        self.space = hparams.get("space") or Space()
        self.modules = torch.nn.ModuleDict(hparams["modules"])
        for module in self.modules.modules():
            if isinstance(module, MeasuredFactors):
                module.use([factor for factor, _ in spans(self.factors.factors)])
            elif isinstance(module, NuisanceLoss):
                module.nuisance = self.factors.nuisance
        self.network = assemble(hparams, document, self.space, len(data.names), data.multi_label)
        self.trains_on_waveforms = bool(hparams.get("wav_augment") or self.settings.sentence_len)
        checks.check_network(self.network, hparams, document, self.trains_on_waveforms)
        if self.initial:
            self.initial.load_encoder(self.network.encoder)

        cost = hparams.get("compute_cost", hparams["modules"].get("compute_cost"))
        self.loss: Any = cost.loss if isinstance(cost, NuisanceLoss) else cost
        self.objective = objective_name(self.loss, self.network, self.space, self.is_solved)
        if hparams.get("objective", self.objective) != self.objective:
            raise InputError(
                f"The file says objective: {hparams['objective']}, but its objects are those of "
                f"{self.objective}. Pass --objective {hparams['objective']}, which replaces them."
            )
        extractor = getattr(self.loss, "prototypes", None)
        self.class_prototypes = getattr(extractor, "classes", extractor)
        self.own_scale = log_codebook(self.class_prototypes, data.names)

    @property
    def num_views(self) -> int:
        """The number of augmented views of each training clip."""
        if self.settings.views != "auto":
            return self.settings.views
        # `teach` adds small classes to a ridge model, with the model's number of views.
        if not self.network.encoder.frozen or self.is_solved:
            return _MAX_AUTO_VIEWS
        # Each view costs a pass of the frozen encoder, and a large class gains little from more.
        labels = self.data.labels[self.splits.train]
        sizes = labels.sum(dim=0) if self.data.multi_label else labels.bincount()
        wanted = round(_VIEWS_PER_CLASS / max(1, sizes.median().item()))
        return min(max(1, wanted), _MAX_AUTO_VIEWS)

    @property
    def can_detect(self) -> bool:
        return not self.space.measured and len(self.data.names) <= MAX_CLASSES

    @property
    def codes(self) -> Tensor:
        """Every clip's named dimensions in a `named` model."""
        assert self.factors.codes is not None
        return self.factors.codes[:, self.space.layout_dim :].nan_to_num()

    @cached_property
    def sample(self) -> list[int]:
        """The training split, or a sample of a large one."""
        return self.data.sample(self.splits.train)

    def fixed_prototypes(self) -> Tensor | None:
        """The [C, k] prototypes that the loss pulls each class to, with zeros where factors go."""
        device = self.network.device
        rows = fixed_prototypes(self.loss, len(self.data.names), self.space.factor_dim, device)
        return None if rows is None else rows.nan_to_num()

    def solve_named_part(self) -> None:
        if isinstance(self.network.head, NamedHead):
            self.network.head.solve(self.codes[self.sample], self.data.labels[self.sample])

    @cached_property
    def examples(self) -> Examples:
        """The clips with their cached features, and views of the training clips."""
        settings, space, (main, *branches) = self.settings, self.space, self.network.encoders
        views = self._views()
        cached = [] if self.trains_on_waveforms else [v for some in views.values() for v in some]
        codes, nuisance_dim = self.factors.codes, space.nuisance_dim
        has_lobes = "compute_features" in self.modules
        loader_options = self.hparams.get("dataloader_options") or {}
        examples = Examples(
            self.segments,
            views,
            [self._cache(main, cached), *map(self._cache, branches)],
            self.data.labels,
            len(self.data.names),
            codes,
            self.device,
            batch_size=loader_options.get("batch_size", _EVALUATION_BATCH),
            sentence_len=settings.sentence_len,
            trains_on_waveforms=self.trains_on_waveforms,
            has_fixed_features=not has_lobes or bool(main.has_fixed_features),
            may_pad=not has_lobes,
        )
        hurt = partial(views_hurt, examples, self.data, self.splits.train)
        if len(cached) > 0 and on_main(hurt):
            examples.views = {}
        if nuisance_dim and main.frozen:
            assert codes is not None
            vectors = torch.stack([examples.vectors(index).mean(dim=0) for index in self.sample])
            nuisances, labels = codes[:, :nuisance_dim], self.data.labels
            examples.nuisance_shift = NuisanceShift.fit(nuisances, labels, self.sample, vectors)
            # The nuisance's own dimensions are solved after training, so nothing pulls on them.
            examples.factors = codes.index_fill(1, torch.arange(nuisance_dim), torch.nan)
        return examples

    def _views(self) -> dict[int, list[Segment]]:
        settings, space, count = self.settings, self.space, self.num_views
        if count and space.factor_dim - space.layout_dim > self.network.branch_dim:
            count = 0
            if not self.is_solved:
                logger.info(
                    "Using no views: they would change the factors that the encoder must read."
                )
        seed = settings.split_seed  # so that a comparison's seeds share their features
        # If no view were padded, padded held-out clips would raise the threshold of `--reject`.
        staggered = settings.views == "auto" and count == 1
        train = self.splits.train
        return {i: self.segments[i].views(count, seed, self.backgrounds, staggered) for i in train}

    def _cache(self, encoder: Encoder, views: Iterable[Segment] = ()) -> FeatureCache:
        """The encoder's features of every clip, and of `views`."""
        cache = FeatureCache(self.settings.cache_folder, encoder, self.settings.precision)
        if isinstance(encoder, MeasuredFactors):
            cache.hold(self.segments, self.codes[:, None])
        cache.fill([*self.segments, *views], encoder, self.device, self.progress)
        return cache
