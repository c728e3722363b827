"""Errors that the user can fix, and helpers for their messages."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec


class InputError(ValueError):
    """Bad input, with a message that says what to change. Commands print it with no traceback.

    >>> raise InputError("dim must be at least 2.")
    Traceback (most recent call last):
    speechbrain_protos.errors.InputError: dim must be at least 2.
    """


@contextmanager
def needing_torch(what: str) -> Iterator[None]:
    """Explain a failed import on a machine that has only an exported model's requirements."""
    try:
        yield
    except ModuleNotFoundError:
        if find_spec("torch") and find_spec("speechbrain"):
            raise
        raise InputError(
            f"{what} needs torch: install speechbrain-protos with its dependencies. Without them, "
            "predict, detect and embed run a folder from `export`."
        ) from None


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest real one.

    >>> print(unknown_name("codebook", "simplx", ["simplex", "spread"]))
    Unknown codebook 'simplx'. Did you mean 'simplex'?
    >>> print(unknown_name("option", "epochs", ["test_epoch", "number_of_epochs"]))
    Unknown option 'epochs'. Did you mean 'number_of_epochs'?
    """
    names = list(known)
    typed = str(name).lower()
    nearest = [other for other in names if typed in other.split("_")]
    nearest += difflib.get_close_matches(typed, names, n=1, cutoff=0.5)
    advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(names)}."
    return InputError(f"Unknown {kind} {name!r}. {advice}")


def check_format(stored: object, number: int, newest: int) -> None:
    """Refuse a file whose format number is from a later release."""
    if number > newest:
        raise InputError(
            f"{stored} is in a newer format, {number}, than the {newest} that this version reads. "
            "Upgrade speechbrain-protos."
        )


def differences(before: Mapping[str, object], now: Mapping[str, object]) -> str:
    r"""An indented line for each value that has changed. A name that is new is no change.

    >>> differences({"seed": 0, "lr": 1}, {"seed": 2, "lr": 1, "views": 3})
    '\n  seed: was 0, is now 2'
    """
    changed = [name for name, value in now.items() if before.get(name, value) != value]
    return "".join(f"\n  {name}: was {before[name]}, is now {now[name]}" for name in changed)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def some(names: Iterable[object], limit: int = 10) -> str:
    """The first few names.

    >>> some("abc", 2)
    "'a', 'b' and 1 more"
    """
    quoted = [repr(str(name)) for name in names]
    listed = ", ".join(quoted[:limit])
    return f"{listed} and {len(quoted) - limit} more" if len(quoted) > limit else listed


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in a message of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
