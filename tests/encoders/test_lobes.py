"""SpeechBrain's own models: as our encoder, and in a plain recipe with our loss."""

import re
import shutil
import subprocess

import pytest
import torch
from helpers import (
    PITCHES,
    ROOT,
    buzz,
    free_port,
    read_csv,
    run_cli,
    torchrun,
)

from speechbrain_protos import Classifier, InputError
from speechbrain_protos.encoders import LobeEncoder

LOBES = {
    "Xvector": "Xvector.Xvector {in_channels: 32, tdnn_channels: [16, 16, 16, 16, 32], "
    "activation: !name:torch.nn.ReLU , lin_neurons: 16}",
    "ResNet": "ResNet.ResNet {input_size: 32, channels: [4, 4, 8, 8], lin_neurons: 16}",
    "Cnn14": "Cnn14.Cnn14 {mel_bins: 32, emb_dim: 16}",
}
NORMS = {"Xvector": "global", "ResNet": "sentence"}


@pytest.mark.parametrize("lobe", LOBES)
def test_a_stock_model_is_an_encoder_in_yaml_alone(recipe, tmp_path, lobe):
    lines = f"""\
freeze: False
fbank: !new:speechbrain.lobes.features.Fbank {{n_mels: 32}}
encoder: !new:speechbrain_protos.encoders.LobeEncoder
    compute_features: !ref <fbank>
    embedding_model: !new:speechbrain.lobes.models.{LOBES[lobe]}
"""
    if lobe in NORMS:
        norm = "!new:speechbrain.processing.features.InputNormalization"
        lines += f"    mean_var_norm: {norm} {{norm_type: {NORMS[lobe]}}}\n"
    run_cli("train", *recipe(lines, "--debug", "--batch_size", 2)).succeeds()
    row = read_csv(tmp_path / "run/predictions.csv")[0]
    model = shutil.move(tmp_path / "run/model", tmp_path / "moved")
    assert Classifier(model).predict(row["path"]).probability == pytest.approx(
        float(row["probability"]), abs=2e-3
    )
    assert Classifier(model).predict(buzz(200, 0.02)).label in PITCHES

    stored = (model / "model.json").read_text()
    (model / "model.json").write_text(
        stored.replace("speechbrain.lobes.features.Fbank", "pathlib.Path")
    )
    with pytest.raises(InputError, match=r"pathlib.Path.*--trust"):
        Classifier(model)


def test_the_plain_recipe_learns_on_two_ranks(manifest, tmp_path):
    """The swap's tests run it on one."""
    rows = read_csv(manifest)
    for split, folds in (("train", "12"), ("valid", "3"), ("test", "4")):
        lines = [
            f"{n},{manifest.parent / row['path']},{row['label']}\n"
            for n, row in enumerate(rows)
            if row["fold"] in folds
        ]
        (tmp_path / f"{split}.csv").write_text("ID,wav,label\n" + "".join(lines))
    folder = ROOT / "recipes/PlainSpeechBrain"
    launch = torchrun("--nproc_per_node=2", f"--master_port={free_port()}")
    command = [*launch, folder / "train.py"]
    command += [folder / "hparams/xvector.yaml", "--data_folder", tmp_path, "--device", "cpu"]
    command += ["--output_folder", tmp_path, "--n_classes", "3", "--channels", "16", "--lr", "0.01"]
    command += ["--number_of_epochs", "6", "--batch_size", "4", "--distributed_backend", "gloo"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    losses = re.findall(r"train loss: (\S+)", log := (tmp_path / "train_log.txt").read_text())
    assert float(losses[-1]) < float(losses[0]) and "test error" in log


def test_a_fixed_front_ends_weights_are_in_the_cache_key():
    class FrontEnd(torch.nn.Conv1d):
        def forward(self, wavs):
            return super().forward(wavs[:, None]).mT

    def key(seed, is_trained=False):
        torch.manual_seed(seed)
        front_end = FrontEnd(1, 4, 400, 160).requires_grad_(is_trained)
        return LobeEncoder(front_end, torch.nn.Linear(4, 4)).fingerprint()

    assert key(0) == key(0) and len({key(0), key(1), key(0, is_trained=True)}) == 3
