"""Windows such as a detector meets: a sound off centre, amid other sound, or none of the classes.

Samples are NumPy's, at 16 kHz.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import signal

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.data.perturbations import in_room, mixed, noise, random_view
from speechbrain_protos.runtime import vad
from speechbrain_protos.runtime.detection import HOPS

# A class's sound: as it was listed, in one of the classifier's views, or put into a window.
OWN = CLIP, VIEW, STAGED = "clip", "view", "staged"
# A user's negative: a window of it, or a part of it that is staged as the classes are.
NEGATIVE = GIVEN, CUT = "given", "cut"
# The negatives that are made from the clips, with their shares.
MADE = {"reversed": 0.25, "shuffled": 0.2, "sped": 0.15, "tone": 0.15, "noise": 0.15, "babble": 0.1}
_MOST_GIVEN_SECONDS = 3_000  # of windows
_MOST_KEPT = 3  # windows, of a long clip
_FADE = 80  # samples; a hard cut would click, and give a made sound away


class Audio(NamedTuple):
    """A clip, a stretch of negative, or a window that was made from one."""

    wav: np.ndarray
    group: int  # its speaker or source
    label: int = -1  # of the clip that it came from
    kind: str = CLIP


class Stage:
    """Puts sounds into windows of `seconds`. With `views`, their room and equipment change too."""

    def __init__(
        self, clips: Iterable[Audio], negatives: Sequence[Audio], seconds: float, views: bool
    ):
        self.negatives, self.views = negatives, views
        self.size, self.draw = round(seconds * SAMPLE_RATE), np.random.default_rng(0)
        most = _MOST_KEPT * self.size
        self.clips = [c._replace(wav=_around_a_peak(c.wav, most, self.draw).copy()) for c in clips]
        self.negative_seconds = sum(len(stretch.wav) for stretch in negatives) / SAMPLE_RATE

    def of_classes(self, count: int) -> Iterator[Audio]:
        """For each class, `count` windows of its sounds, and about as many made negatives."""
        by_class = defaultdict(list)
        for clip in self.clips:
            by_class[clip.label].append(clip)
        for own in by_class.values():
            for number in range(count):
                clip = own[number % len(own)]
                sound = self._sound_in(clip.wav, self.size)
                yield clip._replace(wav=self._staged(sound), kind=STAGED)
                if number % 2 or not self.negatives:  # real ones teach more
                    kind = str(self.draw.choice([*MADE], p=[*MADE.values()]))
                    yield clip._replace(wav=self._made(kind, sound), kind=kind)

    def of_negatives(self) -> Iterator[Audio]:
        """Each stretch as it is, window by window, and a part of it as the classes are shown."""
        hop = int(self.size * max(1 / HOPS, self.negative_seconds / _MOST_GIVEN_SECONDS))
        for stretch in self.negatives:
            wav = np.pad(stretch.wav, (0, max(0, self.size - len(stretch.wav))))
            for start in range(0, len(wav) - self.size + 1, hop):
                if (window := wav[start : start + self.size]).any():
                    yield stretch._replace(wav=window, kind=GIVEN)
            most = self.size * (1 if len(wav) < 1.5 * self.size else self.draw.uniform(0.4, 1))
            yield stretch._replace(wav=self._staged(self._sound_in(wav, int(most))), kind=CUT)

    def _staged(self, sound: np.ndarray) -> np.ndarray:
        """A window with the sound near its middle: between other sounds, over one, or alone."""
        draw, size, room = self.draw, self.size, self.size - len(sound)
        wav = np.pad(_faded(sound), (room // 2, room - room // 2))
        if (setting := draw.random()) < 0.5 and room:
            around = _at_level(self._other(), _level(sound) * 10 ** (draw.uniform(-10, 6) / 20))
            before, after = (draw.uniform(0.02, 0.3, 2) * SAMPLE_RATE).astype(int)
            first, last = max(0, room // 2 - before), min(size, size - room // 2 + after)
            wav[:first] += _faded(around[:first])
            wav[last:] += _faded(around[last:])
        elif setting < 0.75:
            wav = mixed(wav, self._other(), draw.uniform(0, 20))
        return self._recorded(wav)

    def _recorded(self, wav: np.ndarray) -> np.ndarray:
        """Off centre by up to 15% of the window."""
        if self.views:
            return random_view(wav, self.size, self.draw, None)
        wav = np.roll(wav, round(self.draw.uniform(-0.15, 0.15) * self.size))
        return in_room(wav, 0, self.draw, self.draw.uniform(25, 60))

    def _made(self, kind: str, sound: np.ndarray) -> np.ndarray:
        draw = self.draw
        if kind == "babble":
            return self._recorded(self._babble())
        if kind == "reversed":
            return self._staged(sound[::-1])
        if kind == "shuffled":
            pieces = np.array_split(sound, draw.integers(2, 6))
            order = draw.permutation(len(pieces))
            order = order[::-1] if (np.diff(order) > 0).all() else order
            return self._staged(np.concatenate([_faded(pieces[index]) for index in order]))
        if kind == "sped":  # up or down, by about an octave
            size = round(len(sound) * 2 ** (draw.choice([1, -1]) * draw.uniform(0.75, 1.5)))
            return self._staged(signal.resample(sound, max(1, size))[: self.size])
        if kind == "tone":
            return self._staged(
                _at_level(_tone(int(draw.uniform(0.1, 1) * self.size), draw), _level(sound))
            )
        hiss = noise(self.size, draw.uniform(-0.5, 2), draw)
        if (form := draw.random()) < 0.4:  # a burst that dies away
            decay = np.exp(-np.linspace(0, draw.uniform(0, 6), len(sound)))
            return self._staged(_at_level(hiss[: len(sound)] * decay, _level(sound)))
        if form < 0.7:  # a line that is muted, or unmuted
            hiss[draw.integers(self.size // 5, self.size) :] = 0
        return _at_level(hiss[:: draw.choice([1, -1])], 10 ** (draw.uniform(-60, -20) / 20))

    def _other(self) -> np.ndarray:
        """A window of something that is none of the classes."""
        if not self.clips or (self.negatives and self.draw.random() < 0.75):
            wav = self.negatives[self.draw.choice(len(self.negatives))].wav
            return np.resize(self._sound_in(wav, self.size), self.size)
        return self._babble()

    def _babble(self) -> np.ndarray:
        """Snippets of the clips, each too short to be its class."""
        pieces, total = [], 0
        while total < self.size:
            wav = self.clips[self.draw.choice(len(self.clips))].wav
            piece = _around_a_peak(wav, int(self.draw.uniform(0.06, 0.22) * SAMPLE_RATE), self.draw)
            pieces.append(_at_level(_faded(piece), 0.05 * self.draw.uniform(0.3, 1)))
            total += len(piece)
        return np.concatenate(pieces)[: self.size]

    def _sound_in(self, wav: np.ndarray, most: int) -> np.ndarray:
        """Without the quiet around it, and no longer than `most` samples."""
        (span,) = vad.sounds(vad.band_powers([wav])) or [(0, len(wav) / SAMPLE_RATE)]
        return _around_a_peak(wav[slice(*(round(t * SAMPLE_RATE) for t in span))], most, self.draw)


def _tone(samples: int, draw: np.random.Generator) -> np.ndarray:
    """Like a beep, a bell or a whistle: a few harmonics of a pitch that glides, dying away."""
    time = np.arange(samples) / SAMPLE_RATE
    glide = draw.normal(0, 0.5) * np.sin(2 * np.pi * (draw.uniform(0.2, 3) * time + draw.random()))
    pitch, orders = 2 ** (draw.uniform(6, 11) + glide), np.arange(1, draw.integers(2, 16))[:, None]
    harmonics = np.sin(2 * np.pi * orders * pitch.cumsum() / SAMPLE_RATE)
    audible = harmonics * (orders * pitch < SAMPLE_RATE / 2)
    return draw.random(len(orders)) ** 2 @ audible * np.exp(-draw.uniform(0, 8) * time)


def heard_as(clip: Audio, vectors: np.ndarray) -> Iterator[Audio]:
    """With the encoder's vectors of the clip, and then of its views, in place of samples."""
    return (clip._replace(wav=v, kind=VIEW if n else CLIP) for n, v in enumerate(vectors))


def _around_a_peak(wav: np.ndarray, most: int, draw: np.random.Generator) -> np.ndarray:
    """`most` samples around a moment that is drawn by its loudness."""
    if len(wav) <= most:
        return wav
    loudness = np.abs(wav[::16]).cumsum()
    middle = 16 * int(np.searchsorted(loudness, draw.random() * loudness[-1]))
    return wav[np.clip(middle - most // 2, 0, len(wav) - most) :][:most]


def _faded(wav: np.ndarray) -> np.ndarray:
    steps = np.arange(1, len(wav) + 1)
    return wav * np.minimum(1, np.minimum(steps, steps[::-1]) / _FADE)


def _at_level(wav: np.ndarray, level: float) -> np.ndarray:
    return wav * (level / _level(wav))


def _level(wav: np.ndarray) -> float:
    return max(float(np.sqrt(np.mean(np.square(wav)))), 1e-9)
