"""`Classifier`, the public interface to a trained model. An exported model needs no torch."""

import logging
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from speechbrain_protos.audio import SAMPLE_RATE, Samples, Source, read_blocks, resample_blocks
from speechbrain_protos.detection.events import Event
from speechbrain_protos.detection.finder import EventFinder, Threshold
from speechbrain_protos.errors import InputError, needing_torch
from speechbrain_protos.runtime.exported import SPEC, ExportSpec, OnnxBackend, is_exported
from speechbrain_protos.runtime.predictor import Prediction, Predictor
from speechbrain_protos.runtime.segmenter import SILENT
from speechbrain_protos.tasks.numbers import with_bounds

if TYPE_CHECKING:
    from torch import Tensor

    from speechbrain_protos.model.model import Model

logger = logging.getLogger(__name__)

Audio: TypeAlias = "str | Path | np.ndarray | Tensor"


def load_predictor(
    source: str | Path, rate: float | None, device: str | None, trust: bool
) -> tuple[Predictor, "Model | None"]:
    """Load a model or an exported folder. Return its predictor, and the model if there is one."""
    folder = Path(source)
    if is_exported(folder):
        if device not in (None, "cpu"):
            raise InputError(f"An exported model runs on the CPU. For {device}, use the model.")
        spec = ExportSpec.read(folder / SPEC)
        return Predictor(spec, OnnxBackend(folder, spec), rate), None
    with needing_torch(f"{source} is not an exported folder, and a model"):
        from speechbrain_protos.model.backend import TorchBackend
        from speechbrain_protos.model.folder import load_model

    model = load_model(source, trust)
    return Predictor(model.description, TorchBackend(model.network).to(device), rate), model


