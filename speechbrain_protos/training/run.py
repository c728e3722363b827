"""One run: from settings and checked data to a trained network, and its view of each split."""

import logging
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
from speechbrain_protos.distributed import device_of, on_main, rank, world_size
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import digest
from speechbrain_protos.model.description import Prototypes
from speechbrain_protos.model.network import Network
from speechbrain_protos.model.objectives import objective_named
from speechbrain_protos.prototypes.classes import codebook_identity
from speechbrain_protos.training.brain import PrototypeBrain
from speechbrain_protos.training.build import build_learner, initialise
from speechbrain_protos.training.encoder import build_encoder
from speechbrain_protos.training.output_folder import claim, own_code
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

    def __init__(self, hparams: Hparams, data: Data, shared: dict[str, Any]):
        self.settings = settings = hparams.settings
        self.data, self.shared, self.device = data, shared, device_of(settings.device)
        self.splits = splits = data.splits(settings)
        if settings.test_epoch == "best" and not splits.valid:
            raise InputError("test_epoch: best needs a validation split. Set --valid_fraction.")
        longest = max(data.clips[index].seconds for index in splits.train)
        self.encoder = encoder = build_encoder(settings, longest, shared)
        values = {}
        if objective_named(settings.objective).uses_factors:
            values = on_main(lambda: factor_values(settings, data.clips))
        self.factors = FactorTable(values, data, splits.train, settings)

        contents = {
            "data": f"{len(data.clips)} clips with the fingerprint {data.fingerprint[:12]}",
            "encoder weights": encoder.weights_digest()[:12] if encoder.pretrained else "random",
            "codebook": codebook_identity(settings.codebook),
            "your own code": own_code(settings.encoder, settings.prototypes, settings.loss),
            "processes": world_size(),
        }
        if values.keys() - self.factors.built_in:  # ours follow from the data
            contents["factor values"] = digest(values)[:12]
        on_main(lambda: claim(hparams, contents))

    def cache(self, encoder: Encoder) -> FeatureCache:
        cache = FeatureCache(self.settings.cache_folder, encoder, self.data.clips)
        if self.shared.setdefault(str(cache.store.folder), cache) is cache:
            cache.fill(encoder, self.device, not self.settings.noprogressbar and rank() == 0)
        return self.shared[str(cache.store.folder)]

    def brain(self) -> PrototypeBrain:
        """An untrained Brain, whose features are cached."""
        data = self.data
        learner = build_learner(self.settings, self.encoder, len(data.names), self.factors)
        caches = [self.cache(encoder) for encoder in learner.network.encoders]
        examples = Examples(data.clips, caches, data.labels, self.factors.codes)
        return PrototypeBrain(learner, examples, self.settings, self.device)

    def fit(self) -> Trained:
        settings, data, splits = self.settings, self.data, self.splits
        fold = data.test_fold(settings)
        logger.info(
            "%s: %d classes; %d training, %d validation and %d test clips%s.",
            *(data.corpus.name, len(data.names), *map(len, splits)),
            "" if fold is None else f" (fold {fold})",
        )
        brain, sample = self.brain(), data.sample(splits.train)
        learner, network = brain.learner, brain.network
        initialise(network, brain.loader(sample), self.device)
        epoch = brain.train(splits.train, splits.valid)

        def split(indices: list[int], stage: sb.Stage = sb.Stage.VALID) -> Split:
            clips, embeddings = [data.clips[i] for i in indices], brain.embed(indices, stage)
            levels = {name: levels[indices] for name, levels in self.factors.levels.items()}
            return Split(clips, data.labels[indices], embeddings, levels)

        train, valid = split(sample), split(splits.valid) if splits.valid else None
        if network.head.has_prototypes and not valid:
            logger.warning("With no validation split, probabilities are calibrated on training.")
        network.head.calibrate((valid or train).embeddings, (valid or train).labels)
        kind: Prototypes = "learnt" if network.head.has_prototypes else "means"
        centres = class_means(train.embeddings, train.labels, len(data.names))
        if (fixed := learner.fixed_prototypes()) is not None:
            kind, centres = "fixed", fixed
        with torch.no_grad():
            network.prototypes.copy_(centres)
        test = split(splits.test, sb.Stage.TEST)
        return Trained(network, kind, brain.history, epoch, train, valid, test)
