"""The result of training, whether by epochs or in closed form."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from speechbrain_protos.model.description import Prototypes
from speechbrain_protos.model.ridge import Sums
from speechbrain_protos.scoring.scored import Scored
from speechbrain_protos.training.progress import Epoch


class Trained(NamedTuple):
    objective: str  # the name of the loss that trained
    prototypes: Prototypes
    train: Scored  # the training split, or a sample of a large one
    valid: Scored | None  # embedded by a model that was not fitted on these clips
    test: Scored
    thresholds: list[float] | None = None  # of each class, for multi-label data
    history: tuple[Epoch, ...] = ()
    epoch: int = 0  # the one that the network holds
    ridge: tuple[Sums, float] | None = None  # with its penalty
    test_stats: Mapping[str, float] = {}  # what the recipe's own test stage logged
    vectors: Mapping[int, Tensor] = {}  # the encoder's, of any clips that it has just embedded
    has_model: bool = True  # false if the run's network would not give these answers
