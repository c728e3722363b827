"""`detect` and `--reject` on unseen speakers and sources, with negatives and without.

python benchmarks/detection.py [words] [events] [speed]

Every fold is tested in turn, unless PROTOS_FOLDS lists some, as in 1,2.
"""

import os
import time
import zlib
from collections import Counter, deque
from functools import cache
from pathlib import Path

import numpy as np
from common import SCRATCH, data, model, rows, run_named, scratch
from recordings import clips, saved

from speechbrain_protos import Classifier
from speechbrain_protos.audio import SAMPLE_RATE, load_audio
from speechbrain_protos.data.perturbations import noise
from speechbrain_protos.detection.events import Event
from speechbrain_protos.detection.scores import matched
from speechbrain_protos.files import write_csv
from speechbrain_protos.model.export import export_folder
from speechbrain_protos.model.folder import load_model
from speechbrain_protos.runtime import vad
from speechbrain_protos.runtime.exported import OnnxBackend

FOLDS = [int(fold) for fold in os.environ.get("PROTOS_FOLDS", "1,2,3,4,5").split(",")]
PAIRS = "overlapping pairs"
KEPT = Path(os.environ.get("PROTOS_RUNS", SCRATCH.name))


@cache
def others() -> list[dict]:
    """The 25 other words, EmoDB's sentences and ESC-10's sounds, each speaker in one fold."""
    commands = rows(data("commands10.csv"))
    fold_of, known = {r["speaker"]: r["fold"] for r in commands}, {r["label"] for r in commands}
    found = []
    for path in sorted(data("speech_commands").glob("[!_]*/*.flac")):
        speaker = path.name.partition("_")[0]
        fold = int(fold_of.get(speaker, zlib.crc32(speaker.encode()) % 5 + 1))
        row = {"path": path, "label": path.parent.name, "group": speaker, "fold": fold}
        found += [row | {"kind": "words"}] * (path.parent.name not in known)
    for kind, corpus, group in (("speech", "emodb", "speaker"), ("sounds", "esc10", "group")):
        found += [
            {
                "path": data(r["path"]),
                "label": r["label"],
                "group": r[group],
                "fold": int(r["fold"]),
                "kind": kind,
            }
            for r in rows(data(f"{corpus}.csv"))
        ]
    return found


def manifest(name: str, listed: list[dict]) -> Path:
    write_csv(KEPT / f"{name}.csv", listed)
    return KEPT / f"{name}.csv"


def trimmed(wav: np.ndarray) -> np.ndarray:
    ((start, end),) = vad.sounds(vad.band_powers([wav]), depth=30)
    return wav[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)]


def in_room(wav: np.ndarray, level_db: float = -55) -> np.ndarray:
    room = noise(len(wav), 1, np.random.default_rng(0))
    return wav + room * 10 ** (level_db / 20) / room.std()


def joined(parts: list[tuple[np.ndarray, str]]) -> tuple[np.ndarray, list[Event]]:
    """One after another. Those with a label are the true events."""
    ends = np.cumsum([len(wav) for wav, _ in parts]) / SAMPLE_RATE
    truth = [
        Event(end - len(wav) / SAMPLE_RATE, end, label, 1)
        for (wav, label), end in zip(parts, ends, strict=True)
        if label
    ]
    return np.concatenate([wav for wav, _ in parts]), truth


def scenes(fold: int) -> dict[str, tuple[np.ndarray, list[Event]]]:
    """Every test word alone, and between the ends of two sentences; and unbroken other sound."""
    draw, words, pause = np.random.default_rng(fold), clips("commands10", fold), np.zeros(3_200)
    tested = [(row, load_audio(row["path"])) for row in others() if row["fold"] == fold]
    sentences = [trimmed(wav) for row, wav in tested if row["kind"] == "speech"]
    alone, between = [], []
    for wav, label in words:
        alone += [(wav, label), (np.zeros(draw.integers(3_000, 8_000)), "")]
        speech = sentences[draw.integers(len(sentences))][: draw.integers(12_000, 16_000)]
        word = trimmed(wav)
        level = np.sqrt(np.mean(word**2)) / speech.std()
        between += [(speech * level, ""), (pause, ""), (word, label), (pause, "")]
    made = {"alone": joined(alone), "between sentences": joined([*between, between[0]])}
    made = {name: (in_room(wav), truth) for name, (wav, truth) in made.items()}
    for kind in ("words", "speech", "sounds"):
        made[kind] = joined([(wav, "") for row, wav in tested if row["kind"] == kind])
    quiet = [(np.zeros(draw.integers(8 * SAMPLE_RATE, 10 * SAMPLE_RATE)), "") for _ in range(30)]
    chosen = [words[index] for index in draw.choice(len(words), 30, replace=False)]
    wav, truth = joined([part for pair in zip(quiet, chosen, strict=True) for part in pair])
    made[PAIRS] = overlapping_pairs(fold)
    return made | {"a quiet room": (in_room(wav, -50), truth)}


