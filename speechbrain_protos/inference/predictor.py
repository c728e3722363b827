"""A model's answers for audio, in batches of bounded size."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.audio import SAMPLE_RATE, AudioError
from speechbrain_protos.encoders.base import padded
from speechbrain_protos.inference.listening import (
    Audio,
    Excerpt,
    checked_samples,
    excerpts,
    nothing_to_hear,
    windows_of,
)
from speechbrain_protos.model.folder import Model

logger = logging.getLogger(__name__)

UNKNOWN = "unknown"
USUAL_FALSE_REJECTION_RATE = 0.05
_BATCH_SECONDS = 48  # of audio in memory at once


@dataclass(frozen=True)
class Prediction:
    """A model's answer for the span of a recording that it heard, `start` to `end` seconds."""

    label: str  # "unknown" if the clip was rejected
    probability: float  # of the likeliest class
    probabilities: dict[str, float]
    embedding: np.ndarray
    distance: float  # to the nearest prototype
    rejected: bool
    start: float
    end: float
    strangeness: float = 0.0  # what rejection goes by
    warning: str | None = None  # why the label may mean nothing

    @property
    def likeliest(self) -> str:
        """The likeliest class, even of a rejected clip."""
        return max(self.probabilities, key=self.probabilities.__getitem__)


class Predictor:
    """With a false-rejection `rate`, strange clips are unknown."""

    def __init__(self, model: Model, rate: float | None = None):
        self.network, self.description = model
        self.device, self.rate = self.network.prototypes.device, rate
        self.threshold = math.inf if rate is None else self.description.rejection.threshold(rate)

    @cached_property
    def usual_threshold(self) -> float:
        """The threshold if a rate was given, and otherwise that for the usual rate."""
        rejection = self.description.rejection
        if self.rate is not None:
            return self.threshold
        if rejection.problem:
            logger.warning("Unknown sounds are not rejected: %s.", rejection.problem)
            return math.inf
        if rejection.clips_above(USUAL_FALSE_REJECTION_RATE):
            return rejection.threshold(USUAL_FALSE_REJECTION_RATE)
        logger.warning(
            "The model had only %d held-out clips, too few for a false-rejection rate of 5%%. Only "
            "sounds far stranger than all of those are rejected.",
            len(rejection.distances),
        )
        return rejection.far

    def listen(self, audio: Audio, sample_rate: int) -> tuple[Prediction, Tensor | None]:
        """The answer, and the samples that it is for unless they are too many to hold."""
        if not isinstance(audio, str | Path):
            audio = checked_samples(audio, sample_rate)
        found = excerpts(audio, sample_rate, self.description)
        if found[0].wav is None:
            return self._averaged(Path(str(audio)), found[0]), None
        return self._most_familiar(self.predictions(found), found)

    def predict_all(self, recordings: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
        """Each path, or samples at 16 kHz, with its `Prediction` or its `AudioError`."""
        waiting: list[tuple[Any, list[Excerpt]]] = []

        def flush() -> Iterator[tuple[Any, Prediction]]:
            answers = iter(self.predictions([e for _, found in waiting for e in found]))
            for audio, found in waiting:
                prediction, _ = self._most_familiar(islice(answers, len(found)), found)
                yield audio, prediction
            waiting.clear()

        for audio in recordings:
            try:
                if (found := excerpts(audio, SAMPLE_RATE, self.description))[0].wav is None:
                    yield from flush()
                    yield audio, self._averaged(Path(audio), found[0])
                    continue
            except AudioError as error:
                yield from flush()
                yield audio, error
                continue
            waiting.append((audio, found))
            if sum(e.end - e.start for _, found in waiting for e in found) >= _BATCH_SECONDS:
                yield from flush()
        yield from flush()

    def _most_familiar(
        self, answers: Iterable[Prediction], found: list[Excerpt]
    ) -> tuple[Prediction, Tensor | None]:
        """The answer for a recording's least strange candidate, and that one's samples."""
        pairs = zip(answers, found, strict=True)
        prediction, excerpt = min(pairs, key=lambda pair: pair[0].strangeness)
        return self._judged(prediction, excerpt.wav), excerpt.wav

    def _judged(self, prediction: Prediction, wav: Any) -> Prediction:
        """With a warning, or rejected, if the label would mean nothing."""
        hearing, rejection = self.description.hearing, self.description.rejection
        if warning := nothing_to_hear(wav, hearing):
            if self.rate is not None:
                prediction = replace(prediction, label=UNKNOWN, rejected=True)
        elif len(rejection.distances) > 9 and prediction.strangeness > rejection.far:
            warning = "it is unlike every class"
        return replace(prediction, warning=warning)

    def _averaged(self, path: Path, excerpt: Excerpt) -> Prediction:
        """A long sound is read in windows, whose embeddings are averaged."""
        seconds = self.description.window_seconds
        total, heard, first = np.zeros(self.description.architecture.dim + 1), 0.0, None
        for window in self.in_batches(windows_of(path, excerpt, seconds), seconds):
            first = window.start if first is None else first
            # The last window overlaps the one before it, and counts only for what is new.
            new, heard = window.end - max(heard, first), window.end
            total += new * np.append(window.embedding, window.strangeness)
        mean = torch.tensor(total / (heard - (first or 0)), dtype=torch.float32, device=self.device)
        return self._answers(mean[None, :-1], mean[-1:], [Excerpt(first or 0.0, heard, None)])[0]

    def in_batches(self, windows: Iterator[Excerpt], seconds: float) -> Iterator[Prediction]:
        while batch := list(islice(windows, max(1, int(_BATCH_SECONDS / seconds)))):
            yield from self.predictions(batch)

    @torch.no_grad()
    def predictions(self, found: list[Excerpt]) -> list[Prediction]:
        if not found:
            return []
        batch, lengths = padded([excerpt.wav for excerpt in found if excerpt.wav is not None])
        output = self.network.hear(batch.to(self.device), lengths)
        return self._answers(output.embeddings, self.network.strangeness(output), found)

    @torch.no_grad()
    def _answers(
        self, embeddings: Tensor, strangeness: Tensor, found: list[Excerpt]
    ) -> list[Prediction]:
        labels = self.description.labels
        probabilities = self.network.head(embeddings).softmax(dim=1).tolist()
        distances = self.network.distances(embeddings).amin(dim=1).tolist()
        strange, points = strangeness.tolist(), embeddings.cpu().numpy()
        return [
            Prediction(
                label=UNKNOWN if strange[n] > self.threshold else labels[row.index(max(row))],
                probability=max(row),
                probabilities=dict(zip(labels, row, strict=True)),
                embedding=points[n],
                distance=distances[n],
                rejected=strange[n] > self.threshold,
                start=found[n].start,
                end=found[n].end,
                strangeness=strange[n],
            )
            for n, row in enumerate(probabilities)
        ]
