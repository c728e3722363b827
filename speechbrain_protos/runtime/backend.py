"""What the runtime asks of a network. `model/backend.py` and `exported.py` provide it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np


class EncoderOutput(NamedTuple):
    embeddings: np.ndarray  # [B, k]
    ood: np.ndarray  # [B]; the out-of-distribution score: the higher, the less like any class
    presence: np.ndarray  # [B, C], near 1 for a class that is there; [B, 0] with no detector


class Decided(NamedTuple):
    logits: np.ndarray  # [B, C]
    distances: np.ndarray  # [B], to the nearest prototype


class Backend(Protocol):
    """In two steps, since a long sound is classified by the mean of its windows' embeddings."""

    dim: int  # k

    def encode_waveform(self, windows: Sequence[np.ndarray]) -> EncoderOutput:
        """Windows of any lengths, at 16 kHz. No window's result depends on the others."""

    def decide(self, embeddings: np.ndarray) -> Decided: ...
