"""The paper's recipes do what AST's own code does."""

import pytest
import torch
from helpers import ROOT, results, run_cli, weights
from torch.nn.functional import layer_norm, linear
from torchaudio.compliance.kaldi import fbank
from training.test_recipes import lay_out_speech_commands

from speechbrain_protos import Classifier, PrototypeBrain
from speechbrain_protos.encoders import ASTEncoder

COMMANDS = ROOT / "recipes/SpeechCommands/hparams/ast.yaml"
MEAN, STD = -6.845978, 5.5654526


def test_the_commands_recipe_follows_ast(tmp_path, monkeypatch):
    lay_out_speech_commands(tmp_path / "data")
    run, steps = tmp_path / "run", []

    def watch(self, batch, predictions, loss, should_step):
        mixup = self.hparams.wav_augment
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