def overlapping_pairs(fold: int, count: int = 80) -> tuple[np.ndarray, list[Event]]:
    """Two different words, equally loud. The second starts 30 to 70% of the way into the first."""
    draw, words = np.random.default_rng(fold), clips("commands10", fold)
    wav, truth = np.zeros(round((count + 0.5) * 2.1 * SAMPLE_RATE)), []
    for number in range(count):
        first = words[draw.integers(len(words))]
        rest = [word for word in words if word[1] != first[1]]
        start = round((2.1 * number + draw.uniform(0.5, 0.7)) * SAMPLE_RATE)
        for clip, label in (first, rest[draw.integers(len(rest))]):
            word = trimmed(clip)
            wav[start : start + len(word)] += 0.05 * word / word.std()
            truth.append(Event(start / SAMPLE_RATE, (start + len(word)) / SAMPLE_RATE, label, 1))
            start += round(draw.uniform(0.3, 0.7) * len(word))
    return in_room(wav), truth


def tally(classifier: Classifier, made: dict, **how: object) -> Counter:
    counts = Counter()
    for name, (wav, truth) in made.items():
        events = list(classifier.detect(wav.clip(-1, 1), **how))
        found, is_real, _ = matched(truth, events)
        if name == PAIRS:  # a pair counts if both of its words are found
            found = found.reshape(-1, 2).all(axis=1)
        counts[name, "true"], counts[name, "found"] = len(found), int(found.sum())
        counts[name, "false"] = int((~is_real).sum())
        counts[name, "hours"] = len(wav) / SAMPLE_RATE / 3_600
    return counts


def report(title: str, counts: Counter) -> None:
    names = list(dict.fromkeys(name for name, _ in counts))
    print(title)
    for name in names:
        true, found, false, hours = (counts[name, k] for k in ("true", "found", "false", "hours"))
        recall = f"{found} of {true} ({found / true:.1%})" if true else ""
        rest = f"{false} false alarms in {60 * hours:.1f} min" if hours else ""
        print(f"  {name}: {', '.join(filter(None, [recall, rest]))}")
    if empty := [name for name in names if not counts[name, "true"]]:
        false, hours = (sum(counts[name, k] for name in empty) for k in ("false", "hours"))
        print(f"  false alarms an hour where there is no class: {false / hours:.1f}", flush=True)


def rejected(folder: Path, fold: int) -> Counter:
    """At 5%. Of ESC-10's sounds, the second around the loudest sample."""
    classifier, counts = Classifier(folder, false_rejection_rate=0.05), Counter()
    parts = {"known": [wav for wav, _ in clips("commands10", fold)]}
    for kind in ("words", "sounds"):
        wavs = [load_audio(r["path"]) for r in others() if (r["kind"], r["fold"]) == (kind, fold)]
        firsts = [np.clip(np.abs(w).argmax() - 8_000, 0, max(0, len(w) - 16_000)) for w in wavs]
        parts[kind] = [wav[first:][:16_000] for wav, first in zip(wavs, firsts, strict=True)]
    for kind, wavs in parts.items():
        answers = list(classifier.predict_files(saved(wavs)))
        counts[f"rejected {kind}", "true"] = len(answers)
        counts[f"rejected {kind}", "found"] = sum(answer.rejected for answer in answers)
    return counts


def words() -> None:
    """The ten commands. The last model's negatives hold no other words, and no sentences."""
    sounds = [row for row in others() if row["kind"] == "sounds"]
    settings = {"none given": {}, "with negatives": {"negatives": manifest("all", others())}}
    settings["with only everyday sounds as negatives"] = {"negatives": manifest("sounds", sounds)}
    for number, (title, overrides) in enumerate(settings.items()):
        total = Counter()
        for fold in FOLDS[: 1 if number == 2 else None]:
            folder, made = model("commands10", fold, **overrides), scenes(fold)
            if overrides:
                del made["a quiet room"]
            total.update(tally(Classifier(folder), made))
            total.update(rejected(folder, fold))
            report(f"{title}, up to fold {fold}", total)


