"""What a swap adds to a training step of SpeechBrain's x-vector recipes, at their full size.

The addition is smaller than a whole step's jitter. So it is timed on a Brain that has only the
classifier, where many steps are cheap, and then set against the whole step.
"""

import statistics

import speechbrain as sb
import torch
from common import DEVICE, scratch, seconds
from speechbrain.dataio.batch import PaddedBatch
from speechbrain.lobes.features import Fbank
from speechbrain.lobes.models.Xvector import Classifier, Xvector

from speechbrain_protos import PrototypeSwap

OBJECTIVES = ["none", "prototypes", "center", "opl", "factors", "joint"]
BATCH, DIM = 32, 512


class Recipe(sb.Brain):
    def compute_forward(self, batch: PaddedBatch, stage: sb.Stage) -> torch.Tensor:
        return self.modules.classifier(self.modules.body(batch.to(self.device).sig.data))

    def compute_objectives(self, scores: torch.Tensor, batch: PaddedBatch, stage: sb.Stage):
        return sb.nnet.losses.nll_loss(scores, batch.label.data)


class Stub(torch.nn.Embedding):
    def forward(self, wavs: torch.Tensor) -> torch.Tensor:
        return self.weight[:, None]


def warm_brain(body: torch.nn.Module, classes: int, clips: list, objective: str | None) -> Recipe:
    """After one epoch, so that every clip's factors are measured."""
    codebook = {"codebook": "jlt"} if objective in ("prototypes", "joint") else {}
    swap = objective and PrototypeSwap(objective=objective, cache_folder=scratch(), **codebook)
    modules = {"body": body, "classifier": Classifier([None, None, DIM], out_neurons=classes)}
    run_opts = {"device": DEVICE, "noprogressbar": True}
    brain = Recipe(modules, torch.optim.Adam, {"output_folder": scratch()}, run_opts)
    if swap:
        swap.remove()
    brain.fit([1], clips, None, False, {"batch_size": BATCH, "collate_fn": PaddedBatch})
    return brain


def main(name: str, classes: int, clip_seconds: int) -> None:
    time = torch.arange(16_000 * clip_seconds) / 16_000
    tones = [(n + 1) / 40 * torch.sin((700 + 30 * n) * time * (1 + time / 9)) for n in range(BATCH)]
    clips = [
        {"id": str(n), "sig": wav, "label": torch.tensor([n % 12])} for n, wav in enumerate(tones)
    ]
    batch = PaddedBatch(clips)
    body = torch.nn.Sequential(Fbank(n_mels=24), Xvector(in_channels=24))
    whole = warm_brain(body, classes, clips, None)
    step = statistics.median(seconds(lambda: whole.fit_batch(batch)) for _ in range(3))
    brains = {o: warm_brain(Stub(BATCH, DIM), classes, clips, o) for o in [None, *OBJECTIVES]}
    rounds = [
        {o: seconds(lambda b=b: b.fit_batch(batch)) for o, b in brains.items()} for _ in range(40)
    ]
    for objective in OBJECTIVES:
        added = statistics.median(times[objective] - times[None] for times in rounds)
        print(f"{name}, {objective}: {1e3 * added:.1f} ms, {added / step:.2%} of {step:.2f} s")


if __name__ == "__main__":
    main("Speech Commands", classes=12, clip_seconds=1)
    main("VoxCeleb", classes=7_205, clip_seconds=3)
