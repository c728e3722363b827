"""The paper's recipes do what AST's own code does, and their older runs go on as they began."""

import json

import pytest
import torch
from helpers import ROOT, results, run_cli, weights
from torch.nn.functional import layer_norm, linear
from torchaudio.compliance.kaldi import fbank
from training.test_recipes import lay_out_speech_commands

from speechbrain_protos import Classifier, PrototypeBrain
from speechbrain_protos.config.hparams import load_hparams
from speechbrain_protos.encoders import ASTEncoder
from speechbrain_protos.training.output_folder import resumed, started_run_record

COMMANDS = ROOT / "recipes/SpeechCommands/hparams/ast.yaml"
MEAN, STD = -6.845978, 5.5654526


def test_the_commands_recipe_follows_ast(tmp_path, monkeypatch):
    lay_out_speech_commands(tmp_path / "data")
    run, steps = tmp_path / "run", []

    def watch(self, batch, predictions, loss, should_step):
        mixup = self.hparams.wav_augment.stages[0]
        steps.append(
            (self.optimizer, batch.sig.data, mixup.shares, mixup.replicate_labels(batch.sig.data))
        )

    frames_seen, embed = [], ASTEncoder.embed
    monkeypatch.setattr(PrototypeBrain, "on_fit_batch_end", watch)
    monkeypatch.setattr(
        ASTEncoder, "embed", lambda self, x, n: (frames_seen.append(x), embed(self, x, n))[1]
    )
    command = ["train", COMMANDS, "--data_folder", tmp_path / "data", "--output_folder", run]
    command += ["--tiny", "--batch_size", 8, "--noise", 0, "--time_shift", 0, "--num_workers", 0]
    run_cli(*command, "--number_of_epochs", 1).succeeds()

    (optimizer, wavs, shares, mixed), frames = steps[0], frames_seen[0]
    assert (shares < 1).any()
    banks = [fbank(wav[None], window_type="hanning", num_mel_bins=128) for wav in mixed]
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


def test_a_run_from_before_the_recipe_had_objects_keeps_its_own_file(tmp_path):
    audioset = "MIT/ast-finetuned-audioset-10-10-0.4593"
    identity = {"encoder": "ast", "betas": [0.9, 0.999], "scale": 1.0, "centre_crop": True}
    (tmp_path / "run.json").write_text(json.dumps({"format": 1, "identity": identity}))
    (tmp_path / "hyperparams.yaml").write_text(
        f"encoder: ast\nencoder_source: {audioset}\ncentre_crop: True\nlr: 0.5\n"
    )
    (tmp_path / "results.json").touch()

    hparams = load_hparams(COMMANDS, {"data_folder": "d", "output_folder": tmp_path})
    settings = resumed(hparams, started_run_record(tmp_path)).settings
    assert settings.encoder_source == audioset != hparams.settings.encoder_source
    assert (settings.lr, settings.betas, settings.views) == (0.5, (0.9, 0.999), 0)
    assert settings.encoder_options == {"centre_crop": True} and settings.wav_augment is None
