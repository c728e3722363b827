"""What the network hears of each clip: the part with the sound in it, and changed views of that."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from speechbrain_protos.audio import SAMPLE_RATE, duration, find_audio, load_audio
from speechbrain_protos.corpora import Clip
from speechbrain_protos.data import activity, changes
from speechbrain_protos.data.activity import Span
from speechbrain_protos.data.store import Store
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import digest, file_digest
from speechbrain_protos.model.description import Hearing
from speechbrain_protos.parallel import map_ahead

MARGINS = 0.2  # seconds that every other view adds around its clip
_VIEWS_FORMAT = 2  # raise it when `random_view` changes
_SOUNDS_FORMAT = 2  # and this when `activity.sounds` does


class Backgrounds:
    """A user's recordings of the places where the model will be used."""

    def __init__(self, source: Path | None):
        self.paths = [] if source is None else find_audio(source) if source.is_dir() else [source]
        if source and not (source.exists() and self.paths):
            raise InputError(f"backgrounds must be a recording or a folder of them: {source}")
        self.seconds = [duration(path) for path in self.paths]
        self.digest = digest([file_digest(path) for path in self.paths])

    def excerpt(self, samples: int, draw: np.random.Generator) -> np.ndarray | None:
        if not self.paths:
            return None
        index, seconds = draw.integers(len(self.paths)), samples / SAMPLE_RATE
        start = draw.uniform(0, max(0, self.seconds[index] - seconds - 0.1))
        return np.resize(load_audio(self.paths[index], start, start + seconds).numpy(), samples)


@dataclass(frozen=True, slots=True)
class Take:
    clip: Clip
    span: Span | None = None  # within the clip; None is all of it
    view: tuple[int, int] | None = None  # the seed, and the view's number
    backgrounds: Backgrounds | None = field(default=None, compare=False)

    @property
    def seconds(self) -> float:
        own = self.clip.seconds if self.span is None else round(self.span[1] - self.span[0], 2)
        return own + self._margins

    @property
    def _margins(self) -> float:
        return MARGINS if self.view and self.view[1] % 2 else 0

    @property
    def key(self) -> tuple:
        """The same for the same samples."""
        view = self.view and (
            _VIEWS_FORMAT,
            self.view,
            self.backgrounds and self.backgrounds.digest,
        )
        return (*self.clip.audio_id, self.span, view) if self.span or view else self.clip.audio_id

    def load(self) -> Tensor:
        wav = load_audio(self.clip.path, self.clip.start, self.clip.end)
        wav = wav if self.span is None else activity.cut(wav, self.span)
        if self.view is None:
            return wav
        draw = np.random.default_rng([*self.view, int(digest(self.clip.audio_id), 16)])
        samples = len(wav) + round(self._margins * SAMPLE_RATE)
        background = self.backgrounds.excerpt(samples, draw) if self.backgrounds else None
        return torch.from_numpy(changes.random_view(wav.numpy(), samples, draw, background)).float()

    def views(self, count: int, seed: int, backgrounds: Backgrounds | None) -> list["Take"]:
        return [Take(self.clip, self.span, (seed, n), backgrounds) for n in range(count)]


def find_sounds(clips: Sequence[Clip], cache_folder: Path, progress: bool) -> np.ndarray:
    """A row for each clip: its sound's start and end, whether that stands out, and the level."""
    store = Store(cache_folder / "sounds", _SOUNDS_FORMAT)
    rows = map_ahead(partial(_sound_of, store), clips)
    bar = tqdm(rows, "Finding the sounds", len(clips), disable=not progress, leave=False, delay=1)
    return np.array(list(bar))


def fit_hearing(clips: Sequence[Clip], sounds: np.ndarray | None, train: list[int]) -> Hearing:
    """From the rows of `find_sounds`. Without them the clips are trained on, and heard, whole."""
    lengths = [clips[index].seconds for index in train]
    if sounds is None:
        # Every clip of the corpus is heard by `predict` as it was by the run.
        longest, least = max(clip.seconds for clip in clips) + 0.1, np.quantile(lengths, 0.25)
        return Hearing(least=round(float(least), 1), longest=longest, untouched=longest)
    labels = np.array([clips[index].label for index in train])
    _, classes = np.unique(labels, return_inverse=True)
    steady = np.bincount(classes, 1 - sounds[train, 2]) / np.bincount(classes)
    levels = sounds[train, 3][sounds[train, 2] == 0]
    return Hearing(
        least=activity.least_heard(lengths, map(tuple, sounds[train, :2])),
        longest=float(np.ptp(sounds[:, :2], axis=1).max()) + 0.1,
        steady=bool(steady.max() > 0.2),
        room_db=float(np.quantile(levels, 0.05)) - 10 if len(levels) else 0.0,
    )


def takes_of(clips: Sequence[Clip], sounds: np.ndarray | None, hearing: Hearing) -> list[Take]:
    if sounds is None:
        return [Take(clip) for clip in clips]
    takes = []
    for clip, (start, end, *_) in zip(clips, sounds.tolist(), strict=True):
        span = activity.widened((start, end), clip.seconds, hearing.least)
        takes.append(Take(clip, None if span == (0, clip.seconds) else span))
    return takes


def _sound_of(store: Store, clip: Clip) -> np.ndarray:
    if (row := store.get(clip.audio_id)) is None:
        powers = activity.band_powers([Take(clip).load()])
        (span,) = activity.sounds(powers) or [(0, clip.seconds)]
        level = activity.decibels(powers.sum() / max(1, len(powers)))
        store.put(clip.audio_id, row := np.array([*span, activity.stands_out(powers), level]))
    return row
