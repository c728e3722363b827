"""A stock recipe that changes only its base class."""

import functools
import multiprocessing
import os
import signal

import numpy as np
import pytest
import speechbrain as sb
import torch
from helpers import buzz, free_port, write_audio
from speechbrain.augment.augmenter import Augmenter
from speechbrain.augment.time_domain import AddNoise, AddReverb
from speechbrain.dataio.dataset import DynamicItemDataset
from speechbrain.utils.checkpoints import Checkpointer
from speechbrain.utils.epoch_loop import EpochCounter

from speechbrain_protos import PrototypeBrain


class Stock(PrototypeBrain):
    def compute_forward(self, batch, stage):
        wavs, lengths = batch.sig
        if stage == sb.Stage.TRAIN:
            wavs, lengths = self.hparams.wav_augment(wavs, lengths)
        return self.modules.model(wavs[:, :400])

    def compute_objectives(self, predictions, batch, stage):
        if (self.hparams.counter.current, self.step) == self.hparams.kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return torch.nn.functional.cross_entropy(predictions, batch.label)

    def on_stage_end(self, stage, stage_loss, epoch=None):
        if stage == sb.Stage.VALID:
            self.checkpointer.save_and_keep_only({"loss": stage_loss}, min_keys=["loss"])


def random_crop(label):
    start = np.random.randint(100) + int(torch.randint(100, ()))
    return torch.tensor(buzz(100 + 90 * label), dtype=torch.float32)[start:][:2_000]


def train(folder, noises, kill_at, environment):
    os.environ.update(environment)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if environment:
        torch.distributed.init_process_group("gloo")
    layers = (
        torch.nn.Linear(400, 8),
        torch.nn.BatchNorm1d(8),
        torch.nn.Dropout(),
        torch.nn.Linear(8, 2),
    )
    model, counter = torch.nn.Sequential(*layers), EpochCounter(3)
    augment = Augmenter(augmentations=[AddNoise(noises), AddReverb(noises)], min_augmentations=2)
    hparams = {"wav_augment": augment, "counter": counter, "kill_at": kill_at}
    checkpointer = Checkpointer(folder / "save", {"model": model, "counter": counter})
    options = {"ckpt_interval_steps": 2, "noprogressbar": True, "device": "cpu"}
    brain = Stock(
        {"model": model}, functools.partial(torch.optim.Adam), hparams, options, checkpointer
    )
    data = DynamicItemDataset({str(n): {"label": n % 2} for n in range(48)})
    data.add_dynamic_item(random_crop, takes="label", provides="sig")
    data.set_output_keys(["id", "sig", "label"])
    loader = {"batch_size": 4, "shuffle": True}
    brain.fit(
        counter, data, data, train_loader_kwargs=loader, valid_loader_kwargs={"batch_size": 48}
    )
    torch.save(model.state_dict(), folder / "final.pt")


def launch(ranks, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["speechbrain_protos.pipeline.train", "torch._dynamo", "helpers"]
    )
    shared = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    processes = []
    for rank in map(str, range(ranks)):
        environment = shared | {"RANK": rank, "LOCAL_RANK": rank} if ranks > 1 else {}
        processes.append(context.Process(target=train, args=(*arguments, environment)))
        processes[-1].start()
    for process in processes:
        process.join(120)
        process.kill()
    return [process.exitcode for process in processes]


@pytest.mark.parametrize("ranks", [1, 2])
def test_it_is_killed_within_an_epoch_and_ends_with_the_same_weights(tmp_path, ranks):
    rows = ["ID,duration,wav,wav_format,wav_opts"]
    for n in range(11):
        path = write_audio(tmp_path / f"noise{n}.wav", buzz(500 + 50 * n, 0.2, seed=n))
        rows.append(f"{n},0.2,{path},wav,")
    (tmp_path / "noises.csv").write_text("\n".join(rows))
    noises = str(tmp_path / "noises.csv")

    assert launch(ranks, tmp_path / "whole", noises, None) == [0] * ranks
    assert launch(ranks, tmp_path / "broken", noises, (2, 4))[0] == -signal.SIGKILL
    assert list(tmp_path.glob("broken/save/CKPT+epoch002+step2"))
    assert launch(ranks, tmp_path / "broken", noises, None) == [0] * ranks
    whole, broken = (torch.load(tmp_path / name / "final.pt") for name in ("whole", "broken"))
    torch.testing.assert_close(broken, whole, rtol=0, atol=0)
