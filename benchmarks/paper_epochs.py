"""An epoch of each paper recipe, against the same model in a plain SpeechBrain recipe.

python benchmarks/paper_epochs.py [ast] [beats] [ecapa]

The encoders have their full size and random weights, and an epoch is a few batches of real clips.
The plain recipe reads and resamples each file at each step, and has no augmentation. Its AST is
transformers' own, which pads every clip to the checkpoint's 1,024 frames.
"""

import copy
from functools import partial
from pathlib import Path

import speechbrain as sb
import torch
import torchaudio
from common import DEVICE, data, experiment_of, race, rows, run_named, scratch
from training import stock_dataset
from transformers import ASTConfig, ASTModel

from speechbrain_protos.config.recipe import Request, compose
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.files import write_csv
from speechbrain_protos.training.run import Run

RECIPES = Path(__file__).parents[1] / "recipes"
CORPORA = {"ESC50": "esc10", "SpeechCommands": "commands10", "IEMOCAP": "emodb"}
BEATS = {"deep_norm": True, "relative_position_embedding": True, "gru_rel_pos": True}


class PlainAST(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model, self.dim = ASTModel(ASTConfig()), ASTConfig().hidden_size

    def forward(self, wavs: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        fbank = partial(torchaudio.compliance.kaldi.fbank, num_mel_bins=128, window_type="hanning")
        frames = torch.stack([fbank(wav[None]) for wav in wavs])
        padded = torch.nn.functional.pad(frames, (0, 0, 0, 1_024 - frames.shape[1]))
        return self.model(padded).pooler_output


class PlainBrain(sb.Brain):
    def compute_forward(self, batch, stage):
        return self.modules.classifier(self.modules.encoder(*batch.to(self.device).sig))

    def compute_objectives(self, logits, batch, stage):
        return torch.nn.functional.cross_entropy(logits, batch.label)


def read(path: str) -> torch.Tensor:
    wav = sb.dataio.dataio.read_audio(path)
    rate = sb.dataio.dataio.read_audio_info(path).sample_rate
    return torchaudio.functional.resample(wav if wav.ndim == 1 else wav.mean(dim=1), rate, 16_000)


def run_of(recipe: str, encoder: str, batches: int, batch_size: int, **overrides: object) -> Run:
    """Two classes take turns, and the last two clips are the test."""
    listed, count = rows(data(f"{CORPORA[recipe]}.csv")), batches * batch_size
    chosen = [
        {"path": data(row["path"]), "label": "ab"[n % 2], "split": "train" if n < count else "test"}
        for n, row in enumerate(listed[:: len(listed) // (count + 2)][: count + 2])
    ]
    write_csv(table := scratch() / "clips.csv", chosen)
    flags = {"data_folder": table, "output_folder": scratch(), "noprogressbar": True}
    flags |= {
        "train_annotation": None,
        "test_fold": None,
        "valid_fraction": 0,
        "test_epoch": "last",
    }
    flags |= {"batch_size": batch_size, "grad_accumulation_factor": 1, "number_of_epochs": 1}
    path = RECIPES / recipe / f"hparams/{encoder}.yaml"
    composed = compose(Request(path, flags | {"encoder_source": None} | overrides))
    return Run(composed, Data(composed.settings, progress=False))


def against_plain(
    recipe: str, encoder: str, batches: int, batch_size: int, **flags: object
) -> None:
    run = run_of(
        recipe, encoder, batches, batch_size if DEVICE == "cpu" else 8 * batch_size, **flags
    )
    experiment = experiment_of(run)
    brain = experiment.train()
    loader = brain.make_dataloader(experiment.datasets["train"], sb.Stage.TRAIN)
    peer = PlainAST() if encoder == "ast" else copy.deepcopy(run.network.encoder)
    plain = PlainBrain(
        {"encoder": peer, "classifier": torch.nn.Linear(peer.dim, 2)},
        torch.optim.Adam,
        run_opts={"device": brain.device, "noprogressbar": True},
    )
    options = {"batch_size": run.hparams["batch_size"], "shuffle": True}
    dataset = stock_dataset(experiment, read)

    def ours() -> None:
        brain.step = 0
        brain._train_stage(loader)

    def theirs() -> None:
        plain.fit(range(1), dataset, train_loader_kwargs=dict(options))

    race(f"{recipe}, {encoder}", ours, theirs, rounds=1 if encoder == "ast" else 3, warm=False)


def ast() -> None:
    for recipe in CORPORA:
        against_plain(recipe, "ast", batches=1, batch_size=2)


def beats() -> None:
    for recipe in CORPORA:
        against_plain(recipe, "beats", batches=2, batch_size=2, encoder_options={"config": BEATS})


def ecapa() -> None:
    for recipe in CORPORA:
        against_plain(recipe, "ecapa", batches=3, batch_size=4)


if __name__ == "__main__":
    run_named([ast, beats, ecapa])
