"""Settings that a run would ignore, since another setting overrules them."""

import logging
from collections.abc import Iterator

from speechbrain_protos.config.hparams import RECIPES, Hparams
from speechbrain_protos.config.settings import (
    AugmentSettings,
    FactorSettings,
    ModelSettings,
    ObjectiveSettings,
    OptimiserSettings,
    Settings,
)
from speechbrain_protos.model.heads import LinearHead
from speechbrain_protos.model.plan import Plan

logger = logging.getLogger(__name__)

_TRAINING = {*OptimiserSettings.model_fields, *AugmentSettings.model_fields}
_PLANNED = {*ObjectiveSettings.model_fields, *FactorSettings.model_fields, *LinearHead.reads}
_ON_SPECTROGRAMS = {"frequency_mask", "time_mask", "time_shift"}


def warn_of_ignored(hparams: Hparams) -> None:
    """Warn of settings that the user chose and the run ignores. Our recipes' values don't count."""
    settings, chosen = hparams.settings, set(hparams.overrides)
    if not hparams.path.resolve().is_relative_to(RECIPES.resolve()):
        usual = {name: field.default for name, field in Settings.model_fields.items()}
        chosen |= {name for name, value in settings if repr(value) != repr(usual[name])}
    chosen &= hparams.stated - set(hparams.referenced)  # a !ref may give them an effect
    for cause, names in overruled(settings):
        ignored = sorted(names & chosen)
        if ignored:
            logger.warning("With %s, these have no effect: %s.", cause, ", ".join(ignored))
            chosen -= names


def overruled(settings: Settings) -> Iterator[tuple[str, set[str]]]:
    """Yield each overruling choice, in words, with the settings that it makes ineffective."""
    plan, cause = Plan(settings), f"the objective {settings.objective}"
    if plan.closed_form:
        kept = {"views", "backgrounds", "negatives", "balance"}
        yield cause, (_TRAINING | {"hidden_dim", "dropout"}) - kept
    if not plan.has_encoder:
        yield (
            "free_dim 0",
            {*_TRAINING, *ModelSettings.model_fields, *plan.objective.reads} - {"seed"},
        )
    elif plan.has_free_dim:
        yield "free_dim", {"embedding_dim"}
    if settings.compute_cost is not None:
        cause = "your own loss"
    elif "codebook" in plan.objective.reads:
        yield "your own prototypes", {"codebook", "scale"} - plan.reads
    of_detector = {"keep_sums"} if settings.views or settings.negatives else set()
    yield cause, _PLANNED - plan.reads - of_detector
    if not settings.mixup:
        yield "mixup 0", {"mixup_waveforms"}
    if settings.freeze:
        yield "freeze", {"encoder_lr", *_ON_SPECTROGRAMS}
    if settings.opt_class is not None:
        rate = getattr(settings.opt_class, "keywords", {}).get("lr", settings.lr)
        own_rate = ["lr"] if rate != settings.lr else []
        yield "opt_class", {"betas", "weight_decay", "decoupled_decay", *own_rate}
    if settings.lr_annealing is not None or settings.schedule == "constant":
        cause = "a constant rate" if settings.lr_annealing is None else "lr_annealing"
        yield cause, {"warmup_steps", "lr_decay", "lr_decay_from"}
    elif settings.schedule == "cosine":
        yield "the cosine schedule", {"lr_decay", "lr_decay_from"}
    if not settings.debug and settings.epochs != settings.number_of_epochs:
        yield "the limit of epoch_counter", {"number_of_epochs"}
    if not settings.views:
        yield "views 0", {"backgrounds"}
