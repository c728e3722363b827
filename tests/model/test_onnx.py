import json

import numpy as np
import onnxruntime
from helpers import buzz, run_cli

from speechbrain_protos import Classifier
from speechbrain_protos.encoders import WhisperEncoder


def test_onnx_matches_torch_at_any_length(trained, tmp_path):
    model = trained("--objective", "factors", "--number_of_epochs", 1) / "model"
    run_cli("export", model, "--onnx", tmp_path / "model.onnx").succeeds()
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]

    session, classifier = onnxruntime.InferenceSession(tmp_path / "model.onnx"), Classifier(model)
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == classifier.labels
    for pitches, seconds in [([150], 0.01), ([150, 280, 170, 120], 0.53), ([260, 140], 3.21)]:
        clips = np.array([buzz(pitch, seconds) for pitch in pitches], dtype=np.float32)
        expected = [list(classifier.predict(clip).probabilities.values()) for clip in clips]
        np.testing.assert_allclose(session.run(None, {"waveform": clips})[0], expected, atol=1e-3)


def test_an_encoder_that_cannot_be_exported_is_refused_by_name(trained, tmp_path, monkeypatch):
    model = trained() / "model"
    monkeypatch.setattr(WhisperEncoder, "front_end", lambda self, wavs: wavs.numpy())
    run_cli("export", model, "--onnx", tmp_path / "a.onnx").fails("whisper encoder cannot be")
    assert not list(tmp_path.iterdir())
