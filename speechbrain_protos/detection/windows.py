"""Synthetic training windows for the detector: one sound, two that overlap, or none of the classes.

Samples are NumPy's, at 16 kHz.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from scipy import signal

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.data.perturbations import in_room, mixed, noise, random_view
from speechbrain_protos.detection.finder import HOPS
from speechbrain_protos.runtime import vad

# A class's sound: as it was listed, in one of the classifier's views, or placed in a window.
POSITIVE = CLIP, VIEW, PLACED = "clip", "view", "placed"
PAIR = "pair"  # sounds of two classes that overlap
# A user's negative: a window of it, or a part of it that is placed as the classes' sounds are.
NEGATIVE = GIVEN, CUT = "given", "cut"
# The negatives that are made from the clips, with their shares.
SYNTHETIC = {
    "reversed": 0.2,
    "shuffled": 0.15,
    "spliced": 0.2,
    "sped": 0.12,
    "tone": 0.1,
    "noise": 0.13,
    "babble": 0.1,
}
FOLDS = 4
ENOUGH_ALONE = 4  # a class with this many sounds alone needs none of its mixtures for windows
_MAX_GIVEN_SECONDS = 3_000  # the total length of the windows from the user's negatives
_MAX_CLIP_WINDOWS = 3  # a long clip is cut to this many windows
_BABBLE_WINDOWS = 60  # the length of the babble from which windows are cut
_MAX_SHIFT = 0.15  # of a window: how far off centre its sound may be
_BRIEF, _CLIPS_MEASURED = 0.85, 30  # of a window, for the median of this many of a class's sounds
_FADE = 80  # samples; a hard cut would click, and the detector would learn the click


class Audio(NamedTuple):
    """A clip, a stretch of negative, or a window that was made from one."""

    wav: np.ndarray
    fold: int  # of the detector's cross-validation, which goes by speaker or source
    label: int = -1  # of the clip that it came from
    kind: str = CLIP
    others: tuple[int, ...] = ()  # the further classes that sound in it
    shift: np.ndarray | float = 0.0  # what is taken out of its clip's vectors before fitting
    vectors: np.ndarray | tuple = ()  # a clip's own encoder vector, and then its views'
    is_unchecked: bool = False  # a negative that may hold an event which nobody has labelled


class WindowSynthesiser:
    """Puts sounds into windows of `seconds`. With `views`, their room and equipment change too."""

    def __init__(
        self, clips: Iterable[Audio], negatives: Sequence[Audio], seconds: float, views: bool
    ):
        self.negatives, self.views = negatives, views
        self.size = round(seconds * SAMPLE_RATE)
        self.draw = np.random.default_rng(0)
        max_samples = _MAX_CLIP_WINDOWS * self.size
        self.clips = [
            c._replace(wav=_around_a_peak(c.wav, max_samples, self.draw).copy()) for c in clips
        ]
        self.negative_seconds = sum(len(stretch.wav) for stretch in negatives) / SAMPLE_RATE
        self._backgrounds = [stretch for stretch in negatives if not stretch.is_unchecked]
        self._by_class = defaultdict(list)
        for clip in self.clips:
            self._by_class[clip.label].append(clip)
        for label, clips in self._by_class.items():
            alone = [clip for clip in clips if not clip.others]
            self._by_class[label] = alone if len(alone) >= ENOUGH_ALONE else clips
        self._next_clips = {label: cycle(clips) for label, clips in self._by_class.items()}

    def brief_classes(self) -> list[int]:
        """Those whose sounds seldom fill a window. After a pause, such a sound is another event."""

        def is_brief(clips: list[Audio]) -> bool:
            lengths = [len(_trimmed(clip.wav)) for clip in clips[:_CLIPS_MEASURED]]
            return bool(np.median(lengths) < _BRIEF * self.size)

        return [label for label, clips in sorted(self._by_class.items()) if is_brief(clips)]

    def single_sounds(self, count: int) -> Iterator[Audio]:
        """For each class, `count` windows with one of its sounds."""
        for clip, sound in self._sounds(count):
            yield clip._replace(wav=self._placed(sound), kind=PLACED)

    def pairs(self, count: int) -> Iterator[Audio]:
        """For each class, make `count` windows in which another class's sound overlaps it."""
        if len(self._by_class) < 2:
            return
        for clip, sound in self._sounds(count):
            other = self._clip_of_another_class(clip.label)
            second = _faded(self._sound_in(other.wav, self.size))
            second = _at_level(second, _level(sound) * _gain(self.draw.uniform(-4, 4)))
            start = min(int(self.draw.uniform(0.1, 0.9) * len(sound)), self.size - len(second))
            both = np.pad(_faded(sound), (0, max(0, start + len(second) - len(sound))))
            both[start : start + len(second)] += second
            wav = self._in_quiet_room(centred(both, self.size), snr_db=self.draw.uniform(15, 50))
            wav *= _gain(self.draw.uniform(-15, 3))
            shift = (clip.shift + other.shift) / 2
            others = (*clip.others, other.label, *other.others)
            yield clip._replace(wav=wav, kind=PAIR, others=others, shift=shift)

    def synthetic_negatives(self, count: int) -> Iterator[Audio]:
        """For each class, make `count` negative windows of the kinds in `SYNTHETIC`."""
        for clip, sound in self._sounds(count):
            kind = str(self.draw.choice([*SYNTHETIC], p=[*SYNTHETIC.values()]))
            yield clip._replace(wav=self._negative(kind, sound, clip.label), kind=kind)

    def given_negatives(self) -> Iterator[Audio]:
        """Yield each stretch's windows unchanged, and a part of it placed like a class's sound."""
        hop = int(self.size * max(1 / HOPS, self.negative_seconds / _MAX_GIVEN_SECONDS))
        for stretch in self.negatives:
            wav = np.pad(stretch.wav, (0, max(0, self.size - len(stretch.wav))))
            for start in range(0, len(wav) - self.size + 1, hop):
                window = wav[start : start + self.size]
                if window.any():
                    yield stretch._replace(wav=window, kind=GIVEN)
            max_samples = self.size * (
                1 if len(wav) < 1.5 * self.size else self.draw.uniform(0.4, 1)
            )
            yield stretch._replace(
                wav=self._placed(self._sound_in(wav, int(max_samples))), kind=CUT
            )

    def _sounds(self, count: int) -> Iterator[tuple[Audio, np.ndarray]]:
        """The next `count` clips of each class, with their sounds."""
        for clips in self._next_clips.values():
            for clip in islice(clips, count):
                yield clip, self._sound_in(clip.wav, self.size)

    def _clip_of_another_class(self, label: int) -> Audio:
        """Draw a clip of another class, or of the same class if there is no other."""
        others = [other for other in self._by_class if other != label] or [label]
        clips = self._by_class[others[self.draw.integers(len(others))]]
        return clips[self.draw.integers(len(clips))]

    def _placed(self, sound: np.ndarray) -> np.ndarray:
        """A window with the sound near its middle: between other sounds, over one, or alone."""
        draw = self.draw
        size = self.size
        spare = self.size - len(sound)
        wav = centred(_faded(sound), size)
        setting = draw.random()
        if setting < 0.5 and spare:
            around = _at_level(self._background(), _level(sound) * _gain(draw.uniform(-10, 6)))
            before, after = (draw.uniform(0.02, 0.3, 2) * SAMPLE_RATE).astype(int)
            first = max(0, spare // 2 - before)
            last = min(size, size - spare // 2 + after)
            wav[:first] += _faded(around[:first])
            wav[last:] += _faded(around[last:])
        elif setting < 0.75:
            wav = mixed(wav, self._background(), draw.uniform(0, 20))
        return self._recorded(wav)

    def _recorded(self, wav: np.ndarray) -> np.ndarray:
        if self.views:
            return random_view(wav, self.size, self.draw, None)
        return self._in_quiet_room(wav, snr_db=self.draw.uniform(25, 60))

    def _in_quiet_room(self, wav: np.ndarray, snr_db: float) -> np.ndarray:
        shift = round(self.draw.uniform(-_MAX_SHIFT, _MAX_SHIFT) * self.size)
        return in_room(np.roll(wav, shift), 0, self.draw, snr_db)

    def _negative(self, kind: str, sound: np.ndarray, label: int) -> np.ndarray:
        draw = self.draw
        if kind == "babble":
            return self._recorded(self._babble_window())
        if kind == "reversed":
            return self._placed(sound[::-1])
        if kind == "shuffled":
            pieces = np.array_split(sound, draw.integers(2, 6))
            order = draw.permutation(len(pieces))
            order = order[::-1] if (np.diff(order) > 0).all() else order
            return self._placed(np.concatenate([_faded(pieces[index]) for index in order]))
        if kind == "spliced":  # like an unknown word: one class's start, and another's end
            other = self._sound_in(self._clip_of_another_class(label).wav, self.size)
            start = sound[: _loudness_quantile(sound, draw.uniform(0.3, 0.7)) + 1]
            end = other[_loudness_quantile(other, draw.uniform(0.3, 0.7)) :]
            end = _at_level(end, _level(start)) if len(self._by_class) > 1 else end[::-1]
            return self._placed(np.concatenate([_faded(start), _faded(end)])[: self.size])
        if kind == "sped":  # up or down, by about an octave
            size = round(len(sound) * 2 ** (draw.choice([1, -1]) * draw.uniform(0.75, 1.5)))
            return self._placed(signal.resample(sound, max(1, size))[: self.size])
        if kind == "tone":
            tone = _tone(int(draw.uniform(0.1, 1) * self.size), draw)
            return self._placed(_at_level(tone, _level(sound)))
        hiss = noise(self.size, draw.uniform(-0.5, 2), draw)
        form = draw.random()
        if form < 0.4:  # a burst that dies away
            decay = np.exp(-np.linspace(0, draw.uniform(0, 6), len(sound)))
            return self._placed(_at_level(hiss[: len(sound)] * decay, _level(sound)))
        if form < 0.7:  # a line that is muted, or unmuted
            hiss[draw.integers(self.size // 5, self.size) :] = 0
        return _at_level(hiss[:: draw.choice([1, -1])], _gain(draw.uniform(-60, -20)))

    def _background(self) -> np.ndarray:
        """A window of something that is none of the classes."""
        if not self.clips or (self._backgrounds and self.draw.random() < 0.75):
            wav = self._backgrounds[self.draw.choice(len(self._backgrounds))].wav
            return np.resize(self._sound_in(wav, self.size), self.size)
        return self._babble_window()

    def _babble_window(self) -> np.ndarray:
        start = self.draw.integers(len(self._babble) - self.size)
        return self._babble[start : start + self.size]

    @cached_property
    def _babble(self) -> np.ndarray:
        """Snippets of the clips, each too short to be its class."""
        pieces = []
        total = 0
        while total < _BABBLE_WINDOWS * self.size:
            wav = self.clips[self.draw.choice(len(self.clips))].wav
            piece = _around_a_peak(wav, int(self.draw.uniform(0.06, 0.22) * SAMPLE_RATE), self.draw)
            pieces.append(_at_level(_faded(piece), 0.05 * self.draw.uniform(0.3, 1)))
            total += len(piece)
        return np.concatenate(pieces)

    def _sound_in(self, wav: np.ndarray, max_samples: int) -> np.ndarray:
        """Trim the quiet around the sound, and keep at most `max_samples` samples."""
        return _around_a_peak(_trimmed(wav), max_samples, self.draw)


def _trimmed(wav: np.ndarray) -> np.ndarray:
    ((start, end),) = vad.sounds(vad.band_powers([wav])) or [(0, len(wav) / SAMPLE_RATE)]
    return wav[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)]


def _tone(samples: int, draw: np.random.Generator) -> np.ndarray:
    """Like a beep, a bell or a whistle: a few harmonics of a pitch that glides, dying away."""
    time = np.arange(samples) / SAMPLE_RATE
    glide = draw.normal(0, 0.5) * np.sin(2 * np.pi * (draw.uniform(0.2, 3) * time + draw.random()))
    pitch = 2 ** (draw.uniform(6, 11) + glide)
    orders = np.arange(1, draw.integers(2, 16))[:, None]
    harmonics = np.sin(2 * np.pi * orders * pitch.cumsum() / SAMPLE_RATE)
    audible = harmonics * (orders * pitch < SAMPLE_RATE / 2)
    return draw.random(len(orders)) ** 2 @ audible * np.exp(-draw.uniform(0, 8) * time)


def centred(sound: np.ndarray, size: int) -> np.ndarray:
    """The sound in the middle of `size` samples. A longer one loses its ends."""
    sound = sound[max(0, len(sound) - size) // 2 :][:size]
    spare = size - len(sound)
    return np.pad(sound, (spare // 2, spare - spare // 2))


def with_vectors(clip: Audio) -> Iterator[Audio]:
    """Copy the clip with each of its encoder vectors as its samples."""
    return (clip._replace(wav=v, kind=VIEW if n else CLIP) for n, v in enumerate(clip.vectors))


def _around_a_peak(wav: np.ndarray, max_samples: int, draw: np.random.Generator) -> np.ndarray:
    """Cut `max_samples` samples around a random moment, with louder moments more likely."""
    if len(wav) <= max_samples:
        return wav
    middle = _loudness_quantile(wav, draw.random())
    return wav[np.clip(middle - max_samples // 2, 0, len(wav) - max_samples) :][:max_samples]


def _loudness_quantile(wav: np.ndarray, share: float) -> int:
    """The sample by which this share of the sound has passed."""
    loudness = np.abs(wav[::16]).cumsum()
    return 16 * int(np.searchsorted(loudness, share * loudness[-1]))


def _gain(decibels: float) -> float:
    return 10 ** (decibels / 20)


def _faded(wav: np.ndarray) -> np.ndarray:
    steps = np.arange(1, len(wav) + 1, dtype=np.float32)
    return wav * np.minimum(1, np.minimum(steps, steps[::-1]) / _FADE)


def _at_level(wav: np.ndarray, level: float) -> np.ndarray:
    return wav * (level / _level(wav))


def _level(wav: np.ndarray) -> float:
    return max(float(np.sqrt(np.mean(np.square(wav)))), 1e-9)
