"""The module that estimates a nuisance, and removes its effect from the embedding."""

import torch
from torch import Tensor, nn


class NuisanceReader(nn.Module):
    """Two linear maps, which are solved after training. Until then both give zeros."""

    weight: Tensor  # with `bias`, from the encoder's vector to the nuisance's codes
    bias: Tensor
    mean_code: Tensor
    effect: Tensor  # maps the centred codes to their effect on the class dimensions

    def __init__(self, vector_dim: int, nuisance_dim: int, class_dim: int):
        super().__init__()
        self.register_buffer("weight", torch.zeros(nuisance_dim, vector_dim))
        self.register_buffer("bias", torch.zeros(nuisance_dim))
        self.register_buffer("mean_code", torch.zeros(nuisance_dim))
        self.register_buffer("effect", torch.zeros(nuisance_dim, class_dim))

    def forward(self, vectors: Tensor, class_part: Tensor) -> tuple[Tensor, Tensor]:
        """Return the nuisance's codes, and the class dimensions with its effect removed."""
        codes = vectors @ self.weight.T + self.bias
        return codes, class_part - (codes - self.mean_code) @ self.effect
