"""Train, explain and detect on a small synthetic corpus. It needs no download."""

import argparse
import csv
from pathlib import Path

from speechbrain_protos.cli.overrides import add_overrides
from speechbrain_protos.cli.train import hparams_and_overrides

_SETTINGS = {"output_folder": "results/demo", "objective": "named"}
_GLASS_BOX = {"factors": "speech", "free_dim": "0"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_overrides(parser, shown=["output_folder"])


def run(options: argparse.Namespace) -> None:
    from speechbrain_protos.config.hparams import load_hparams
    from speechbrain_protos.corpora.synthetic import (
        MANNERS,
        synthesise_corpus,
        synthesise_recording,
    )
    from speechbrain_protos.inference.classifier import Classifier
    from speechbrain_protos.reporting.explanations import write_page
    from speechbrain_protos.training.recipe import train

    given = _SETTINGS | options.overrides
    folder = Path(given["output_folder"])
    print("1. Training on synthetic babble, by 16 voices in four manners:")
    print(*(f"   {name}: {manner.made}" for name, manner in MANNERS.items()), sep="\n", flush=True)
    options.data = synthesise_corpus(folder / "synthetic")
    # Neither of these downloads anything.
    usual = _GLASS_BOX if given["objective"] == "named" else {"encoder": "ecapa"}
    options.overrides = {"cache_folder": str(folder / "cache"), **usual, **given}
    train(load_hparams(*hparams_and_overrides(options)))

    print("\n2. Why does it say so? One clip of each manner, by a voice that it has not heard:")
    classifier = Classifier(folder / "model")
    with (folder / "predictions.csv").open(encoding="utf-8", newline="") as file:
        examples = {row["label"]: row["path"] for row in csv.DictReader(file)}
    explanations = [{"path": path, **classifier.explain(path)} for path in examples.values()]
    write_page(explanations, str(folder / "model"), folder / "explanations.html")
    for label, explanation in zip(examples, explanations, strict=True):
        print(f"   Made {MANNERS[label].made}. {explanation['sentence']}")

    spoken = synthesise_recording(recording := folder / "minute.wav")
    print(f"\n3. Events in a minute of a quiet room, where a new voice speaks {len(spoken)} times:")
    for event in classifier.detect(recording):
        truth = [label for start, label in spoken if abs(start - event.start) < 1] or ["nothing"]
        print(f"   {event.start:4.1f} to {event.end:4.1f} s  {event.label:8} (truly {truth[0]})")
    print("\nThis is synthetic audio, which says nothing about the scores on real recordings.")
    print(f"Open {folder / 'report.html'} and {folder / 'explanations.html'}.")
