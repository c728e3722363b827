"""The modules between an encoder and a classifier: the projection, and the branch for factors."""

from pathlib import Path
from typing import Any, Literal

import torch
from speechbrain.utils.checkpoints import mark_as_loader, mark_as_saver, register_checkpoint_hooks
from torch import Tensor, nn
from torch.nn.functional import pad

from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.encoders.batching import lengths_if_padded
from speechbrain_protos.encoders.prosody import ProsodyCoder, ProsodyEncoder
from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.space import Space
from speechbrain_protos.model.description import Layers
from speechbrain_protos.model.measured import MeasuredFactors
from speechbrain_protos.model.ridge import mean_and_std
from speechbrain_protos.tasks.base import Task

USUAL_FREE_DIM = 64


class Projection(nn.Module):
    """[B, D] to [B, k] through an optional hidden layer. A variational one also gives log σ²."""

    mean: Tensor
    std: Tensor

    def __init__(self, input_dim: int, dim: int, layers: Layers):
        super().__init__()
        self.register_buffer("mean", torch.zeros(input_dim))
        self.register_buffer("std", torch.ones(input_dim))
        self.hidden = nn.Sequential(nn.Dropout(layers.dropout))
        if layers.hidden_dim:
            self.hidden.extend([nn.Linear(input_dim, layers.hidden_dim), nn.GELU()])
        width = layers.hidden_dim or input_dim
        self.embedding = nn.Linear(width, dim) if layers.projected else nn.Identity()
        self.log_variance = nn.Linear(width, dim) if layers.variational else None

    def standardise(self, vectors: Tensor) -> None:
        """Fit the mean and standard deviation with which every later input is standardised."""
        self.mean, self.std = mean_and_std(vectors.to(self.mean))

    def weigh_inputs(self, task: Task, vectors: Tensor, labels: Tensor) -> None:
        """After `standardise`, give the dimensions the weights that the task wants."""
        self.std *= task.input_scales(self.scaled(vectors.to(self.std)), labels.to(self.std.device))

    def scaled(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean) / self.std

    def inputs(self, vectors: Tensor) -> Tensor:
        """Standardise and apply dropout. The layout reuses the result, since dropout is slow."""
        return self.hidden[0](self.scaled(vectors))

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.project(self.inputs(vectors))

    def project(self, hidden: Tensor) -> tuple[Tensor, Tensor | None]:
        for layer in list(self.hidden)[1:]:
            hidden = layer(hidden)
        log_variance = None if self.log_variance is None else self.log_variance(hidden)
        return self.embedding(hidden), log_variance


