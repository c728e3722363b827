"""Speech Commands v0.02 (Warden, 2018): 35 spoken words, with the official lists."""

import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

from speechbrain_protos.audio import Recording, find_audio
from speechbrain_protos.corpora.download import download_corpus
from speechbrain_protos.corpora.records import SPLITS, Clip, Corpus, compare_counts, require
from speechbrain_protos.errors import InputError

URL = "http://download.tensorflow.org/data/speech_commands_v0.02.tar.gz"
SHA256 = "af14739ee7dc311471de98f5f9d2c9191b18aedfe957f4a6ff791c709868ff58"
COMMANDS = ["yes", "no", "up", "down", "left", "right", "on", "off", "stop", "go"]

_LISTS = {"valid": "validation_list.txt", "test": "testing_list.txt"}
_NOISE = "_background_noise_"
_NOISE_SHARES = {"train": (0.0, 0.7), "valid": (0.7, 0.85), "test": (0.85, 1.0)}
_ADVICE = "--download True fetches it (2.3 GB)."


def read_speech_commands(folder: str | Path, classes: int = 35, download: bool = False) -> Corpus:
    """Read the release as 35 words, or as 12 classes: ten commands, unknown and silence."""
    folder = Path(folder).absolute()
    if classes not in (12, 35):
        raise InputError(f"Speech Commands has a 35-class and a 12-class task, not {classes}.")
    if download:
        download_corpus(URL, folder, SHA256)
    require(folder, list(_LISTS.values()), "Speech Commands", _ADVICE)

    listed = {
        name: split
        for split, file in _LISTS.items()
        for name in (folder / file).read_text(encoding="utf-8-sig", errors="replace").split()
    }
    clips = []
    for path in find_audio(folder):
        word = path.parent.name
        if word != _NOISE and path.parent.parent == folder:
            split = listed.get(f"{word}/{path.name}", "train")
            clips.append(Clip(path, word, group=path.name.split("_")[0], split=split))
    if not clips:
        raise InputError(f"{folder} lacks the word folders, such as yes/ and no/. {_ADVICE}")

    found = Counter(str(clip.split) for clip in clips)
    found["words"] = len({clip.label for clip in clips})
    official = {"words": 35, "train": 84_843, "valid": 9_981, "test": 11_005}
    compare_counts("Speech Commands v0.02", found, official)
    whole = dict(found) == official
    if classes == 35:
        return Corpus("Speech Commands", clips, official_splits=whole)
    require(folder, [_NOISE], "Speech Commands", _ADVICE)
    twelve = [clip for split in SPLITS for clip in _twelve_classes(clips, folder / _NOISE, split)]
    labels = [*COMMANDS, "unknown", "silence"]
    return Corpus("Speech Commands, 12 classes", twelve, labels, official_splits=whole)


def _twelve_classes(clips: list[Clip], noise_folder: Path, split: str) -> list[Clip]:
    """The commands, with a tenth as many other words and a tenth as many seconds of noise."""
    rng = random.Random(split)
    commands = [clip for clip in clips if clip.split == split and clip.label in COMMANDS]
    others = [clip for clip in clips if clip.split == split and clip.label not in COMMANDS]
    count = len(commands) // len(COMMANDS)
    unknown = rng.sample(others, min(count, len(others)))

    # There are only a few noise recordings, so each split takes its own stretch of every one.
    stretches = []
    for path in find_audio(noise_folder):
        with Recording(path) as noise:
            samples = noise.count()
        first, last = (share * samples / noise.rate for share in _NOISE_SHARES[split])
        if last - first >= 1:
            stretches.append((path, first, last - 1))
    silence = []
    for path, earliest, latest in rng.choices(stretches, k=count) if stretches else []:
        start = round(rng.uniform(earliest, latest), 3)
        silence.append(Clip(path, "silence", start, start + 1, split=split))
    return [*commands, *(replace(clip, label="unknown") for clip in unknown), *silence]
