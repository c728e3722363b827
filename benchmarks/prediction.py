"""Prediction with the default model, trained on the ten command words.

python benchmarks/prediction.py [many_files] [onnx]
"""

import numpy as np
import onnxruntime
from common import data, model, race, rows, run_named, scratch
from speechbrain.inference import EncoderClassifier

from speechbrain_protos import Classifier
from speechbrain_protos.audio import load_audio
from speechbrain_protos.model.export import export_onnx
from speechbrain_protos.model.folder import load_model


def many_files() -> None:
    """1,000 one-second files, with the loading of the model."""
    files, folder = (
        [data(row["path"]) for row in rows(data("commands10.csv"))[:1_000]],
        model("commands10"),
    )

    def peer() -> None:
        classifier = EncoderClassifier.from_hparams(source=str(folder))
        for path in files:
            classifier.classify_file(str(path))

    race("1,000 files", lambda: list(Classifier(folder).predict_files(files)), peer, 2, warm=False)


def onnx() -> None:
    """The largest gap between onnxruntime and torch, on real clips of 1 to 9 s."""
    files = [
        data(row["path"])
        for n in ("commands10", "emodb", "esc10")
        for row in rows(data(f"{n}.csv"))[::90]
    ]
    small = {"tiny": True, "freeze": False, "encoder_lr": 1e-3, "number_of_epochs": 3}
    for encoder, overrides in (("whisper", {}), ("ecapa", {"number_of_epochs": 3}), ("ast", small)):
        folder, path = model("commands10", 1, encoder, **overrides), scratch() / "model.onnx"
        network, description = load_model(folder)
        export_onnx(network, description, path)
        session, gaps = onnxruntime.InferenceSession(path), []
        for wav in (load_audio(file)[None] for file in files):  # whole, as the graph hears it
            exported = session.run(None, {"waveform": wav.numpy()})[0]
            gaps.append(exported - network.hear(wav).logits.softmax(dim=1).numpy())
        print(f"{encoder}: largest gap {np.abs(gaps).max():.1e} on {len(files)} clips", flush=True)


if __name__ == "__main__":
    run_named([many_files, onnx])
