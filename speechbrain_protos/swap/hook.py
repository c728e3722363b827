"""`PrototypeSwap`, which attaches an objective to every Brain that is made after it."""

import atexit
import functools
import inspect
import logging
import sys
from typing import Any, ClassVar

import speechbrain as sb
from torch.optim.optimizer import register_optimizer_step_pre_hook

from speechbrain_protos.errors import InputError
from speechbrain_protos.swap.attachment import Attachment, Refusal, refuse_run_options, refusing
from speechbrain_protos.swap.objective import checked, ignored
from speechbrain_protos.swap.options import SwapOptions

logger = logging.getLogger(__name__)


class PrototypeSwap:
    """Trains every Brain that is made afterwards with an objective, and reports how it scores.

    The recipe's modules and their checkpoints stay as they are. Put it in a recipe's YAML as
    `swap: !new:speechbrain_protos.PrototypeSwap`, or use `speechbrain-protos swap`.

    The keyword arguments are the options that `speechbrain-protos swap --help` lists, and also
    `prototypes` and `loss`, for an extractor or a loss of your own.

    Example
    -------
    >>> swap = PrototypeSwap(objective="center")
    >>> # ... make and fit a Brain ...
    >>> swap.remove()
    """

    __signature__ = inspect.signature(SwapOptions)
    _active: ClassVar["PrototypeSwap | None"] = None

    def __init__(self, **given: Any):
        self._attachments: list[Attachment] = []
        with refusing():
            self._options = options = checked(SwapOptions.of(**given))
        active = PrototypeSwap._active
        if active is not None:
            if active._options.given() != options.given():
                raise Refusal(
                    "The swap is set up twice, with different options. Use the launcher or the "
                    "YAML lines, not both."
                )
            return  # the YAML file was loaded a second time
        names = ignored(options)
        if names:
            cause = "Your own loss" if options.loss else f"The objective {options.objective}"
            logger.warning("%s ignores %s.", cause, ", ".join(names))

        PrototypeSwap._active = self
        self._brain_init = sb.Brain.__init__

        @functools.wraps(self._brain_init)
        def init_and_attach(brain: sb.Brain, *args: Any, **kwargs: Any) -> None:
            self._stop_waiting()
            try:
                self._brain_init(brain, *args, **kwargs)
            finally:  # SpeechBrain's own advice on these options would lead nowhere
                refuse_run_options(brain)
            with refusing():
                self._attachments.append(Attachment(brain, options))

        sb.Brain.__init__ = init_and_attach
        # Until there is a Brain, these notice a script that will never make one.
        self._first_step = register_optimizer_step_pre_hook(self._refuse_own_loop)
        atexit.register(self._warn_if_unused)

    def remove(self) -> None:
        """Leave Brains that are made from now on alone."""
        if PrototypeSwap._active is self:
            PrototypeSwap._active = None
            sb.Brain.__init__ = self._brain_init
            self._stop_waiting()

    def require_use(self) -> None:
        """Raise unless the objective was trained with, in this process or in the run it resumed."""
        if not any(attachment.used for attachment in self._attachments):
            cause = "no Brain was trained" if self._attachments else "the script made no Brain"
            raise InputError(
                f"The swap never ran: {cause}. In a training loop of your own, call PrototypeTerm "
                "or another loss yourself."
            )

    def _stop_waiting(self) -> None:
        self._first_step.remove()
        atexit.unregister(self._warn_if_unused)

    def _refuse_own_loop(self, *_: Any) -> None:
        if not sb.Brain.__subclasses__():  # a recipe may fit something else before its Brain
            atexit.unregister(self._warn_if_unused)
            with refusing():
                self.require_use()

    def _warn_if_unused(self) -> None:
        if not hasattr(sys, "last_value"):  # or else the script has failed already
            print("warning: The swap never ran: the script made no Brain.", file=sys.stderr)