class Embedder(nn.Module):
    """An encoder, and the layers from its vector to the embedding.

    The named dimensions come first. Their order is: a nuisance's, a layout's, and a branch's.

    The layout is linear in the encoder's vector. Behind the hidden layer, which gathers each class
    into a point, an axis would only repeat the class's coordinate.
    """

    def __init__(self, encoder: Encoder, layers: Layers, branch_dim: int):
        super().__init__()
        self.encoder, self.branch_dim = encoder, branch_dim
        rest = layers.dim - layers.layout_dim - branch_dim
        self.projection = Projection(encoder.dim, rest, layers)
        # Small data sets can't undo a random start.
        self.layout = _zeros(encoder.dim, layers.layout_dim - layers.nuisance_dim)
        self.nuisance = _zeros(encoder.dim, layers.nuisance_dim)
        if self.nuisance is not None:  # it is solved after training
            self.nuisance.requires_grad_(False)

    def embed(self, vectors: Tensor, readings: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The embeddings, from the encoder's vectors. A variational model adds log σ²."""
        inputs = self.projection.inputs(vectors)
        embeddings, log_variance = self.projection.project(inputs)
        named = [] if self.layout is None else [self.layout(inputs)]
        if readings is not None:
            named.append(readings)
        if self.nuisance is not None:
            named.insert(0, self.nuisance(vectors))
        if not named:
            return embeddings, log_variance
        whole = torch.cat([*named, embeddings], dim=1)
        if log_variance is not None:
            log_variance = pad(log_variance, (whole.shape[1] - embeddings.shape[1], 0))
        return whole, log_variance


@register_checkpoint_hooks
class ProjectedEncoder(Embedder):
    """An `embedding_model` that standardises an encoder's vector, and projects it.

    Arguments
    ---------
    encoder : Encoder
    dim : int, "auto" or None
        The embedding size k. A run replaces "auto" by a size that suits its classes and factors.
        None keeps the size of the encoder's vector.
    hidden_dim : int
        The hidden layer's size, or 0 for none.
    dropout : float
        On the encoder's vector.
    freeze : bool
        Keeps the encoder fixed. Its vectors are then cached, and checkpoints leave it out.
    space : Space, optional
        The named dimensions.
    variational : bool
        The output is then [B, 2k]: the means, and log σ².
    always_linear : bool
        Has a linear layer even if `dim` is None.

    Example
    -------
    >>> from speechbrain_protos.encoders import ECAPAEncoder
    >>> ProjectedEncoder(ECAPAEncoder(tiny=True), dim=8)(torch.rand(2, 16_000)).shape
    torch.Size([2, 8])
    """

    def __init__(
        self,
        encoder: Encoder,
        dim: int | Literal["auto"] | None = None,
        hidden_dim: int = 0,
        dropout: float = 0.0,
        freeze: bool = False,
        space: Space | None = None,
        variational: bool = False,
        always_linear: bool = False,
    ):
        if not isinstance(encoder, Encoder):
            raise InputError(
                "Your encoder must be a subclass of speechbrain_protos.encoders.Encoder."
            )
        space = space or Space()
        if dim == "auto":
            dim = space.factor_dim + USUAL_FREE_DIM
        layers = Layers(
            dim=dim or space.layout_dim + encoder.dim,
            projected=bool(dim or hidden_dim or space.branch_dim or always_linear),
            hidden_dim=hidden_dim,
            dropout=dropout,
            variational=variational,
            layout_dim=space.layout_dim,
            nuisance_dim=space.nuisance_dim,
        )
        class_dim = layers.dim - space.factor_dim
        if class_dim < bool(space.branch_dim or space.layout_dim):
            raise InputError(
                f"The named dimensions take {space.factor_dim} of the embedding's, and leave none "
                f"for the classes: raise embedding_dim from {layers.dim}, or free_dim."
            )
        super().__init__(encoder.freeze() if freeze else encoder, layers, space.branch_dim)
        self.layers = layers
        self.dim = layers.dim
        self.class_dim = class_dim
        self.mask_value = encoder.mask_value

    def forward(
        self, inputs: Tensor, lengths: Tensor | None = None, readings: Tensor | None = None
    ) -> Tensor:
        """Waveforms or their features to embeddings. `readings` come from a `FactorBranch`."""
        if self.branch_dim and readings is None:
            raise InputError(
                "This model reads its factors with a branch. In compute_forward, call "
                "embedding_model(features, lengths, self.factor_readings(batch, stage))."
            )
        embeddings, log_variance = self.embed(self.encoder(inputs, lengths), readings)
        return embeddings if log_variance is None else torch.cat([embeddings, log_variance], dim=1)

    @mark_as_saver
    def _save(self, path: Path) -> None:
        frozen = self._frozen_weights()
        torch.save({k: v for k, v in self.state_dict().items() if k not in frozen}, path)

    @mark_as_loader
    def _recover(self, path: Path, end_of_epoch: bool) -> None:
        self.load_state_dict(self._frozen_weights() | torch.load(path, "cpu", weights_only=True))

    def _frozen_weights(self) -> dict[str, Any]:
        """What no epoch changes, and so no checkpoint needs."""
        parts = ("nuisance.", "encoder.") if self.encoder.frozen else ("nuisance.",)
        return {name: value for name, value in self.state_dict().items() if name.startswith(parts)}


class FactorBranch(nn.Module):
    """Fills the dimensions of a `Space` that the main encoder does not.

    It reads pitch and loudness with a small network of its own, or it measures every factor.

    >>> branch = FactorBranch(Space(factor_dim=3, prosody={"loudness": 3}))
    >>> branch(*branch.prosody.features(torch.rand(2, 16_000))).shape
    torch.Size([2, 3])
    """

    def __init__(self, space: Space):
        super().__init__()
        self.prosody = ProsodyEncoder() if space.prosody else None
        self.prosody_coder = ProsodyCoder(dict(space.prosody)) if space.prosody else None
        self.measures = None
        if space.measured:
            self.measures = MeasuredFactors([], space.fit_pitch_range, space.pitch_ceiling)

    def forward(self, features: Tensor, lengths: Tensor | None) -> Tensor:
        return read_factors(self, features, lengths_if_padded(lengths))


def read_factors(branch: Any, features: Tensor, lengths: Tensor | None) -> Tensor:
    """The dimensions that a branch fills. A `Network` holds the same parts as a `FactorBranch`."""
    if branch.prosody is not None:
        return branch.prosody_coder(branch.prosody.embed(features, lengths))
    return branch.measures.embed(features, lengths)


def _zeros(input_dim: int, dim: int) -> nn.Linear | None:
    if not dim:
        return None
    layer = nn.utils.skip_init(nn.Linear, input_dim, dim)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
