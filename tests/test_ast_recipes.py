"""The paper's recipes do what AST's own code does, and their older runs go on as they began."""

import json

import pytest
import torch
from helpers import ROOT, results, run_cli, weights
from test_recipes import lay_out_speech_commands
from torch.nn.functional import layer_norm, linear
from torchaudio.compliance.kaldi import fbank

from speechbrain_protos import Classifier, PrototypeBrain
from speechbrain_protos.config.hparams import load_hparams
from speechbrain_protos.config.settings import Settings
from speechbrain_protos.training.output_folder import as_begun, begun

COMMANDS = ROOT / "recipes/SpeechCommands/hparams/ast.yaml"
MEAN, STD = -6.845978, 5.5654526


def test_the_commands_recipe_follows_ast(tmp_path, monkeypatch):
    lay_out_speech_commands(tmp_path / "data")
    run, steps, augmented = tmp_path / "run", [], PrototypeBrain._augmented

    def watched(self, batch):
        steps.append((self.optimizer, batch.features[0][0], augmented(self, batch)))
        return steps[-1][2]

    monkeypatch.setattr(PrototypeBrain, "_augmented", watched)
    command = ["train", COMMANDS, "--data_folder", tmp_path / "data", "--output_folder", run]
    command += ["--tiny", "--batch_size", 8, "--noise", 0, "--time_shift", 0, "--num_workers", 0]
    run_cli(*command, "--number_of_epochs", 1).succeeds()

    optimizer, wavs, ([(frames, _)], _, _, mixup) = steps[0]
    assert (mixup.shares < 1).any()
    banks = [fbank(wav[None], window_type="hanning", num_mel_bins=128) for wav in mixup(wavs)]
    heard = frames * 2 * STD + MEAN
    masked = heard.abs() < 1e-5
    assert 0.05 < masked.float().mean() < 0.9
    torch.testing.assert_close(heard[~masked], torch.stack(banks)[~masked], atol=0.02, rtol=0)
    assert type(optimizer) is torch.optim.Adam
    assert (optimizer.defaults["betas"][0], optimizer.defaults["weight_decay"]) == (0.95, 5e-7)

    answer, saved = Classifier(run / "model").predict(wavs[0].numpy()), weights(run)
    norm, last = ([saved[f"head.{n}.{p}"] for p in ("weight", "bias")] for n in ("norm", "linear"))
    logits = linear(layer_norm(torch.as_tensor(answer.embedding), [64], *norm), *last)
    best = (logits / saved["head.temperature"]).softmax(0).max().item()
    assert answer.probability == pytest.approx(best, abs=1e-4)

    # The finished run has dropped Adam's moments, and can still be tested and extended.
    assert [torch.load(path)["state"] for path in run.glob("save/*/optimizer.ckpt")] == [{}]
    before = results(run)["test"]
    run_cli(*command, "--test_only").succeeds()
    assert results(run)["test"] == before
    assert "starts afresh" in run_cli(*command, "--number_of_epochs", 2).succeeds().err
    assert len(results(run)["history"]) == 2


def test_a_run_of_the_first_release_keeps_its_settings(tmp_path):
    audioset = "MIT/ast-finetuned-audioset-10-10-0.4593"
    hparams = load_hparams(COMMANDS, {"data_folder": "d", "output_folder": tmp_path})
    new = {"centre_crop", "classifier_norm", "mixup_waveforms", "mask_before_norm"}
    identity = hparams.settings.model_dump(
        mode="json", exclude={*new, "decoupled_decay", "corpus", "encoder_source"}
    ) | {"betas": [0.9, 0.999], "weight_decay": 0.0, "corpus": None}
    (tmp_path / "run.json").write_text(json.dumps({"format": 1, "identity": identity}))
    (tmp_path / "hyperparams.yaml").write_text(f"encoder_source: {audioset}")
    (tmp_path / "results.json").touch()
    settings = as_begun(hparams, begun(tmp_path)).settings
    assert settings.encoder_source == audioset != hparams.settings.encoder_source
    for name in (*new, "decoupled_decay", "betas", "weight_decay"):
        old = Settings.model_fields[name].default
        assert getattr(settings, name) == old != getattr(hparams.settings, name)
