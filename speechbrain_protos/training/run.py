"""One run: from settings and checked data to a trained network, and its view of each split."""

import logging
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import speechbrain as sb
import torch

from speechbrain_protos.analysis.answers import Split
from speechbrain_protos.analysis.metrics import class_means
from speechbrain_protos.config.hparams import Hparams
from speechbrain_protos.data.batches import Examples
from speechbrain_protos.data.cache import FeatureCache
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.data.factors import FactorTable, factor_values
from speechbrain_protos.data.takes import Backgrounds, Take, find_sounds, fit_hearing, takes_of
from speechbrain_protos.distributed import device_of, on_main, rank, world_size
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import check_writable, digest
from speechbrain_protos.model.description import Prototypes
from speechbrain_protos.model.network import Network
from speechbrain_protos.model.objectives import objective_named
from speechbrain_protos.own_code import own_digest
from speechbrain_protos.prototypes.classes import codebook_identity
from speechbrain_protos.training.annealing import check_scheduler
from speechbrain_protos.training.brain import PrototypeBrain
from speechbrain_protos.training.build import build_learner, initialise
from speechbrain_protos.training.encoder import build_encoder
from speechbrain_protos.training.initial import InitialModel
from speechbrain_protos.training.output_folder import (
    RUN_FORMAT,
    as_begun,
    begun,
    claim,
    mark_unfinished,
    own_code,
)
from speechbrain_protos.training.progress import Epoch

logger = logging.getLogger(__name__)


