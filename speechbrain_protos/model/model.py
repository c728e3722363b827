"""`Model`, which every way of fitting gives, and which a model folder stores."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from speechbrain_protos.model.backend import TorchBackend
from speechbrain_protos.model.description import Description, Prototypes
from speechbrain_protos.model.network import Network
from speechbrain_protos.model.stored_sums import ModelSums
from speechbrain_protos.runtime.predictor import Predictor
from speechbrain_protos.runtime.spec import InputPolicy, Rejection
from speechbrain_protos.tasks.base import Task

_WHOLE_SECONDS = 30.0
_NO_REJECTION = "its run stopped before that was fitted. Run the same command again"
# Features that are computed again differ a little from cached ones.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 0.02, 0.002


@dataclass
class Model:
    """A network with all that prediction needs. Its detector and its rejection are optional."""

    network: Network
    description: Description
    sums: ModelSums = field(default_factory=ModelSums)  # what `teach` adds to
    folder: Path | None = None  # that it was loaded from

    @classmethod
    def of(
        cls,
        network: Network,
        classes: Tensor,
        are_fixed: bool,
        longest_seconds: float,
        typical_seconds: float,
        **fields: Any,
    ) -> "Model":
        """Describe a network that is fitted and calibrated. `fields` are a `Description`'s.

        `classes` are its fixed prototypes [C, k], or else the means of its classes' embeddings.
        """
        network.prototypes.copy_(classes.nan_to_num())
        task = network.task
        prototypes: Prototypes = "learnt" if network.head.has_prototypes else "means"
        whole_seconds = max(_WHOLE_SECONDS, longest_seconds + 0.1)  # so no known clip is cut up
        untrimmed = InputPolicy(
            min_input=fields.pop("min_input", 0),
            longest_sound=whole_seconds,
            max_untrimmed=whole_seconds,
        )
        rejection = Rejection(problem=_NO_REJECTION if task.needs_rejection else None)
        description = Description(
            labels=task.names,
            task_name=task.name,
            **task.stored,
            architecture=network.architecture,
            prototypes="fixed" if are_fixed else prototypes,
            whole_seconds=whole_seconds,
            window_seconds=max(0.5, round(typical_seconds, 1)),
            **{"input_policy": untrimmed, "rejection": rejection, **fields},
        )
        description.detect_by_classifier()  # unless it gets a detector
        return cls(network.eval(), description)

    @property
    def task(self) -> Task:
        return self.network.task

    def predictor(self) -> Predictor:
        return Predictor(self.description, TorchBackend(self.network))


def agree(task: Task, logits: Tensor, saved: Tensor, slack: float = 1) -> Tensor:
    """For each clip, whether a recipe's logits and a network's differ only by rounding."""
    logits, saved = task.centred(logits), task.centred(saved)
    typical = saved.norm(dim=1).mean()
    limit = slack * (_RELATIVE_TOLERANCE * typical + _ABSOLUTE_TOLERANCE)
    return (logits - saved).norm(dim=1) <= limit
