"""Find out whether a recipe's `compute_forward` does more than the network that would be saved.

A model folder runs without the recipe's `train.py`. If the Brain adds a step before the classifier,
the weights were trained for that step, and the network alone gives other answers.
"""

import torch
from torch import Tensor, nn

from speechbrain_protos.data.batch import ClipBatch
from speechbrain_protos.errors import InputError
from speechbrain_protos.training.brain import PrototypeBrain
from speechbrain_protos.training.loop import TEST

_TOLERANCE = 0.02  # relative; features that are computed again differ a little from cached ones
_REMEDY = (
    "To get a model, move the step into the YAML file's embedding_model or classifier. Any "
    "mean_var_norm is already part of embedding_model."
)
NO_MODEL = (
    "No model is written: compute_forward changes the features or the embeddings, and a model "
    f"folder would run without that step. The scores are the Brain's own. {_REMEDY}"
)


@torch.no_grad()
def embeddings_of(brain: PrototypeBrain, classifier: nn.Module, batch: ClipBatch) -> Tensor:
    """The embeddings [B, k] that the Brain's `compute_forward` gives to its `classifier`."""
    seen: list[Tensor] = []
    with classifier.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs)):
        brain.compute_forward(batch, TEST)
    if not seen or len(seen[-1]) != len(batch):
        raise InputError(
            "This run can't be scored: compute_forward must give self.modules.classifier one "
            f"embedding for each clip. Its checkpoints and its log are kept. {_REMEDY}"
        )
    return seen[-1].flatten(1)


def differ(own: Tensor, saved: Tensor) -> bool:
    """Whether the Brain's embeddings differ from the network's by more than rounding."""
    return bool((own.float() - saved.float()).norm() > _TOLERANCE * saved.float().norm())
