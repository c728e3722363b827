"""The named dimensions of a `named` model, which are measured and not learnt."""

from typing import Any

import numpy as np
from torch import Tensor

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.factors.measures import measure
from speechbrain_protos.runtime.factor_coding import Factor

MEASURES = "measures"  # the encoder's name in a model that uses only measured factors


class MeasuredFactors(Encoder):
    """Maps waveforms to the codes of built-in measures. A measure that fails gives zeros.

    >>> MeasuredFactors([], fit_pitch_range=True).dim
    0
    """

    min_samples = 1

    def __init__(
        self,
        factors: list[dict[str, Any]],
        fit_pitch_range: bool,
        pitch_ceiling: float | None = 0,
    ):
        super().__init__()
        self.fit_pitch_range, self.pitch_ceiling = fit_pitch_range, pitch_ceiling
        self.use([Factor.model_validate(factor) for factor in factors])
        self.freeze()

    def use(self, factors: list[Factor]) -> None:
        """Code these factors. A run calls this once it has fitted them on its training split."""
        self.factors = factors
        self.dim = sum(factor.width for factor in factors)

    def arguments(self) -> dict[str, Any]:
        factors = [factor.model_dump() for factor in self.factors]
        pitch = {"fit_pitch_range": self.fit_pitch_range, "pitch_ceiling": self.pitch_ceiling}
        return {"factors": factors, **pitch}

    def front_end(self, wavs: Tensor) -> Tensor:
        codes = [self._codes(samples) for samples in wavs.numpy(force=True)]
        return wavs.new_tensor(np.stack(codes)).nan_to_num()

    def encode(self, frames: Tensor, counts: Tensor | None) -> Tensor:
        return frames[:, 0]

    def _codes(self, samples: np.ndarray) -> np.ndarray:
        pitch = self.fit_pitch_range, self.pitch_ceiling
        values = [measure(f.name, samples, SAMPLE_RATE, *pitch) for f in self.factors]
        return np.hstack([f.code([v]) for f, v in zip(self.factors, values, strict=True)])
