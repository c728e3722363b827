"""An optimiser whose modules may train at rates of their own."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

from torch import nn
from torch.optim import Optimizer

from speechbrain_protos.errors import InputError, first_line


def parameter_groups(
    modules: nn.ModuleDict, module_lrs: Mapping[str, float | None], usual_lr: float | None
) -> list[dict[str, Any]]:
    """The trained parameters by rate. The first group has the optimiser's own rate.

    `module_lrs` has the rates of modules or of their parts, such as `embedding_model.encoder`.
    """
    rates: dict[nn.Parameter, tuple[str, float]] = {}
    for name, rate in module_lrs.items():
        try:
            module = attrgetter(name)(modules)
        except AttributeError:
            raise InputError(f"module_lrs names {name}, which is not among the modules.") from None
        if module is not None and rate not in (None, usual_lr):
            rates |= dict.fromkeys(module.parameters(), (name, rate))
    groups: dict[float | None, dict[str, Any]] = {None: {"params": []}}
    for parameter in modules.parameters():
        if parameter.requires_grad:
            name, rate = rates.get(parameter, ("", None))
            new_group: dict[str, Any] = {"params": [], "lr": rate, "name": name}
            groups.setdefault(rate, new_group)["params"].append(parameter)
    if not any(group["params"] for group in groups.values()):
        raise InputError("This recipe leaves nothing to train. Set embedding_dim, or unfreeze.")
    return list(groups.values())


def make_optimizer(
    opt_class: Callable[..., Optimizer], modules: nn.ModuleDict, module_lrs: Mapping[str, Any]
) -> Optimizer:
    groups = parameter_groups(modules, module_lrs, getattr(opt_class, "keywords", {}).get("lr"))
    try:
        optimizer = opt_class(groups)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"opt_class gives no optimiser ({first_line(error)}). Write it as in "
            "opt_class: !name:torch.optim.SGD {lr: 0.03}."
        ) from None
    for group in optimizer.param_groups:
        group["peak_lr"] = group["lr"]
    return optimizer


def learning_rates(optimizer: Optimizer) -> dict[str, float]:
    """Each group's rate, by the name under which it is logged."""
    groups = (group for group in optimizer.param_groups if group["params"])
    return {f"{group.get('name', '')} lr".strip(): group["lr"] for group in groups}


def drop_misplaced_moments(optimizer: Optimizer) -> None:
    """Moments are stored by position, and transformers 4 and 5 order AST's parameters otherwise.

    A fused Adam would read past the end of a moment of the wrong shape.
    """
    if any(own.get("exp_avg", p).shape != p.shape for p, own in optimizer.state.items()):
        optimizer.state.clear()
