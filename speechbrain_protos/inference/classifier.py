"""Predicting with a trained model."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.audio import (
    MAX_RATE,
    MAX_SAMPLE,
    MIN_RATE,
    SAMPLE_RATE,
    AudioError,
    is_longer_than,
    load_audio,
    read_windows,
    resample,
)
from speechbrain_protos.encoders.base import padded
from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.inference.explanation import explain
from speechbrain_protos.model.folder import load_model

logger = logging.getLogger(__name__)

UNKNOWN = "unknown"
_BATCH_SECONDS = 48  # of audio in memory at once

Audio = str | Path | np.ndarray | Tensor


@dataclass(frozen=True)
class Prediction:
    """A model's answer for one recording, or for its window from `start` to `end` seconds."""

    label: str  # "unknown" if the clip was rejected
    probability: float  # of the likeliest class
    probabilities: dict[str, float]
    embedding: np.ndarray
    distance: float  # to the nearest prototype
    rejected: bool
    start: float
    end: float


class Classifier:
    """A trained model, from a folder or a Hub name. `docs/sharing.md` has examples that run.

    Arguments
    ---------
    source : str or Path
        `RUN/model`, or the name of a repository on the Hugging Face Hub.
    false_rejection_rate : float, optional
        Answer "unknown" for clips far from every prototype, at the cost of this share of the
        known ones.
    device : str, optional
        By default the GPU, if there is one.
    trust : bool
        Allow a model whose encoder is its author's own code. No other code is ever run.
    """

    def __init__(
        self,
        source: str | Path,
        *,
        false_rejection_rate: float | None = None,
        device: str | None = None,
        trust: bool = False,
    ):
        self._device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        self._network, self._description = load_model(source, trust)
        try:
            self._network.to(self._device)
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"Cannot use the device {device!r}: {first_line(error)}") from None
        self._threshold, self._warned_of_window = float("inf"), False
        if false_rejection_rate is not None:
            self._threshold = self._description.rejection.threshold(false_rejection_rate)

    @property
    def labels(self) -> list[str]:
        return list(self._description.labels)

    def predict(self, audio: Audio, sample_rate: int = SAMPLE_RATE) -> Prediction:
        """Classify a file of any length, or mono samples at `sample_rate`.

        A long file is read in windows, whose embeddings are averaged.
        """
        wav = self._whole(audio, sample_rate)
        if wav is not None:
            return self._predictions(self._embed([wav]), [(0.0, len(wav) / SAMPLE_RATE)])[0]
        total, heard = np.zeros(self._description.architecture.dim), 0.0
        for window in self.timeline(Path(str(audio))):
            # The last window overlaps the one before it, and counts only for what is new.
            total, heard = total + (window.end - heard) * window.embedding, window.end
        mean = torch.tensor(total / heard, dtype=torch.float32, device=self._device)
        return self._predictions(mean[None], [(0.0, heard)])[0]

    def predict_files(self, paths: Iterable[str | Path]) -> Iterator[Prediction | InputError]:
        """Classify many files in batches. A bad file yields its error, and the rest go on."""
        if isinstance(paths, str | Path):
            raise InputError("predict_files takes a list of paths. For one file, call predict.")
        waiting: list[Tensor] = []

        def flush() -> list[Prediction]:
            spans = [(0.0, len(wav) / SAMPLE_RATE) for wav in waiting]
            predictions = self._predictions(self._embed(waiting), spans) if waiting else []
            waiting.clear()
            return predictions

        for path in paths:
            try:
                if (wav := self._whole(path)) is None:
                    yield from flush()
                    yield self.predict(path)
                    continue
            except AudioError as error:
                yield from flush()
                yield error
                continue
            waiting.append(wav)
            if sum(map(len, waiting)) >= _BATCH_SECONDS * SAMPLE_RATE:
                yield from flush()
        yield from flush()

    def timeline(self, path: str | Path, window: float | None = None) -> Iterator[Prediction]:
        """Classify each `window` seconds of a file; by default, a typical training clip's."""
        typical = self._description.window_seconds
        window = typical if window is None else window
        if not 0.05 <= window <= self._description.whole_seconds:
            raise InputError(f"The window must be 0.05 to {self._description.whole_seconds:g} s.")
        if window < typical / 2 and not self._warned_of_window:
            self._warned_of_window = True
            logger.warning(
                "The model was trained on clips of about %g s. Windows of %g s will be wrong, and "
                "rejected, far more often.",
                *(typical, window),
            )
        windows = read_windows(Path(path), window)
        while batch := list(islice(windows, max(1, int(_BATCH_SECONDS / window)))):
            embeddings = self._embed([wav for _, _, wav in batch])
            yield from self._predictions(embeddings, [(start, end) for start, end, _ in batch])

    def explain(self, audio: Audio, sample_rate: int = SAMPLE_RATE) -> dict[str, Any]:
        """Why the model answers as it does, as JSON-like data (see `docs/explanations.md`)."""
        embedding = torch.tensor(self.predict(audio, sample_rate).embedding, device=self._device)
        return explain(self._network, self._description, embedding, self._whole(audio, sample_rate))

    def _whole(self, audio: Audio, sample_rate: int = SAMPLE_RATE) -> Tensor | None:
        """The samples at 16 kHz, or None for a file too long to hear at once."""
        if isinstance(audio, str | Path):
            too_long = is_longer_than(Path(audio), self._description.whole_seconds)
            return None if too_long else load_audio(Path(audio))
        samples = torch.as_tensor(audio).cpu()
        if samples.ndim == 2 and len(samples) == 1:  # as torchaudio loads it
            samples = samples[0]
        if samples.ndim != 1 or not len(samples) or not samples.is_floating_point():
            raise InputError("Give mono audio as a one-dimensional array of floats from -1 to 1.")
        if not samples.abs().max() <= MAX_SAMPLE:
            raise InputError("The audio holds NaN or infinite samples, or huge ones.")
        if not MIN_RATE <= sample_rate <= MAX_RATE:
            raise InputError(f"sample_rate must be {MIN_RATE} to {MAX_RATE} Hz, not {sample_rate}.")
        return resample(samples.float(), sample_rate)

    @torch.no_grad()
    def _embed(self, wavs: list[Tensor]) -> Tensor:
        batch, lengths = padded(wavs)
        return self._network.hear(batch.to(self._device), lengths).embeddings

    def _predictions(
        self, embeddings: Tensor, spans: list[tuple[float, float]]
    ) -> list[Prediction]:
        labels = self._description.labels
        probabilities = self._network.head(embeddings).softmax(dim=1).tolist()
        distances = self._network.distances(embeddings).amin(dim=1).tolist()
        return [
            Prediction(
                UNKNOWN if distance > self._threshold else labels[row.index(max(row))],
                max(row),
                dict(zip(labels, row, strict=True)),
                embedding,
                distance,
                distance > self._threshold,
                *span,
            )
            for row, embedding, distance, span in zip(
                probabilities, embeddings.cpu().numpy(), distances, spans, strict=True
            )
        ]
