"""Train, predict and explain on a small synthetic corpus. It needs no download."""

import argparse
import csv
from pathlib import Path

from speechbrain_protos.cli.overrides import add_overrides
from speechbrain_protos.cli.train import hparams_and_overrides

_SETTINGS = {
    "output_folder": "results/demo",
    "encoder": "ecapa",
    "encoder_options": "{bands: 40, config: {channels: [48, 48, 48, 48, 144], res2net_scale: 4}}",
    "objective": "joint",
    "number_of_epochs": "15",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_overrides(parser, shown=["output_folder"])


def run(options: argparse.Namespace) -> None:
    from speechbrain_protos.config.hparams import load_hparams
    from speechbrain_protos.corpora.synthetic import synthesise_corpus
    from speechbrain_protos.inference.classifier import Classifier
    from speechbrain_protos.reporting.explanations import as_text, write_page
    from speechbrain_protos.training.recipe import train

    folder = Path(options.overrides.get("output_folder", _SETTINGS["output_folder"]))
    print(
        "Making a synthetic corpus: babbled vowels in four manners. It is not real speech.",
        flush=True,
    )
    options.data = synthesise_corpus(folder / "synthetic")
    options.overrides = {**_SETTINGS, "cache_folder": str(folder / "cache"), **options.overrides}
    train(load_hparams(*hparams_and_overrides(options)))

    classifier = Classifier(folder / "model")
    with (folder / "predictions.csv").open(encoding="utf-8", newline="") as file:
        examples = {row["label"]: row["path"] for row in csv.DictReader(file)}
    explanations = [{"path": path, **classifier.explain(path)} for path in examples.values()]
    write_page(explanations, str(folder / "model"), folder / "explanations.html")
    print("\nOne clip of each manner, by a voice that training never heard:")
    for label, answer in zip(examples, explanations, strict=True):
        print(f"  {label:8} -> {answer['label']} ({answer['probability']:.0%})")
    print(f"\n{as_text(explanations[0])}")
    print("These scores are on synthetic audio, and say nothing about real recordings.")
    print(f"Report:       {folder / 'report.html'}\nExplanations: {folder / 'explanations.html'}")
