"""A small speech-like corpus for the demo: babbled vowels in four manners of speaking."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from scipy.signal import lfilter

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.corpora.records import SPLITS
from speechbrain_protos.files import write_csv


class Manner(NamedTuple):
    """A manner of speaking. Each differs from `calm` in a known way."""

    made: str
    pitch: float = 1.0  # times the speaker's own
    melody: float = 0.08  # the pitch's swing, in octaves
    level: float = -24  # dB below full scale
    breath: float = 0.0  # the share of the voice that is noise


MANNERS = {
    "calm": Manner("in the speaker's usual voice"),
    "excited": Manner("at a high pitch", pitch=1.9),
    "hushed": Manner("quietly and breathily", level=-40, breath=0.4),
    "lilting": Manner("with a wide swing of pitch", melody=0.4),
}
VOWELS = [(730, 1090, 2440), (530, 1840, 2480), (270, 2290, 3010), (570, 840, 2410)]  # formants


def synthesise_corpus(folder: Path, speakers: int = 16, takes: int = 5) -> Path:
    """Write `takes` clips of each manner by each speaker, the same every time, and a manifest."""
    draw = np.random.default_rng(0)
    rows = []
    for speaker in range(speakers):
        voice, throat = draw.uniform(115, 165), draw.uniform(0.92, 1.12)
        for label, manner in MANNERS.items():
            (folder / label).mkdir(parents=True, exist_ok=True)
            for take in range(takes):
                name = f"{label}/voice{speaker:02d}_{take}.wav"
                soundfile.write(folder / name, _babble(manner, voice, throat, draw), SAMPLE_RATE)
                rows.append({"path": name, "label": label, "speaker": f"voice{speaker:02d}"})
    write_csv(folder / "synthetic.csv", rows)
    # The same clips as a plain SpeechBrain recipe reads them, split by speaker.
    listed = [{"ID": n, "wav": row["path"], "label": row["label"]} for n, row in enumerate(rows)]
    eighth = speakers // 8 * len(MANNERS) * takes
    parts = listed[: 5 * eighth], listed[5 * eighth : 6 * eighth], listed[6 * eighth :]
    for split, part in zip(SPLITS, parts, strict=True):
        write_csv(folder / f"{split}.csv", part)
    return folder / "synthetic.csv"


def synthesise_confound(folder: Path) -> Path:
    """Write a plain recipe's manifests, for two manners that are alike and two recorders.

    In training, nine clips in ten have their manner's usual recorder. No test clip has.
    """
    draw = np.random.default_rng(3)
    manners = {"calm": MANNERS["calm"], "raised": Manner("at a higher pitch", pitch=1.25)}
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in zip(SPLITS, (160, 16, 80), strict=True):
        rows = []
        for number in range(count):
            label = list(manners)[number % 2]
            is_usual = split != "test" and draw.random() < 0.9
            is_noisy = (label == "calm") == is_usual
            speech = _babble(manners[label], draw.uniform(125, 155), draw.uniform(0.92, 1.12), draw)
            if is_noisy:
                speech += draw.normal(0, speech.std() / 10, len(speech))
            name = f"{split}{number}.wav"
            soundfile.write(folder / name, speech, SAMPLE_RATE)
            recorder = "noisy" if is_noisy else "clean"
            rows.append({"ID": number, "wav": name, "label": label, "recorder": recorder})
        write_csv(folder / f"{split}.csv", rows)
    return folder


def synthesise_pitch(path: Path, pitch: float) -> Path:
    """Write a clip by a new voice, at this many times its usual pitch."""
    speech = _babble(Manner("", pitch), voice=140, throat=1.0, draw=np.random.default_rng(2))
    soundfile.write(path, speech, SAMPLE_RATE)
    return path


def synthesise_recording(path: Path, seconds: int = 60) -> list[tuple[float, str]]:
    """Write a quiet room in which a new voice speaks now and then. Returns each time and manner."""
    draw = np.random.default_rng(1)
    room = draw.normal(0, 1e-4, seconds * SAMPLE_RATE)
    spoken = []
    for slot, label in enumerate(draw.permutation([*MANNERS] * 2).tolist()):
        first = round((slot + draw.uniform(0.1, 0.6)) * len(room) / (2 * len(MANNERS)))
        speech = _babble(MANNERS[label], voice=140, throat=1.0, draw=draw)
        room[first : first + len(speech)] += speech
        spoken.append((first / SAMPLE_RATE, label))
    soundfile.write(path, room, SAMPLE_RATE)
    return spoken


def _babble(manner: Manner, voice: float, throat: float, draw: np.random.Generator) -> np.ndarray:
    time = np.arange(round(draw.uniform(1.0, 1.6) * SAMPLE_RATE)) / SAMPLE_RATE
    swing = manner.melody * draw.lognormal(0, 0.15)
    melody = swing * np.sin(2 * np.pi * (draw.uniform(0.8, 1.6) * time + draw.random()))
    pitch = voice * manner.pitch * draw.lognormal(0, 0.06) * 2**melody
    cycles = np.cumsum(pitch) / SAMPLE_RATE
    glottis = sum(np.sin(2 * np.pi * n * cycles) / n for n in range(1, 17))
    glottis = (1 - manner.breath) * glottis + manner.breath * draw.normal(0, 0.5, len(time))

    syllable = time * 4 * draw.lognormal(0, 0.15)
    speech = np.zeros_like(time)
    for index in range(int(syllable[-1]) + 1):
        now = syllable.astype(int) == index
        sound = glottis * now * np.sin(np.pi * syllable) ** 2
        for formant in VOWELS[draw.integers(len(VOWELS))]:
            poles = [1, -2 * 0.97 * np.cos(2 * np.pi * formant * throat / SAMPLE_RATE), 0.97**2]
            sound = lfilter([sum(poles)], poles, sound)
        speech += sound
    speech *= 10 ** (draw.normal(manner.level, 2.5) / 20) / speech.std()
    return np.clip(speech + draw.normal(0, speech.std() / 300, len(time)), -1, 1)