def events() -> None:
    """Barks, sneezes and crows, 10 dB above rain or speech. Waves and fire are never trained on.

    The baseline learns the same negatives as a class, "background", and is asked for the class of
    each two seconds. Its threshold is 0.5, and again the lowest at which it has no more false
    alarms than the detector: that is read off the test audio, in its favour.
    """
    classes, unseen = ("dog", "sneezing", "rooster"), ("sea_waves", "crackling_fire")
    own = [row for row in others() if row["label"] in classes]
    rest = [r for r in others() if r["kind"] != "words" and r["label"] not in classes + unseen]
    background = [row | {"label": "background"} for row in rest[::3]]
    totals = {name: Counter() for name in ("detector", "background class", "its best threshold")}
    for fold in FOLDS:
        made = event_scenes(fold, own, unseen)
        folder = model(manifest("events", own), fold, negatives=manifest("rest", rest[::3]))
        totals["detector"].update(ours := tally(Classifier(folder), made))
        simple = Timeline(model(manifest("with_background", own + background), fold), made)
        totals["background class"].update(tally(simple, made, threshold=0.5))
        tried = (tally(simple, made, threshold=t) for t in 1 - np.geomspace(0.5, 1e-6, 40))
        fair = (c for c in tried if sum(c[n, "false"] - ours[n, "false"] for n in made) <= 0)
        totals["its best threshold"].update(next(fair, Counter()))
        for title, total in totals.items():
            report(f"{title}, up to fold {fold}", total)


def event_scenes(fold: int, own: list[dict], unseen: tuple) -> dict:
    def tested(keep: object) -> np.ndarray:
        chosen = [row for row in others() if row["fold"] == fold and keep(row)]
        return np.concatenate([trimmed(load_audio(row["path"])) for row in chosen])

    beds = {
        "rain": tested(lambda row: row["label"] == "rain"),
        "speech": tested(lambda row: row["kind"] == "speech"),
        "waves and fire": tested(lambda row: row["label"] in unseen),
    }
    sounds = [(trimmed(load_audio(r["path"])), r["label"]) for r in own if r["fold"] == fold]
    gap, made = (np.zeros(3 * SAMPLE_RATE), ""), {}
    # A sound's level is that of its loudest quarter of a second.
    levels = [np.convolve(wav[::4] ** 2, np.ones(1_000) / 1_000).max() ** 0.5 for wav, _ in sounds]
    sounds = [
        (0.1 * wav / level, label) for (wav, label), level in zip(sounds, levels, strict=True)
    ]
    wav, truth = joined([part for sound in sounds for part in (sound, gap)])
    for name, bed in beds.items():
        made[f"over {name}"] = wav + np.resize(bed, len(wav)) * 0.1 / 10**0.5 / bed.std(), truth
        made[f"{name} alone"] = bed, []
    return made


class Timeline:
    """The baseline's detector: the windows whose likeliest class passes a threshold, joined."""

    def __init__(self, folder: Path, made: dict):
        classifier, self.answers = Classifier(folder), {}
        for wav, _ in made.values():
            paths = saved([wav, wav[SAMPLE_RATE:]])  # so that the windows overlap by half
            lines = (classifier.timeline(path, 2.0) for path in paths)
            found = [
                (a.start + n, a.label, a.probability) for n, line in enumerate(lines) for a in line
            ]
            self.answers[wav.clip(-1, 1).tobytes()] = sorted(found)

    def detect(self, wav: np.ndarray, threshold: float) -> list[Event]:
        found = []
        for start, label, probability in self.answers[wav.tobytes()]:
            if label != "background" and probability >= threshold:
                joins = found and found[-1].label == label and found[-1].end >= start
                found.append(Event(found.pop().start if joins else start, start + 2, label, 1))
        return found


def speed() -> None:
    """Ten minutes of unbroken speech in an exported folder, against the time inside its graph."""
    export_folder(load_model(model("commands10")), folder := scratch() / "exported", int8=False)
    speech = [load_audio(row["path"]) for row in others() if row["kind"] == "speech"]
    (path,), spent = saved([np.resize(np.concatenate(speech), 600 * SAMPLE_RATE)]), []
    classifier = Classifier(folder)
    backend = classifier._predictor.backend
    assert isinstance(backend, OnnxBackend)
    session = backend._session("encode.onnx")
    run = session.run

    def timed(*arguments: object) -> list:
        start, outputs = time.process_time(), run(*arguments)
        spent.append(time.process_time() - start)
        return outputs

    session.run, start = timed, time.process_time()
    deque(classifier.detect(path), maxlen=0)
    total = time.process_time() - start
    print(f"Ten minutes: {total:.0f} CPU s, {total / sum(spent):.2f} x the graph's own time")


if __name__ == "__main__":
    run_named([words, events, speed])