class Classifier:
    """A trained model, from a folder or a Hub name. `docs/predicting.md` has examples that run.

    Arguments
    ---------
    source : str or Path
        `RUN/model`, a folder from `export`, or the name of a model on the Hugging Face Hub.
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
        self._predictor, self._model = load_predictor(source, false_rejection_rate, device, trust)
        self._spec = self._predictor.spec
        self._name = str(source)
        self._warned_of_window = False

    @property
    def labels(self) -> list[str]:
        return list(self._spec.labels) if self._predictor.task.has_classes else []

    @property
    def targets(self) -> list[str]:
        """The names of the numbers that the model predicts in place of a class, if any."""
        return [] if self.labels else list(self._spec.labels)

    @property
    def axes(self) -> list[str]:
        """The names of a layout's axes, which each prediction has a value for."""
        return [factor.name for factor in self._spec.factors if factor.is_axis]

    @property
    def nuisances(self) -> list[str]:
        """The columns that the model was trained to ignore, and which it reads in each clip."""
        return [factor.name for factor in self._spec.factors if factor.is_nuisance]

    @property
    def readings(self) -> list[str]:
        """The names in each prediction's `readings`."""
        numbers = (column for name in self.targets for column in with_bounds(name))
        return [*numbers, *self.axes, *self.nuisances]

    @property
    def fingerprint(self) -> str:
        """A digest of the weights and their description, wherever the model lies."""
        return self._spec.fingerprint

    def predict(self, audio: Audio, sample_rate: int = SAMPLE_RATE) -> Prediction:
        """Classify the sound in a file of any length, or in mono samples at `sample_rate`."""
        prediction, _ = self._predictor.predict(_source(audio, sample_rate))
        warn_of(audio, prediction)
        return prediction

    def predict_files(self, paths: Iterable[str | Path]) -> Iterator[Prediction | InputError]:
        """Classify many files in batches. A bad file yields its error, and the rest go on."""
        if isinstance(paths, str | Path):
            raise InputError("Give a list of paths, even for one file.")
        paths, ahead = tee(paths)
        answers = self._predictor.predict_all(_source(path, SAMPLE_RATE) for path in ahead)
        for path, answer in zip(paths, answers, strict=True):
            if isinstance(answer, Prediction):
                warn_of(path, answer)
            yield answer

    def timeline(self, path: str | Path, window: float | None = None) -> Iterator[Prediction]:
        """Classify each `window` seconds of a file; by default, a typical training clip's."""
        typical = self._spec.window_seconds
        window = typical if window is None else window
        if not 0.05 <= window <= self._spec.whole_seconds:
            raise InputError(f"The window must be 0.05 to {self._spec.whole_seconds:g} s.")
        if window < typical / 2 and not self._warned_of_window:
            self._warned_of_window = True
            logger.warning(
                "The model was trained on clips of about %g s. Windows of %g s will be wrong, and "
                "rejected, far more often.",
                *(typical, window),
            )
        yield from self._predictor.timeline(Path(path), window)

    def detect(
        self,
        audio: "Audio | Iterable[np.ndarray | Tensor]",
        sample_rate: int = SAMPLE_RATE,
        *,
        threshold: Threshold = None,
        ignore: Collection[str] = (),
        channel: int | None = None,
    ) -> Iterator[Event]:
        """Find the events in a file or a pipe, in samples, or in chunks of samples as they arrive.

        Each event is yielded soon after it ends. A higher `threshold`, for all classes or for some
        by name, gives fewer false alarms and more misses. The classes in `ignore` give no events.
        `channel` picks one of a file's, from 1 up, in place of their mix.
        """
        finder = EventFinder(self._predictor)
        thresholds = finder.thresholds(threshold, [ignore] if isinstance(ignore, str) else ignore)
        blocks = _blocks(audio, sample_rate, channel)
        seconds = 0.0

        def counted_blocks() -> Iterator[np.ndarray]:
            nonlocal seconds
            for block in blocks:
                seconds += len(block) / SAMPLE_RATE
                yield block

        def inside_the_audio(events: Iterator[Event]) -> Iterator[Event]:
            """Clip events to the end of the audio, which the last windows reach past."""
            for event in events:
                end = min(event.end, math.floor(100 * seconds + 1e-6) / 100)
                if event.start < end:
                    yield replace(event, end=end)

        guesses = finder.guesses(counted_blocks(), min(thresholds.values()))
        return inside_the_audio(finder.events(guesses, thresholds))

    def explain(
        self, audio: Audio, sample_rate: int = SAMPLE_RATE, *, edits: str | Path | None = None
    ) -> dict[str, Any]:
        """Why the model answers as it does, as JSON-like data (see `docs/explanations.md`).

        `edits` is a folder in which to keep the edited audio, as NAME-EDIT.wav.
        """
        self._predictor.task.for_classes("explain")
        if self._model is None:
            raise InputError("An exported folder cannot explain. Use the model that it came from.")
        from speechbrain_protos.explain.explanation import explain

        name = Path(audio).stem if isinstance(audio, str | Path) else "samples"
        stem = None if edits is None else Path(edits, name)
        answer = self._predictor.predict(_source(audio, sample_rate))
        return explain(self._model, self._predictor, *answer, stem)

    def embed(self, paths: Iterable[str | Path]) -> np.ndarray:
        """The files' embeddings, [files, k]. A bad file raises its error."""
        rows = [np.empty((0, self._predictor.backend.dim), np.float32)]
        for answer in self.predict_files(paths):
            if isinstance(answer, InputError):
                raise answer
            rows.append(answer.embedding[None])
        return np.concatenate(rows)

    def evaluate(self, data: str | Path, **reading: Any) -> dict[str, Any]:
        """Score labelled clips, and return what `evaluate` writes into `results.json`.

        `reading` has the options of `train` that say how to read the data, such as `label_column`.
        """
        with needing_torch("Scoring"):
            from speechbrain_protos.pipeline.evaluate import evaluate

        return evaluate(self._predictor, self._model, Path(data), reading, self._name)

    def evaluate_trials(
        self, trials: str | Path, data_root: str | Path | None = None
    ) -> dict[str, Any]:
        """The `eer` and `min_dcf` of a trial list. Its paths start at `data_root`, or beside it."""
        with needing_torch("Scoring"):
            from speechbrain_protos.scoring.trials import score_trials

        root = Path(data_root) if data_root else None
        return score_trials(self._predictor, Path(trials), root).results["trials"]


def _source(audio: Any, sample_rate: int) -> Source:
    return Path(audio) if isinstance(audio, str | Path) else Samples.checked(audio, sample_rate)


def _blocks(audio: Any, sample_rate: int, channel: int | None) -> Iterator[np.ndarray]:
    """A file, samples or chunks of samples, as blocks at 16 kHz."""
    if channel is not None and (channel < 1 or not isinstance(audio, str | Path)):
        raise InputError("channel picks one of a file's channels, which count from 1.")
    if isinstance(audio, str | Path):
        return read_blocks(Path(audio), channel, may_be_pipe=True)
    chunks = [audio] if hasattr(audio, "shape") else audio
    checked = (Samples.checked(c, sample_rate) for c in chunks if np.shape(c)[:1] != (0,))
    return resample_blocks((block for chunk in checked for block in chunk.blocks()), sample_rate)


def warn_of(audio: Audio, prediction: Prediction) -> None:
    if prediction.warning == SILENT or (prediction.warning and not prediction.rejected):
        name = audio if isinstance(audio, str | Path) else "the samples"
        warning = "Do not rely on the numbers" if prediction.values else "Do not rely on the label"
        logger.warning("%s for %s: %s.", warning, name, prediction.warning)
