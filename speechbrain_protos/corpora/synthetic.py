"""A small speech-like corpus for the demo: babbled vowels in four manners of speaking."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from scipy.signal import lfilter

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.files import write_csv


class Manner(NamedTuple):
    pitch: float  # times the speaker's own
    melody: float  # the pitch's swing, in octaves
    level: float  # dB below full scale
    syllables: float  # a second


MANNERS = {
    "calm": Manner(pitch=1.0, melody=0.10, level=-28, syllables=3.5),
    "excited": Manner(pitch=1.45, melody=0.28, level=-21, syllables=5.5),
    "sleepy": Manner(pitch=0.85, melody=0.05, level=-33, syllables=2.5),
    "stern": Manner(pitch=1.05, melody=0.14, level=-21, syllables=4.0),
}
VOWELS = [(730, 1090, 2440), (530, 1840, 2480), (270, 2290, 3010), (570, 840, 2410)]  # formants


def synthesise_corpus(folder: Path, speakers: int = 16, takes: int = 5) -> Path:
    """Write `takes` clips of each manner by each speaker, the same every time, and a manifest."""
    draw = np.random.default_rng(0)
    rows = []
    for speaker in range(speakers):
        voice, throat = draw.uniform(115, 185), draw.uniform(0.92, 1.12)
        for label, manner in MANNERS.items():
            (folder / label).mkdir(parents=True, exist_ok=True)
            for take in range(takes):
                name = f"{label}/voice{speaker:02d}_{take}.wav"
                soundfile.write(folder / name, _babble(manner, voice, throat, draw), SAMPLE_RATE)
                rows.append({"path": name, "label": label, "speaker": f"voice{speaker:02d}"})
    write_csv(folder / "synthetic.csv", rows)
    return folder / "synthetic.csv"


def _babble(manner: Manner, voice: float, throat: float, draw: np.random.Generator) -> np.ndarray:
    time = np.arange(round(draw.uniform(1.0, 1.6) * SAMPLE_RATE)) / SAMPLE_RATE
    swing = manner.melody * draw.lognormal(0, 0.25)
    melody = swing * np.sin(2 * np.pi * (draw.uniform(0.8, 1.6) * time + draw.random()))
    pitch = voice * manner.pitch * draw.lognormal(0, 0.06) * 2**melody
    cycles = np.cumsum(pitch) / SAMPLE_RATE
    glottis = sum(np.sin(2 * np.pi * n * cycles) / n for n in range(1, 17))

    syllable = time * manner.syllables * draw.lognormal(0, 0.15)
    speech = np.zeros_like(time)
    for index in range(int(syllable[-1]) + 1):
        now = syllable.astype(int) == index
        sound = glottis * now * np.sin(np.pi * syllable) ** 2
        for formant in VOWELS[draw.integers(len(VOWELS))]:
            poles = [1, -2 * 0.97 * np.cos(2 * np.pi * formant * throat / SAMPLE_RATE), 0.97**2]
            sound = lfilter([sum(poles)], poles, sound)
        speech += sound
    speech *= 10 ** (draw.normal(manner.level, 2.5) / 20) / speech.std()
    return np.clip(speech + draw.normal(0, 3e-4, len(time)), -1, 1)
