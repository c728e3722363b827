"""Model folders in released formats still open, and still give their answers.

A fixture holds a real `model.json`, the names and shapes of its tensors, and the probabilities that
it gave with the seeded weights below. Never edit one: a change that fails here needs a migration.
"""

import json
import zlib

import numpy as np
import pytest
import torch
from helpers import ROOT, buzz
from speechbrain.inference import EncoderClassifier

from speechbrain_protos import Classifier
from speechbrain_protos.files import file_digest

FIXTURES = sorted(ROOT.glob("tests/formats/model-*.json"))
CLIP = buzz(170, 0.8).astype(np.float32)


def seeded_tensor(name, shape):
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if name.endswith(("running_var", "std", "spacings", "temperature", "tracked")):
        values = values + 2
    scale = np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 1
    return torch.tensor(scale * values, dtype=torch.float32)


def write_model(folder, fixture):
    tensors = {name: seeded_tensor(name, shape) for name, shape in fixture["tensors"].items()}
    torch.save(tensors, folder / "weights.ckpt")
    description = fixture["model.json"] | {"weights_sha256": file_digest(folder / "weights.ckpt")}
    for name in ("model.json", "description.ckpt"):
        (folder / name).write_text(json.dumps(description))
    (folder / "hyperparams.yaml").write_text(fixture["hyperparams.yaml"])


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_a_stored_model_gives_its_answers(path, tmp_path):
    fixture = json.loads(path.read_text())
    write_model(tmp_path, fixture)
    prediction = Classifier(tmp_path, device="cpu").predict(CLIP)
    np.testing.assert_allclose(prediction.embedding, fixture["embedding"], atol=1e-3, rtol=1e-3)
    assert prediction.probabilities == pytest.approx(fixture["probabilities"], abs=1e-3)
    scores = EncoderClassifier.from_hparams(source=str(tmp_path)).classify_batch(
        torch.tensor(CLIP)
    )[0]
    assert scores[0].exp().tolist() == pytest.approx(
        list(fixture["probabilities"].values()), abs=1e-3
    )
