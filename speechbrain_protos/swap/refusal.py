"""Stopping someone else's script with one message."""

from collections.abc import Iterator
from contextlib import contextmanager

from speechbrain_protos.errors import InputError


class Refusal(SystemExit, InputError):
    """An `InputError` that, left uncaught, ends Python with its message and no traceback."""

    def __init__(self, message: str):
        super().__init__(message)
        self.code = f"error: {message}"


@contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise Refusal(str(error)) from None
