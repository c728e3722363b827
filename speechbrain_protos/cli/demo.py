"""Swap a recipe's loss, ignore a recorder, learn an axis and run without torch, on synthetic audio.

It needs no download.
"""

import argparse
import csv
import os
import shlex
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from speechbrain_protos.cli.overrides import add_overrides, file_and_flags
from speechbrain_protos.config.fields import RECIPES
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import read_csv, read_json, write_csv

_SETTINGS = {"output_folder": "results/demo", "encoder": "ecapa", "number_of_epochs": "12"}
_RECIPE = RECIPES / "PlainSpeechBrain"
_SMALL = "--weight 0 --channels 32 --batch_size 16 --lr 0.003"
_ONE_THREAD = {"OMP_NUM_THREADS": "1"}
_PITCHES = 1.0, 1.3, 1.6, 1.9  # only the first and the last are trained on


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_overrides(parser, shown=["output_folder"])


def run(options: argparse.Namespace) -> None:
    import torch

    from speechbrain_protos.corpora.synthetic import MANNERS, synthesise_confound, synthesise_corpus

    torch.set_num_threads(max(1, torch.get_num_threads() - 1))  # one core is for the recipe
    options.overrides = _SETTINGS | options.overrides
    folder = Path(options.overrides["output_folder"])
    print("The data is synthetic babble, by 16 voices in four manners:")
    print(*(f"   {name}: {manner.made}" for name, manner in MANNERS.items()), sep="\n", flush=True)
    options.data = synthesise_corpus(folder / "synthetic")

    confounded = synthesise_confound(folder / "confounded")
    epochs = 1 if "debug" in options.overrides else 10

    with ThreadPoolExecutor(1) as background:  # the recipe runs in processes of its own

        def start(name: str, data: Path, *flags: str) -> Future[dict]:
            return background.submit(_swapped, data, folder / "swapped" / name, flags, epochs)

        swaps = {
            "its own loss": start("none", folder / "synthetic", "--objective", "none"),
            "prototypes": start("prototypes", folder / "synthetic"),
        }
        misled = start("misled", confounded)
        _show_axis(options, folder)
        flags = "--nuisance", "recorder"
        guarded = _swapped(confounded, folder / "swapped/nuisance", flags, epochs)

        print("\n2. Better embeddings, in a plain SpeechBrain recipe that `swap` runs unedited.")
        print("   The pair EER is the error in telling whether two clips are of one class.")
        for name, swap in swaps.items():
            test = swap.result()
            print(f"   {name:12}  accuracy {test['accuracy']:.0%}, pair EER {test['pair_eer']:.1%}")
        print("\n3. The class and not the recorder. In training, each of two manners is mostly")
        print("   heard with one of two recorders. Every test clip has the other one.")
        print(f"   the default          accuracy {misled.result()['accuracy']:.0%}")
        print(f"   --nuisance recorder  accuracy {guarded['accuracy']:.0%}")
    _show_export(folder)
    print("\nThis is synthetic audio, which says nothing about the scores on real recordings.")
    print(f"Open {folder / 'report.html'} and {folder / 'explanations.html'}.")


def _swapped(data: Path, output: Path, flags: tuple[str, ...], epochs: int) -> dict:
    """The test scores of the plain recipe, under `swap` with these flags."""
    script = [_RECIPE / "train.py", _RECIPE / "hparams/xvector.yaml", *_SMALL.split()]
    places = ["--data_folder", data, "--output_folder", output]
    labels = {row["label"] for row in read_csv(data / "train.csv")}
    sizes = ["--n_classes", len(labels), "--number_of_epochs", epochs]
    _command("swap", *flags, *script, *places, *sizes)
    return read_json(output / "protos/results.json")["test"]


def _show_axis(options: argparse.Namespace, folder: Path) -> None:
    from speechbrain_protos.config.recipe import Request
    from speechbrain_protos.corpora.synthetic import MANNERS, synthesise_pitch
    from speechbrain_protos.explain.pages import write_page
    from speechbrain_protos.inference.classifier import Classifier
    from speechbrain_protos.pipeline.train import train

    print("\n1. An axis that you name. A layout puts `excited` at pitch 1.9, and the rest at 1.")
    usual = {"cache_folder": str(folder / "cache")}
    if "objective" not in options.overrides:  # not every objective takes a layout
        layout = folder / "layout.csv"
        usual["layout"] = str(layout)
        write_csv(layout, ({"label": name, "pitch": m.pitch} for name, m in MANNERS.items()))
    options.overrides = usual | options.overrides
    train(Request.parse(*file_and_flags(options)))

    classifier = Classifier(folder / "model")
    for pitch in _PITCHES if classifier.axes else ():
        answer = classifier.predict(synthesise_pitch(folder / f"pitch_{pitch}.wav", pitch))
        reading = ", ".join(f"{name} {value:.2f}" for name, value in answer.axes.items())
        print(f"   A new voice at {pitch} times its usual pitch: {answer.label}, {reading}")
    examples = {row["label"]: row["path"] for row in read_csv(folder / "predictions.csv")}
    explanations = [{"path": path, **classifier.explain(path)} for path in examples.values()]
    write_page(explanations, str(folder / "model"), folder / "explanations.html")


def _show_export(folder: Path) -> None:
    from speechbrain_protos.corpora.synthetic import synthesise_recording
    from speechbrain_protos.model.export import export_folder
    from speechbrain_protos.model.folder import load_model

    recording, model = folder / "minute.wav", folder / "model"
    spoken = synthesise_recording(recording)
    print("\n4. A model that runs without torch.", flush=True)
    try:
        export_folder(load_model(model), folder / "exported", int8=False)
        model = folder / "exported"
    except InputError as error:
        print(f"   {error} This uses the model itself.")
    print(f"   `detect {model}` on a quiet room, where a new voice speaks {len(spoken)} times:")
    for event in csv.DictReader(_command("detect", model, recording).splitlines()):
        start, end = float(event["start"]), float(event["end"])
        truth = [label for time, label in spoken if abs(time - start) < 1] or ["nothing"]
        print(f"   {start:4.1f} to {end:4.1f} s  {event['label']:8} (truly {truth[0]})")


def _command(*words: object) -> str:
    """Run one of our commands in a new process, and return what it prints."""
    command = [sys.executable, "-m", "speechbrain_protos", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | _ONE_THREAD)
    if done.returncode:
        raise InputError(f"{shlex.join(command)} failed:\n{done.stderr[-2_000:]}")
    return done.stdout
