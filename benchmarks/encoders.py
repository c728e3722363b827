"""Encoders at a clip's own length, against transformers' padding.

python benchmarks/encoders.py [ast] [whisper]
"""

from functools import partial

import torch
import transformers
from common import DEVICE, race, run_named

from speechbrain_protos.encoders import ASTEncoder, WhisperEncoder


def ast() -> None:
    """Full size, forward and backward, from ready filter banks. Weights don't affect the time."""
    clips, rounds = (2, 2) if DEVICE == "cpu" else (32, 10)
    stock = transformers.ASTModel(transformers.ASTConfig()).to(DEVICE)
    padded = torch.randn(clips, 1_024, 128, device=DEVICE)

    def peer() -> None:
        stock.zero_grad()
        stock(padded).pooler_output.square().sum().backward()

    def ours(encoder: ASTEncoder, features: torch.Tensor) -> None:
        encoder.zero_grad()
        encoder.embed(features).square().sum().backward()

    for seconds, frames in ((1, 128), (5, 512)):
        encoder = ASTEncoder(source=None, frames=frames).to(DEVICE)
        features, _ = encoder.features(torch.randn(clips, 16_000 * seconds, device=DEVICE))
        name = f"AST on {seconds} s at {frames} frames"
        race(name, partial(ours, encoder, features), peer, rounds, warm=DEVICE != "cpu")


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


if __name__ == "__main__":
    run_named([ast, whisper])
