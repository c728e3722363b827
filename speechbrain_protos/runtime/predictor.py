"""Predictions for audio, computed in batches of bounded size."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, tee
from typing import cast

import numpy as np

from speechbrain_protos.audio import SAMPLE_RATE, AudioError, Samples, Source
from speechbrain_protos.errors import InputError
from speechbrain_protos.runtime.backend import Backend
from speechbrain_protos.runtime.factor_coding import Value, read_axes, read_nuisances
from speechbrain_protos.runtime.segmenter import SILENT, Excerpt, Segmenter, Sounds, is_silent
from speechbrain_protos.runtime.spec import ModelSpec
from speechbrain_protos.runtime.vad import SILENT_DB
from speechbrain_protos.tasks.numbers import with_bounds

logger = logging.getLogger(__name__)

UNKNOWN = "unknown"
USUAL_FALSE_REJECTION_RATE = 0.05
_BATCH_SECONDS = 48  # of audio in memory at once
_WARNING_SHARE = 0.8  # a long sound gets a warning if more than this share of its windows do
_NAMES_SILENCE = re.compile("silen(ce|t)", re.IGNORECASE)


@dataclass(frozen=True)
class Prediction:
    """A model's answer for the span of a recording that it heard, `start` to `end` seconds."""

    # "unknown" if the clip was rejected, as silence always is unless it is a class. If a clip may
    # have any number of classes, they are joined with ";", and none gives "".
    label: str
    probability: float  # of the likeliest class
    probabilities: dict[str, float]
    embedding: np.ndarray
    distance: float  # to the nearest prototype; it has no part in rejection
    rejected: bool
    start: float
    end: float
    strangeness: float = 0.0  # the out-of-distribution score that rejection uses
    warning: str | None = None  # why the label may be unreliable
    duration: float | None = None  # of the whole recording; None in a timeline
    axes: dict[str, float] = field(default_factory=dict)  # by name, in the layout's units
    nuisances: dict[str, Value] = field(default_factory=dict)  # such as the recorder it sounds like
    # A model of numbers has no label or probabilities, but these, by target and in its units.
    values: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)  # at 90%

    @property
    def readings(self) -> dict[str, Value]:
        """All that the model reads in the clip beside its class, by name."""
        numbers: dict[str, Value] = {}
        for name, value in self.values.items():
            bounds = zip(with_bounds(name)[1:], self.intervals.get(name, (None, None)), strict=True)
            numbers |= {name: value, **dict(bounds)}
        return {**numbers, **self.axes, **self.nuisances}

    @property
    def likeliest(self) -> str:
        """The likeliest class, even of a rejected clip."""
        return max(self.probabilities, key=self.probabilities.__getitem__, default="")


