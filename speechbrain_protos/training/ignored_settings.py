"""Settings that a run would ignore, since another setting overrules them."""

import logging
from collections.abc import Iterator

import yaml

from speechbrain_protos.config.hparams import RECIPES, Hparams, bundled_hparams
from speechbrain_protos.config.settings import (
    AugmentSettings,
    FactorSettings,
    ModelSettings,
    ObjectiveSettings,
    OptimiserSettings,
    Settings,
)
from speechbrain_protos.model.heads import HEADS
from speechbrain_protos.model.objectives import objective_named

logger = logging.getLogger(__name__)

_TRAINING = {*OptimiserSettings.model_fields, *AugmentSettings.model_fields}
_ON_SPECTROGRAMS = {"frequency_mask", "time_mask", "time_shift", "mask_before_norm"}


def warn_of_ignored(hparams: Hparams) -> None:
    """A value that came with one of our YAML files is not the user's choice, and is passed over."""
    settings, chosen = hparams.settings, set(hparams.overrides)
    if not hparams.path.resolve().is_relative_to(RECIPES.resolve()):
        usual = [{name: field.default for name, field in Settings.model_fields.items()}]
        usual += map(_bundled, ("whisper", "ecapa"))  # most users' files began as one of these
        chosen |= {
            k for k, v in settings if all(repr(v) != repr(values.get(k)) for values in usual)
        }
    for cause, names in _overruled(settings):
        if ignored := sorted(names & chosen):
            logger.warning("With %s, these have no effect: %s.", cause, ", ".join(ignored))


def _bundled(encoder: str) -> dict[str, object]:
    return yaml.safe_load(bundled_hparams(encoder).read_text("utf-8").replace("!PLACEHOLDER", ""))


def _overruled(settings: Settings) -> Iterator[tuple[str, set[str]]]:
    objective = objective_named(settings.objective)
    head = {**getattr(settings.loss, "needs", {}), **objective.network}.get("head", "linear")
    used = {"objective", "loss", *HEADS[head].reads}
    used |= {*objective.reads} if settings.loss is None else set()
    used |= set() if settings.learn_prototypes else {"codebook", "scale"}
    if objective.closed_form:
        used |= {"penalty", "keep_sums"}
        steps = (_TRAINING | {"hidden_dim", "dropout"}) - {"views", "backgrounds", "balance"}
        yield f"the objective {settings.objective}", steps
    if objective.is_glass_box(settings.free_dim):
        yield "free_dim 0", {*_TRAINING, *ModelSettings.model_fields, *objective.reads} - {"seed"}
    elif objective.uses_factors and settings.free_dim is not None:
        yield "free_dim", {"embedding_dim"}
    if objective.measures:
        used |= {"factors", "free_dim", "factor_levels", "fit_pitch_range"}
    elif objective.uses_factors:
        used |= FactorSettings.model_fields.keys() - {"factor_weight", "free_weight"}
    cause = f"the objective {settings.objective}" if settings.loss is None else "your own loss"
    groups = {*ObjectiveSettings.model_fields, *FactorSettings.model_fields, "classifier_bias"}
    yield cause, (groups - used) | ({"classifier_norm"} - (set() if objective.is_linear else used))
    if settings.encoder != "ast":
        yield "an encoder other than ast", {"centre_crop", "mask_before_norm"}
    if not settings.mixup:
        yield "mixup 0", {"mixup_waveforms"}
    if settings.prototypes is not None:
        yield "your own prototypes", {"codebook", "scale"} & used
    if settings.freeze:
        yield "freeze", {"encoder_lr", *_ON_SPECTROGRAMS}
    if settings.opt_class is not None:
        rate = getattr(settings.opt_class, "keywords", {}).get("lr", settings.lr)
        own_rate = ["lr"] if rate != settings.lr else []
        yield "opt_class", {"betas", "weight_decay", "decoupled_decay", *own_rate}
    if not settings.has_schedule:
        cause = "opt_class and no schedule" if settings.lr_annealing is None else "lr_annealing"
        yield cause, {"schedule", "warmup_steps", "lr_decay", "lr_decay_from"}
    elif settings.schedule == "cosine":
        yield "the cosine schedule", {"lr_decay", "lr_decay_from"}
    if not settings.debug and settings.epochs != settings.number_of_epochs:
        yield "the limit of epoch_counter", {"number_of_epochs"}
    if not settings.views:
        yield "views 0", {"backgrounds"}
