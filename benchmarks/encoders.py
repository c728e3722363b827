"""Encoders at a clip's own length, against transformers' padding.

python benchmarks/encoders.py [ast] [whisper] [sizes]
"""

import time
from functools import partial

import numpy as np
import torch
import transformers
from common import DEVICE, checked, data, race, run_for, run_named, scores_of, scratch

from speechbrain_protos.encoders import ASTEncoder, WhisperEncoder


def ast() -> None:
    """Full size, forward and backward, from ready filter banks. Weights don't affect the time."""
    clips, rounds = (2, 3) if DEVICE == "cpu" else (32, 10)
    stock = transformers.ASTModel(transformers.ASTConfig()).to(DEVICE)
    padded = torch.randn(clips, 1_024, 128, device=DEVICE)

    def peer() -> None:
        stock.zero_grad()
        stock(padded).pooler_output.square().sum().backward()

    def ours(encoder: ASTEncoder, features: torch.Tensor) -> None:
        encoder.zero_grad()
        encoder.embed(features).square().sum().backward()

    for length, frames in ((1, 128), (5, 512)):
        encoder = ASTEncoder(source=None, frames=frames).to(DEVICE)
        features, _ = encoder.features(torch.randn(clips, 16_000 * length, device=DEVICE))
        name = f"AST on {length} s at {frames} frames"
        race(name, partial(ours, encoder, features), peer, rounds)


@torch.no_grad()
def whisper() -> None:
    """From 16 one-second waveforms to frozen features."""
    name, wavs = "openai/whisper-tiny", torch.randn(16, 16_000) / 10
    encoder = WhisperEncoder(name).freeze().to(DEVICE)
    stock = transformers.WhisperModel.from_pretrained(name).encoder.to(DEVICE)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(name)

    def peer() -> None:
        inputs = extractor(wavs.numpy(), sampling_rate=16_000, return_tensors="pt")
        stock(inputs.input_features.to(DEVICE))

    race("Frozen Whisper on 1 s", lambda: encoder(wavs.to(DEVICE)), peer, rounds=3)


def accuracy_and_cost(corpus: str, encoder: str, source: str) -> None:
    clips = checked(manifest := data(f"{corpus}.csv"))
    options = {
        "objective": "ridge",
        "views": 0,
        "encoder_source": source,
        "cache_folder": scratch(),
    }
    runs = [run_for(manifest, encoder, clips, test_fold=fold, **options) for fold in range(1, 6)]
    start = time.process_time()
    assert runs[0].examples  # fills the cache
    cost = time.process_time() - start
    tests = [scores_of(run)["test"] for run in runs]
    accuracy = np.average([t["accuracy"] for t in tests], weights=[t["count"] for t in tests])
    print(f"{corpus}, {source}: {accuracy:.1%}; features in {cost:.0f} s of CPU", flush=True)


def sizes() -> None:
    """For each pretrained encoder, the five-fold accuracy of `ridge` with no views."""
    sources = [("whisper", f"openai/whisper-{size}") for size in ("tiny", "base", "small")]
    for encoder, source in [*sources, ("wav2vec2", "facebook/wav2vec2-base-960h")]:
        for corpus in ("esc10", "emodb", "commands10"):
            accuracy_and_cost(corpus, encoder, source)


if __name__ == "__main__":
    run_named([ast, whisper, sizes])
