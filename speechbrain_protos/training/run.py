"""One run: from settings and checked data to an untrained network and its examples."""

import logging
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from speechbrain_protos.config.hparams import Hparams
from speechbrain_protos.config.settings import Settings
from speechbrain_protos.corpora.splits import Splits
from speechbrain_protos.data.batches import Examples
from speechbrain_protos.data.cache import FeatureCache
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.data.negatives import negatives_for
from speechbrain_protos.data.nuisance_shift import NuisanceShift
from speechbrain_protos.data.run_factors import RunFactors, factor_values
from speechbrain_protos.data.segments import (
    Backgrounds,
    Segment,
    fit_input_policy,
    segments_of,
)
from speechbrain_protos.distributed import (
    device_of,
    on_main,
    world_size,
)
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.layout import Layout, describe_layout
from speechbrain_protos.factors.table import FactorTable
from speechbrain_protos.files import digest
from speechbrain_protos.migrations.runs import loss_chooses_the_head, restore_former_pull
from speechbrain_protos.model.detector import MAX_CLASSES
from speechbrain_protos.model.heads import Head, NamedHead
from speechbrain_protos.model.measured import MeasuredFactors
from speechbrain_protos.model.plan import Plan
from speechbrain_protos.own_code import own_digest
from speechbrain_protos.prototypes.classes import codebook_identity
from speechbrain_protos.runtime.factor_coding import Factor, layout_of
from speechbrain_protos.scoring.multi_label import MultiLabelScored, fit_thresholds
from speechbrain_protos.scoring.scored import Scored
from speechbrain_protos.training.brain import PrototypeBrain
from speechbrain_protos.training.brain_arguments import checkpoints_folder
from speechbrain_protos.training.build import build_learner, initialise, measured_factors
from speechbrain_protos.training.encoder import build_encoder
from speechbrain_protos.training.label_checks import views_hurt
from speechbrain_protos.training.modules import Learner
from speechbrain_protos.training.output_folder import claim, own_code, resumed, started_run_record
from speechbrain_protos.training.schedules import check_scheduler
from speechbrain_protos.training.stored_clips import CLIPS, record_clips, splits_of_run
from speechbrain_protos.training.warm_start import WarmStart

logger = logging.getLogger(__name__)

_VIEWS_PER_CLASS, _MAX_AUTO_VIEWS = 80, 3


