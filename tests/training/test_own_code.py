"""A user's own encoder, loss and objective, in files of their own."""

import shutil
import sys

import pytest
import torch
from helpers import buzz, results, run_cli, weights

from speechbrain_protos import Classifier

ENCODER = """\
import torch
from scales.gain import GAIN
from speechbrain_protos.encoders import Encoder

class Spectrum(Encoder):
    dim = 201

    def front_end(self, wavs):
        return torch.fft.rfft(wavs.unfold(1, 400, 160)).abs().mul(GAIN).log1p()

    def encode(self, frames, counts):
        return self.masked_mean(frames, counts)
"""
LOSS = """\
import torch

class Learnt(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.prototypes = torch.nn.Embedding(3, 8)

    def forward(self, embeddings, logits, targets, *, factors=None):
        pull = (embeddings - self.prototypes(targets)).square().mean()
        return torch.nn.functional.cross_entropy(logits, targets) + pull

class Manhattan(torch.nn.Module):
    def __init__(self, dim, classes):
        super().__init__()
        self.centres = torch.nn.Parameter(torch.zeros(classes, dim))

    def forward(self, embeddings):
        return -torch.cdist(embeddings, self.centres[None], p=1)
"""
YAML = "encoder: !new:own_encoder.Spectrum\nembedding_dim: 8\nnumber_of_epochs: 2\nnum_workers: 0\n"


@pytest.fixture
def train(manifest, tmp_path, monkeypatch):
    """Trains as a new process would, with the constant `gain` in a package beside the encoder."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", sys.path[:])

    def forget():
        for name in ("own_encoder", "own_loss", "scales", "scales.gain"):
            sys.modules.pop(name, None)

    def run(name, gain="1.0", lines=""):
        forget()
        (tmp_path / "code/scales").mkdir(parents=True, exist_ok=True)
        files = {"own_encoder.py": ENCODER, "own_loss.py": LOSS, "mine.yaml": YAML + lines}
        for file, text in (files | {"scales/gain.py": f"GAIN = {gain}\n"}).items():
            (tmp_path / "code" / file).write_text(text)
        places = ("--data_folder", manifest, "--output_folder", tmp_path / name)
        cache = ("--cache_folder", tmp_path / "cache")
        return run_cli("train", tmp_path / "code/mine.yaml", *places, *cache)

    yield run
    forget()


def test_each_model_keeps_its_own_code_and_features(train, tmp_path):
    train("one").succeeds()
    train("ten", gain="10.0").succeeds()
    train("one", gain="10.0").fails("your encoder's files")
    shutil.rmtree(tmp_path / "code")
    models = [Classifier(tmp_path / name / "model", trust=True) for name in ("one", "ten")]
    wav = torch.tensor(buzz(200)).float()[None]
    spectrum = torch.fft.rfft(wav.unfold(1, 400, 160)).abs()
    for model, gain in zip(models, (1, 10), strict=True):
        torch.testing.assert_close(
            model._model.network.encoder.front_end(wav), (gain * spectrum).log1p()
        )
    one, ten = (weights(tmp_path / name)["head.weight"] for name in ("one", "ten"))
    assert not torch.equal(one, ten)
    assert not list(tmp_path.glob("*/model/**/__pycache__"))


def test_an_encoder_that_reads_a_data_file_is_warned_of(train, tmp_path):
    (tmp_path / "code/scales").mkdir(parents=True)
    (tmp_path / "code/scales/gain.txt").write_text("2")
    err = train("run", gain="float(open(__file__[:-2] + 'txt').read())").succeeds().err
    assert "The model folder will not work alone" in err and "gain.txt" in err


def test_a_loss_whose_prototypes_are_an_embedding(train, tmp_path):
    train("run", lines="compute_cost: !new:own_loss.Learnt\n").succeeds()
    assert results(tmp_path / "run")["objective"] == "Learnt"
    assert "`Learnt`" in (tmp_path / "run/model/README.md").read_text()


def test_a_classifier_of_ones_own_trains_and_is_saved(train, tmp_path):
    lines = "classifier: !new:own_loss.Manhattan [!ref <embedding_model.dim>, 3]\n"
    train("run", lines=lines + "objective: ce\n").succeeds()
    assert weights(tmp_path / "run")["head.classifier.centres"].any()
    shutil.rmtree(tmp_path / "code")
    assert Classifier(tmp_path / "run/model", trust=True).explain(buzz(110))["label"] == "low"
