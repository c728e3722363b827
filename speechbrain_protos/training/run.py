"""The one way from hyperparameters to a finished run."""

import logging
from collections import Counter
from typing import Any

import numpy as np
import torch

from speechbrain_protos.analysis.metrics import class_means
from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.coding import Factor, Value
from speechbrain_protos.files import code_digest, digest
from speechbrain_protos.lvq import LVQHead
from speechbrain_protos.prototypes.classes import codebook_identity
from speechbrain_protos.training.batches import Examples
from speechbrain_protos.training.brain import PrototypeBrain
from speechbrain_protos.training.build import build_learner, initialise
from speechbrain_protos.training.data import Data
from speechbrain_protos.training.distributed import device_of, on_main, process_group, world_size
from speechbrain_protos.training.factor_values import built_in_factors, factor_values
from speechbrain_protos.training.hparams import Hparams
from speechbrain_protos.training.objectives import fixed_prototypes, objective_named
from speechbrain_protos.training.output_folder import claim, occupied
from speechbrain_protos.training.publish import publish
from speechbrain_protos.training.settings import Settings
from speechbrain_protos.training.trained import Trained

logger = logging.getLogger(__name__)

_SAMPLE_SIZE = 4_096  # training clips, for whatever is fitted outside the training loop


def train(hparams: Hparams) -> dict[str, Any]:
    """Train or resume, test, and write the run folder. Returns the content of `results.json`."""
    settings = hparams.settings
    objective_named(settings.objective)
    with process_group(settings), occupied(settings.output_folder):
        try:
            trained = Run(hparams, Data(settings)).fit(progress=not settings.noprogressbar)
        except torch.OutOfMemoryError:
            raise InputError(
                "The GPU ran out of memory. Lower --batch_size and raise "
                "--grad_accumulation_factor alike, or use --precision bf16."
            ) from None
        return on_main(lambda: publish(trained))


class Run:
    """A run that has claimed its output folder, and is ready to train."""

    def __init__(self, hparams: Hparams, data: Data):
        self.settings = settings = hparams.settings
        self.data, self.device = data, device_of(settings)
        self.splits = data.splits(settings)
        if settings.test_epoch == "best" and not self.splits.valid:
            raise InputError("test_epoch: best needs a validation split. Set --valid_fraction.")
        self.encoder = encoder = data.encoder(settings, self.splits)
        self.values: dict[str, list[Value]] = {}
        if objective_named(settings.objective).uses_factors:
            self.values = on_main(lambda: factor_values(settings, data.clips))

        contents = {
            "data": f"{len(data.clips)} clips with the fingerprint {data.fingerprint[:12]}",
            "encoder weights": encoder.weights_digest()[:12] if encoder.pretrained else "random",
            "factor values": digest(self.values)[:12],
            "codebook": codebook_identity(settings.codebook),
            "your own code": _own_code(settings),
            "processes": world_size(),
        }
        on_main(lambda: claim(hparams, contents))

    def fit(self, progress: bool) -> Trained:
        settings, data, splits = self.settings, self.data, self.splits
        fold = data.test_fold(settings)
        logger.info(
            "%s: %d classes; %d training, %d validation and %d test clips%s.",
            *(data.corpus.name, len(data.names), *map(len, splits)),
            "" if fold is None else f" (fold {fold})",
        )
        factors, codes = self._coded_factors()
        built_in = built_in_factors(settings, data.clips) if factors else []
        learner = build_learner(settings, self.encoder, len(data.names), factors, built_in)
        network = learner.network
        caches = [data.cache(encoder, settings) for encoder in network.encoders]
        examples = Examples(data.clips, caches, data.labels, codes, pin_memory=self.device != "cpu")

        brain = PrototypeBrain(learner, examples, settings, progress)
        sample = self._training_sample()
        initialise(network, brain.loader(sample, split_between_ranks=False), self.device)
        epoch = brain.train(splits.train, splits.valid)

        seen = brain.evaluate_split(sample)
        if isinstance(network.head, LVQHead):
            if not splits.valid:
                logger.warning(
                    "With no validation split, probabilities are calibrated on training."
                )
            held_out = brain.evaluate_split(splits.valid) if splits.valid else seen
            network.head.calibrate(held_out.embeddings, held_out.labels)
        fixed = fixed_prototypes(learner.loss, network.architecture, self.device)
        means = class_means(seen.embeddings, seen.labels, len(data.names))
        network.prototypes.copy_(means if fixed is None else fixed)
        return Trained(
            settings=settings,
            data=data,
            splits=splits,
            network=network,
            has_fixed_prototypes=fixed is not None,
            factors=factors,
            measured_factors=built_in,
            levels={f.name: f.level_of(self.values[f.name]) for f in factors},
            history=brain.history,
            epoch=epoch,
            sample=sample,
            train=seen,
            valid=brain.evaluate_split(splits.valid) if splits.valid else None,
            test=brain.evaluate_split(splits.test),
        )

    def _coded_factors(self) -> tuple[list[Factor], torch.Tensor | None]:
        settings, factors, codes = self.settings, [], []
        for name, values in self.values.items():
            seen = [values[index] for index in self.splits.train]
            factor = Factor.fit(
                name, seen, settings.factor_levels, settings.factor_coding == "continuous"
            )
            if missing := int((factor.level_of(values) < 0).sum()):
                logger.warning(
                    "%s is missing for %d clips, and left out of their loss.", name, missing
                )
            factors.append(factor)
            codes.append(factor.code(values))
        return factors, torch.tensor(np.hstack(codes), dtype=torch.float32) if codes else None

    def _training_sample(self) -> list[int]:
        """The whole training split or, of a large one, an equal number of clips from each class."""
        train = self.splits.train
        if len(train) <= _SAMPLE_SIZE:
            return train
        most, taken, sample = max(4, _SAMPLE_SIZE // len(self.data.names)), Counter[str](), []
        for index in np.random.default_rng(0).permutation(train).tolist():
            taken[label := self.data.clips[index].label] += 1
            if taken[label] <= most:
                sample.append(index)
        return sorted(sample)


def _own_code(settings: Settings) -> dict[str, str]:
    """A digest of each of the user's classes. Ours and torch's may be upgraded under a run."""
    parts = settings.encoder, settings.prototypes, settings.loss
    kinds = [type(m) for part in parts if isinstance(part, torch.nn.Module) for m in part.modules()]
    libraries = ("speechbrain", "speechbrain_protos", "torch", "transformers")
    own = [kind for kind in kinds if kind.__module__.partition(".")[0] not in libraries]
    return {kind.__name__: code_digest(kind)[:12] for kind in own}