class Run:
    """A run that has claimed its output folder, and is ready to train.

    The runs of a comparison keep their frozen encoder and their features in one `shared` dict.
    """

    def __init__(
        self,
        hparams: Hparams,
        data: Data,
        shared: dict[str, Any],
        brain_class: type[PrototypeBrain] = PrototypeBrain,
    ):
        folder = hparams.settings.output_folder
        self.record = on_main(lambda: started_run_record(folder))
        self.hparams = resumed(hparams, self.record)
        self.settings = settings = self.hparams.settings
        self.data, self.shared, self.brain_class = data, shared, brain_class
        self.device = device_of(settings.device)
        self.progress = not settings.noprogressbar
        self.plan = Plan(settings)
        self.plan.check_nuisance()
        if data.multi_label:
            self.plan.check_multi_label()
        # For multi-label data, each class's threshold. `calibrate` fits them.
        self.thresholds = [0.5] * len(data.names) if data.multi_label else None
        self.splits, has_lost_test_clips = self._checked_splits(), False
        if self.record:
            stored = on_main(lambda: splits_of_run(self._split_settings, folder, data))
            self.splits, has_lost_test_clips = stored or (self.splits, False)
        self._choose_segments()
        self._choose_network()
        self._claim(has_lost_test_clips)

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

    def _choose_network(self) -> None:
        """Choose the encoder, factors and sizes. Measured factors may be the only encoder."""
        settings, train = self.settings, self.splits.train
        self.initial = WarmStart(settings.init_from) if settings.init_from else None
        encoder, layout = None, self._layout()
        if self.plan.has_encoder:
            longest = max(self.segments[index].seconds for index in train)
            encoder = build_encoder(self.hparams, longest, self.shared, self.initial)
        self._values = factor_values(self.plan, self.segments) if self.plan.has_factors else {}
        self.factors = RunFactors(self._values, self.data, train, self.plan, layout)
        self.encoder = measured_factors(settings, self.factors) if encoder is None else encoder
        sizes = self.data.names, self.encoder.dim, self.factors.factors, self.data.multi_label
        if self.initial and not {"codebook", "scale"} & self.hparams.overrides.keys():
            self.plan = self.initial.with_prototypes(self.plan, self.plan.shape(*sizes))
        self.shape = self.plan.shape(*sizes)

    def _layout(self) -> list[Factor]:
        layout: list[Factor] = []
        if self.plan.has_layout:
            train = FactorTable.of_clips([self.data.clips[index] for index in self.splits.train])
            layout = Layout(self.settings.layout).factors(self.data.names, train.ratings)
        elif self.initial and not self.data.multi_label:
            self.plan, layout = self.initial.with_layout(self.plan, self.data.names)
        if layout:
            logger.info("The layout has %s.", describe_layout(layout))
        return layout

    def _claim(self, has_lost_test_clips: bool) -> None:
        self.contents = self._contents(self._values)
        free = {"data", "factor values"} if has_lost_test_clips else set()
        binding = {name: value for name, value in self.contents.items() if name not in free}
        on_main(lambda: claim(self.hparams, binding, self.record))
        if not (self.record and (self.settings.output_folder / CLIPS).exists()):
            on_main(lambda: record_clips(self.settings.output_folder, self.data, self.splits))

    @property
    def _split_settings(self) -> Settings:
        """Return the split settings. A closed-form objective needs no validation split."""
        if self.plan.closed_form:
            return self.settings.model_copy(update={"valid_fraction": 0})
        return self.settings

    @property
    def num_views(self) -> int:
        """The number of augmented views of each training clip."""
        if self.settings.views != "auto":
            return self.settings.views
        # `teach` adds small classes to a ridge model, with the model's number of views.
        if not self.settings.freeze or self.plan.closed_form:
            return _MAX_AUTO_VIEWS
        # Each view costs a pass of the frozen encoder, and a large class gains little from more.
        labels = self.data.labels[self.splits.train]
        sizes = labels.sum(dim=0) if self.data.multi_label else labels.bincount()
        wanted = round(_VIEWS_PER_CLASS / max(1, sizes.median().item()))
        return min(max(1, wanted), _MAX_AUTO_VIEWS)

    @property
    def can_detect(self) -> bool:
        return not self.plan.measures and len(self.data.names) <= MAX_CLASSES

    @property
    def codes(self) -> Tensor:
        """Every clip's named dimensions in a `named` model."""
        assert self.factors.codes is not None
        return self.factors.codes[:, self.shape.layout_dim :].nan_to_num()

    def cache(self, encoder: Encoder, views: Iterable[Segment] = ()) -> FeatureCache:
        """The encoder's features of every clip, and of `views`."""
        cache = FeatureCache(self.settings.cache_folder, encoder, self.settings.precision)
        cache = self.shared.setdefault(str(cache.store.folder), cache)
        if isinstance(encoder, MeasuredFactors) and self.plan.measures:
            cache.hold(self.segments, self.codes[:, None])
        cache.fill([*self.segments, *views], encoder, self.device, self.progress)
        return cache

    def examples(self, encoders: list[Encoder], with_views: bool = True) -> Examples:
        """The clips with their cached features, and views of the training clips."""
        settings, (main, *branches) = self.settings, encoders
        count = self.num_views if with_views else 0
        seed = settings.split_seed  # so that a comparison's seeds share their features
        # If no view were padded, padded held-out clips would raise the threshold of `--reject`.
        staggered = settings.views == "auto" and count == 1
        views = {
            i: self.segments[i].views(count, seed, self.backgrounds, staggered)
            for i in self.splits.train
        }
        cached = (
            []
            if settings.trains_on_waveforms
            else [v for of_clip in views.values() for v in of_clip]
        )
        caches = [self.cache(main, cached), *map(self.cache, branches)]
        labels, codes = self.data.labels, self.factors.codes
        examples = Examples(
            self.segments, views, caches, labels, codes, settings, self.device, main
        )
        if cached:
            # The objectives of a comparison need this check only once.
            rooms = self.backgrounds and self.backgrounds.digest
            key = digest(caches[0].store.folder, self.data.fingerprint, self.splits, count, rooms)
            if key not in self.shared:
                self.shared[key] = on_main(
                    lambda: views_hurt(examples, self.data, self.splits.train)
                )
            examples.views = {} if self.shared[key] else views
        if self.shape.nuisance_dim and main.frozen:
            assert codes is not None
            sample = self.data.sample(self.splits.train)
            vectors = torch.stack([examples.vectors(index).mean(dim=0) for index in sample])
            nuisances = codes[:, : self.shape.nuisance_dim]
            examples.nuisance_shift = NuisanceShift.fit(nuisances, labels, sample, vectors)
        return examples

    def learner(self) -> tuple[Learner, Examples]:
        """Build an untrained network with its loss, and its training examples."""
        settings, folder = self.settings, self.settings.output_folder
        chooses_head = self.record is None or loss_chooses_the_head(folder)
        parts = self.encoder, self.shape, self.factors, self.hparams.objects
        learner = build_learner(self.plan, *parts, chooses_head)
        if self.record:
            restore_former_pull(folder, learner.loss)
        network = learner.network
        safe = self.shape.factor_dim - self.shape.layout_dim <= network.branch_dim
        if settings.views and self.plan.has_encoder and not safe:
            logger.info("Using no views: they would change the factors that the encoder must read.")
        return learner, self.examples(network.encoders, safe)

    def initialised_learner(self) -> tuple[Learner, Examples]:
        """Build the learner and initialise its weights, unless a checkpoint will be loaded."""
        learner, examples = self.learner()
        network = learner.network
        loaded = self.initial.load_into(network, self.data.names) if self.initial else []
        learner.to(self.device)
        sample = examples.loader(self.data.sample(self.splits.train))
        if not any(checkpoints_folder(self.settings).glob("CKPT*")):
            initialise(network, sample, loaded)
            self.solve_named_part(learner)
        elif "encoder" not in loaded:  # a user's may keep its statistics outside the checkpoint
            network.encoder.prepare(batch.encoder_inputs[0] for batch in sample)
        return learner, examples

    def solve_named_part(self, learner: Learner) -> None:
        head = learner.network.head
        if isinstance(head, NamedHead):
            sample = self.data.sample(self.splits.train)
            head.solve(self.codes[sample], self.data.labels[sample])

    def calibrate(self, indices: list[int], embeddings: Tensor, head: Head) -> None:
        """Fit the head's temperature, and any thresholds, on these held-out clips."""
        head.calibrate(embeddings, self.data.labels[indices])
        self.fit_thresholds(indices, embeddings, head)

    def fit_thresholds(self, indices: list[int], embeddings: Tensor, head: nn.Module) -> None:
        if self.data.multi_label:
            scored = self.scored(indices, embeddings, head)
            self.thresholds = fit_thresholds(scored.confidence, scored.labels)

    @torch.no_grad()
    def scored(self, indices: list[int], embeddings: Tensor, head: nn.Module) -> Scored:
        """The head's answers for these clips."""
        fields: dict[str, Any] = {
            "names": self.data.names,
            "clips": [self.data.clips[index] for index in indices],
            "labels": self.data.labels[indices],
            "embeddings": embeddings,
            "indices": indices,
        }
        device = next(iter(head.state_dict().values())).device
        logits = (head(part.to(device)) for part in embeddings.split(1_024))  # C may be large
        if self.thresholds is not None:
            probabilities = torch.cat(list(logits)).sigmoid().cpu()
            return MultiLabelScored.at_thresholds(self.thresholds, probabilities, **fields)
        best = [part.softmax(dim=1).cpu().max(dim=1) for part in logits]
        confidence, guesses = map(torch.cat, zip(*best, strict=True))
        codes = None if self.factors.codes is None else self.factors.codes[indices]
        return Scored(
            guesses=guesses,
            confidence=confidence,
            factors=self.factors.factors,
            codes=codes,
            **fields,
        )

    def results(
        self, test: Scored, valid: Scored | None, prototypes: Tensor | None, **details: Any
    ) -> dict[str, Any]:
        """The content of `results.json`. `prototypes` are the fixed ones, if there are any."""
        audit = self.data.audit(self.settings, self.splits)
        counts = self.data.counts(self.settings, self.splits)
        valid_scores = valid.scores(prototypes) if valid else None
        return test.results(prototypes, audit, counts, valid=valid_scores, **details)

    def _checked_splits(self) -> Splits:
        """The splits, once the settings are known to work with them and with each other."""
        settings = self.settings
        if self.device == "cpu" and "fp16" in (settings.precision, settings.eval_precision):
            raise InputError("fp16 needs a GPU. On a CPU, the precision can be fp32 or bf16.")
        if settings.negatives and not self.can_detect:
            raise InputError(
                f"Negatives train a detector, which a named model, or one of over {MAX_CLASSES} "
                "classes, does not have. Leave out --negatives."
            )
        if self.plan.closed_form:
            if not settings.freeze or settings.trains_on_waveforms:
                raise InputError(
                    f"The objective {settings.objective} is solved from a frozen encoder's cached "
                    "vectors. Pass --freeze True, and leave out sentence_len, wav_augment and "
                    "mixup_waveforms."
                )
            return self.data.splits(self._split_settings)
        splits = self.data.splits(settings)
        if settings.test_epoch == "best" and not splits.valid:
            raise InputError("test_epoch: best needs a validation split. Set --valid_fraction.")
        if settings.lr_annealing is not None:
            check_scheduler(settings.lr_annealing, bool(splits.valid))
        return splits

    def _contents(self, factor_values: dict[str, Any]) -> dict[str, Any]:
        """Identify the data and code that the settings name. Resuming needs them unchanged."""
        settings, data, encoder = self.settings, self.data, self.encoder
        user_objects = (
            settings.encoder,
            settings.prototypes,
            settings.compute_cost,
            *settings.modules.values(),
        )
        contents = {
            "data": data.description,
            "encoder weights": encoder.weights_digest()[:12] if encoder.pretrained else "random",
            "codebook": codebook_identity(settings.codebook),
            "your own code": own_code(*user_objects, self.brain_class),
            "your encoder's files": own_digest(type(encoder).__module__)[:12],
            "initial model": self.initial and self.initial.description.weights_sha256[:12],
            "background recordings": self.backgrounds and self.backgrounds.digest[:12],
            "negative recordings": self.negatives and self.negatives.digest[:12],
            "processes": world_size(),
        }
        layout = layout_of(self.factors.factors)
        if layout:  # with the training clips' own ratings
            targets = [(factor.name, self.factors.train.values(factor)) for factor in layout]
            contents["layout"] = digest(targets)[:12]
        if self.shape.nuisance_dim:
            codes = self.factors.train.codes(self.factors.nuisance.factors)
            contents["nuisance values"] = digest(codes.tolist())[:12]
        if self.plan.measures:  # they depend on whether `factors` was set at all
            contents["measures"] = ", ".join(self.factors.built_in)
        elif factor_values.keys() - self.factors.built_in:  # built-in ones depend on the audio only
            contents["factor values"] = digest(factor_values)[:12]
        return contents
