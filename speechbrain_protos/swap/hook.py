"""The switch that makes every Brain add the prototype term."""

import atexit
import functools
import math
import os
import sys
from types import TracebackType
from typing import Any, ClassVar

import speechbrain as sb

from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.prototypes.codebooks import CODEBOOKS
from speechbrain_protos.swap.attachment import Attachment, SwapOptions


class PrototypeSwap:
    """Adds the prototype term to the training loss of every Brain that is made afterwards.

    The recipe's modules, checkpoint keys and own loss stay as they are. Put it in a recipe's
    YAML as `swap: !new:speechbrain_protos.PrototypeSwap`, or use `speechbrain-protos swap`.

    Arguments
    ---------
    classifier : str, optional
        Its name in `modules`; its input is the embedding. By default `classifier` or `output_mlp`.
    label_key : str, optional
        The batch's key for the encoded labels. By default the only one with an integer a clip.
    codebook, seed
        As for `ClassPrototypes`.
    scale : float or "sqrt_k"
        The prototypes' length.
    weight : float, optional
        Of the prototype term. None means 1/k.

    Example
    -------
    >>> swap = PrototypeSwap(scale="sqrt_k")
    >>> # ... make and fit a Brain ...
    >>> swap.remove()
    """

    _active: ClassVar["PrototypeSwap | None"] = None

    def __init__(
        self,
        *,
        classifier: str | None = None,
        label_key: str | None = None,
        codebook: Any = "auto",
        scale: float | str = 1.0,
        weight: float | None = None,
        seed: int = 0,
    ):
        if (
            isinstance(codebook, str)
            and codebook not in CODEBOOKS
            and not codebook.endswith(".npy")
        ):
            raise unknown_name("codebook", codebook, CODEBOOKS)
        self._options = SwapOptions(classifier, label_key, codebook, _scale(scale), weight, seed)
        self._attachments: list[Attachment] = []
        if (active := PrototypeSwap._active) is not None:
            if repr(active._options) != repr(self._options):
                raise InputError(
                    "The swap is set up twice, with different options. Use the launcher or the "
                    "YAML lines, not both."
                )
            return  # the YAML file was loaded a second time

        PrototypeSwap._active, self._brain_init = self, sb.Brain.__init__

        @functools.wraps(self._brain_init)
        def init_and_attach(brain: sb.Brain, *args: Any, **kwargs: Any) -> None:
            self._brain_init(brain, *args, **kwargs)
            _shorten_our_errors()
            self._attachments.append(Attachment(brain, self._options))

        sb.Brain.__init__ = init_and_attach
        _shorten_our_errors()
        atexit.register(self._fail_if_unused)

    def remove(self) -> None:
        """Leave Brains that are made from now on alone."""
        if PrototypeSwap._active is self:
            PrototypeSwap._active, sb.Brain.__init__ = None, self._brain_init
            atexit.unregister(self._fail_if_unused)

    def require_use(self) -> None:
        """Raise unless the term was trained with, in this process or in the run it resumed."""
        if not any(attachment.used for attachment in self._attachments):
            cause = "no Brain was trained" if self._attachments else "the script made no Brain"
            raise InputError(
                f"The prototype term never ran: {cause}. In a training loop of your own, call "
                "PrototypeTerm yourself."
            )

    def _fail_if_unused(self) -> None:
        if hasattr(sys, "last_value"):  # the script has failed already
            return
        try:
            self.require_use()
        except InputError as error:
            sys.stdout.flush()
            print(f"error: {error}", file=sys.stderr, flush=True)
            os._exit(1)  # an exit handler has no other way to set the status


def _scale(scale: float | str) -> float | None:
    """A number, or None for √k."""
    try:
        if scale == "sqrt_k":
            return None
        if 0 < float(scale) < math.inf:
            return float(scale)
    except (TypeError, ValueError):
        pass
    raise InputError(f"scale must be a positive number or sqrt_k, not {scale!r}.")


def _shorten_our_errors() -> None:
    """Under plain `python train.py`, show an error of ours as one message."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if isinstance(error, InputError):
            print(f"error: {error}", file=sys.stderr)
        else:
            previous(kind, error, trace)

    sys.excepthook = hook
