"""Errors that the user can mend."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input, with a message that says what to change. Commands print it with no traceback.

    >>> raise InputError("dim must be at least 2.")
    Traceback (most recent call last):
    speechbrain_protos.errors.InputError: dim must be at least 2.
    """


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest real one.

    >>> print(unknown_name("codebook", "simplx", ["simplex", "spread"]))
    Unknown codebook 'simplx'. Did you mean 'simplex'?
    """
    names = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(names)}."
    return InputError(f"Unknown {kind} {name!r}. {advice}")


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in a message of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
