"""The switch that attaches an objective to every Brain."""

import atexit
import functools
import logging
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

import speechbrain as sb
from torch.optim.optimizer import register_optimizer_step_pre_hook

from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.measures import BUILT_IN
from speechbrain_protos.swap.attachment import Attachment
from speechbrain_protos.swap.options import SwapOptions
from speechbrain_protos.swap.refusal import Refusal, refusing

logger = logging.getLogger(__name__)


class PrototypeSwap:
    """Trains every Brain that is made afterwards with an objective, and reports how it scores.

    The recipe's modules and their checkpoints stay as they are. Put it in a recipe's YAML as
    `swap: !new:speechbrain_protos.PrototypeSwap`, or use `speechbrain-protos swap`.

    Arguments
    ---------
    objective : str
        "prototypes", "center", "opl", "factors" and "joint" add a term to the recipe's training
        loss. "ce" and "focal" replace that loss. "none" only watches.
    classifier : str, optional
        Its name in `modules`; its input is the embedding. By default `classifier` or `output_mlp`.
    label_key : str, optional
        The batch's key for the encoded labels. By default the only one with an integer a clip.
    codebook, seed
        As for `ClassPrototypes`.
    scale : float or "sqrt_k"
        The prototypes' length.
    weight : float, optional
        Of the added term. None means 1/k, and 1 for "opl".
    factors, factor_levels, audio_key
        As `names`, `levels` and `audio_key` of `FactorCoder`. The manifest's columns count too.
    factor_weight : float, optional
        The weight on the factors' dimensions. None means `weight` if that is set, and else 1.
    cosine_scale : float, optional
        Turns the classifier's outputs into logits. By default the scale of the recipe's AAM.
    cache_folder : str, optional
        Where large codebooks and measured factors are kept.

    Example
    -------
    >>> swap = PrototypeSwap(objective="center")
    >>> # ... make and fit a Brain ...
    >>> swap.remove()
    """

    _active: ClassVar["PrototypeSwap | None"] = None

    def __init__(
        self,
        *,
        objective: str = "prototypes",
        classifier: str | None = None,
        label_key: str | None = None,
        codebook: Any = "auto",
        scale: float | str = 1.0,
        weight: float | None = None,
        seed: int = 0,
        factors: Sequence[str] = BUILT_IN,
        factor_levels: int = 3,
        factor_weight: float | None = None,
        audio_key: str = "sig",
        cosine_scale: float | None = None,
        cache_folder: str | None = None,
    ):
        self._attachments: list[Attachment] = []
        with refusing():
            self._options = options = SwapOptions(
                objective, classifier, label_key, codebook, scale, weight, seed,
                factors, factor_levels, factor_weight, audio_key, cosine_scale, cache_folder,
            ).checked()  # fmt: skip
        if (active := PrototypeSwap._active) is not None:
            if active._options.given() != options.given():
                raise Refusal(
                    "The swap is set up twice, with different options. Use the launcher or the "
                    "YAML lines, not both."
                )
            return  # the YAML file was loaded a second time
        if ignored := options.ignored():
            logger.warning("The objective %s ignores %s.", options.objective, ", ".join(ignored))

        PrototypeSwap._active, self._brain_init = self, sb.Brain.__init__

        @functools.wraps(self._brain_init)
        def init_and_attach(brain: sb.Brain, *args: Any, **kwargs: Any) -> None:
            self._stop_waiting()
            self._brain_init(brain, *args, **kwargs)
            with refusing():
                self._attachments.append(Attachment(brain, options))

        sb.Brain.__init__ = init_and_attach
        # Until there is a Brain, these notice a script that will never make one.
        self._first_step = register_optimizer_step_pre_hook(self._refuse_own_loop)
        atexit.register(self._warn_if_unused)

    def remove(self) -> None:
        """Leave Brains that are made from now on alone."""
        if PrototypeSwap._active is self:
            PrototypeSwap._active, sb.Brain.__init__ = None, self._brain_init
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
