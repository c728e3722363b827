"""Our training loop and its input, against plain SpeechBrain and plain PyTorch.

python benchmarks/training.py [step] [esc_input] [uneven_epoch] [uneven_fill] [cached]
"""

import copy
from functools import partial

import speechbrain as sb
import torch
import torchaudio
from common import DEVICE, brain_for, data, race, run_named
from speechbrain.dataio.dataloader import make_dataloader
from speechbrain.dataio.dataset import DynamicItemDataset
from torch import nn

from speechbrain_protos.data import cache
from speechbrain_protos.losses import CrossEntropyLoss
from speechbrain_protos.training.brain import PrototypeBrain


def one_epoch(brain: PrototypeBrain, train: list[int]) -> None:
    if not brain.epoch_counter.current:
        brain.epoch_counter.limit = 1
        brain.train(train, [])
    else:
        brain._fit_epoch(1, train, [])


def stock_dataset(brain: PrototypeBrain, indices: list[int], read: object) -> DynamicItemDataset:
    clips, labels = [segment.clip for segment in brain.examples.segments], brain.examples.labels
    rows = {str(i): {"path": str(clips[i].path), "label": int(labels[i])} for i in indices}
    dataset = DynamicItemDataset(rows)
    dataset.add_dynamic_item(read, takes="path", provides="sig")
    dataset.set_output_keys(["sig", "label"])
    return dataset


def step() -> None:
    """One update of a full-size encoder on 1 s clips: prototypes against cross-entropy."""
    on_cpu = DEVICE == "cpu"
    for encoder, options, size in (("ecapa", {"config": None}, 8), ("ast", {"source": None}, 2)):
        brain, train = brain_for(
            data("commands10.csv"),
            encoder,
            **{"encoder_options": options, "encoder_source": None, "freeze": False},
            **{"embedding_dim": None, "hidden_dim": 0, "min_batches": 1},
            number_of_epochs=1_000,  # so that the schedule outlasts the race
            batch_size=size if on_cpu else 128,
        )
        one_epoch(brain, indices := train[: brain.settings.batch_size])
        batch = brain.examples[indices]
        brain.learner.train()
        brain.step = 1

        def update(brain: PrototypeBrain, batch: object, loss: nn.Module) -> None:
            brain.modules.loss.loss = loss
            brain.fit_batch(batch)

        ours, peer = (
            partial(update, brain, batch, loss) for loss in (brain.learner.loss, CrossEntropyLoss())
        )
        race(f"A step of {encoder}", ours, peer, rounds=30 if on_cpu else 100)


def esc_input() -> None:
    """An epoch of AST's input on ESC-10, in one thread, read from disk as on a large corpus."""
    cache.MEMORY_BYTES, budget = 0, cache.MEMORY_BYTES
    brain, train = brain_for(data("esc10.csv"), "ast", tiny=True, freeze=False, num_workers=0)
    cache.MEMORY_BYTES = budget
    resample = torchaudio.transforms.Resample(44_100, 16_000)

    def read(path: str) -> torch.Tensor:
        wav = sb.dataio.dataio.read_audio(path)
        wav = resample(wav if wav.ndim == 1 else wav.mean(dim=1))
        return torchaudio.compliance.kaldi.fbank(wav[None], num_mel_bins=128, window_type="hanning")

    stock = make_dataloader(stock_dataset(brain, train, read), batch_size=32)
    race("ESC input", lambda: list(brain.examples.loader(train)), lambda: list(stock), rounds=3)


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
    brain, train = brain_for(data("emodb.csv"), "ecapa", min_batches=1, valid_fraction=0)
    plain = PlainBrain(
        {"network": copy.deepcopy(brain.learner.network)},
        torch.optim.AdamW,
        run_opts={"device": brain.device, "noprogressbar": True},
    )
    dataset = stock_dataset(brain, train, sb.dataio.dataio.read_audio)
    batches = {"batch_size": brain.settings.batch_size, "shuffle": True}

    def peer() -> None:
        plain.fit(range(1), dataset, train_loader_kwargs=dict(batches))

    race("An ECAPA epoch on EmoDB", partial(one_epoch, brain, train), peer, rounds=3)


def uneven_fill() -> None:
    """The default encoder's vectors of EmoDB, from the cache's batches against each clip alone."""
    brain, train = brain_for(data("emodb.csv"), "whisper")
    encoder, own = brain.network.encoder, [brain.examples.segments[index] for index in train[::3]]
    count = len(cache._batches(brain.examples.segments))
    alone = [encoder(torch.from_numpy(segment.load())[None].to(DEVICE)).cpu() for segment in own]
    worst = (torch.cat(alone) - torch.cat([brain.examples.caches[0][s] for s in own])).abs().max()
    print(f"{len(brain.examples.segments) / count:.1f} clips a batch; they differ by {worst:.1e}")


def cached() -> None:
    """All 400 updates of the default run, with its log and checkpoints, against a bare loop.

    Both have the same layers, dropout and optimiser.
    """
    rounds = 3
    brains = [brain_for(data("emodb.csv"), "whisper") for _ in range(rounds)]
    brain, train = brains[0]
    (features, _), labels = brain.examples[train].features[0], brain.examples.labels[train]
    table, labels = features[:, 0].to(DEVICE), labels.to(DEVICE)

    def peer() -> None:
        layers = nn.Dropout(0.3), nn.Linear(table.shape[1], 128), nn.GELU(), nn.Linear(128, 64)
        model = nn.Sequential(*layers, nn.Linear(64, 4)).to(DEVICE)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        for _ in range(400):
            rows = torch.randint(len(table), (32,))
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(table[rows]), labels[rows]).backward()
            optimizer.step()

    race(
        "Training on cached features", lambda: brains.pop()[0].train(train, []), peer, rounds, False
    )


if __name__ == "__main__":
    run_named([step, esc_input, uneven_epoch, uneven_fill, cached])
