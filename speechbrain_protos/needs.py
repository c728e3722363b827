"""What a part needs of the others. Parts that can't work together are refused from this alone.

A task, a loss, a space or a solver may have two attributes. `needs` lists some of the conditions
below. `rules_out` maps each condition that the part makes false to the reason, with its remedy.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from speechbrain_protos.errors import InputError

CLASSES, NUMBERS = "classes", "numbers as targets"
ONE_LABEL = "one label a clip"
ENCODER = "an encoder"
CACHED_VECTORS = "a frozen encoder's cached vectors"
LOG_PROBABILITIES = "logits that are log-probabilities"
PULL = "a pull towards fixed prototypes"

Function = TypeVar("Function", bound=Callable[..., Any])


class Part(NamedTuple):
    name: str  # as the user knows it
    needs: Collection[str] = ()
    rules_out: Mapping[str, str] = {}

    @classmethod
    def of(cls, name: str, thing: object) -> "Part":
        """What an object, a class or a function declares."""
        return cls(name, getattr(thing, "needs", ()), getattr(thing, "rules_out", {}))


def declares(
    needs: Collection[str] = (), rules_out: Mapping[str, str] = {}
) -> Callable[[Function], Function]:
    """Give a function the two attributes."""

    def decorate(function: Function) -> Function:
        vars(function).update(needs=needs, rules_out=rules_out)
        return function

    return decorate


def refuse_conflicts(parts: Sequence[Part]) -> None:
    """
    >>> data = Part("The data", rules_out={ONE_LABEL: "some clips have two"})
    >>> refuse_conflicts([data, Part("This loss", needs=[ONE_LABEL])])
    Traceback (most recent call last):
    speechbrain_protos.errors.InputError: This loss needs one label a clip, but some clips have two.
    """
    reasons = {need: reason for part in parts for need, reason in part.rules_out.items()}
    for part in parts:
        for need in part.needs:
            if need in reasons:
                raise InputError(f"{part.name} needs {need}, but {reasons[need]}.")
