"""What a user does with a trained model."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.audio import SAMPLE_RATE, read_windows
from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.inference import detection
from speechbrain_protos.inference.evaluation import evaluate, score_trials
from speechbrain_protos.inference.explanation import explain
from speechbrain_protos.inference.listening import Audio, Excerpt
from speechbrain_protos.inference.predictor import Prediction, Predictor
from speechbrain_protos.model.folder import load_model

logger = logging.getLogger(__name__)


def load_predictor(
    source: str | Path, false_rejection_rate: float | None, device: str | None, trust: bool
) -> Predictor:
    model = load_model(source, trust)
    try:
        model.network.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use the device {device!r}: {first_line(error)}") from None
    return Predictor(model, false_rejection_rate)


class Classifier:
    """A trained model, from a folder or a Hub name. `docs/predicting.md` has examples that run.

    Arguments
    ---------
    source : str or Path
        `RUN/model`, or the name of a repository on the Hugging Face Hub.
    false_rejection_rate : float, optional
        Answer "unknown" for clips unlike every class, at the cost of this share of the known ones.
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
        self._predictor = load_predictor(source, false_rejection_rate, device, trust)
        self._description = self._predictor.description
        self._warned_of_window = False

    @property
    def labels(self) -> list[str]:
        return list(self._description.labels)

    def predict(self, audio: Audio, sample_rate: int = SAMPLE_RATE) -> Prediction:
        """Classify the sound in a file of any length, or in mono samples at `sample_rate`."""
        prediction, _ = self._predictor.listen(audio, sample_rate)
        _warn(audio, prediction)
        return prediction

    def predict_files(self, paths: Iterable[str | Path]) -> Iterator[Prediction | InputError]:
        """Classify many files in batches. A bad file yields its error, and the rest go on."""
        if isinstance(paths, str | Path):
            raise InputError("Give a list of paths, even for one file.")
        for path, answer in self._predictor.predict_all(paths):
            if isinstance(answer, Prediction):
                _warn(path, answer)
            yield answer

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
        yield from self._predictor.in_batches(
            map(Excerpt._make, read_windows(Path(path), window)), window
        )

    def detect(
        self, audio: Audio | Iterable[np.ndarray | Tensor], sample_rate: int = SAMPLE_RATE
    ) -> Iterator[detection.Event]:
        """Find the events in a file, in samples, or in chunks of samples as they arrive.

        Each event is yielded soon after it ends. A higher `false_rejection_rate` gives fewer false
        alarms and more misses; here it is 0.05 unless the classifier was given one.
        """
        blocks = detection.blocks_of(audio, sample_rate)
        return detection.events(blocks, self._predictor)

    def explain(
        self, audio: Audio, sample_rate: int = SAMPLE_RATE, *, edits: str | Path | None = None
    ) -> dict[str, Any]:
        """Why the model answers as it does, as JSON-like data (see `docs/explanations.md`).

        `edits` is a folder in which to keep the edited audio, as NAME-EDIT.wav.
        """
        name = Path(audio).stem if isinstance(audio, str | Path) else "samples"
        stem = None if edits is None else Path(edits, name)
        return explain(self._predictor, *self._predictor.listen(audio, sample_rate), stem)

    def embed(self, paths: Iterable[str | Path]) -> np.ndarray:
        """The files' embeddings, [files, k]. A bad file raises its error."""
        rows = [np.empty((0, self._description.architecture.dim), np.float32)]
        for answer in self.predict_files(paths):
            if isinstance(answer, InputError):
                raise answer
            rows.append(answer.embedding[None])
        return np.concatenate(rows)

    def evaluate(self, data: str | Path, **settings: Any) -> dict[str, Any]:
        """Score labelled clips, and return what `evaluate` writes into `results.json`.

        `settings` are those of `train` that say how to read the data, such as `label_column`.
        """
        return evaluate(self._predictor, Path(data), settings).results

    def evaluate_trials(
        self, trials: str | Path, data_root: str | Path | None = None
    ) -> dict[str, Any]:
        """The `eer` and `min_dcf` of a trial list. Its paths start at `data_root`, or beside it."""
        return score_trials(
            self._predictor, Path(trials), Path(data_root) if data_root else None
        ).results["trials"]


def _warn(audio: Audio, prediction: Prediction) -> None:
    if prediction.warning and not prediction.rejected:
        name = audio if isinstance(audio, str | Path) else "the samples"
        logger.warning("Do not rely on the label for %s: %s.", name, prediction.warning)
