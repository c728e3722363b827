"""The name under which a run records its objective, which is read off the objects that trained."""

from typing import Any

from speechbrain_protos import losses
from speechbrain_protos.factors.space import Space
from speechbrain_protos.model.network import Network
from speechbrain_protos.prototypes import FactorPrototypes

_NAMES = {
    losses.CrossEntropyLoss: "ce",
    losses.FocalLoss: "focal",
    losses.OrthogonalProjectionLoss: "opl",
    losses.CenterLoss: "center",
    losses.VariationalLoss: "variational",
    losses.AngularMarginLoss: "aam",
}


def objective_name(loss: Any, network: Network, space: Space, is_solved: bool) -> str:
    """One of our objectives, or else the name of the loss's class or function."""
    if space.measured and type(loss) in (losses.PrototypeLoss, losses.CrossEntropyLoss):
        return "named"
    if is_solved:
        return "ridge"
    if type(loss) is losses.PrototypeLoss:
        if isinstance(loss.prototypes, FactorPrototypes):
            return "factors"
        return "joint" if space.factors else "prototypes"
    if type(loss) is losses.RelativeDistanceLoss and network.head.has_prototypes:
        return network.architecture.head
    loss = getattr(loss, "func", loss)  # of a !name: with arguments
    return _NAMES.get(type(loss)) or getattr(loss, "__name__", type(loss).__name__)
