"""One round of correcting detections at a new place. The place and the corrections are simulated.

python benchmarks/corrections.py [every_event] [only_deleting]

For each fold, the first model is trained on three other folds. The next fold's speakers make the
20 minutes that are corrected, and the fold's own make the 20 that are scored. Every fold is tested
in turn, unless PROTOS_FOLDS lists some, as in 1,2.
"""

from collections import Counter
from collections.abc import Callable
from itertools import compress
from pathlib import Path

import numpy as np
import soundfile
from common import data, model, rows, run_named
from detection import FOLDS, KEPT, joined, manifest, others, report, tally, trimmed
from recordings import clips

from speechbrain_protos import Classifier
from speechbrain_protos.audio import SAMPLE_RATE, load_audio
from speechbrain_protos.cli import main
from speechbrain_protos.data import perturbations
from speechbrain_protos.detection.events import Event
from speechbrain_protos.detection.scores import matched
from speechbrain_protos.files import write_csv

SECONDS = 20 * 60
Correct = Callable[[list[Event], list[Event]], list[Event]]


def at_the_place(fold: int) -> tuple[np.ndarray, list[Event]]:
    """A fold's commands among its other words, sentences and sounds, in a room with a tap."""
    draw = np.random.default_rng(fold)
    sounds = clips("commands10", fold)
    sounds += [(load_audio(row["path"]), "") for row in others() if row["fold"] == fold]
    sounds = [(trimmed(sounds[n][0]), sounds[n][1]) for n in draw.permutation(len(sounds))]
    quiet = max(0, SECONDS * SAMPLE_RATE - sum(len(wav) for wav, _ in sounds))
    pauses = SAMPLE_RATE // 4 + draw.dirichlet(np.ones(len(sounds))) * quiet
    parts = []
    for (wav, label), pause in zip(sounds, pauses.astype(int), strict=True):
        parts += [(np.zeros(pause), ""), (wav / wav.std() * 0.05 * draw.uniform(0.5, 1.5), label)]
    wav, truth = joined(parts)
    wav = perturbations.reverberant(wav[: SECONDS * SAMPLE_RATE], 0.3, np.random.default_rng(0), 0)
    tap = load_audio(data("speech_commands/_background_noise_/running_tap.flac"))
    wav += np.resize(np.roll(tap, draw.integers(len(tap))), len(wav)) * 0.005 / tap.std()
    wav = perturbations.filtered(wav, 100, 6_000).clip(-1, 1)
    return wav, [event for event in truth if event.end < SECONDS]


def corrected(first: Path, fold: int, correct: Correct) -> Path:
    """The folder of `detect`'s output for a fold's recording, after someone has gone through it."""
    recording, folder = KEPT / f"place_{fold}.flac", KEPT / f"{correct.__name__}_{fold}"
    if not folder.exists():
        wav, truth = at_the_place(fold)
        soundfile.write(recording, wav, SAMPLE_RATE)
        main(["detect", str(first), str(recording), "--output_folder", str(folder)])
        table = folder / f"{recording.stem}.csv"
        found = [Event(float(r["start"]), float(r["end"]), r["label"], 1) for r in rows(table)]
        write_csv(table, ({"path": recording} | vars(event) for event in correct(truth, found)))
    return folder


def one_round(correct: Correct) -> None:
    before, after, commands = Counter(), Counter(), rows(data("commands10.csv"))
    for fold in FOLDS:
        reviewed = fold % 5 + 1
        kept = [r | {"path": data(r["path"])} for r in commands if r["fold"] != str(reviewed)]
        first_clips = manifest(f"commands_without_{reviewed}", kept)
        first = model(first_clips, fold)
        second = model(first_clips, fold, more_data=corrected(first, reviewed, correct))
        further = {"further recordings": at_the_place(fold)}
        before.update(tally(Classifier(first), further))
        after.update(tally(Classifier(second), further))
        report(f"before, up to fold {fold}", before)
        report(f"after, up to fold {fold}", after)


def every_event() -> None:
    """False alarms are deleted, and missed events added."""

    def completed(truth: list[Event], found: list[Event]) -> list[Event]:
        is_found, is_real, _ = matched(truth, found)
        return [*compress(found, is_real), *compress(truth, ~is_found)]

    one_round(completed)


def only_deleting() -> None:
    """The listener hears only the detections, so the missed events stay without a label."""

    def sifted(truth: list[Event], found: list[Event]) -> list[Event]:
        return list(compress(found, matched(truth, found).is_real))

    one_round(sifted)


if __name__ == "__main__":
    run_named([every_event, only_deleting])
