"""Our training loop and its input, against plain SpeechBrain and plain PyTorch.

python benchmarks/training.py [step] [esc_input] [uneven_epoch] [uneven_fill] [cached]
"""

import copy
from functools import partial

import speechbrain as sb
import torch
import torchaudio
from common import DEVICE, data, experiment_for, race, run_named
from speechbrain.dataio.dataloader import make_dataloader
from speechbrain.dataio.dataset import DynamicItemDataset
from torch import nn

from speechbrain_protos.data import cache
from speechbrain_protos.losses import CrossEntropyLoss
from speechbrain_protos.pipeline.experiment import Experiment
from speechbrain_protos.training.brain import PrototypeBrain


def stock_dataset(experiment: Experiment, read: object) -> DynamicItemDataset:
    examples, indices = experiment.run.examples, experiment.datasets["train"].indices
    clips, labels = [segment.clip for segment in examples.segments], examples.labels
    rows = {str(i): {"path": str(clips[i].path), "label": int(labels[i])} for i in indices}
    dataset = DynamicItemDataset(rows)
    dataset.add_dynamic_item(read, takes="path", provides="sig")
    dataset.set_output_keys(["sig", "label"])
    return dataset


def step() -> None:
    """One update of a full-size encoder on 1 s clips: prototypes against cross-entropy."""
    on_cpu = DEVICE == "cpu"
    for encoder, options, size in (("ecapa", {"config": None}, 8), ("ast", {"source": None}, 2)):
        experiment = experiment_for(
            data("commands10.csv"),
            encoder,
            **{"encoder_options": options, "encoder_source": None, "freeze": False},
            **{"embedding_dim": None, "hidden_dim": 0, "debug": True, "valid_fraction": 0},
            batch_size=size if on_cpu else 128,
        )
        brain = experiment.train()
        batch = next(iter(brain.make_dataloader(experiment.datasets["train"], sb.Stage.TRAIN)))
        brain.modules.train()
        brain.step = 1

        def update(brain: PrototypeBrain, batch: object, loss: nn.Module) -> None:
            brain.modules.compute_cost = loss
            brain.fit_batch(batch)

        losses = experiment.run.loss, CrossEntropyLoss()
        ours, peer = (partial(update, brain, batch, loss) for loss in losses)
        race(f"A step of {encoder}", ours, peer, rounds=30 if on_cpu else 100)


def esc_input() -> None:
    """An epoch of AST's input on ESC-10, in one thread, read from disk as on a large corpus."""
    cache.MEMORY_BYTES, budget = 0, cache.MEMORY_BYTES
    experiment = experiment_for(data("esc10.csv"), "ast", tiny=True, freeze=False, num_workers=0)
    cache.MEMORY_BYTES = budget
    resample = torchaudio.transforms.Resample(44_100, 16_000)

    def read(path: str) -> torch.Tensor:
        wav = sb.dataio.dataio.read_audio(path)
        wav = resample(wav if wav.ndim == 1 else wav.mean(dim=1))
        return torchaudio.compliance.kaldi.fbank(wav[None], num_mel_bins=128, window_type="hanning")

    stock = make_dataloader(stock_dataset(experiment, read), batch_size=32)
    brain = PrototypeBrain(experiment.hparams["modules"], run_opts=experiment.run_opts)
    ours = brain.make_dataloader(experiment.datasets["train"], sb.Stage.VALID, batch_size=32)
    race("ESC input", lambda: list(ours), lambda: list(stock), rounds=3)


class PlainBrain(sb.Brain):
    def compute_forward(self, batch, stage):
        wavs, lengths = batch.to(self.device).sig
        network = self.modules.network
        vectors = network.encoder.model(network.encoder.front_end(wavs), lengths)[:, 0]
        return network.head(network.projection(vectors)[0])

    def compute_objectives(self, logits, batch, stage):
        return nn.functional.cross_entropy(logits, batch.label)


def uneven_epoch() -> None:
    """An ECAPA epoch on EmoDB, against a plain Brain with random batches."""
    options = {"min_batches": 1, "valid_fraction": 0, "number_of_epochs": 1}
    experiment = experiment_for(data("emodb.csv"), "ecapa", **options)
    brain = experiment.train()
    plain = PlainBrain(
        {"network": copy.deepcopy(experiment.run.network)},
        torch.optim.AdamW,
        run_opts={"device": brain.device, "noprogressbar": True},
    )
    dataset = stock_dataset(experiment, sb.dataio.dataio.read_audio)
    batches = {"batch_size": brain.hparams.batch_size, "shuffle": True}

    def peer() -> None:
        plain.fit(range(1), dataset, train_loader_kwargs=dict(batches))

    loader = brain.make_dataloader(experiment.datasets["train"], sb.Stage.TRAIN)
    race("An ECAPA epoch on EmoDB", partial(brain._fit_epoch, loader, None), peer, rounds=3)


def uneven_fill() -> None:
    """The default encoder's vectors of EmoDB, from the cache's batches against each clip alone."""
    experiment = experiment_for(data("emodb.csv"), "whisper")
    examples, encoder = experiment.run.examples, experiment.run.network.encoder
    segments = examples.segments[::3]
    count = len(cache._batches(examples.segments, DEVICE))
    alone = [encoder(torch.from_numpy(s.load())[None].to(DEVICE)).cpu() for s in segments]
    worst = (torch.cat(alone) - torch.cat([examples.caches[0][s] for s in segments])).abs().max()
    print(f"{len(examples.segments) / count:.1f} clips a batch; they differ by {worst:.1e}")


def cached() -> None:
    """All 400 updates of the default run, with its log and checkpoints, against a bare loop.

    Both have the same layers, dropout and optimiser.
    """
    rounds = 3
    experiments = [experiment_for(data("emodb.csv"), "whisper") for _ in range(rounds)]
    examples, indices = experiments[0].run.examples, experiments[0].run.splits.train
    table = torch.cat([examples.features(index, None) for index in indices]).to(DEVICE)
    labels = examples.labels[indices].to(DEVICE)

    def peer() -> None:
        layers = nn.Dropout(0.3), nn.Linear(table.shape[1], 128), nn.GELU(), nn.Linear(128, 64)
        model = nn.Sequential(*layers, nn.Linear(64, 4)).to(DEVICE)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        for _ in range(400):
            rows = torch.randint(len(table), (32,))
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(table[rows]), labels[rows]).backward()
            optimizer.step()

    race("Training on cached features", lambda: experiments.pop().train(), peer, rounds, False)


if __name__ == "__main__":
    run_named([step, esc_input, uneven_epoch, uneven_fill, cached])
