"""The network's input for each clip: the part with the sound in it, and augmented views of that."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from speechbrain_protos.audio import SAMPLE_RATE, duration, find_audio, load_audio
from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.check_file import Sound
from speechbrain_protos.data import perturbations
from speechbrain_protos.data.store import name_of
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import code_digest, digest, file_digest
from speechbrain_protos.own_code import package_digest
from speechbrain_protos.runtime import vad
from speechbrain_protos.runtime.spec import InputPolicy
from speechbrain_protos.runtime.vad import Span

MARGINS = 0.2  # seconds of padding that odd-numbered views add around their clip


class Backgrounds:
    """Stretches of a user's recordings, from the places where the model will be used."""

    def __init__(self, stretches: list[Clip]):
        self.stretches = stretches
        files = [file_digest(path) for path in dict.fromkeys(clip.path for clip in stretches)]
        spans = [(clip.start, clip.end) for clip in stretches if clip.row or clip.seconds]
        self.digest = digest(files + spans)

    @classmethod
    def read(cls, source: Path) -> "Backgrounds":
        paths = find_audio(source) if source.is_dir() else [source]
        if not (source.exists() and paths):
            raise InputError(f"backgrounds must be a recording or a folder of them: {source}")
        return cls([Clip(path, "", end=duration(path)) for path in paths])

    def excerpt(self, samples: int, draw: np.random.Generator) -> np.ndarray:
        clip = self.stretches[draw.integers(len(self.stretches))]
        seconds = samples / SAMPLE_RATE
        assert clip.end
        start = draw.uniform(clip.start, max(clip.start, clip.end - seconds - 0.1))
        return np.resize(
            load_audio(clip.path, start, min(start + seconds, clip.end), clip.channel), samples
        )


@dataclass(frozen=True, slots=True)
class Segment:
    clip: Clip
    span: Span | None = None  # within the clip; None is all of it
    view: tuple[int, int] | None = None  # the seed, and the view's number
    backgrounds: Backgrounds | None = field(default=None, compare=False)

    @property
    def seconds(self) -> float:
        cut = self.clip.seconds if self.span is None else round(self.span[1] - self.span[0], 2)
        return cut + self._margins

    @property
    def _margins(self) -> float:
        return MARGINS if self.view and self.view[1] % 2 else 0

    @property
    def key(self) -> tuple:
        """A cache key that identifies the segment's samples."""
        rooms = self.backgrounds and self.backgrounds.digest
        view = self.view and (self.view, rooms)
        return (*self.clip.audio_id, self.span, view) if self.span or view else self.clip.audio_id

    def load(self) -> np.ndarray:
        wav = self.clip.load()
        wav = wav if self.span is None else vad.cut(wav, self.span)
        if self.view is None:
            return wav
        draw = np.random.default_rng([*self.view, int(digest(self.clip.audio_id), 16)])
        samples = len(wav) + round(self._margins * SAMPLE_RATE)
        background = self.backgrounds.excerpt(samples, draw) if self.backgrounds else None
        return perturbations.random_view(wav, samples, draw, background).astype(np.float32)

    def views(
        self, views: int | Sequence[int], seed: int, backgrounds: Backgrounds | None
    ) -> list["Segment"]:
        """So many views, or those with these numbers. The odd ones are padded.

        So is the only view of half of the clips. If none were, padded held-out clips would raise
        the threshold of `--reject`.
        """
        if isinstance(views, int):
            first = int(digest(self.clip.audio_id), 16) % 2 if views == 1 else 0
            views = range(first, first + views)
        return [Segment(self.clip, self.span, (seed, number), backgrounds) for number in views]


def stored_name(clip: Clip, split: str | None, copy: int = 1) -> str:
    """The clip's name in a run's `splits.json`. Identical clips are numbered by `copy`."""
    return name_of(((clip.audio_id, clip.targets or clip.label, split), copy))[:8].hex()


def labelled_digest(clip: Clip) -> str:
    """A digest of the clip's audio and label that does not depend on its file name."""
    return digest(clip.audio_id, clip.label)


def samples_digest() -> str:
    """Changes with any of the code that gives a segment its samples."""
    parts = package_digest("audio", "data/perturbations.py")
    return digest(parts, *map(code_digest, (Segment.load, Backgrounds.excerpt, vad.cut)), MARGINS)


def fit_input_policy(
    clips: Sequence[Clip], sounds: list[Sound], train: list[int], find_sound: bool
) -> InputPolicy:
    """Choose how recordings are trimmed at inference, from the sounds in the clips."""
    trained_sounds = [sounds[index] for index in train]
    trained = [clips[index] for index in train]
    lengths = [clip.seconds for clip in trained]
    has_noise_class = common_in_a_class([sound.is_noise for sound in trained_sounds], trained)
    if not find_sound:  # `predict` then leaves the corpus's clips untrimmed, as the run did
        longest = max(clip.seconds for clip in clips) + 0.1
        return InputPolicy(
            min_input=round(float(np.quantile(lengths, 0.25)), 1),
            longest_sound=longest,
            max_untrimmed=longest,
            has_noise_class=has_noise_class,
        )
    spans = [(sound.start, sound.end) for sound in trained_sounds]
    steady_levels = [sound.level for sound in trained_sounds if sound.is_steady]
    return InputPolicy(
        min_input=vad.min_input_seconds(lengths, spans),
        longest_sound=max(sound.end - sound.start for sound in sounds) + 0.1,
        shortest_sound=float(np.quantile([end - start for start, end in spans], 0.05)) / 2.5,
        has_steady_class=common_in_a_class([sound.is_steady for sound in trained_sounds], trained),
        has_noise_class=has_noise_class,
        room_db=float(np.quantile(steady_levels or [0], 0.05)) - 10,
    )


def common_in_a_class(flags: Sequence[float], clips: Sequence[Clip]) -> bool:
    """Whether, in some class, more than a fifth of the clips are flagged."""
    classes = np.unique([clip.label for clip in clips], return_inverse=True)[1]
    return bool((np.bincount(classes, flags) / np.bincount(classes)).max() > 0.2)


def segments_of(
    clips: Sequence[Clip], sounds: list[Sound] | None, policy: InputPolicy
) -> list[Segment]:
    """Trim each clip to its sound, keeping at least `policy.min_input` seconds."""
    if sounds is None:
        return [Segment(clip) for clip in clips]
    segments = []
    for clip, sound in zip(clips, sounds, strict=True):
        span = vad.widened((sound.start, sound.end), clip.seconds, policy.min_input)
        segments.append(Segment(clip, None if span == (0, clip.seconds) else span))
    return segments