class Predictor:
    """Makes predictions: the `Segmenter` selects the audio, and the `Backend` scores it.

    With a false-rejection `rate`, clips that are unlike every class are unknown, and so are
    those in which no class is present.
    """

    def __init__(self, spec: ModelSpec, backend: Backend, rate: float | None = None):
        self.spec = spec
        self.backend = backend
        self.segmenter = Segmenter(spec)
        self.rate = rate
        self.task, self.threshold = spec.task, math.inf
        if rate is not None and not 0 < rate < 1:
            raise InputError(
                "The false-rejection rate is a fraction between 0 and 1, such as 0.05."
            )
        if rate is not None and self.task.for_classes("Rejection").needs_rejection:
            self.threshold = spec.rejection.threshold(rate)

    @cached_property
    def usual_threshold(self) -> float:
        """The threshold if a rate was given, and otherwise that for the usual rate."""
        rejection = self.spec.rejection
        if self.rate is not None or not self.task.needs_rejection:
            return self.threshold
        if rejection.problem:
            logger.warning("Unknown sounds are not rejected: %s.", rejection.problem)
            return math.inf
        if rejection.clips_above(USUAL_FALSE_REJECTION_RATE):
            return rejection.threshold(USUAL_FALSE_REJECTION_RATE)
        logger.warning(
            "The model had only %d held-out clips, too few for a false-rejection rate of 5%%. Only "
            "sounds far stranger than all of those are rejected.",
            len(rejection.ood_scores),
        )
        return rejection.extreme_score

    def predict(self, source: Source) -> tuple[Prediction, np.ndarray | None]:
        """Return the prediction and its samples, or None for a sound that was read in windows."""
        sounds = self.segmenter.sounds(source)
        if sounds.long:
            return self._averaged(source, sounds), None
        return self._lowest_ood(self.predictions(sounds.candidates), sounds)

    def predict_all(
        self, sources: Iterable[Source | AudioError]
    ) -> Iterator[Prediction | AudioError]:
        """Predict in batches. A bad file yields its error, and a given error is passed on."""
        waiting: list[Sounds] = []

        def flush() -> Iterator[Prediction]:
            answers = iter(self.predictions([e for sounds in waiting for e in sounds.candidates]))
            for sounds in waiting:
                yield self._lowest_ood(islice(answers, len(sounds.candidates)), sounds)[0]
            waiting.clear()

        for source in sources:
            try:
                if isinstance(source, AudioError):
                    raise source
                sounds = self.segmenter.sounds(source)
                if sounds.long:
                    yield from flush()
                    yield self._averaged(source, sounds)
                    continue
            except AudioError as error:
                yield from flush()
                yield error
                continue
            waiting.append(sounds)
            if sum(e.end - e.start for each in waiting for e in each.candidates) >= _BATCH_SECONDS:
                yield from flush()
        yield from flush()

    def predict_samples(self, wavs: Iterable[np.ndarray]) -> Iterator[Prediction]:
        """As `predict_all`, for samples at 16 kHz, which can't be bad files."""
        answers = self.predict_all(Samples(wav, SAMPLE_RATE) for wav in wavs)
        return cast(Iterator[Prediction], answers)

    def in_batches(self, windows: Iterator[Excerpt], seconds: float) -> Iterator[Prediction]:
        while batch := list(islice(windows, max(1, int(_BATCH_SECONDS / seconds)))):
            yield from self.predictions(batch)

    def timeline(self, source: Source, seconds: float) -> Iterator[Prediction]:
        """Yield a prediction for each window of `seconds`."""
        windows, ahead = tee(self.segmenter.windows(source, seconds))
        for answer, window in zip(self.in_batches(ahead, seconds), windows, strict=True):
            is_nothing = is_silent(window.wav) and not self._is_silence(answer.likeliest)
            yield _rejected(answer) if is_nothing else answer

    def predictions(self, excerpts: Sequence[Excerpt]) -> list[Prediction]:
        if not excerpts:
            return []
        output = self.backend.encode_waveform([excerpt.wav for excerpt in excerpts])
        return self._answers(output.embeddings, output.ood, [excerpt[:2] for excerpt in excerpts])

    def _lowest_ood(
        self, answers: Iterable[Prediction], sounds: Sounds
    ) -> tuple[Prediction, np.ndarray]:
        """Return the prediction with the lowest out-of-distribution score, and its samples."""
        pairs = list(zip(answers, sounds.candidates, strict=True))
        prediction, excerpt = min(pairs, key=lambda pair: pair[0].strangeness)
        for other, _ in pairs:
            prediction = self.task.pooled(prediction, other)
        prediction = self._decided(prediction) if len(pairs) > 1 else prediction
        return self._finish(prediction, self.segmenter.warning(excerpt.wav), sounds), excerpt.wav

    def _averaged(self, source: Source, sounds: Sounds) -> Prediction:
        """A long sound is read in windows, whose embeddings are averaged."""
        assert sounds.long
        seconds = self.spec.window_seconds
        warnings = Counter[str | None]()

        def windows() -> Iterator[Excerpt]:
            for window in self.segmenter.windows(source, seconds, sounds.long or (0, 0)):
                warnings[self.segmenter.warning(window.wav)] += 1
                yield window

        total = np.zeros(self.backend.dim + 1)
        start = math.inf
        end = 0.0
        parts = None
        for window in self.in_batches(windows(), seconds):
            parts = self.task.pooled(parts or window, window)
            start = min(start, window.start)
            # The last window overlaps the one before it, and counts only for what is new.
            new = window.end - max(end, start)
            end = window.end
            total += new * np.append(window.embedding, window.strangeness)
        mean = (total / (end - start)).astype(np.float32)
        (prediction,) = self._answers(mean[None, :-1], mean[-1:], [(start, end)])
        prediction = self._decided(self.task.pooled(prediction, parts or prediction))
        is_empty = warnings.pop(None, 0) < (1 - _WARNING_SHARE) * warnings.total()
        return self._finish(prediction, warnings.most_common()[0][0] if is_empty else None, sounds)

    def _finish(self, prediction: Prediction, warning: str | None, sounds: Sounds) -> Prediction:
        """Add any warning about the audio or the score, and reject a silent clip."""
        rejection = self.spec.rejection
        if warning == SILENT and self._is_silence(prediction.likeliest):
            warning = None
        elif warning == SILENT or (warning and self.rate is not None):
            prediction = _rejected(prediction)
        elif (
            not warning
            and len(rejection.ood_scores) > 9
            and prediction.strangeness > rejection.extreme_score
        ):
            warning = "it is unlike every class"
        return replace(prediction, warning=warning, duration=sounds.seconds)

    def _is_silence(self, label: str) -> bool:
        """Whether a class is called silence, or some class's training clips were silent."""
        policy = self.spec.input_policy
        has_silent_class = policy.has_steady_class and policy.room_db < SILENT_DB
        return bool(has_silent_class or _NAMES_SILENCE.search(label))

    def _answers(
        self, embeddings: np.ndarray, ood: np.ndarray, spans: Sequence[tuple[float, float]]
    ) -> list[Prediction]:
        logits, distances = self.backend.decide(embeddings)
        probabilities = self.task.probabilities_in_numpy(logits).tolist()
        axes = read_axes(self.spec.factors, embeddings)
        nuisances = read_nuisances(self.spec.factors, embeddings)
        undecided = (
            Prediction(
                label="",
                probability=0.0,
                **self.task.prediction_fields(row),
                embedding=embeddings[n],
                distance=float(distances[n]),
                rejected=False,
                start=spans[n][0],
                end=spans[n][1],
                strangeness=float(ood[n]),
                axes={name: float(values[n]) for name, values in axes.items()},
                nuisances={name: values[n] for name, values in nuisances.items()},
            )
            for n, row in enumerate(probabilities)
        )
        return list(map(self._decided, undecided))

    def _decided(self, prediction: Prediction) -> Prediction:
        """Give a prediction the label that its probabilities stand for, or reject it."""
        probabilities = np.fromiter(prediction.probabilities.values(), float)
        classes = self.task.answer(probabilities)
        is_rejected = self.rate is not None and not classes
        is_rejected |= prediction.strangeness > self.threshold
        return replace(
            prediction,
            label=UNKNOWN if is_rejected else ";".join(classes),
            probability=float(probabilities.max(initial=0)),
            rejected=is_rejected,
        )


def _rejected(prediction: Prediction) -> Prediction:
    return replace(prediction, label=UNKNOWN, rejected=True)
