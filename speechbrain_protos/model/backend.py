"""A network as the runtime's `Backend`."""

from collections.abc import Sequence

import numpy as np
import torch

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.encoders.batching import batch_seconds, by_length, padded
from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.model.network import Network
from speechbrain_protos.runtime.backend import DecisionOutput, EncoderOutput


class TorchBackend:
    """Runs the network on its current device. `to` moves it."""

    def __init__(self, network: Network):
        self.network = network
        self.dim = network.architecture.dim

    def to(self, device: str | None) -> "TorchBackend":
        try:
            self.network.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"Cannot use the device {device!r}: {first_line(error)}") from None
        return self

    @torch.no_grad()
    def encode_waveform(self, windows: Sequence[np.ndarray]) -> EncoderOutput:
        device = self.network.device
        outputs = []
        seconds = [len(wav) / SAMPLE_RATE for wav in windows]
        for batch in by_length(list(windows), seconds, batch_seconds(device)):
            wavs, lengths = padded([torch.tensor(wav, dtype=torch.float32) for wav in batch])
            outputs.append(self.network.encoder_output(wavs.to(device), lengths))
        fields = zip(*outputs, strict=True)
        return EncoderOutput(*(torch.cat(parts).numpy(force=True) for parts in fields))

    @torch.no_grad()
    def decide(self, embeddings: np.ndarray) -> DecisionOutput:
        scores = self.network.decision_output(torch.tensor(embeddings, device=self.network.device))
        return DecisionOutput(*(part.numpy(force=True) for part in scores))
