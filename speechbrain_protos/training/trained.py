"""A trained network with its outputs on each split, and the scores that follow from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from speechbrain_protos import __version__
from speechbrain_protos.analysis import metrics, readout
from speechbrain_protos.audio import SAMPLE_RATE, load_audio
from speechbrain_protos.corpora.splits import Splits
from speechbrain_protos.factors.coding import Factor, spans
from speechbrain_protos.inference.network import Network
from speechbrain_protos.training.brain import Evaluation
from speechbrain_protos.training.data import Data
from speechbrain_protos.training.progress import Epoch
from speechbrain_protos.training.settings import Settings

RESULTS_FORMAT = 1
_RESPONSE_CLIPS = 24
_RESPONSE_SECONDS = 10


@dataclass
class Trained:
    settings: Settings
    data: Data
    splits: Splits
    network: Network
    has_fixed_prototypes: bool
    factors: list[Factor]
    measured_factors: list[str]
    levels: dict[str, np.ndarray]  # of every clip, by factor
    history: list[Epoch]
    epoch: int  # the one that the network holds
    sample: list[int]  # the training clips in `train`
    train: Evaluation
    valid: Evaluation | None
    test: Evaluation

    def results(self) -> dict[str, Any]:
        """The content of `results.json`."""
        results = {
            "format": RESULTS_FORMAT,
            "written_by": f"speechbrain-protos {__version__}",
            "objective": self.settings.objective,
            "encoder": self.network.architecture.encoder.name,
            "seed": self.settings.seed,
            "epoch": self.epoch,
            "test": self._scores(self.test),
            "valid": self._scores(self.valid) if self.valid else None,
            "data": {
                "name": self.data.corpus.name,
                "labels": self.data.names,
                "test_fold": self.data.test_fold(self.settings),
                **{name: len(indices) for name, indices in self.splits._asdict().items()},
                "skipped": self.data.findings.bad_clips,
            },
        }
        if self.factors:
            results["factors"] = self._factor_results()
        return results | {"history": self.history}

    def joint_probability(self, factor: Factor) -> np.ndarray:
        """P(class, level) in the training split."""
        train, shape = self.splits.train, (len(self.data.names), len(factor.levels))
        labels, levels = self.data.labels[train].numpy(), self.levels[factor.name][train]
        return readout.joint_probability(labels, levels, shape)

    def readouts(self, split: Evaluation, indices: list[int]) -> dict[str, dict[str, float | None]]:
        """For each factor, how often it is read rightly, and guessed rightly from the class."""
        figures = {}
        for factor, span in spans(self.factors):
            levels = self.levels[factor.name][indices]
            usual = self.joint_probability(factor).argmax(axis=1)
            figures[factor.name] = {
                "readout": readout.agreement(
                    factor.read(split.embeddings[:, span].numpy()), levels
                ),
                "label_only": readout.agreement(usual[split.labels.numpy()], levels),
            }
        return figures

    def _scores(self, split: Evaluation) -> dict[str, float]:
        part = self.network.class_part
        fixed = part(self.network.prototypes).cpu() if self.has_fixed_prototypes else None
        embeddings = split.embeddings if fixed is None else part(split.embeddings)
        scores = metrics.scores(split.logits.softmax(dim=1), split.labels)
        return scores | metrics.geometry(embeddings, split.labels, fixed)

    def _factor_results(self) -> dict[str, dict[str, Any]]:
        test = self.splits.test
        results: dict[str, dict[str, Any]] = {**self.readouts(self.test, test)}
        valid = self.readouts(self.valid, self.splits.valid) if self.valid else {}
        seen, free = (
            self.network.class_part(s.embeddings).numpy() for s in (self.train, self.test)
        )
        response = self._response()
        for name, levels in self.levels.items():
            probed = readout.probe(seen, levels[self.sample], free)
            results[name] |= {
                "leakage": readout.agreement(probed, levels[test]),
                "response": response[name],
                "validation_readout": valid.get(name, {}).get("readout"),
                "missing": int((levels < 0).sum()),
            }
        return results

    def _response(self) -> dict[str, dict[str, float]]:
        test, device = self.splits.test, self.network.prototypes.device
        clips = [self.data.clips[index] for index in test[:: -(-len(test) // _RESPONSE_CLIPS)]]
        wavs = (
            load_audio(c.path, c.start, c.end)[: _RESPONSE_SECONDS * SAMPLE_RATE] for c in clips
        )
        return readout.response(
            lambda wav: self.network(wav[None].to(device)).embeddings[0].numpy(force=True),
            wavs,
            self.factors,
        )


def prediction_rows(data: Data, indices: list[int], probabilities: Tensor) -> list[dict[str, Any]]:
    """The rows of `predictions.csv`."""
    clips = [data.clips[index] for index in indices]
    has_segments = any(clip.start or clip.end is not None for clip in clips)
    best, guesses = probabilities.max(dim=1)
    rows = []
    for clip, guess, probability in zip(clips, guesses.tolist(), best.tolist(), strict=True):
        predicted = data.names[guess]
        row = {"path": str(clip.path), "label": clip.label, "predicted": predicted}
        segment = {"start": clip.start, "end": clip.end} if has_segments else {}
        rows.append(
            {**row, "probability": probability, "correct": int(predicted == clip.label), **segment}
        )
    return rows
