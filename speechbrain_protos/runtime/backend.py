"""The runtime's interface to a network. `model/backend.py` and `exported.py` implement it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np


class EncoderOutput(NamedTuple):
    embeddings: np.ndarray  # [B, k]
    ood: np.ndarray  # [B]; the out-of-distribution score: the higher, the less like any class
    presence: np.ndarray  # [B, C], near 1 for a class that is there; [B, 0] with no detector


class DecisionOutput(NamedTuple):
    logits: np.ndarray  # [B, C]
    distances: np.ndarray  # [B], to the nearest prototype


class Backend(Protocol):
    """Encoding and classifying are separate, so that a long sound's embeddings can be averaged."""

    dim: int  # the embedding size k

    def encode_waveform(self, windows: Sequence[np.ndarray]) -> EncoderOutput:
        """Encode 16 kHz windows of any lengths. No window's result depends on the others."""

    def decide(self, embeddings: np.ndarray) -> DecisionOutput: ...
