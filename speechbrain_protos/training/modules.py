"""A run's network and loss, as the `modules` of a SpeechBrain recipe.

Each module holds only its own part of the network, since DDP wraps them one by one.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from speechbrain.utils.checkpoints import mark_as_loader, mark_as_saver, register_checkpoint_hooks
from torch import Tensor, nn

from speechbrain_protos.encoders.batching import lengths_if_padded
from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.nuisance import Nuisance
from speechbrain_protos.losses.base import named_terms
from speechbrain_protos.losses.prototype import fixed_prototypes
from speechbrain_protos.migrations.runs import checkpoint_weights
from speechbrain_protos.model.description import Architecture
from speechbrain_protos.model.network import Network


@register_checkpoint_hooks
class Learner(nn.Module):
    """Everything that is trained, which is checkpointed as one."""

    def __init__(self, network: Network, loss: nn.Module, others: Mapping[str, Any]):
        super().__init__()
        self.network, self.loss = network, loss
        if not all(isinstance(module, nn.Module) for module in others.values()):
            raise InputError("Each of the modules must be a torch module, made with !new:.")
        self.others = nn.ModuleDict(others)

    def brain_modules(self, nuisance: Nuisance | None) -> dict[str, nn.Module]:
        """Return the Brain's `modules`. The loss keeps an encoder from learning `nuisance`."""
        modules: dict[str, nn.Module] = {
            "embedding_model": EmbeddingModel(self.network),
            "classifier": ClassifierModule(self.network),
            "compute_cost": Cost(self.loss, self.network.architecture, nuisance),
        }
        if self.network.branch_dim:
            modules["factor_branch"] = FactorBranch(self.network)
        return modules | dict(self.others)

    def fixed_prototypes(self) -> Tensor | None:
        """The [C, k] prototypes that the loss pulls each class to, with zeros where factors go."""
        shape = self.network.architecture
        rows = fixed_prototypes(self.loss, shape.num_classes, shape.factor_dim, self.network.device)
        return None if rows is None else rows.nan_to_num()

    @mark_as_saver
    def save(self, path: Path) -> None:
        frozen = self._frozen_weights()
        torch.save({k: v for k, v in self.state_dict().items() if k not in frozen}, path)

    @mark_as_loader
    def load(self, path: Path, end_of_epoch: bool) -> None:
        saved = checkpoint_weights(torch.load(path, "cpu", weights_only=True), self.state_dict())
        self.load_state_dict(self._frozen_weights() | saved)

    def _frozen_weights(self) -> dict[str, Any]:
        """Identify a frozen encoder's weights, which come from its source and are not saved."""
        encoder = self.network.encoder
        return encoder.state_dict(prefix="network.encoder.") if encoder.frozen else {}


class EmbeddingModel(nn.Module):
    """Features to embeddings [B, k]. A variational model puts log σ² after them."""

    def __init__(self, network: Network):
        super().__init__()
        self.encoder, self.projection = network.encoder, network.projection
        self.layout = network.layout
        self._embed, self._needs_readings = network.embed, bool(network.branch_dim)

    def forward(
        self, features: Tensor, lengths: Tensor | None = None, readings: Tensor | None = None
    ) -> Tensor:
        if self._needs_readings and readings is None:
            raise InputError(
                "This model reads its factors with a branch. In compute_forward, call "
                "embedding_model(features, lengths, self.factor_readings(batch, stage))."
            )
        vectors = self.encoder.embed(features, lengths_if_padded(lengths))
        embeddings, log_variance = self._embed(vectors, readings)
        return embeddings if log_variance is None else torch.cat([embeddings, log_variance], dim=1)


class FactorBranch(nn.Module):
    """Maps the prosody branch's features to the factor dimensions that it predicts."""

    def __init__(self, network: Network):
        super().__init__()
        parts = network.prosody, network.prosody_coder, network.measures
        self.parts = nn.ModuleList(part for part in parts if part is not None)
        self._read = network.read_factors

    def forward(self, features: Tensor, lengths: Tensor | None) -> Tensor:
        return self._read(features, lengths)


class ClassifierModule(nn.Module):
    """Embeddings to logits [B, C]."""

    def __init__(self, network: Network):
        super().__init__()
        self.head = network.head
        self._classify, self._variational = network.classify, network.architecture.variational

    def forward(self, embeddings: Tensor) -> Tensor:
        if self._variational:
            return self._classify(*embeddings.chunk(2, dim=1))
        return self._classify(embeddings)


class Cost(nn.Module):
    """The run's loss. It keeps the last batch's terms and answers, for the Brain to log."""

    def __init__(self, loss: nn.Module, architecture: Architecture, nuisance: Nuisance | None):
        super().__init__()
        self.loss, self.nuisance = loss, nuisance
        self._variational, self._nuisance_dim = architecture.variational, architecture.nuisance_dim
        self.last: dict[str, Any] = {}

    def forward(
        self, embeddings: Tensor, logits: Tensor, targets: Tensor, *, factors: Tensor | None = None
    ) -> Tensor:
        log_variance = None
        if self._variational:
            embeddings, log_variance = embeddings.chunk(2, dim=1)
        self.last["logits"] = logits.detach()
        weights = None
        if self._nuisance_dim and factors is not None:
            codes, others = factors.tensor_split([self._nuisance_dim], dim=1)
            factors = torch.cat([torch.full_like(codes, torch.nan), others], dim=1)  # solved later
            if self.nuisance is not None and self.training:
                logits = self.nuisance(logits, codes)
                weights = self.nuisance.clip_weights(targets, codes)
        terms = named_terms(self.loss, embeddings, logits, targets, factors, log_variance, weights)
        self.last["terms"] = terms
        return torch.stack(list(terms.values())).sum()