class Trained(NamedTuple):
    network: Network
    prototypes: Prototypes
    history: list[Epoch]
    epoch: int  # the one that the network holds
    train: Split  # a sample of a large one
    valid: Split | None
    test: Split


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
        earlier = on_main(lambda: begun(hparams.settings.output_folder))
        self.hparams = hparams = as_begun(hparams, earlier)
        self.settings = settings = hparams.settings
        self.format = earlier.format if earlier else RUN_FORMAT
        self.data, self.shared, self.brain_class = data, shared, brain_class
        self.device, self.progress = (
            device_of(settings.device),
            not (settings.noprogressbar or rank()),
        )
        self.splits = splits = data.splits(settings, spare=self.format > 1)
        if settings.test_epoch == "best" and not splits.valid:
            raise InputError("test_epoch: best needs a validation split. Set --valid_fraction.")
        if settings.lr_annealing is not None:
            check_scheduler(settings.lr_annealing, bool(splits.valid))
        check_writable(settings.cache_folder, "cache_folder")

        sounds = None
        if settings.find_sound:
            if "sounds" not in shared:
                find = partial(find_sounds, data.clips, settings.cache_folder, self.progress)
                shared["sounds"] = on_main(find)
            sounds = shared["sounds"]
        self.hearing = fit_hearing(data.clips, sounds, splits.train)
        self.takes = takes_of(data.clips, sounds, self.hearing)
        self.backgrounds = Backgrounds(settings.backgrounds) if settings.backgrounds else None
        self.initial = InitialModel(settings.init_from) if settings.init_from else None
        longest = max(self.takes[index].seconds for index in splits.train)
        self.encoder = build_encoder(hparams, longest, shared, self.initial)
        values = {}
        if objective_named(settings.objective).uses_factors:
            values = on_main(
                lambda: factor_values(settings, [take.as_clip() for take in self.takes])
            )
        self.factors = FactorTable(values, data, splits.train, settings)
        contents = self._contents(values)
        on_main(lambda: claim(hparams, contents, earlier))

    def cache(self, encoder: Encoder, views: Iterable[Take] = ()) -> FeatureCache:
        """The encoder's features of every clip, and of `views`."""
        cache = FeatureCache(self.settings.cache_folder, encoder)
        cache = self.shared.setdefault(str(cache.store.folder), cache)
        cache.fill([*self.takes, *views], encoder, self.device, self.progress)
        return cache

    def examples(self, network: Network) -> Examples:
        """The clips with their cached features, and views of the training clips."""
        settings, count = self.settings, self.settings.views
        named = network.architecture.factor_dim
        if count and named > (0 if settings.trains_on_waveforms else network.branch_dim):
            count = 0
            logger.info("Using no views: they would change the factors that the encoder must read.")
        views = {
            index: self.takes[index].views(count, settings.seed, self.backgrounds)
            for index in self.splits.train
        }
        main, *branches = network.encoders
        cached = [] if settings.trains_on_waveforms else [v for own in views.values() for v in own]
        caches = [self.cache(main, cached), *map(self.cache, branches)]
        labels, codes = self.data.labels, self.factors.codes
        return Examples(self.takes, views, caches, labels, codes, settings, self.device)

    def brain(self) -> PrototypeBrain:
        """A Brain with its initial weights, whose features are cached."""
        names = self.data.names
        learner = build_learner(
            self.settings, self.encoder, len(names), self.factors, self.format > 1
        )
        loaded = self.initial.load_into(learner.network, names) if self.initial else []
        examples = self.examples(learner.network)
        brain = self.brain_class(learner, examples, self.hparams, self.device)
        sample = examples.loader(self.data.sample(self.splits.train))
        initialise(learner.network, sample, self.device, loaded)
        return brain

    def fit(self) -> Trained:
        settings, data, splits = self.settings, self.data, self.splits
        fold = data.test_fold(settings)
        logger.info(
            "%s: %d classes; %d training, %d validation and %d test clips%s.",
            *(data.corpus.name, len(data.names), *map(len, splits)),
            "" if fold is None else f" (fold {fold})",
        )
        ranks = f", in {world_size()} processes" * (world_size() > 1)
        logger.info("Running on %s, in %s%s.", self.device, settings.precision, ranks)
        if not settings.test_only:
            on_main(lambda: mark_unfinished(settings))
        brain = self.brain()
        learner, network = brain.learner, brain.network
        epoch = brain.train(splits.train, splits.valid)

        def split(indices: list[int], stage: sb.Stage = sb.Stage.VALID) -> Split:
            clips, embeddings = [data.clips[i] for i in indices], brain.embed(indices, stage)
            levels = {name: levels[indices] for name, levels in self.factors.levels.items()}
            return Split(clips, data.labels[indices], embeddings, levels)

        train, valid = (
            split(data.sample(splits.train)),
            split(splits.valid) if splits.valid else None,
        )
        test = split(splits.test, sb.Stage.TEST)
        if network.head.has_prototypes and not valid:
            logger.warning("With no validation split, probabilities are calibrated on training.")
        if network.head.has_prototypes or (valid and self.format > 1):
            network.head.calibrate((valid or train).embeddings, (valid or train).labels)
        kind: Prototypes = "learnt" if network.head.has_prototypes else "means"
        centres = class_means(train.embeddings, train.labels, len(data.names))
        if (fixed := learner.fixed_prototypes()) is not None:
            kind, centres = "fixed", fixed
        with torch.no_grad():
            network.prototypes.copy_(centres)
        return Trained(network, kind, brain.history, epoch, train, valid, test)

    def _contents(self, factor_values: dict[str, Any]) -> dict[str, Any]:
        """What the settings point at, which may no more change under a run than they may."""
        settings, data, encoder = self.settings, self.data, self.encoder
        own = settings.encoder, settings.prototypes, settings.loss, *settings.modules.values()
        contents = {
            "data": f"{len(data.clips)} clips with the fingerprint {data.fingerprint[:12]}",
            "encoder weights": encoder.weights_digest()[:12] if encoder.pretrained else "random",
            "codebook": codebook_identity(settings.codebook),
            "your own code": own_code(*own, self.brain_class),
            "your encoder's files": own_digest(type(encoder).__module__)[:12],
            "initial model": self.initial and self.initial.description.weights_sha256[:12],
            "background recordings": self.backgrounds and self.backgrounds.digest[:12],
            "processes": world_size(),
        }
        if factor_values.keys() - self.factors.built_in:  # ours follow from the data
            contents["factor values"] = digest(factor_values)[:12]
        return contents
