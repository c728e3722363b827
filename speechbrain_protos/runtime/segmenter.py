"""Choose the parts of a recording to classify, and warn of silence, noise or too little audio."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from speechbrain_protos.audio import (
    SAMPLE_RATE,
    Source,
    duration,
    load_audio,
    load_if_within,
    read_blocks,
    read_windows,
)
from speechbrain_protos.runtime import vad
from speechbrain_protos.runtime.spec import ModelSpec

_SHORTEST = 0.1  # seconds
_SILENT_PEAK = 1e-4
SILENT = "it is silent"


class Excerpt(NamedTuple):
    start: float
    end: float
    wav: np.ndarray


class Sounds(NamedTuple):
    """The parts to classify in a recording that lasts `seconds`."""

    seconds: float
    candidates: list[Excerpt]  # the sound, or a few for the model to choose among
    long: vad.Span | None = None  # set instead of candidates if the sound must be read in windows


def is_silent(wav: np.ndarray) -> bool:
    return bool(np.abs(wav - wav.mean()).max() < _SILENT_PEAK)


class Segmenter:
    """Chooses the parts of a recording that the model is given."""

    def __init__(self, spec: ModelSpec):
        self.input_policy, self.whole_seconds = spec.input_policy, spec.whole_seconds
        self.longest_piece = spec.task.longest_piece

    def sounds(self, source: Source) -> Sounds:
        sounds = self._sounds(source)
        trained = max(self.input_policy.longest_sound, self.input_policy.min_input)
        if any(end - start > self.longest_piece * trained for start, end, _ in sounds.candidates):
            starts, ends, _ = zip(*sounds.candidates, strict=True)
            return Sounds(sounds.seconds, [], (min(starts), max(ends)))
        return sounds

    def _sounds(self, source: Source) -> Sounds:
        wav = load_if_within(source, self.whole_seconds)
        if wav is None:
            return self._in_long_recording(source)
        seconds = len(wav) / SAMPLE_RATE
        spans = [(0.0, seconds)]
        if vad.can_be_cut(seconds, self.input_policy):
            spans = vad.candidates(vad.band_powers([wav]), seconds, self.input_policy)
        return Sounds(seconds, [Excerpt(*span, vad.cut(wav, span)) for span in spans])

    def windows(
        self, source: Source, seconds: float, span: vad.Span = (0, np.inf)
    ) -> Iterator[Excerpt]:
        """The consecutive windows that touch `span`."""
        for window in map(Excerpt._make, read_windows(source, seconds)):
            if window.end > span[0] and window.start < span[1]:
                yield window

    def warning(self, wav: np.ndarray) -> str | None:
        """Return a warning if the audio is silent, too short or steady noise."""
        min_input = self.input_policy.min_input
        if is_silent(wav):
            return SILENT
        if len(wav) < SAMPLE_RATE * min(max(_SHORTEST, min_input / 8), min_input / 2):
            return f"it lasts only {len(wav) / SAMPLE_RATE:.2g} s"
        if not self.input_policy.has_noise_class and vad.is_noise(wav):
            return "it is steady noise"
        return None

    def _in_long_recording(self, source: Source) -> Sounds:
        """Read the recording once for its levels, and then load only the parts with sound."""
        powers = vad.band_powers(read_blocks(source))
        seconds = duration(source)
        spans = vad.candidates(powers, seconds, self.input_policy)
        if len(spans) == 1 and spans[0][1] - spans[0][0] > self.whole_seconds:
            return Sounds(seconds, [], spans[0])
        spans = [(start, min(end, start + self.whole_seconds)) for start, end in spans]
        return Sounds(seconds, [Excerpt(*span, load_audio(source, *span)) for span in spans])
