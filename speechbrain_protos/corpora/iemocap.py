"""IEMOCAP (Busso et al., 2008): four emotions, with one session a fold."""

import re
from collections import Counter
from pathlib import Path

from speechbrain_protos.corpora.records import Clip, Corpus, compare_counts, require
from speechbrain_protos.errors import InputError

EMOTIONS = {"neu": "neutral", "hap": "happy", "exc": "happy", "ang": "angry", "sad": "sad"}
LABELS = ["neutral", "happy", "angry", "sad"]
RATINGS = ("valence", "activation", "dominance")  # the raters' means, from 1 to 5

_OFFICIAL = {True: [733, 770, 589, 557], False: [1_708, 1_636, 1_103, 1_084]}
_ADVICE = "It is licensed: request it at https://sail.usc.edu/iemocap/ and unpack the release."
# The speaker's sex follows the last underscore. The letter in "Ses01F" is who wore the markers.
_TURN = re.compile(
    r"\[[\d.\s-]+\]\s+(?P<turn>(?P<dialog>Ses0(?P<session>[1-5])[FM]_\w+)_(?P<sex>[FM])\d+)"
    r"\s+(?P<code>[a-z]{3})\b"
    r"(\s+\[(?P<valence>[\d.]+),\s*(?P<activation>[\d.]+),\s*(?P<dominance>[\d.]+)\])?",
    re.ASCII,
)


def read_iemocap(
    folder: str | Path, women_only: bool = False, all_emotions: bool = False
) -> Corpus:
    """Read the neutral, happy (with excited), angry and sad utterances of the full release.

    Each has the columns sex, valence, activation and dominance. `all_emotions` adds every other
    utterance, under the label "other".
    """
    folder = Path(folder).absolute()
    label_folders = [f"Session{session}/dialog/EmoEvaluation" for session in range(1, 6)]
    wav_folders = [f"Session{session}/sentences/wav" for session in range(1, 6)]
    require(folder, label_folders + wav_folders, "IEMOCAP_full_release", _ADVICE)

    clips = [
        clip
        for labels in label_folders
        for file in sorted((folder / labels).glob("Ses*.txt"))
        for clip in parse_labels(
            file.read_text(encoding="latin-1"), file.name, folder, all_emotions
        )
        if clip.columns["sex"] == "F" or not women_only
    ]
    official = dict(zip(LABELS, _OFFICIAL[bool(women_only)], strict=True))
    compare_counts("IEMOCAP", Counter(clip.label for clip in clips), official)
    return Corpus("IEMOCAP, women only" if women_only else "IEMOCAP", clips, LABELS)


def parse_labels(text: str, file_name: str, folder: Path, all_emotions: bool = False) -> list[Clip]:
    """The utterances in one dialog's EmoEvaluation file."""
    clips = []
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.startswith("["):
            continue
        row = f"{file_name}, line {number}"
        turn = _TURN.match(line)
        if not turn:
            raise InputError(f"{row} is not '[start - end] turn emotion ...': {line[:80]!r}.")
        label = EMOTIONS.get(turn["code"], "other" if all_emotions else None)
        if label:
            session, sex = turn["session"], turn["sex"]
            path = folder / f"Session{session}/sentences/wav/{turn['dialog']}/{turn['turn']}.wav"
            speaker = f"Ses0{session}{sex}"
            fold = int(session)
            columns = {"sex": sex} | {name: turn[name] or "" for name in RATINGS}
            clips.append(Clip(path, label, group=speaker, fold=fold, columns=columns, row=row))
    return clips
