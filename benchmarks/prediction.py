"""The default model on the ten command words, with torch and as an exported folder.

python benchmarks/prediction.py [agreement] [start] [many_files]

`start` and `many_files` run the folder in the environment that `make test` builds, .venv-light.
"""

import statistics
import sys
from functools import cache
from pathlib import Path

import numpy as np
from common import cost_of, data, model, rows, run_named, scratch
from detection import scenes
from recordings import clips, saved

from speechbrain_protos import Classifier
from speechbrain_protos.audio import load_audio
from speechbrain_protos.data.perturbations import in_room, mixed, noise
from speechbrain_protos.model.export import export_folder
from speechbrain_protos.model.folder import load_model

ROOT = Path(__file__).parents[1]
LIGHT = ROOT / ".venv-light"


@cache
def exported(int8: bool = False, fold: int = 1) -> Path:
    export_folder(load_model(model("commands10", fold)), folder := scratch() / "exported", int8)
    return folder


def cost(source: Path, *arguments: object) -> list[float]:
    """A command's CPU seconds and peak MB."""
    python = sys.executable if source.name == "model" else LIGHT / "bin/python"
    command = ["-m", "speechbrain_protos", arguments[0], source, *arguments[1:]]
    used = cost_of(*command, python=python, cwd=ROOT)
    return [used.cpu_seconds, used.megabytes]


def megabytes(folder: Path) -> float:
    return sum(path.lstat().st_size for path in folder.rglob("*")) / 1e6


def agreement() -> None:
    """The folder against `predict --reject` and `detect`; and int8's accuracy over five folds."""
    draw, words = np.random.default_rng(0), [wav for wav, _ in clips("commands10", 1)]
    kinds = {
        "clean": words,
        "padded": [in_room(wav, 4, draw) for wav in words[::5]],
        "noisy": [mixed(wav, noise(len(wav), 0, draw), 10) for wav in words[::5]],
        "silent": [np.zeros(seconds * 16_000) for seconds in (1, 4, 40)],
        "long": [in_room(words[0], 45, draw), np.concatenate(words[:45])],
        "unknown": [load_audio(data(row["path"])) for row in rows(data("esc10.csv"))[::20]],
    }
    both = [Classifier(f, false_rejection_rate=0.05) for f in (exported(), model("commands10"))]
    for kind, wavs in kinds.items():
        files = saved(wavs)
        pairs = list(zip(*(classifier.predict_files(files) for classifier in both), strict=True))
        gap = max(abs(a.probabilities[n] - p) for a, b in pairs for n, p in b.probabilities.items())
        same = sum(a.label == b.label for a, b in pairs)
        print(f"{kind}: {same} of {len(pairs)} labels, largest gap {gap:.1e}", flush=True)
    wav = scenes(1)["between sentences"][0][: 120 * 16_000].clip(-1, 1)
    ours, theirs = ({(e.start, e.end, e.label) for e in c.detect(wav)} for c in both)
    print(f"detect: {len(ours & theirs)} events in common, {len(ours ^ theirs)} not", flush=True)

    answers = []
    for fold in range(1, 6):
        full = rows(model("commands10", fold).parent / "predictions.csv")
        small = Classifier(exported(True, fold)).predict_files(row["path"] for row in full)
        answers += [(r["label"], r["predicted"], a.label) for r, a in zip(full, small, strict=True)]
    truth, full, small = np.transpose(answers)
    print(
        f"int8: accuracy {np.mean(small == truth):.2%} against {np.mean(full == truth):.2%}, and "
        f"the same label for {np.mean(small == full):.1%}"
    )


def start() -> None:
    """From the command to one answer: the median of three."""
    clip = data(rows(data("commands10.csv"))[0]["path"])
    sources = {"torch": model("commands10"), "exported": exported(), "int8": exported(True)}
    for name, source in sources.items():
        runs = [cost(source, "predict", clip, "--reject") for _ in range(3)]
        seconds, peak = map(statistics.median, zip(*runs, strict=True))
        print(f"{name}: {seconds:.2f} CPU s, {peak:.0f} MB; a folder of {megabytes(source):.0f} MB")
    print(f"Libraries: {megabytes(LIGHT):.0f} MB, against {megabytes(Path(sys.prefix)):.0f}")


def many_files() -> None:
    """Clips a CPU second over 1,000 one-second files, with the start and without it."""
    files = [data(row["path"]) for row in rows(data("commands10.csv"))[:1_000]]
    sources = {"torch": model("commands10"), "exported": exported(), "int8": exported(True)}
    for name, source in sources.items():
        (one, _), (seconds, peak) = (cost(source, "predict", *part) for part in (files[:1], files))
        print(f"{name}: {1_000 / seconds:.0f} and {999 / (seconds - one):.0f}; {peak:.0f} MB")


if __name__ == "__main__":
    run_named([agreement, start, many_files])
