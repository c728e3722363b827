"""Prediction with the default model, trained on the ten command words.

python benchmarks/prediction.py [many_files] [rejection] [onnx]
"""

import functools
from pathlib import Path

import numpy as np
import onnxruntime
from common import data, hparams, race, rows, run_named, scratch
from sklearn.metrics import roc_auc_score
from speechbrain.inference import EncoderClassifier

from speechbrain_protos import Classifier
from speechbrain_protos.audio import load_audio
from speechbrain_protos.inference.onnx_export import export_onnx
from speechbrain_protos.model.folder import load_model
from speechbrain_protos.training.recipe import train


@functools.cache
def model(fold: int = 1, encoder: str = "whisper", **overrides: object) -> Path:
    run = hparams(data("commands10.csv"), encoder, test_fold=fold, **overrides)
    train(run)
    return run.settings.output_folder / "model"


def many_files() -> None:
    """1,000 one-second files, with the loading of the model."""
    files, folder = [data(row["path"]) for row in rows(data("commands10.csv"))[:1_000]], model(1)

    def peer() -> None:
        classifier = EncoderClassifier.from_hparams(source=str(folder))
        for path in files:
            classifier.classify_file(str(path))

    race("1,000 files", lambda: list(Classifier(folder).predict_files(files)), peer, 2, warm=False)


def rejection() -> None:
    """Each fold's test clips against the 25 other words, at a false-rejection rate of 5%."""
    known = rows(data("commands10.csv"))
    skipped = {row["label"] for row in known} | {"_background_noise_"}
    others = [p for p in data("speech_commands").glob("*/*") if p.parent.name not in skipped]
    figures = []
    for fold in range(1, 6):
        classifier = Classifier(model(fold), false_rejection_rate=0.05)
        test = [data(row["path"]) for row in known if row["fold"] == str(fold)]
        answers = list(classifier.predict_files(test + others))
        is_other = np.arange(len(answers)) >= len(test)
        rejected = np.array([answer.label == "unknown" for answer in answers])
        auroc = roc_auc_score(is_other, [answer.distance for answer in answers])
        figures.append([auroc, rejected[~is_other].mean(), rejected[is_other].mean()])
    for name, row in zip([1, 2, 3, 4, 5, "mean"], [*figures, np.mean(figures, 0)], strict=True):
        print(f"fold {name}: AUROC {row[0]:.3f}, known rejected {row[1]:.1%}, unknown {row[2]:.1%}")


def onnx() -> None:
    """The largest gap between onnxruntime and torch, on real clips of 1 to 9 s."""
    files = [
        data(row["path"])
        for n in ("commands10", "emodb", "esc10")
        for row in rows(data(f"{n}.csv"))[::90]
    ]
    small = {"tiny": True, "freeze": False, "encoder_lr": 1e-3, "number_of_epochs": 3}
    for encoder, overrides in (("whisper", {}), ("ecapa", {"number_of_epochs": 3}), ("ast", small)):
        folder, path = model(1, encoder, **overrides), scratch() / "model.onnx"
        export_onnx(*load_model(folder), path)
        session, classifier = onnxruntime.InferenceSession(path), Classifier(folder)
        gaps = [
            session.run(None, {"waveform": load_audio(file)[None].numpy()})[0][0]
            - list(classifier.predict(file).probabilities.values())
            for file in files
        ]
        print(f"{encoder}: largest gap {np.abs(gaps).max():.1e} on {len(files)} clips", flush=True)


if __name__ == "__main__":
    run_named([many_files, rejection, onnx])
